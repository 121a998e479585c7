"""Modularity by two iterations of the Leiden algorithm (Traag, Waltman and van Eck 2019).

A report needs over a thousand of these for each layer, so they have kernels of their own. Published values of Q must
not move, so these find the very partition that igraph 1.0's `community_leiden` finds from `random.Random(seed)`. For
that, neighbours are met in ascending order, the first of equal gains wins, groups are numbered by their first node,
and random numbers are drawn at the same points.
"""

import random
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numba.np.random.random_methods import buffered_bounded_lemire_uint32
from scipy import sparse

from llm_connectome.jit import inlined, kernel
from llm_connectome.schema.activations import Array

_ITERATIONS = 2
_THETA = 0.01
"""How random the refinement is."""


class _Level(NamedTuple):
    """A graph in compressed rows, whose nodes may stand for several of the original."""

    starts: Array
    neighbours: Array
    weights: Array
    degree: Array
    """The sum over a node's original nodes."""


def modularities(matrix: sparse.csr_array, resolutions: Iterable[float], seed: int = 0) -> Iterator[float]:
    """Q of an adjacency matrix at each γ, optimised and scored at that γ."""
    rows, ends = matrix.sorted_indices(), matrix.nnz
    starts = rows.indptr.astype(np.uint64)
    graph = _Level(starts, rows.indices.astype(np.uint32), np.ones(ends, np.uint32), np.diff(starts).astype(float))
    rng, (*key, position) = np.random.Generator(np.random.MT19937(0)), random.Random(seed).getstate()[1]
    state = {"bit_generator": "MT19937", "state": {"key": np.array(key, np.uint32), "pos": position}}
    for resolution in resolutions:
        rng.bit_generator.state = state
        group = _partition(graph, resolution / ends, rng)
        expected = np.square(np.bincount(group, graph.degree)).sum() / ends
        yield float((_within(graph, group)[1].sum() - resolution * expected) / ends)


def _partition(graph: _Level, price: float, rng: np.random.Generator) -> Array:
    """A node that joins a group gains its links to it, less price × its degree × the group's degree."""
    found = nodes = np.arange(len(graph.degree), dtype=np.uint32)
    for _ in range(_ITERATIONS):
        level, place = graph, nodes
        found = group = _moved(graph, found, price, rng)
        while group.max() + 1 < len(group):
            found, part = group[place], _refined(level, group, price, rng)
            part = part if part.max() + 1 < len(part) else group
            inherited = np.empty(part.max() + 1, np.uint32)
            inherited[part] = group
            level, place = _merged(level, part), part[place]
            group = _moved(level, inherited, price, rng)
    return found


@inlined
def _shuffle(items: Array, rng: np.random.Generator) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = buffered_bounded_lemire_uint32(rng.bit_generator, last)  # `rng.integers` would make an array.
        items[last], items[other] = items[other], items[last]


@kernel
def _renumbered(group: Array, order: Array) -> Array:
    """From 0, as the groups first turn up among the nodes in this order."""
    number, count = np.full(len(group), -1), 0
    for node in order:
        if number[group[node]] < 0:
            number[group[node]] = count
            count += 1
    return number[group].astype(np.uint32)


@inlined
def _tally(
    first: int, stop: int, neighbours: Array, weights: Array, group: Array, links: Array, met: Array, count: int
) -> int:
    """Add some edges to the `links` of the groups that they lead to. New groups join the first `count` of `met`."""
    for edge in range(first, stop):
        met[np.uint64(count)] = other = group[neighbours[edge]]
        before = links[other]
        links[other] = before + weights[edge]
        count += before == 0
    return count


@kernel
def _moved(level: _Level, start: Array, price: float, rng: np.random.Generator) -> Array:
    """Move each node to its best group, or to a spare one. After a move, its neighbours elsewhere get a new turn."""
    starts, neighbours, weights, degree = level
    n, group = len(degree), start.copy()
    total, members = np.bincount(group, degree, n), np.bincount(group, minlength=n)
    links, waiting = np.zeros(n, np.uint32), np.ones(n, np.bool_)
    queue, later, spare = np.arange(n + 1).astype(np.uint32), np.empty(n + 1, np.uint32), 0
    _shuffle(queue[:n], rng)
    length = np.uint64(n)
    while length:
        added = np.uint64(0)
        for turn in range(length):
            node = queue[turn]
            first, stop, home, own = starts[node], starts[node + np.uint64(1)], group[node], degree[node]
            for edge in range(first, stop):
                links[group[neighbours[edge]]] += weights[edge]
            total[home] -= own
            best, gain = home, links[home] - own * total[home] * price
            if gain < 0:
                while members[spare]:
                    spare = (spare + 1) % n
                best, gain = np.uint32(spare), 0.0
            for edge in range(first, stop):
                other = group[neighbours[edge]]
                offer = links[other] - own * total[other] * price
                best, gain = other if offer > gain else best, max(gain, offer)
                links[other] = 0  # So the same group cannot win by a later edge.
            total[best] += own
            waiting[node] = False
            if best != home:
                group[node] = best
                members[home] -= 1
                members[best] += 1
                for edge in range(first, stop):
                    later[added] = other = neighbours[edge]
                    elsewhere = group[other] != best
                    added += np.uint64(elsewhere & ~waiting[other])
                    waiting[other] |= elsewhere
        queue, later, length = later, queue, added
    return _renumbered(group, np.arange(n))


@kernel
def _members(group: Array) -> tuple[Array, Array]:
    """The nodes in the order of their groups, and the place where each group starts."""
    bounds = np.append(0, np.bincount(group).cumsum())
    nodes, places = np.empty(len(group), np.int64), bounds.copy()
    for node, own in enumerate(group):
        nodes[places[own]] = node
        places[own] += 1
    return nodes, bounds


@kernel
def _within(level: _Level, group: Array) -> tuple[_Level, Array]:
    """Without the edges between groups, and the weight that each node has left."""
    starts, neighbours, weights, degree = level
    kept = _Level(np.zeros_like(starts), np.empty_like(neighbours), np.empty_like(weights), degree)
    left, count = np.empty(len(group)), np.uint64(0)
    for node, home in enumerate(group):
        weight = np.uint64(0)
        for edge in range(starts[node], starts[node + 1]):
            other, own = neighbours[edge], weights[edge]
            inside = np.uint64(group[other] == home)
            kept.neighbours[count], kept.weights[count] = other, own
            count, weight = count + inside, weight + inside * own
        kept.starts[node + 1], left[node] = count, weight
    return kept, left


@kernel
def _refined(level: _Level, group: Array, price: float, rng: np.random.Generator) -> Array:
    """Split each group into parts. A lone node joins one at random, if both have enough `ties` to the group's rest.

    The odds of a part are exp(gain / θ). Where that overflows, the best part is taken.
    """
    (starts, neighbours, weights, degree), inward = _within(level, group)
    n, (nodes, bounds), whole = len(group), _members(group), np.bincount(group, degree)
    part, total, ties, grown = np.arange(n).astype(np.uint32), degree.copy(), inward.copy(), np.zeros(n, np.bool_)
    links, met, odds, order = np.zeros(n, np.uint32), np.empty(n + 1, np.uint32), np.empty(n), nodes.copy()
    for number, size in enumerate(whole):
        own_order = order[bounds[number] : bounds[number + 1]]
        _shuffle(own_order, rng)
        for node in own_order:
            own = degree[node]
            if grown[node] or ties[node] < own * (size - own) * price:
                continue
            met[0], total[node], odds[0], chosen, gain = node, 0, 1, 0, 0.0
            count = _tally(starts[node], starts[node + 1], neighbours, weights, part, links, met, 1)
            for place in range(1, count):
                other = met[place]
                offer = links[other] - own * total[other] * price
                odds[place] = odds[place - 1]
                if offer >= 0 and ties[other] >= total[other] * (size - total[other]) * price:
                    odds[place] += np.exp(offer / _THETA)
                    if offer > gain:
                        chosen, gain = place, offer
            if odds[count - 1] < np.inf:
                draw = rng.random() * odds[count - 1]
                chosen = 0
                for place in range(count):
                    chosen += odds[place] < draw
            joined = met[chosen]
            part[node] = joined
            total[joined] += own
            ties[joined] += inward[node] - 2.0 * links[joined]  # As in igraph, they double for one left alone.
            grown[joined] = chosen > 0
            for place in range(count):
                links[met[place]] = 0
    return _renumbered(part, nodes)


@kernel
def _merged(level: _Level, part: Array) -> _Level:
    """With one node for each part."""
    starts, neighbours, weights, degree = level
    nodes, bounds = _members(part)
    n = len(bounds) - 1
    met, sums = np.empty(len(neighbours) + 1, np.uint32), np.empty_like(weights)
    links, rows, count = np.zeros(n, np.uint32), np.zeros(n + 1, np.uint64), 0
    for own in range(n):
        links[own] = 1  # As if met already, which leaves out the edges inside.
        for member in range(bounds[own], bounds[own + 1]):
            node = nodes[member]
            count = _tally(starts[node], starts[node + 1], neighbours, weights, part, links, met, count)
        for place in range(rows[own], np.uint64(count)):
            sums[place], links[met[place]] = links[met[place]], 0
        rows[own + 1], links[own] = count, 0
    merged = _Level(rows, np.empty(count, np.uint32), np.empty(count, np.uint32), np.bincount(part, degree))
    places = rows.copy()
    for own in range(n):  # The matrix is symmetric, so transposing it only sorts its rows.
        for place in range(rows[own], rows[own + 1]):
            other = met[place]
            merged.neighbours[places[other]], merged.weights[places[other]] = own, sums[place]
            places[other] += np.uint64(1)
    return merged
