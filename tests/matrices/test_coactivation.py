import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from llm_connectome import ConnectomeError, coactivation_edges
from llm_connectome.console import no_progress
from llm_connectome.matrices import coactivation, top_pairs
from llm_connectome.matrices.coactivation import as_activations, correlations, pairs_at, reliability, strongest_pairs
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.measures import moments
from llm_connectome.matrices.pair_table import PairSums
from llm_connectome.matrices.token_affinity import top_tokens
from tests.support import reference
from tests.support.reference import random_activations

seeds = st.integers(0, 10_000)
measures = st.sampled_from(["pearson", "jaccard", "cosine", "npmi"])


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-11, rtol=0)


def prepared(z):
    matrix = as_activations(z)
    return matrix, moments(matrix)


@given(seeds, st.floats(0.01, 1), measures, st.booleans())
def test_edges_and_ties_match_the_dense_reference(backend, seed, density, measure, whole_numbers):
    z = random_activations(seed, whole_numbers=whole_numbers)
    matrix, stats = prepared(z)
    found = strongest_pairs(matrix, stats, backend, pairs_at(density, stats.kept.sum()), measure)
    assert_same(found, reference.coactivation(z, density, measure))


@given(seeds, st.sampled_from([-1, 0, 0.1, 0.25, 1]), measures)
def test_a_threshold_keeps_pairs_at_or_above_it(backend, seed, threshold, measure):
    z = random_activations(seed, whole_numbers=True)
    found = strongest_pairs(*prepared(z), backend, 0, measure, threshold)
    assert_same(found, reference.coactivation(z, measure=measure, threshold=threshold))


def wide_activations(seed):
    """Most features meet so few others that their rows are hashed. Two never fire together, and both often."""
    rng = np.random.default_rng(seed)
    z = np.zeros((1500, 150))
    for feature, tokens in enumerate(rng.permutation(1500).reshape(150, 10)):
        z[[*tokens, *rng.integers(0, 1500, feature % 4)][feature % 7 == 0 :], feature] = rng.integers(1, 3)
    z[:700, 148], z[700:, 148] = 1, 0
    return z


@settings(max_examples=8)
@given(seeds, st.sampled_from([0.002, 0.05, 0.5]), measures)
def test_hashed_rows_match_the_dense_reference(seed, density, measure):
    z = wide_activations(seed)
    matrix, stats = prepared(z)
    (table,) = PairSums(matrix, None, 10**6, no_progress).tables()
    assert 0 < np.mean(np.diff(table.starts) == 149 - np.arange(150)) < 0.6
    expected = reference.coactivation(z, density, measure)
    for backend in NumbaBackend(), NumbaBackend(slots=200, tile=(1, 1)), *[NumbaBackend(remembers=True)] * 2:
        assert_same(strongest_pairs(matrix, stats, backend, len(expected), measure), expected)


@pytest.mark.parametrize("across", [False, True])
def test_strips_of_hashed_rows_are_the_whole_matrix(across):
    a, b = wide_activations(0), wide_activations(across)
    left, right, found = prepared(a), prepared(b), np.full((150, 150), -np.inf)
    for row, column, strip in NumbaBackend(500, (10, 10)).correlation_strips(left, right if across else None):
        found[row : row + len(strip), column:] = strip
    wanted = np.outer(left[1].kept, right[1].kept) & (across | ~np.tri(150, dtype=bool))
    assert found == pytest.approx(np.where(wanted, abs(np.corrcoef(a.T, b.T)[:150, 150:]), -np.inf), abs=1e-11)


def test_top_tokens_of_a_large_vocabulary(backend):
    z, ids = wide_activations(3), np.random.default_rng(0).integers(0, 300, 1500)
    expected = np.corrcoef(z.T**2, np.unique(ids)[:, None] == ids)[:150, 150:]
    found, scores = top_tokens(as_activations(z), ids, 4, backend)
    assert scores == pytest.approx(-np.sort(-expected)[:, :4])
    assert np.take_along_axis(expected, np.searchsorted(np.unique(ids), found), 1) == pytest.approx(scores)


@given(seeds)
def test_correlations_of_given_pairs(backend, seed):
    a, b = random_activations(seed), random_activations(seed + 1, width=9)
    rng = np.random.default_rng(seed)
    source, target = rng.choice(reference.kept_features(a), 20), rng.choice(reference.kept_features(b), 20)
    expected = [np.corrcoef(a[:, i], b[:, j])[0, 1] for i, j in zip(source, target, strict=True)]
    assert correlations(prepared(a), prepared(b), source, target, backend)[0] == pytest.approx(expected, abs=1e-11)
    pairs = reference.all_pairs(a).sample(frac=0.5, random_state=seed)
    within, counts = correlations(prepared(a), None, pairs["source"].to_numpy(), pairs["target"].to_numpy(), backend)
    assert counts.tolist() == pairs["count"].tolist()
    assert within == pytest.approx(pairs["pearson"].to_numpy(), abs=1e-11)


def test_reliability_is_the_overlap_of_the_halves(backend):
    z = random_activations(1, tokens=301)
    first, second = (reference.coactivation(half, count=12) for half in (z[:150], z[150:]))
    shared = len(first.merge(second, on=["source", "target"]))
    assert 0 < shared < 12
    assert reliability(as_activations(z), backend, 12, "pearson") == shared / 12


def test_top_tokens_are_those_that_correlate_with_the_squared_activation(backend):
    z = random_activations(2, tokens=400)
    ids = np.random.default_rng(0).choice([3, 7, 8, 20, 500], 400)
    found, scores = top_tokens(as_activations(z), ids, 3, backend)
    for feature in reference.kept_features(z):
        expected = {t: np.corrcoef(z[:, feature] ** 2, ids == t)[0, 1] for t in np.unique(ids)}
        best = [t for t in sorted(expected, key=expected.get, reverse=True)[:3] if expected[t] > 0]
        assert found[feature].tolist()[: len(best)] == best
        assert scores[feature] == pytest.approx([*map(expected.get, best), 0, 0, 0][:3])


def test_a_frequent_token_does_not_drown_a_telling_one(backend):
    ids = np.array([0] * 900 + [1] * 20 + [2] * 80)
    z = np.zeros((1000, 1))
    z[:90], z[900:920] = 1, 1  # Most firings are on token 0, but it always fires on token 1.
    assert top_tokens(as_activations(z), ids, 1, backend)[0].tolist() == [[1]]


def test_any_form_of_a_matrix_gives_the_same_edges_and_is_left_unchanged():
    z = random_activations(3, whole_numbers=True)
    rows, columns = np.indices(z.shape)
    # Every value in two halves, zeros included, with the columns descending.
    parts = np.tile(z[:, ::-1] / 2, 2).ravel(), np.tile(columns[:, ::-1], 2).ravel()
    messy = sparse.csr_matrix((*parts, np.arange(len(rows) + 1) * 2 * z.shape[1]), shape=z.shape)
    for form in (z, sparse.csc_array(z), sparse.coo_matrix(z.astype(float)), messy):
        assert_same(coactivation_edges(form, 0.3), reference.coactivation(z, 0.3))
    assert messy.nnz == 2 * z.size


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (30, 1), (30, 4)])
def test_nothing_to_correlate_gives_an_empty_table(shape):
    edges = coactivation_edges(np.zeros(shape), 0.5)
    assert edges.shape == (0, 7)


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (np.full((20, 2), np.nan), {}, "NaN"),
        (np.eye(3), {"density": 0}, "density 0"),
        (np.eye(3), {"measure": "dice"}, "measure dice"),
        (np.eye(3), {"device": "tpu"}, "no device 'tpu'"),
    ],
)
def test_bad_input_is_refused(z, options, message):
    with pytest.raises(ConnectomeError, match=message):
        coactivation_edges(z, **options)


def test_a_threshold_past_the_edge_limit_is_refused(monkeypatch):
    monkeypatch.setattr(top_pairs, "MAX_EDGES", 5)
    with pytest.raises(ConnectomeError, match="More than 5 pairs"):
        coactivation_edges(random_activations(0), threshold=0)


def test_the_docstring_example():
    assert doctest.testmod(coactivation) == (0, 2)
