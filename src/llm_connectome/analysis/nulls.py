"""Random graphs to compare with."""

import igraph as ig
import numpy as np

from llm_connectome.analysis.graphs import AnyGraph, edge_ends, from_edges, seeded_igraph, simple
from llm_connectome.jit import among, inlined, kernel, prefetch
from llm_connectome.schema.activations import Array

SWAPS_PER_EDGE = 10
_LANES = 16
"""A node's neighbours are compared this many at a time."""


def erdos_renyi(graph: AnyGraph, seed: int = 0) -> ig.Graph:
    """A uniformly random simple graph with the same numbers of nodes and edges."""
    return _drawn("erdos_renyi", simple(graph), seed)


def configuration(graph: AnyGraph, seed: int = 0) -> ig.Graph:
    """A random simple graph in which every node keeps its degree (Maslov and Sneppen 2002).

    It tries 10 swaps an edge, and leaves out those that would make a loop or a repeated edge.
    """
    return _drawn("configuration", simple(graph), seed)


def _drawn(kind: str, graph: ig.Graph, seed: int) -> ig.Graph:
    return from_edges(graph.vcount(), *NULL_MODELS[kind](graph.vcount(), *edge_ends(graph), seed))


def scattered(nodes: int, source: Array, _target: Array, seed: int) -> tuple[Array, Array]:
    with seeded_igraph(seed):
        return edge_ends(ig.Graph.Erdos_Renyi(nodes, m=len(source)))


def rewired(nodes: int, source: Array, target: Array, seed: int) -> tuple[Array, Array]:
    """Edge e has the ends 2e and 2e + 1. Degrees stay, so each node keeps a row of blocks for its neighbours."""
    ends, rng = np.column_stack([source, target]).ravel().astype(np.uint32), np.random.default_rng(seed)
    if len(source) > 1:
        blocks = np.append(0, (-(-np.bincount(ends, minlength=nodes) // _LANES)).cumsum()).astype(np.uint32)
        rows, slots = _filled(ends, blocks)
        for _ in range(SWAPS_PER_EDGE):
            _swap(ends, slots, rows, blocks, rng.integers(0, len(ends), (len(source), 2), np.uint32))
    return ends[0::2].astype(np.int32), ends[1::2].astype(np.int32)


NULL_MODELS = {"erdos_renyi": scattered, "configuration": rewired}
"""From a simple graph's number of nodes, the ends of its edges and a seed, to the ends of a null's edges."""


@kernel
def _filled(ends: Array, blocks: Array) -> tuple[Array, Array]:
    """The rows, and for each end the slot in its node's row that has the other end."""
    rows, slots = np.full(_LANES * blocks[-1], len(blocks), np.uint32), np.empty_like(ends)
    free = _LANES * blocks
    for end, node in enumerate(ends):
        slots[end], rows[free[node]] = free[node], ends[end ^ 1]
        free[node] += 1
    return rows, slots


@inlined
def _joined(rows: Array, blocks: Array, a: int, b: int) -> bool:
    one = np.uint64(1)
    shorter, other = (a, b) if blocks[a + one] - blocks[a] < blocks[b + one] - blocks[b] else (b, a)
    found = False
    for block in range(blocks[shorter], blocks[shorter + one]):
        found |= among(rows, _LANES * block, other)
    return found


@kernel
def _swap(ends: Array, slots: Array, rows: Array, blocks: Array, draws: Array) -> None:
    """a–b and c–d become a–d and c–b. A trial draws the first edge by either end, and the second by its end c."""
    one = np.uint64(1)
    for trial in range(len(draws)):
        for draw in range(2):
            far, near = draws[min(trial + 16, len(draws) - 1), draw], draws[min(trial + 8, len(draws) - 1), draw]
            prefetch(ends, far)
            prefetch(slots, far)
            prefetch(rows, slots[near])
            prefetch(rows, slots[near ^ one])
        at_b, at_c = draws[trial, 0] | one, draws[trial, 1]
        at_a, at_d = at_b ^ one, at_c ^ one
        a, b, c, d = ends[at_a], ends[at_b], ends[at_c], ends[at_d]
        if (at_b == at_c | one) | (a == d) | (c == b) | _joined(rows, blocks, a, d) | _joined(rows, blocks, c, b):
            continue
        in_b, in_c, in_d = slots[at_b], slots[at_c], slots[at_d]
        rows[slots[at_a]], rows[in_b], rows[in_c], rows[in_d] = d, c, b, a
        ends[at_b], ends[at_c & ~one], ends[at_c | one] = d, c, b
        slots[at_b], slots[at_c & ~one], slots[at_c | one] = in_d, in_c, in_b
