import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.analysis import concentration_80, supernode_coupling


def random_transition(seed):
    rng = np.random.default_rng(seed)
    ends = {end: rng.integers(0, 30, 150) for end in ("source", "target")}
    feeds = pd.DataFrame({**ends, "weight": rng.exponential(size=150), "effective": rng.normal(size=150)})
    return feeds, rng.permutation(np.arange(30) % 6 - 1), rng.permutation(np.arange(30) % 8 - 1)


def dense_masses(feeds, upstream, downstream):
    masses = np.zeros((3, 5, 7))
    for edge in feeds.itertuples():
        if min(a := upstream[edge.source], b := downstream[edge.target]) >= 0:
            masses[:, a, b] += edge.weight, edge.weight * np.sign(edge.effective), 1
    return masses


@given(st.integers(0, 1000))
def test_couplings_match_a_dense_sum(seed):
    mass, signed, edges = dense_masses(*random_transition(seed))
    lift = mass * mass.sum() / np.outer(mass.sum(1), mass.sum(0))
    found = supernode_coupling(*random_transition(seed))
    assert len(found) == np.count_nonzero(mass)
    columns = {"mass": mass, "signed_mass": signed, "edges": edges, "lift": lift, "share": mass / mass.sum(1)[:, None]}
    for name, matrix in columns.items():
        assert found[name].to_numpy() == pytest.approx(matrix[found["source"], found["target"]])


@given(st.integers(0, 1000))
def test_concentration_matches_a_loop(seed):
    mass = dense_masses(*random_transition(seed))[0]
    curves = [np.cumsum(sorted(row, reverse=True)) / row.sum() for row in mass if row.any()]
    found = concentration_80(*random_transition(seed), shuffles=3)
    assert found["concentration_80"] == pytest.approx(np.mean([np.argmax(curve >= 0.8) + 1 for curve in curves]) / 7)
    assert found.curves["coupling"].y == pytest.approx(np.mean(curves, axis=0))


def test_focused_coupling_is_far_below_its_null():
    groups = np.arange(200) // 20
    feeds = pd.DataFrame({"source": np.arange(200), "target": np.arange(200), "weight": 1.0, "effective": 1.0})
    found = concentration_80(feeds, groups, groups)
    assert found["concentration_80"] == 0.1
    assert found.nulls["shuffled"]["concentration_80"].z < -10


def test_no_edge_between_supernodes_gives_nothing():
    feeds, upstream, _ = random_transition(0)
    assert concentration_80(feeds, upstream, np.full(30, -1))["concentration_80"] is None
    assert supernode_coupling(feeds, upstream, np.full(30, -1)).empty
