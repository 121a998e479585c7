"""The strongest paths through a layered graph, exactly."""

import heapq
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import Network


class Hop(NamedTuple):
    """The edges out of one layer, sorted by source. A node is layer × stride + index."""

    source: Array
    target: Array
    strength: Array
    """Above 0."""
    sign: Array

    @staticmethod
    def of(source: Array, target: Array, strength: Array, sign: Array) -> Hop:
        order = np.argsort(source, kind="stable")
        order = order[strength[order] > 0]
        ends = source[order].astype(np.int32), target[order].astype(np.int32)
        return Hop(*ends, strength[order].astype(float), np.sign(sign[order]).astype(np.int8))

    @staticmethod
    def from_table(edges: pd.DataFrame, network: Network, stride: int, only_positive: bool) -> Hop:
        """`edges` has both layers, and the network's strength and sign."""
        edges = edges[edges[network.sign] > 0] if only_positive else edges
        ends = edges["layer"] * stride + edges["source"], edges["target_layer"] * stride + edges["target"]
        return Hop.of(*(column.to_numpy() for column in (*ends, edges[network.strength].abs(), edges[network.sign])))


class Path(NamedTuple):
    nodes: list[tuple[int, int]]
    """The layer and index of each."""
    strengths: list[float]
    signs: list[int]


End = tuple[int, int | None]
"""A layer, and a node of it or None for any."""


def strongest_paths(
    hops: Mapping[int, Hop], stride: int, start: End, end: End, inhibiting: bool = False
) -> Iterator[Path]:
    """Paths from `start` to a later `end`, by falling product of strengths. An edge may skip layers.

    Dynamic programming from the last layer back gives each node the best score still to come. With
    that known, a best-first search walks straight down each path in turn, and tries no other.
    `inhibiting` keeps the paths with an odd number of negative edges, so each node then has two best scores.
    """

    def nodes_of(layer: int, index: int | None) -> Array:
        every = np.arange(stride)
        return layer * stride + (every if index is None else every[every == index])

    size = max((end[0] + 1) * stride, *(hop.target.max(initial=0) + 1 for hop in hops.values()))
    scores = np.full((1 + inhibiting, size), -np.inf)  # The second row is for after an odd number of negative edges.
    scores[-1, nodes_of(*end)] = 0.0

    def onward(hop: Hop, edges: slice, odd: int) -> Array:
        then = odd ^ (hop.sign[edges] < 0) if inhibiting else 0
        return np.asarray(np.log(hop.strength[edges]) + scores[then, hop.target[edges]])

    for layer in sorted((layer for layer in hops if start[0] <= layer < end[0]), reverse=True):
        for odd, best in enumerate(scores):
            np.maximum.at(best, hops[layer].source, onward(hops[layer], slice(None), odd))
    best = scores[0]
    # Entries hold how far their best completion falls short of the best path. That is exactly 0 along a
    # best edge, so ties resolve depth first, by the lower nodes.
    firsts = nodes_of(*start)[best[nodes_of(*start)] > -np.inf]
    heap: list[tuple[float, tuple[int, ...], tuple[int, ...]]]
    heap = sorted((-value, (node,), ()) for node, value in zip(firsts.tolist(), best[firsts].tolist(), strict=True))
    while heap:
        shortfall, nodes, edges = heapq.heappop(heap)
        steps = [(hops[node // stride], edge) for node, edge in zip(nodes, edges, strict=False)]
        signs = [int(hop.sign[edge]) for hop, edge in steps]
        if (layer := nodes[-1] // stride) == end[0]:
            yield Path([divmod(node, stride) for node in nodes], [float(hop.strength[e]) for hop, e in steps], signs)
            continue
        hop = hops[layer]
        first, last = np.searchsorted(hop.source, np.array([nodes[-1], nodes[-1] + 1], np.int32))
        targets = hop.target[first:last]
        through = onward(hop, slice(first, last), signs.count(-1) % 2)
        losses = (through.max() - through).tolist()
        for edge, target, loss in zip(range(first, last), targets.tolist(), losses, strict=True):
            if loss < np.inf:
                heapq.heappush(heap, (shortfall + loss, (*nodes, target), (*edges, edge)))
