"""The plain form that every method works on: simple, undirected and unweighted."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import igraph as ig
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.store.files import value_hash

type AnyGraph = Any
"""An igraph or NetworkX graph, or a square matrix, dense or sparse."""
NO_EDGES = "The graph has no edges."


def substream(seed: int, *names: object) -> int:
    """A seed of its own for a named part of the work."""
    return int(value_hash(seed, *names)[:15], 16)


@contextmanager
def seeded_igraph(seed: int) -> Iterator[None]:
    """igraph has one generator for the whole process, by default Python's `random`."""
    ig.set_random_number_generator(random.Random(seed))
    try:
        yield
    finally:
        ig.set_random_number_generator(random)


def _as_igraph(graph: AnyGraph) -> ig.Graph:
    """Vertices keep the order of the nodes, or of the rows."""
    if isinstance(graph, ig.Graph):
        return graph
    if hasattr(graph, "adj") and hasattr(graph, "edges"):  # NetworkX, which need not be installed.
        place = {node: number for number, node in enumerate(graph)}
        return ig.Graph(len(place), [(place[a], place[b]) for a, b in graph.edges()])
    if isinstance(graph, pd.DataFrame) and graph.index.is_unique and set(graph.index) == set(graph.columns):
        graph = graph[graph.index]
    try:
        matrix = sparse.coo_array(graph if sparse.issparse(graph) else np.asarray(graph, float))
    except TypeError, ValueError:
        matrix = None
    if matrix is None or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ConnectomeError("Give an igraph or NetworkX graph, or a square matrix. `read_edges` reads a file.")
    present = np.isfinite(matrix.data) & (matrix.data != 0)
    return from_edges(matrix.shape[0], matrix.row[present], matrix.col[present])


def simple(graph: AnyGraph) -> ig.Graph:
    """The graph without directions, repeated edges and self-loops. The original is not changed."""
    graph = _as_igraph(graph)
    if graph.is_directed() or not graph.is_simple():
        return graph.as_undirected(mode="collapse").simplify()
    return graph


def from_edges(nodes: int, source: Array, target: Array) -> ig.Graph:
    return ig.Graph(n=nodes, edges=zip(source.tolist(), target.tolist(), strict=True))


def edge_ends(graph: ig.Graph) -> tuple[Array, Array]:
    ends = np.fromiter(chain.from_iterable(graph.get_edgelist()), np.int32, 2 * graph.ecount())
    return ends[0::2], ends[1::2]


def adjacency(graph: AnyGraph) -> sparse.csr_array:
    graph = simple(graph)
    return matrix_of_edges(graph.vcount(), *edge_ends(graph))


def matrix_of_edges(nodes: int, source: Array, target: Array) -> sparse.csr_array:
    """The adjacency matrix of a simple graph."""
    rows, columns = np.concatenate([source, target]), np.concatenate([target, source])
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(nodes, nodes))


def connected(matrix: sparse.csr_array) -> sparse.csr_array:
    """The largest component of an adjacency matrix."""
    count, membership = connected_components(matrix, directed=False)
    if count < 2:
        return matrix
    members = np.flatnonzero(membership == np.bincount(membership).argmax())
    return matrix[members][:, members]


def normalised_adjacency(graph: ig.Graph) -> sparse.csr_array:
    """D^-1/2 A D^-1/2. The normalised Laplacian is the identity minus this."""
    matrix = adjacency(graph)
    degree = np.diff(matrix.indptr)
    matrix.data /= np.sqrt(np.repeat(degree, degree) * degree[matrix.indices].astype(float))
    return matrix


def largest_component_members(graph: ig.Graph) -> Array:
    """Ascending. Of components of equal size, it is the one with the lowest vertex."""
    membership = np.array(graph.connected_components(mode="weak").membership, dtype=np.int64)
    return np.flatnonzero(membership == np.bincount(membership, minlength=1).argmax())


def largest_component(graph: AnyGraph) -> ig.Graph:
    """The largest connected component as a simple graph, with its vertices in their order."""
    graph = simple(graph)
    members = largest_component_members(graph)
    if len(members) == graph.vcount():
        return graph
    return graph.induced_subgraph(members.tolist(), implementation="copy_and_delete")


def by_falling_size(labels: Array) -> Array:
    """Renumber groups from 0 by falling size, then by lowest member."""
    _, first, group, size = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.asarray(np.argsort(np.lexsort((first, -size)))[group])
