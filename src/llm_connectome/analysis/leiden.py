"""Leiden communities, and how a node's edges spread over them."""

import igraph as ig
import leidenalg
import numpy as np
from scipy import sparse

from llm_connectome.analysis.graphs import (
    AnyGraph,
    adjacency,
    by_falling_size,
    largest_component,
    largest_component_members,
    seeded_igraph,
    simple,
)
from llm_connectome.schema.activations import Array

LEIDENALG_NODES = 30_000
_LEAST_GAIN = 1e-4


def _leiden(graph: ig.Graph, seed: int) -> ig.VertexClustering:
    if graph.vcount() <= LEIDENALG_NODES:
        return leidenalg.find_partition(graph, leidenalg.ModularityVertexPartition, n_iterations=-1, seed=seed)
    with seeded_igraph(seed):
        found, gain = graph.community_leiden("modularity", weights=None, n_iterations=2), 1.0
        while gain >= _LEAST_GAIN:
            before = found
            found = graph.community_leiden(
                "modularity", weights=None, initial_membership=before.membership, n_iterations=1
            )
            gain = found.modularity - before.modularity
    return found


def communities(graph: AnyGraph, seed: int = 0) -> Array:
    """One label a vertex, numbered by falling size.

    The largest component is split by Leiden (Traag, Waltman and van Eck 2019) at γ = 1, run to
    convergence. Every other component is one community. Above 30,000 nodes that would take hours,
    so igraph's Leiden runs until an iteration adds less than 0.0001 to the modularity.
    """
    graph = simple(graph)
    labels = np.array(graph.connected_components(mode="weak").membership, dtype=np.int64)
    if graph.ecount():
        found = _leiden(largest_component(graph), seed)
        labels[largest_component_members(graph)] = graph.vcount() + np.array(found.membership)
    return by_falling_size(labels)


def participation(graph: AnyGraph, membership: Array) -> Array:
    """1 − Σ_c (k_ic / k_i)² for each vertex i, where k_ic of its k_i edges lead into community c.

    It is 0 for a vertex whose edges stay in one community, or that has none (Guimerà and Amaral 2005).
    """
    matrix = adjacency(graph)
    nodes = np.arange(matrix.shape[0])
    into = matrix @ sparse.csr_array((np.ones(len(nodes)), (nodes, membership)))
    degree = np.diff(matrix.indptr).astype(float)
    return np.where(degree > 0, 1 - into.power(2).sum(axis=1) / np.maximum(degree, 1) ** 2, 0.0)
