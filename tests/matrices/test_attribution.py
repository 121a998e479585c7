import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.matrices.attribution import DRIVEN, DRIVERS, Wired, among_strongest, direct_shares
from llm_connectome.matrices.coactivation import as_activations
from llm_connectome.matrices.measures import moments
from tests.support import reference


def edges_between(z, directions, scale, backend):
    layers = (Wired((own := as_activations(z[n]), moments(own)), directions[n]) for n in (0, 1))
    edges = direct_shares(*layers, lambda start, stop: scale[start:stop], backend).assign(layer=0, target_layer=1)
    kept = among_strongest(edges, "source", DRIVEN) | among_strongest(edges, "target", DRIVERS)
    return edges[kept].sort_values(reference.ENDS, ignore_index=True)


@given(st.integers(0, 2**31), st.sampled_from([(30, 25), (900, 7), (3, 40)]))
def test_against_dense_sums_at_any_scale_of_the_features(backend, seed, widths):
    rng = np.random.default_rng(seed)
    # A wide layer has few features that ever fire, so that its rows are hashed.
    rates = [np.where(np.arange(w) < 40, rng.random(w), 0) * min(1, 120 / w) + (np.arange(w) < 2) for w in widths]
    z = {n: rng.random((120, len(p))) * (rng.random((120, len(p))) < p) for n, p in enumerate(rates)}
    directions, scale = (
        {n: rng.normal(size=(w, 6)) for n, w in enumerate(widths)},
        rng.uniform(0.5, 2, 120).astype("f4"),
    )
    expected = reference.drives(z, directions, directions, {(0, 1): scale})
    pd.testing.assert_frame_equal(edges_between(z, directions, scale, backend)[expected.columns], expected, rtol=1e-9)
    c = [rng.lognormal(0, 3, (w, 1)) for w in widths]
    rescaled = edges_between(
        {n: z[n] * c[n].T for n in z}, [directions[0] / c[0], directions[1] * c[1]], scale, backend
    )
    same = expected.columns.drop("attribution")
    pd.testing.assert_frame_equal(rescaled[same], expected[same], rtol=1e-9)


def test_ties_go_to_the_lower_feature(backend):
    z = np.tile(np.arange(30.0)[:, None] % 3, (1, 40))
    found = edges_between({0: z, 1: z}, 2 * [np.ones((40, 2))], np.ones(30, "f4"), backend)
    assert found[["source", "target"]].to_numpy().tolist() == [
        [i, j] for i in range(40) for j in range(40) if i < 16 or j < 8
    ]
