"""Percolation: how the largest component shrinks as nodes are removed (Albert, Jeong and Barabási 2000)."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from llm_connectome.analysis.graphs import NO_EDGES, AnyGraph, adjacency, connected
from llm_connectome.jit import kernel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured

REMOVED = np.arange(51) / 100
RANDOM_TRIALS = 20
SAMPLED_SOURCES = 256
_SOURCES_A_CALL = 64
"""Python sees an interrupt only between the calls of a kernel."""
_ATTACKS = ("random", "degree", "betweenness")


def percolation(graph: AnyGraph, seed: int = 0, exact: bool = False) -> Measured:
    """Remove 0–50% of the largest component's nodes, in steps of 1%: at random, by degree and by betweenness.

    Each curve is the largest component left, as a share of the original, and each value is its curve's
    mean. Degree and betweenness are recomputed after each step, the latter from 256 sampled sources
    unless `exact`.
    """
    matrix, result = connected(adjacency(graph)), Measured()
    if not matrix.nnz:
        return result.lacks((f"percolation_{attack}" for attack in _ATTACKS), NO_EDGES)
    rng = np.random.default_rng(seed)

    def central(left: Array) -> Array:
        sources = rng.permutation(len(left))[: None if exact else SAMPLED_SOURCES]
        return np.asarray(betweenness(matrix[left][:, left], np.sort(sources)).round(6))  # Symmetric nodes must tie.

    curves = (
        np.mean([_attack(matrix, lambda left: rng.random(len(left))) for _ in range(RANDOM_TRIALS)], axis=0),
        _attack(matrix, lambda left: (matrix @ np.bincount(left, minlength=matrix.shape[0]))[left]),
        _attack(matrix, central),
    )
    for attack, curve in zip(_ATTACKS, curves, strict=True):
        result.put(**{f"percolation_{attack}": curve.mean()}).draw(f"percolation_{attack}", REMOVED, curve)
    return result


def _attack(matrix: sparse.csr_array, importance: Callable[[Array], Array]) -> Array:
    """Each step removes the most important of the nodes that are left, with ties going to the lower index."""
    n = matrix.shape[0]
    left, removed, counts = np.arange(n), [], [n - round(share * n) for share in REMOVED]
    for count in filter(None, -np.diff(counts)):
        values = importance(left)
        contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
        places = contenders[np.argsort(-values[contenders], kind="stable")[:count]]
        removed.append(left[places])
        left = np.delete(left, places)
    sizes = _largest_components(matrix.indptr, matrix.indices, np.concatenate([left, *removed[::-1]]))
    return np.asarray(sizes[counts] / n)


@kernel
def _largest_components(indptr: Array, indices: Array, order: Array) -> Array:
    """The size of the largest among the first 0, 1, 2 … nodes of an order (Newman and Ziff 2000)."""
    parent, size, largest = np.full(len(order), -1), np.ones(len(order), np.int64), np.zeros(len(order) + 1, np.int64)
    for place, node in enumerate(order):
        parent[node] = root = node
        for other in indices[indptr[node] : indptr[node + 1]]:
            if parent[other] < 0:
                continue
            while parent[other] != other:
                parent[other] = parent[parent[other]]
                other = parent[other]
            if other != root:
                root, other = (root, other) if size[root] > size[other] else (other, root)
                parent[other] = root
                size[root] += size[other]
        largest[place + 1] = max(largest[place], size[root])
    return largest


def betweenness(matrix: sparse.csr_array, sources: Array) -> Array:
    """Each node's share of the shortest paths that start at `sources`, summed (Brandes 2001)."""
    indptr, indices = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32)
    total = np.zeros(matrix.shape[0])
    for start in range(0, len(sources), _SOURCES_A_CALL):
        _brandes(indptr, indices, sources[start : start + _SOURCES_A_CALL], total)
    return total


@kernel
def _brandes(indptr: Array, indices: Array, sources: Array, total: Array) -> None:
    n = len(indptr) - 1
    paths, dependency = np.empty(n), np.empty(n)
    distance, queue = np.empty(n, np.int32), np.empty(n + 1, np.uint32)
    parents, children = np.empty(len(indices) + 1, np.uint32), np.empty(len(indices) + 1, np.uint32)
    for source in sources:
        distance[:], paths[:], dependency[:] = n, 0.0, 0.0
        distance[source], paths[source], queue[0] = 0, 1.0, source
        head, tail, steps = np.uint64(0), np.uint64(1), np.uint64(0)
        while head < tail:
            node = queue[head]
            head += np.uint64(1)
            next_distance = distance[node] + 1
            # Always write, and count only what is wanted: the branches here would be unpredictable.
            for entry in range(indptr[node], indptr[node + 1]):
                other = indices[entry]
                before = distance[other]
                distance[other] = min(before, next_distance)
                queue[tail], parents[steps], children[steps] = other, node, other
                tail += np.uint64(before > next_distance)
                steps += np.uint64(before >= next_distance)
        for step in range(steps):
            paths[children[step]] += paths[parents[step]]
        # A long strip has more shortest paths than a float can count. Their logarithms are then summed instead.
        overflows = np.isinf(paths).any()
        if overflows:
            paths[:], paths[source] = -np.inf, 0.0
            for step in range(steps):
                ends = paths[children[step]], paths[parents[step]]
                paths[children[step]] = max(ends) + np.log1p(np.exp(min(ends) - max(ends)))
        for step in range(np.int64(steps) - 1, -1, -1):
            parent, child = parents[step], children[step]
            share = np.exp(paths[parent] - paths[child]) if overflows else paths[parent] / paths[child]
            dependency[parent] += share * (1.0 + dependency[child])
        dependency[source] = 0.0
        total += dependency
