"""Shortest paths by breadth-first search from 512 sources at once, one bit a source.

That visits every node at every distance. So a long, thin graph such as a ring is searched from one source at a time.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from llm_connectome.analysis.graphs import AnyGraph, adjacency, connected
from llm_connectome.errors import ConnectomeError
from llm_connectome.jit import kernel, popcount, union
from llm_connectome.schema.activations import Array

_WORDS = 8
SOURCES = 64 * _WORDS
DEEP = 150
"""The distance from which one source at a time is faster."""


def path_length(graph: AnyGraph) -> float:
    """The exact mean shortest path length of the largest connected component, unweighted.

    >>> path_length(np.roll(np.eye(5), 1, axis=1))  # A ring.
    1.5
    """
    if (matrix := connected(adjacency(graph))).shape[0] < 2:
        raise ConnectomeError("A graph with no edges has no path length.")
    return length_and_diameter(matrix)[0]


def length_and_diameter(matrix: sparse.csr_array) -> tuple[float, int]:
    """Of a connected graph with two nodes or more."""
    n = matrix.shape[0]
    pairs, none = np.zeros(n + 1, np.int64), np.empty((0, 0), np.int32)
    if (search := _search_for(matrix)) is _search_each:  # Neighbours get nearby numbers, and so share cache lines.
        matrix = matrix[order := breadth_first_order(matrix, 0, return_predecessors=False)][:, order]
    for first in range(0, n, SOURCES):
        search(matrix.indptr, matrix.indices, np.arange(first, min(first + SOURCES, n)), pairs, none)
    return float(pairs @ np.arange(n + 1) / pairs.sum()), int(np.flatnonzero(pairs)[-1])


def distance_rows(matrix: sparse.csr_array) -> Iterator[tuple[int, Array]]:
    """The distance matrix of a connected graph as (first row, rows), with only the columns up to its rows."""
    n, search = matrix.shape[0], _search_for(matrix)
    for first in range(0, n, SOURCES):
        sources = np.arange(first, min(first + SOURCES, n))
        columns = np.zeros((sources[-1] + 1, len(sources)), np.int32, "C" if search is _search else "F")
        search(matrix.indptr, matrix.indices, sources, np.zeros(n + 1, np.int64), columns)
        yield first, np.ascontiguousarray(columns.T)


def depth(matrix: sparse.csr_array) -> int:
    """The largest distance from the first node. The diameter is at most twice that."""
    pairs = np.zeros(matrix.shape[0] + 1, np.int64)
    _search_each(matrix.indptr, matrix.indices, np.arange(min(1, matrix.shape[0])), pairs, np.empty((0, 0), np.int32))
    return int(np.flatnonzero(pairs).max(initial=0))


def _search_for(matrix: sparse.csr_array) -> Callable[..., None]:
    return _search_each if depth(matrix) >= DEEP else _search


@kernel
def _search_each(indptr: Array, indices: Array, sources: Array, pairs: Array, distances: Array) -> None:
    """As `_search`."""
    n, one = len(indptr) - 1, np.uint64(1)
    queue, seen = np.empty(n + 1, np.uint32), np.empty(n, np.uint8)
    for column, source in enumerate(sources):
        seen[:] = 0
        seen[source], queue[0] = 1, source
        head, tail, distance = np.uint64(0), one, 0
        while head < tail:
            end = tail
            while head < end:
                node = queue[head]
                head += one
                if node < len(distances):
                    distances[node, column] = distance
                for entry in range(np.uint64(indptr[node]), np.uint64(indptr[node + one])):
                    other = np.uint32(indices[entry])
                    if not seen[other]:
                        seen[other], queue[tail] = 1, other
                        tail += one
            distance += 1
            pairs[distance] += np.int64(tail - end)


@kernel
def _search(indptr: Array, indices: Array, sources: Array, pairs: Array, distances: Array) -> None:
    """Add to pairs[d] the (source, node) pairs at distance d. Fill distances[node, source] as far as it reaches."""
    n = len(indptr) - 1
    frontier, following = np.zeros((n, _WORDS), np.uint64), np.zeros((n, _WORDS), np.uint64)
    unseen_by = np.full(n, len(sources))
    for bit, source in enumerate(sources):
        frontier[source, bit >> 6] = np.uint64(1) << np.uint64(bit & 63)
        unseen_by[source] -= 1
    seen, arrived = frontier.copy(), np.empty(_WORDS, np.uint64)
    for distance in range(1, n):
        found = 0
        for node in range(n):
            union(arrived, frontier, indices, indptr[node], indptr[node + (unseen_by[node] > 0)])
            new = 0
            for word in range(_WORDS):
                following[node, word] = arrived[word] & ~seen[node, word]
                seen[node, word] |= arrived[word]
                new += popcount(following[node, word])
            unseen_by[node] -= new
            found += new
            if new and node < len(distances):
                for word in range(_WORDS):
                    bits = following[node, word]
                    while bits:
                        distances[node, 64 * word + np.int64(trailing_zeros(bits))] = distance
                        bits &= bits - np.uint64(1)
        if not found:
            return
        pairs[distance] += found
        frontier, following = following, frontier
