import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from llm_connectome import ConnectomeError
from llm_connectome.lesion.controls import matched_sets
from llm_connectome.lesion.damage import against_controls
from llm_connectome.lesion.effects import measured_concentration, rank_correlation, weights_against_effects


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(0, 200))
def test_controls_are_distinct_features_outside_the_lesion(seed, size, spare):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.lognormal(size=(2 * size + spare, 2)).round(), columns=["frequency", "size"])
    table.index *= 3
    lesioned = rng.choice(table.index, size, replace=False)
    for chosen in matched_sets(table, lesioned, 2, rng):
        assert len(set(chosen) & set(table.index) - set(lesioned)) == size


def test_controls_match_in_rate_and_size():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(4000, 2)), columns=["frequency", "size"])
    lesioned = table.query("3 < frequency < 6 and size < 0.5").index[:20].to_numpy()
    sets = matched_sets(table, lesioned, 10, rng)
    assert len({frozenset(chosen) for chosen in sets}) == 10
    assert table.loc[np.concatenate(sets)].mean().tolist() == pytest.approx(
        table.loc[lesioned].mean().tolist(), rel=0.05
    )
    with pytest.raises(ConnectomeError, match="more than half"):
        matched_sets(table[:9], np.arange(5), 2, rng)


def test_the_interval_is_over_documents_and_the_control_decides():
    rng = np.random.default_rng(0)
    level = np.repeat(rng.normal(5, 1, 100), 4)  # Four windows a document, all alike.
    sums = 10 * level[None, :, None] * np.array([2, *rng.normal(1, 0.05, 10)])[:, None, None] * np.ones(2)
    found = against_controls(sums, np.full(400, 10), np.arange(400) // 4, 0)
    assert found["kl"] == pytest.approx(2 * level.mean())
    assert found["kl_high"] - found["kl_low"] == pytest.approx(2 * 2 * 1.96 * level.std() / 10, rel=0.1)
    assert 1.8 < found["kl_ratio_low"] < found["kl_ratio"] < found["kl_ratio_high"] < 2.2
    assert (found["controls_above"], found["documents"], found.nulls["matched"]["kl"].count) == (0, 100, 10)
    sums[0] = sums[1:].mean(axis=0)
    found = against_controls(sums, np.full(400, 10), np.arange(400) // 4, 0)
    assert found["excess_loss_low"] < 0 < found["excess_loss_high"]


@given(st.integers(0, 1000))
def test_the_rank_correlation_of_a_resample_is_scipys(seed):
    a, b, times = np.random.default_rng(seed).integers(0, [[9], [5], [4]], (3, 40))
    assert rank_correlation(a, b, times) == pytest.approx(stats.spearmanr(a.repeat(times), b.repeat(times))[0])


def test_the_better_weight_is_told_from_the_worse():
    rng = np.random.default_rng(0)
    effect = rng.normal(size=600) * (rng.random(600) < 0.8)
    edges = pd.DataFrame(
        {"source": np.arange(600) // 20, "effect": effect, "effective": effect, "signed": rng.normal(size=600)}
    )
    edges.loc[edges["source"] == 0, "effect"] = np.nan
    found = weights_against_effects(edges, 0)
    assert (found["rank_effective"], found["sign_effective"], found["silent_sources"], found["edges"]) == (1, 1, 1, 580)
    assert found["sign_signed_low"] < 0.5 < found["sign_signed_high"]
    assert found["rank_gain_low"] > 0.8


def test_concentration_from_effects_beside_that_from_weights():
    upstream, downstream = np.array([0, 1, 2]), np.append(np.arange(20) // 2, -1)
    effects = {0: np.append(np.tile([1.0, -1], 10), 99), 1: np.eye(21)[3], 2: np.full(21, np.nan)}
    feeds = pd.DataFrame({"source": [0, 1, 2, 2], "target": [0, 2, 4, 6], "weight": 1.0})
    found = measured_concentration(effects, feeds, upstream, downstream, 0)
    assert (found["supernodes"], found["concentration_80"], found["weights_concentration_80"]) == (2, 0.45, 0.1)
    assert (found["concentration_80_low"], found["concentration_80_high"]) == (0.1, 0.8)
