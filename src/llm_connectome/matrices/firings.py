"""A chunk of activations, laid out for sums over pairs of features on a CPU.

Those go through one feature's tokens at a time, which lie far apart, so their cost is the cache lines that they fetch.
Here an activation's feature and value lie side by side, in six bytes at the usual widths.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from llm_connectome.jit import THREADS, in_threads, inlined, kernel, pieces, prefetch, rounds
from llm_connectome.matrices.backend import Scale
from llm_connectome.schema import activations
from llm_connectome.schema.activations import Activations, Array

_PIECES = 16
"""A chunk is read in pieces that stay in the cache, this many to CHUNK_ENTRIES."""
_LOOK_AHEAD, _A_LINE = 8, 10
"""How many firings early their entries are asked for, and how many entries a cache line has."""


class _Packed(NamedTuple):
    indptr: Array
    entries: Array
    """Records of a `feature` and a `value`."""


class ByFeature(NamedTuple):
    """The firings of consecutive features. Feature `first + n` has firings[starts[n] : starts[n + 1]], in order."""

    first: int
    starts: Array
    firings: Array
    """Records of a `value`, its token's `scale`, and the `begin` and `end` of the entries that it pairs with."""
    entries: Array

    @property
    def height(self) -> int:
        return len(self.starts) - 1


def chunk_spans(left: Activations, right: Activations | None, most_held: int) -> list[tuple[int, int]]:
    """One range of tokens for up to `most_held` entries in all, and else ranges with far fewer."""
    entries = left.entries + (right.entries if right else 0)
    fits = entries <= min(most_held, 10 * activations.CHUNK_ENTRIES)
    return pieces(left.tokens, 1 if fits else -(-entries // (3 * activations.CHUNK_ENTRIES)))


def _packed(z: Activations) -> _Packed:
    indptr, entries = np.zeros(z.tokens + 1, np.int64), np.empty(0)
    for group in rounds(z.spans(_PIECES)):
        parts = in_threads(lambda span: z.read(*span), group)
        for (start, stop), part in zip(group, parts, strict=True):
            indptr[start + 1 : stop + 1] = indptr[start] + part.indptr[1:]
        if not len(entries):
            kind = [("feature", "u2" if z.width <= 1 << 16 else "u4"), ("value", parts[0].values.dtype)]
            entries = np.empty(z.entries * 5 // 4, kind)  # It is an estimate, and memory that is not used is free.
        if (needed := indptr[group[-1][1]]) > len(entries):
            entries.resize(needed * 5 // 4, refcheck=False)
        tasks = [(*part[1:], entries[indptr[start] :]) for (start, _), part in zip(group, parts, strict=True)]
        in_threads(lambda task: _pack(*task), tasks)
    return _Packed(indptr, entries)


class Chunk:
    """Both sides on a range of tokens. Without `right`, a firing pairs with the later features of its own token."""

    def __init__(self, left: Activations, right: Activations | None, span: Sequence[int], scale: Scale | None) -> None:
        self._left, self._upper = _packed(left.between(*span)), right is None
        self._right = _packed(right.between(*span)) if right else self._left
        self._scale = scale(*span) if scale else np.zeros(span[1] - span[0], np.float32)
        self._parts = pieces(len(self._scale), THREADS)
        self._next = self._left.indptr[:-1].copy()
        """By token, the first entry that `by_feature` has not passed."""
        counted = np.array(in_threads(partial(_count, self._left, self._right, self._upper, left.width), self._parts))
        self._counts, self.partners = counted[..., 0], counted[..., 1].sum(axis=0)
        """By feature: its firings in each part, and the entries that they pair with in all."""
        self._ends = np.append(0, self._counts.sum(axis=0).cumsum())

    def by_feature(self, first: int, stop: int) -> Iterator[ByFeature]:
        """A counting sort, of a bounded number of firings at a time. Later calls must ask for later features."""
        ends, value = self._ends, self._left.entries.dtype["value"]
        kind = [("begin", "u4"), ("end", "u4"), ("value", value), ("scale", self._scale.dtype)]
        most = max(activations.CHUNK_ENTRIES // 4, len(self._scale))
        firings = np.empty(min(most, ends[stop] - ends[first]), kind)
        while first < stop:
            last = min(stop, int(np.searchsorted(ends, ends[first] + most, side="right")) - 1)
            found = ByFeature(first, ends[first : last + 1] - ends[first], firings, self._right.entries)
            counts = self._counts[:, first:last]
            cursors = found.starts[:-1] + counts.cumsum(axis=0) - counts
            given = self._left, self._right, self._upper, self._scale, self._next, found
            in_threads(lambda task: _scatter(*task), [(*given, *own) for own in zip(self._parts, cursors, strict=True)])
            yield found
            first = last


@kernel
def _pack(features: Array, values: Array, entries: Array) -> None:
    for entry in range(len(features)):
        entries[entry].feature, entries[entry].value = features[entry], values[entry]


@kernel
def _count(left: _Packed, right: _Packed, upper: bool, width: int, tokens: tuple[int, int]) -> Array:
    """For each feature, its firings and the entries that they pair with."""
    counts = np.zeros((width, 2), np.int64)
    for token in range(tokens[0], tokens[1]):
        begin, end = right.indptr[token], right.indptr[token + 1]
        for entry in range(left.indptr[token], left.indptr[token + 1]):
            feature = left.entries[np.uint64(entry)].feature
            counts[feature, 0] += 1
            counts[feature, 1] += end - (entry + 1 if upper else begin)
    return counts


@kernel
def _scatter(
    left: _Packed,
    right: _Packed,
    upper: bool,
    scale: Array,
    following: Array,
    out: ByFeature,
    tokens: tuple[int, int],
    cursors: Array,
) -> None:
    entries, first, stop = left.entries, out.first, out.first + len(cursors)
    for token in range(tokens[0], tokens[1]):
        ahead = following[min(token + 2 * _LOOK_AHEAD, len(following) - 1)]
        prefetch(entries, ahead)
        prefetch(entries, ahead + _A_LINE)
        entry, end = following[token], left.indptr[token + 1]
        while entry < end and entries[np.uint64(entry)].feature < stop:
            own = entries[np.uint64(entry)]
            entry += 1
            if own.feature >= first:
                row = np.uint64(own.feature - first)
                firing = out.firings[np.uint64(cursors[row])]
                firing.begin = entry if upper else right.indptr[token]
                firing.end = right.indptr[token + 1]
                firing.value, firing.scale = own.value, scale[token]
                cursors[row] += 1
                prefetch(out.firings, cursors[row] + 3)
        following[token] = entry


@inlined
def fetch_ahead(firings: Array, firing: int | np.int64, entries: Array) -> None:
    """Without this, each firing waits for main memory."""
    ahead = firings[np.uint64(min(firing + _LOOK_AHEAD, len(firings) - 1))]
    for line in range(6):
        prefetch(entries, min(np.int64(ahead.begin) + _A_LINE * line, np.int64(ahead.end) - 1))
