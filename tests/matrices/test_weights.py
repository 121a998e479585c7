import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.matrices.weights import decoder_cosines, random_cosine_cutoff, virtual_weights
from llm_connectome.store.weights import Norm


@given(st.integers(0, 1000), st.floats(0.02, 1))
def test_decoder_cosines(backend, seed, density):
    rng = np.random.default_rng(seed)
    decoder = (rng.normal(size=(15, 6)) * rng.uniform(0.1, 9, (15, 1))).astype(np.float32)
    kept = np.sort(rng.choice(15, 11, replace=False))
    unit = decoder / np.linalg.norm(decoder.astype(float), axis=1, keepdims=True)
    pairs = sorted(((i, j) for i in kept for j in kept if i < j), key=lambda p: -abs(unit[p[0]] @ unit[p[1]]))
    found = decoder_cosines(decoder, kept, density, backend)
    assert list(zip(found["source"], found["target"], strict=True)) == pairs[: round(density * 55)]
    assert found["cosine"].tolist() == pytest.approx([unit[i] @ unit[j] for i, j in pairs[: len(found)]])


def test_products_that_float32_cannot_tell_apart_are_ranked_exactly(backend):
    decoder, encoder, norm = np.ones((1, 2)), np.array([[1, 1e-9 * n] for n in range(9)]), Norm(np.ones(2), False)
    found = virtual_weights(decoder, np.arange(1), encoder, np.arange(9), norm, 1 / 3, "signed", backend)
    assert found["target"].tolist() == [8, 7, 6]


def test_a_zero_decoder_row_has_cosine_zero(backend):
    assert decoder_cosines(np.array([[0.0, 0], [1, 0]]), np.arange(2), 1, backend)["cosine"].tolist() == [0]


@given(st.integers(0, 1000), st.floats(0.02, 1), st.booleans(), st.sampled_from(["signed", "effective"]))
def test_virtual_weights(backend, seed, density, centred, rank_by):
    rng = np.random.default_rng(seed)
    decoder, encoder, gain = rng.normal(size=(12, 5)), rng.normal(size=(9, 5)), rng.normal(1, 1, 5)
    sources, targets = np.array([0, 2, 3, 7, 11]), np.array([1, 2, 4, 5, 6, 8])
    centring = np.eye(5) - centred / 5
    dense = {"signed": decoder @ encoder.T, "effective": decoder @ centring @ np.diag(gain) @ encoder.T}
    pairs = sorted(((i, j) for i in sources for j in targets), key=lambda pair: -abs(dense[rank_by][pair]))
    pairs = pairs[: round(density * 30)]
    found = virtual_weights(decoder, sources, encoder, targets, Norm(gain, centred), density, rank_by, backend)
    assert list(zip(found["source"], found["target"], strict=True)) == pairs
    for column, matrix in (*dense.items(), ("weight", abs(dense[rank_by]))):
        assert found[column].tolist() == pytest.approx([matrix[pair] for pair in pairs])


def test_the_random_cutoff_matches_a_simulation():
    directions = np.random.default_rng(0).normal(size=(200_000, 32))
    cosines = abs(directions[:, 0]) / np.linalg.norm(directions, axis=1)
    assert random_cosine_cutoff(32, 0.01) == pytest.approx(np.quantile(cosines, 0.99), rel=0.01)
