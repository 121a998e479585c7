"""Each fast path against igraph, networkx or a dense version."""

import doctest
import random
from collections import Counter
from itertools import permutations
from unittest import mock

import igraph as ig
import networkx as nx
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from llm_connectome import analysis
from llm_connectome.analysis import attacks, boxes, distances, heat, nulls, small_world
from llm_connectome.analysis.graphs import adjacency, largest_component, seeded_igraph
from tests.support.graphs import graphs

seeds = st.integers(0, 1000)


@pytest.mark.parametrize("deep", [0, 10**6], ids=["one source at a time", "many at once"])
@given(graphs(most=1200))
@example(ig.Graph.Lattice([3, 250], circular=False))
@settings(max_examples=20)
def test_distances(deep, graph):
    component = largest_component(graph)
    matrix, expected = adjacency(component), np.array(component.distances())
    assert distances.depth(matrix) == component.eccentricity(0)
    with mock.patch.object(distances, "DEEP", deep):
        assert analysis.path_length(graph) == pytest.approx(component.average_path_length())
        assert distances.length_and_diameter(matrix)[1] == component.diameter()
        for first, rows in distances.distance_rows(matrix):
            assert (rows == expected[first : first + len(rows), : first + len(rows)]).all()


def test_betweenness_where_the_shortest_paths_are_too_many_for_a_float():
    """A chain of 1,100 diamonds has 2^1100. From its first node, a joint carries all beyond it, and a side half."""
    chain = ig.Graph([(3 * n + a, 3 * n + b) for n in range(1100) for a, b in ((0, 1), (0, 2), (1, 3), (2, 3))])
    node = np.arange(1, 3301)
    expected = np.where(node % 3, (3301 - 3 * (node // 3 + 1)) / 2, 3300 - node)
    assert attacks.betweenness(adjacency(chain), np.array([0]))[1:] == pytest.approx(expected)


@given(graphs())
def test_metrics(graph):
    found, other = analysis.graph_metrics(graph), largest_component(graph).to_networkx()
    degree = np.array([k for _, k in other.degree])
    assert found["clustering"] == pytest.approx(nx.average_clustering(other))
    if np.ptp(degree):
        assert found["transitivity"] == pytest.approx(nx.transitivity(other))
        assert found["assortativity"] == pytest.approx(nx.degree_assortativity_coefficient(other), abs=1e-9)
        assert found["degree_skew"] == pytest.approx(stats.skew(degree), abs=1e-9)
    rich = other.subgraph(np.flatnonzero(degree > np.median(degree)))
    assert found["rich_club"] == (pytest.approx(nx.density(rich)) if len(rich) > 1 else None)


@given(graphs(most=600), st.integers(0, 2**60))
@example(ig.Graph.Ring(40), 0)
@example(ig.Graph.Star(9), 0)
@example(ig.Graph.Lattice([12, 12]), 1)
@example(ig.Graph.Full(2), 0)
def test_modularity_is_that_of_igraphs_leiden_with_the_same_seed(graph, seed):
    found, graph = analysis.graph_metrics(graph, seed), largest_component(graph)
    for name, resolution in small_world.RESOLUTIONS.items():
        with seeded_igraph(seed):
            groups = graph.community_leiden("modularity", resolution=resolution, n_iterations=2).membership
        assert found[name] == pytest.approx(graph.modularity(groups, resolution=resolution), abs=1e-10)


def test_modularity_is_scored_at_its_own_resolution():
    found = analysis.graph_metrics(ig.Graph.Full(6) + ig.Graph.Full(6) + [(0, 6)])
    for name, resolution in small_world.RESOLUTIONS.items():
        assert found[name] == pytest.approx(30 / 31 - resolution / 2)


@given(graphs(), seeds)
def test_nulls_keep_what_they_should(graph, seed):
    rewired, uniform = analysis.configuration(graph, seed), analysis.erdos_renyi(graph, seed)
    assert rewired.degree() == graph.degree()
    assert (uniform.vcount(), uniform.ecount()) == (graph.vcount(), graph.ecount())
    assert rewired.is_simple()
    assert uniform.is_simple()
    assert analysis.configuration(graph, seed).get_edgelist() == rewired.get_edgelist()


@given(graphs(), seeds)
@example(ig.Graph.Full_Bipartite(20, 40), 0)
def test_rewiring_makes_the_swaps_that_are_drawn(graph, seed):
    edges, rng = graph.get_edgelist(), np.random.default_rng(seed)
    present = set(map(frozenset, edges))
    for first, second in rng.integers(0, 2 * len(edges), (nulls.SWAPS_PER_EDGE * len(edges), 2)):
        (a, b), (c, d) = edges[first // 2], edges[second // 2][:: -1 if second % 2 else 1]
        new = {frozenset((a, d)), frozenset((c, b))}
        if first // 2 != second // 2 and a != d and c != b and not new & present:
            present ^= {frozenset((a, b)), frozenset((c, d)), *new}
            edges[first // 2], edges[second // 2] = (a, d), (c, b)
    assert set(map(frozenset, analysis.configuration(graph, seed).get_edgelist())) == present


def test_rewiring_is_uniform():
    """There are 70 graphs on six nodes with every degree 2."""
    drawn = Counter(frozenset(analysis.configuration(ig.Graph.Ring(6), seed).get_edgelist()) for seed in range(3500))
    assert len(drawn) == 70
    assert stats.chisquare(list(drawn.values())).pvalue > 0.001


@given(graphs(), seeds)
def test_betweenness(graph, seed):
    sources = np.random.default_rng(seed).permutation(graph.vcount())[:4]
    expected = 2 * np.array(graph.betweenness(sources=sources.tolist()))
    assert attacks.betweenness(adjacency(graph), sources) == pytest.approx(expected)


@given(graphs(most=150))
@settings(max_examples=10)
def test_targeted_attacks(graph):
    found = analysis.percolation(graph, exact=True)
    for attack in "degree", "betweenness":
        left = largest_component(graph).copy()
        n, curve = left.vcount(), []
        for share in attacks.REMOVED:
            score = np.round(getattr(left, attack)(), 6)
            left.delete_vertices(np.argsort(-score, kind="stable")[: left.vcount() - n + round(share * n)])
            curve.append(max(left.connected_components().sizes()) / n)
        assert found.curves[f"percolation_{attack}"].y == pytest.approx(curve)
    assert analysis.percolation(ig.Graph.Full(100)).curves["percolation_random"].y == pytest.approx(1 - attacks.REMOVED)


@given(graphs(), seeds)
@settings(max_examples=15)
def test_box_counts_are_greedy_colourings(graph, seed):
    distance, rng = np.array(largest_component(graph).distances()), np.random.default_rng(seed)
    orders = [rng.permutation(len(distance)).tolist() for _ in range(5)]
    expected = {}
    for size in range(2, distance.max() + 1):
        far = nx.from_numpy_array(distance >= size)
        expected[size] = np.mean([max(nx.greedy_color(far, lambda *_, o=o: o).values()) + 1 for o in orders])
    assert analysis.box_counts(graph, seed) == expected


@given(graphs(most=150))
@example(ig.Graph.Full(40) + ig.Graph.Full(40) + [(n, 40 + n) for n in range(40)])  # One eigenvalue far below the rest.
@example(ig.Graph.Hypercube(8))
def test_heat_capacity(graph):
    spectrum = np.linalg.eigvalsh(largest_component(graph).laplacian(normalized="symmetric"))
    expected = [tau**2 * np.cov(spectrum, aweights=np.exp(-tau * spectrum), ddof=0) for tau in heat.TAUS]
    assert analysis.heat_capacity(graph).curves["heat_capacity"].y == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("nodes", [2, 30, 300])
def test_weighted_spectrum(nodes):
    weights = np.triu(np.random.default_rng(0).random((nodes, nodes)) ** 9, 1)
    spectrum = np.linalg.eigvalsh(sparse.csgraph.laplacian(weights + weights.T, normed=True))
    found = analysis.weighted_spectrum(weights + weights.T)
    assert [found["fiedler"], found["spectral_gap"]] == pytest.approx(
        [spectrum[1], spectrum[1] / spectrum[-1]], abs=1e-6
    )


@given(seeds, st.integers(4, 6))
@settings(max_examples=10)
def test_mantel_has_the_mean_and_variance_of_all_permutations(seed, nodes):
    a, b = (m + m.T for m in np.random.default_rng(seed).exponential(size=(2, nodes, nodes)))
    pairs = np.triu_indices(nodes, 1)
    every = [np.corrcoef(a[pairs], b[np.ix_(order, order)][pairs])[0, 1] for order in permutations(range(nodes))]
    found = analysis.structure_function(a, b)
    null = found.nulls["permutation"]["mantel"]
    assert [found["mantel"], null.mean, null.sd] == pytest.approx([every[0], np.mean(every), np.std(every)], abs=1e-8)


@given(seeds)
def test_enrichment(seed):
    rng = np.random.default_rng(seed)
    a, b = (m + m.T for m in (rng.normal(-2, 1, (70, 70)), rng.random((70, 70))))
    pairs = np.triu_indices(70, 1)
    ranked = b[pairs][np.argsort(-a[pairs])]
    found = analysis.structure_function(a, b)
    for suffix, share in ("01", 0.001), ("05", 0.005), ("1", 0.01), ("5", 0.05), ("10", 0.1):
        expected = ranked[: round(share * len(ranked))].mean() / ranked.mean()
        assert found[f"enrichment_{suffix}"] == pytest.approx(expected, rel=3e-3)


def test_the_token_only_control_keeps_tokens_and_loses_context():
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 5, 4000)
    together = rng.exponential(size=4000) * (rng.random(4000) < 0.2)
    z = np.column_stack([together, together, ids == 3, 2 * (ids == 3)])
    shuffled = analysis.shuffle_within_tokens(sparse.csr_array(z), ids).toarray()
    for token in range(5):
        assert (np.sort(shuffled[ids == token], axis=0) == np.sort(z[ids == token], axis=0)).all()
    assert np.corrcoef(shuffled.T)[[0, 2], [1, 3]] == pytest.approx([0, 1], abs=0.05)


def test_the_users_random_state_is_left_alone():
    before = random.getstate()
    analysis.topology(ig.Graph.Famous("Zachary"), nulls=2)
    assert random.getstate() == before


@pytest.mark.parametrize("module", [boxes, distances, small_world])
def test_docstring_examples(module):
    failed, tried = doctest.testmod(module)
    assert (failed, bool(tried)) == (0, True)
