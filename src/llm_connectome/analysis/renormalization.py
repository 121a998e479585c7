"""Supernodes by the Laplacian renormalization group (Villegas et al. 2023)."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from llm_connectome.analysis.diffusion import COLUMNS, diffuse
from llm_connectome.analysis.graphs import AnyGraph, by_falling_size, normalised_adjacency, simple
from llm_connectome.analysis.sketched_linkage import sketched_groups
from llm_connectome.console import Advance, no_progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.jit import THREADS, in_threads, kernel
from llm_connectome.schema.activations import Array

Route = Literal["exact", "sketch"]
EXACT_NODES = 30_000
"""All pairwise distances then take 3.6 GB, and SciPy's linkage makes one copy of them."""
_DISTANCE_RESOLUTION, _OFFSET_PER_INDEX = 2.0**-30, 2.0**-43
"""Both are above a distance's rounding error, about 1e-15, and below the Chebyshev series' error, about 1e-8."""


def route_for(nodes: int) -> Route:
    return "exact" if nodes <= EXACT_NODES else "sketch"


def supernodes(
    graph: AnyGraph,
    tau: float = 5.0,
    cut: float = 0.7,
    *,
    route: Route | None = None,
    seed: int = 0,
    advance: Advance = no_progress,
) -> Array:
    """One label a vertex of a connected graph, numbered by falling size, then by lowest member.

    With L the normalised Laplacian, the rows of K(τ) = exp(−τL) are clustered by average linkage on
    their cosine distance, and the tree is cut at `cut`. Where distances tie, the group with the lower mean
    vertex index merges first. Above 30,000 nodes, or with route="sketch", the rows are first projected at
    random, from `seed`.

    >>> import igraph as ig
    >>> supernodes(ig.Graph.Full(6) + ig.Graph.Full(5) + [(0, 6)]).tolist()
    [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    """
    if not (tau > 0 and 0 < cut < 1):
        raise ConnectomeError("Supernodes need tau above 0, and a cut between 0 and 1.")
    graph = simple(graph)
    if graph.vcount() < 2:
        advance(1)
        return np.zeros(graph.vcount(), np.int64)
    if not graph.is_connected():
        raise ConnectomeError("Supernodes need a connected graph. Pass largest_component(graph).")
    if (route or route_for(graph.vcount())) == "sketch":
        return by_falling_size(sketched_groups(normalised_adjacency(graph), tau, cut, seed, advance))
    distances = _cosine_distances(normalised_adjacency(graph), tau, lambda share: advance(0.7 * share))
    _break_ties_by_index(distances, graph.vcount())
    tree = linkage(distances, "average")
    advance(0.3)
    return by_falling_size(fcluster(tree, cut, "distance"))


def _cosine_distances(matrix: sparse.csr_array, tau: float, advance: Advance) -> Array:
    """In SciPy's condensed order.

    K is symmetric and K(τ)² = K(2τ), so the cosine of rows i and j is K(2τ)_ij / sqrt(K(2τ)_ii K(2τ)_jj).
    """
    n = matrix.shape[0]
    distances, diagonal = np.empty(n * (n - 1) // 2), np.empty(n)

    def fill(first: int) -> None:
        _condense(diffuse(matrix, 2 * tau, np.eye(n, COLUMNS, -first)), first, distances, diagonal)

    starts = range(0, n, COLUMNS)
    for group in range(0, len(starts), 8 * THREADS):
        advance(len(in_threads(fill, starts[group : group + 8 * THREADS])) / len(starts))
    _to_cosine_distances(distances, diagonal**-0.5)
    return distances


@kernel
def _condense(columns: Array, first: int, condensed: Array, diagonal: Array) -> None:
    n = len(columns)
    for i in range(first, min(first + COLUMNS, n)):
        diagonal[i] = columns[i, i - first]
        offset = i * (2 * n - i - 3) // 2 - 1
        for j in range(i + 1, n):
            condensed[offset + j] = columns[j, i - first]


@kernel
def _to_cosine_distances(condensed: Array, scale: Array) -> None:
    position = 0
    for i in range(len(scale)):
        for j in range(i + 1, len(scale)):
            condensed[position] = max(0.0, 1.0 - condensed[position] * scale[i] * scale[j])
            position += 1


@kernel
def _break_ties_by_index(condensed: Array, vertex_count: int) -> None:
    """Round each distance, so that those of symmetric vertices are equal, and add an offset proportional to i + j."""
    position = 0
    for i in range(vertex_count):
        for j in range(i + 1, vertex_count):
            rounded = np.rint(condensed[position] / _DISTANCE_RESOLUTION) * _DISTANCE_RESOLUTION
            condensed[position] = rounded + _OFFSET_PER_INDEX * (i + j)
            position += 1
