import doctest
import random

import igraph as ig
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from llm_connectome import ConnectomeError
from llm_connectome.analysis import communities, largest_component, participation, renormalization, supernodes


def make_random_graph(seed, nodes):
    random.seed(seed)
    return ig.Graph.Barabasi(nodes, 1) | ig.Graph.Erdos_Renyi(nodes, m=nodes // 3)


def cluster_dense_kernel(graph, tau, cut):
    """Average linkage, one merge at a time. Of tied pairs, the one with the lowest sum of mean indices merges."""
    kernel = expm(-tau * np.array(graph.laplacian(normalized="symmetric")))
    distances, labels = squareform(pdist(kernel, "cosine")), np.arange(graph.vcount())
    while len(groups := np.unique(labels)) > 1:
        weights = (labels == groups[:, None]) / np.bincount(labels)[groups, None]
        first, second = np.triu_indices(len(groups), 1)
        mean_distances, mean_indices = (weights @ distances @ weights.T)[first, second], weights @ range(len(labels))
        if mean_distances.min() > cut:
            break
        is_tied = mean_distances < mean_distances.min() + 1e-12
        index_sums = np.where(is_tied, mean_indices[first] + mean_indices[second], np.inf)
        pair, *other_pairs = np.flatnonzero(np.isclose(index_sums, index_sums.min()))
        # Where the mean indices tie too, either order is right.
        assume({first[pair], second[pair]}.isdisjoint([*first[other_pairs], *second[other_pairs]]))
        labels[labels == groups[second[pair]]] = groups[first[pair]]
    return labels


@given(st.integers(0, 1000), st.integers(20, 90), st.sampled_from([0.5, 2, 5, 40]), st.floats(0.1, 0.9))
@example(seed=2, nodes=21, tau=0.5, cut=0.75)  # Two symmetric leaves tie.
def test_supernodes_match_the_dense_kernel(seed, nodes, tau, cut):
    graph = make_random_graph(seed, nodes)
    assert adjusted_rand_score(supernodes(graph, tau, cut), cluster_dense_kernel(graph, tau, cut)) == 1


@pytest.mark.parametrize(
    "graph",
    [ig.Graph.Ring(200), ig.Graph.Lattice([12, 12]), ig.Graph.Tree(255, 2), make_random_graph(51, 51)],
    ids=["ring", "torus", "tree", "two branches of equal mean index"],
)
def test_rounding_does_not_change_the_supernodes_of_a_symmetric_graph(graph, monkeypatch):
    expected, compute_distances = supernodes(graph, cut=0.25).tolist(), renormalization._cosine_distances
    rng = np.random.default_rng(0)

    def compute_noisy_distances(*arguments):
        distances = compute_distances(*arguments)
        return distances + rng.uniform(0, 2e-15, len(distances))

    monkeypatch.setattr(renormalization, "_cosine_distances", compute_noisy_distances)
    assert [supernodes(graph, cut=0.25).tolist() for _ in range(10)] == [expected] * 10


def test_supernodes_are_numbered_by_size_then_lowest_member():
    graph = ig.disjoint_union([ig.Graph.Full(n) for n in (6, 8, 6)]) + [(0, 6), (7, 14)]  # noqa: RUF005
    assert supernodes(graph).tolist() == [1] * 6 + [0] * 8 + [2] * 6


def test_directions_repeats_and_loops_are_ignored():
    graph = ig.Graph.Famous("Zachary")
    messy = graph.as_directed() + [(0, 0), (0, 1)]  # noqa: RUF005
    assert supernodes(messy).tolist() == supernodes(graph).tolist()
    assert messy.is_directed()


def test_a_disconnected_graph_is_refused_and_a_tiny_one_is_not():
    graph = ig.Graph(5, [(0, 1), (2, 3), (3, 4)])
    with pytest.raises(ConnectomeError, match="largest_component"):
        supernodes(graph)
    assert supernodes(largest_component(graph)).tolist() == [0, 0, 0]
    assert supernodes(ig.Graph(1)).tolist() == [0]


def test_communities_and_participation():
    graph = ig.Graph.Famous("Zachary")
    assert graph.modularity(communities(graph)) == pytest.approx(0.4198, abs=1e-4)
    graph = ig.Graph(8, [(0, 1), (0, 2), (0, 3), (0, 4), (5, 6)])
    assert communities(graph).tolist() == [0, 0, 0, 0, 0, 1, 1, 2]
    assert participation(graph, np.array([0, 0, 0, 1, 2, 3, 3, 4])).tolist() == [1 - 6 / 16] + [0] * 7


def test_the_docstring_example():
    assert doctest.testmod(renormalization) == (0, 2)
