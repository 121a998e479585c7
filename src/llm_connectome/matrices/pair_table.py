"""Σ z_i z_j and co-firing counts on a CPU, for a block of features i with all features j.

A row is a plain array where its feature could meet many others, and a hash table where it can meet few.
So a wide dictionary costs what its co-firing pairs do, not the square of its width. A thread owns whole
rows and adds their tokens in order: a row stays in the cache while it is summed, nothing is locked, and
the result does not depend on the number of threads.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from llm_connectome.console import Advance
from llm_connectome.jit import THREADS, add_two, in_threads, inlined, kernel, pieces, prefetch
from llm_connectome.matrices.backend import Scale
from llm_connectome.matrices.firings import ByFeature, Chunk, chunk_spans, fetch_ahead
from llm_connectome.schema.activations import Activations, Array

_HELD_ENTRIES = 12
"""Up to this many activations for each slot of a table are read once, and not for each table."""
_CACHED_SLOTS = 1 << 18


class Table(NamedTuple):
    row: int
    """The feature of its first row."""
    upper: bool
    """Whether rows and columns are the same layer's, so that only pairs with i < j are filled in."""
    width: int
    starts: Array
    """Row r has the slots starts[r]:starts[r + 1]. It is plain where that is one for each of its columns."""
    keys: Array
    """In a hashed row: j + 1, or 0 for a free slot."""
    cells: Array
    """slots × 2 in float64: the sum and the count. With a scale, a third column has Σ scale × z_j."""

    @property
    def height(self) -> int:
        return len(self.starts) - 1


RowWork = Callable[[Table, tuple[int, int]], None]
"""On a range of a table's rows."""


class PairSums:
    """Of `left`'s features with `right`'s on the same tokens, or with each other for None.

    About `slots` are held at a time. Where the activations are too many to hold, each table reads them again, so their
    room goes to tables of twice the size. `advance` gets 1 in all.
    """

    def __init__(
        self, left: Activations, right: Activations | None, slots: int, advance: Advance, scale: Scale | None = None
    ) -> None:
        self._upper, self._height, self._width = right is None, left.width, (right or left).width
        self._advance, self._columns = advance, 3 if scale else 2
        spans = chunk_spans(left, right, _HELD_ENTRIES * slots)
        self._slots = slots if len(spans) == 1 else 2 * slots
        self._held = held = [Chunk(left, right, spans[0], scale)] if len(spans) == 1 else []
        self._chunks: Callable[[], Iterable[Chunk]] = lambda: held or (Chunk(left, right, own, scale) for own in spans)
        partners = sum(map(attrgetter("partners"), self._chunks()), np.zeros(left.width, np.int64))
        plain = self._width - self._upper * np.arange(1, left.width + 1)
        hashed = partners + partners // 3 + 1
        self._ends = np.append(0, np.where(2 * hashed < plain, hashed, plain).cumsum())

    def tables(self) -> Iterator[Table]:
        """Each holds until the next is made. They use the same memory, since clearing it is faster than getting it."""
        memory = self._memory(self._slots)
        for rows in self._cuts(0, self._height, self._slots):
            table, fresh = self._table(*rows, *memory), True
            for chunk in self._chunks():
                for firings in chunk.by_feature(*rows):
                    in_threads(partial(_add_rows, firings, table, fresh), pieces(firings.height, 16 * THREADS))
                fresh = False
                del firings, chunk  # Before the next are made.
            yield table
            self._done(*rows)

    def visit(self, work: RowWork) -> None:
        """Give all rows to `work`, in threads. Where one pass makes them whole, they never leave the cache."""
        if not self._held:
            visit_tables(self.tables(), work)
            return
        memory_of = cache(lambda _thread: self._memory(_CACHED_SLOTS))

        def sum_and_work(firings: ByFeature, rows: tuple[int, int]) -> None:
            table = self._table(*rows, *memory_of(threading.get_ident()))
            _add_rows(firings, table, True, (rows[0] - firings.first, rows[1] - firings.first))
            work(table, (0, table.height))

        for firings in self._held[0].by_feature(0, self._height):
            row, stop = firings.first, firings.first + firings.height
            slots = min(_CACHED_SLOTS, (self._ends[stop] - self._ends[row]) // (16 * THREADS))
            in_threads(partial(sum_and_work, firings), self._cuts(row, stop, slots))
            self._done(row, stop)

    def _cuts(self, row: int, stop: int, slots: int) -> Iterator[tuple[int, int]]:
        while row < stop:
            fitting = int(np.searchsorted(self._ends, self._ends[row] + slots, side="right")) - 1
            yield row, (row := min(stop, max(row + 1, fitting)))

    def _memory(self, slots: int) -> tuple[Array, Array]:
        room = min(self._ends[-1], max(slots, self._width))
        return np.zeros(room, np.int32), np.zeros((room, self._columns))

    def _table(self, row: int, stop: int, keys: Array, cells: Array) -> Table:
        starts = self._ends[row : stop + 1] - self._ends[row]
        return Table(row, self._upper, self._width, starts, keys[: starts[-1]], cells[: starts[-1]])

    def _done(self, row: int, stop: int) -> None:
        self._advance((self._ends[stop] - self._ends[row] + stop - row) / (self._ends[-1] + self._height))


def visit_tables(tables: Iterable[Table], work: RowWork) -> None:
    for table in tables:
        in_threads(partial(work, table), pieces(table.height, 4 * THREADS))


def chosen_sums(left: Activations, right: Activations | None, source: Array, target: Array, advance: Advance) -> Array:
    """pairs × 2, in one pass. The pairs are distinct and sorted by source."""
    starts, sums = np.searchsorted(source, np.arange(left.width + 1)), np.zeros((len(source), 2))
    for span in chunk_spans(left, right, most_held=0):
        for firings in Chunk(left, right, span, None).by_feature(0, left.width):
            add = partial(_add_chosen, firings, starts, target, (right or left).width, sums)
            in_threads(add, pieces(firings.height, 4 * THREADS))
        del firings, add
        advance((span[1] - span[0]) / left.tokens)
    return sums


@inlined
def slot_of(keys: Array, column: int) -> np.uint64:
    """Where a column is in a hashed row, or the free slot where it would go."""
    size = np.uint64(len(keys))
    slot = (np.uint64(np.uint32(np.uint64(column) * np.uint64(0x9E3779B1))) * size) >> np.uint64(32)
    while keys[slot] != column + 1 and keys[slot] != 0:
        slot = slot + np.uint64(1) if slot + np.uint64(1) < size else np.uint64(0)
    return slot


@kernel
def row_of(table: Table, row: int) -> tuple[int, bool, Array, Array]:
    """Its first column, whether it is plain, and its keys and cells."""
    first = table.row + row + 1 if table.upper else 0
    begin, end = table.starts[row], table.starts[row + 1]
    return first, end - begin == table.width - first, table.keys[begin:end], table.cells[begin:end]


@inlined
def _add(sums: Array, slot: np.uint64, value: float, weight: float, scale: float) -> None:
    add_two(sums, slot * np.uint64(sums.shape[1]), weight * value, 1.0)
    if scale:
        sums[slot, 2] += scale * value


@kernel
def _add_rows(found: ByFeature, table: Table, fresh: bool, rows: tuple[int, int]) -> None:
    _, starts, firings, entries = found
    for row in range(rows[0], rows[1]):
        first, plain, keys, sums = row_of(table, found.first + row - table.row)
        if fresh:  # Clearing a row here also brings it into the cache.
            sums.reshape(-1)[:] = 0.0
            if not plain:
                keys[:] = 0
        elif starts[row + 1] - starts[row] > sums.size // 256:  # Most of the row is needed. In order it comes sooner.
            for place in range(0, sums.size, 8):
                prefetch(sums, place)
        for number in range(starts[row], starts[row + 1]):
            fetch_ahead(firings, number, entries)
            firing = firings[np.uint64(number)]
            weight, scale = np.float64(firing.value), np.float64(firing.scale)
            if plain:
                for place in range(np.uint64(firing.begin), np.uint64(firing.end)):
                    entry = entries[place]
                    _add(sums, np.uint64(entry.feature - first), entry.value, weight, scale)
            else:
                for place in range(np.uint64(firing.begin), np.uint64(firing.end)):
                    entry = entries[place]
                    slot = slot_of(keys, entry.feature)
                    keys[slot] = entry.feature + 1
                    _add(sums, slot, entry.value, weight, scale)


@kernel
def _add_chosen(
    found: ByFeature, pair_starts: Array, target: Array, width: int, sums: Array, rows: tuple[int, int]
) -> None:
    first, starts, firings, entries = found
    pair_with = np.full(width, -1, np.int32)
    for row in range(rows[0], rows[1]):
        pairs = range(pair_starts[first + row], pair_starts[first + row + 1])
        if not len(pairs):
            continue
        for pair in pairs:
            pair_with[target[pair]] = pair
        for number in range(starts[row], starts[row + 1]):
            fetch_ahead(firings, number, entries)
            firing = firings[np.uint64(number)]
            for place in range(np.uint64(firing.begin), np.uint64(firing.end)):
                pair = pair_with[entries[place].feature]
                if pair >= 0:
                    sums[pair, 0] += np.float64(firing.value) * entries[place].value
                    sums[pair, 1] += 1.0
        for pair in pairs:
            pair_with[target[pair]] = -1
