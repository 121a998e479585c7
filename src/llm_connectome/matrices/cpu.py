"""The CPU backend: threaded Numba kernels that score the pairs of a table."""

import threading
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from llm_connectome.console import Advance, no_progress
from llm_connectome.jit import THREADS, dot, in_threads, inlined, kernel, pieces
from llm_connectome.matrices.backend import Scale, Side, Wiring
from llm_connectome.matrices.best_partners import BestPartners, offer, offer_all
from llm_connectome.matrices.measures import Moments, association, cosine, jaccard, pearson
from llm_connectome.matrices.pair_table import PairSums, Table, chosen_sums, row_of, slot_of, visit_tables
from llm_connectome.matrices.top_pairs import Pairs, TopPairs
from llm_connectome.schema.activations import Activations, Array
from llm_connectome.schema.settings import Measure

_MEASURES: tuple[Measure, ...] = ("pearson", "cosine", "jaccard", "npmi")
_PEARSON, _COSINE, _JACCARD, _NPMI = range(4)
_TINY, _BLOCK = 1e-300, 32
_thread_pools = cache(ThreadpoolController)


class NumbaBackend:
    def __init__(self, slots: int | None = None, tile: tuple[int, int] = (512, 4096), remembers: bool = False) -> None:
        """`slots` is the number of pairs whose sums are held at once, at 20 or 28 bytes each.

        One that `remembers` sums a layer with itself only once, where one table holds all of it.
        """
        self._slots, self.tile, self._remembers = slots, tile, remembers
        self._whole: dict[Activations, Table] = {}

    def _sums(
        self, left: Activations, right: Activations | None, advance: Advance, scale: Scale | None = None
    ) -> PairSums:
        slots = self._slots or min(max(5 << 21 if scale else 1 << 24, left.width << 8), 1 << 26)
        return PairSums(left, right, slots, advance, scale)

    def _tables(self, left: Activations, right: Activations | None) -> Iterator[Table]:
        if right is None and left in self._whole:
            yield self._whole[left]
            return
        for table in self._sums(left, right, no_progress).tables():
            if self._remembers and right is None and table.height == left.width:
                self._whole = {left: table}
            yield table

    def offer_pairs(self, side: Side, measure: Measure, top: TopPairs, advance: Advance) -> None:
        activations, stats = side
        reach = np.abs(stats.total) * stats.inverse_spread
        # The best score that each feature can have with one that it never fires with.
        silent = {"pearson": reach * reach.max(initial=0) / max(stats.tokens, 1), "npmi": -1}.get(measure, 0)
        scoring = _MEASURES.index(measure), stats, np.full(len(reach), silent + 1e-13)

        def offer_rows(table: Table, rows: tuple[int, int]) -> None:
            (row, stop), room = rows, table.width + self.tile[0] * 128
            found = Pairs(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), np.empty((room, 2)))
            while row < stop:
                row, count = _candidates(table, *scoring, top.floor_from(table.row + row), row, stop, found)
                top.offer(found.select(np.arange(count)))

        if self._remembers:
            visit_tables(self._tables(activations, None), offer_rows)
            advance(1)
        else:
            self._sums(activations, None, advance).visit(offer_rows)

    def sums_of(self, left: Side, right: Side | None, source: Array, target: Array, advance: Advance) -> Array:
        width = (right or left)[0].width
        distinct, place = np.unique(source.astype(np.int64) * width + target, return_inverse=True)
        return np.asarray(
            chosen_sums(left[0], right[0] if right else None, *np.divmod(distinct, width), advance)[place]
        )

    def best_partners(self, left: Side, right: Side, count: int, advance: Advance) -> tuple[Array, Array]:
        best = BestPartners.empty(left[0].width, min(count, right[0].width), sums=0)
        self._sums(left[0], right[0], advance).visit(partial(_keep_best, left[1], right[1], best))
        return best.partner, best.score

    def offer_wired(
        self, targets: Side, sources: Side, wiring: Wiring, best: tuple[BestPartners, BestPartners], advance: Advance
    ) -> None:
        (reads, writes, scale, min_count), lock = wiring, threading.Lock()
        step, none = max(1, 4 * self.tile[0] * self.tile[1] // len(writes)), np.empty(0, np.float32)
        strip = np.empty((min(step, len(reads)), len(writes)), np.float32)

        def score(table: Table, rows: Array, products: Array | None, span: tuple[int, int]) -> None:
            room, count = 2 * table.width, 0
            found = Pairs(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), np.empty((room, 3)))
            for place in range(*span):
                own = none if products is None else products[place]
                count = _score_wired(
                    table, rows[place], own, reads, writes, min_count, best[1].floor, best[0], found, count
                )
                if count > table.width or place + 1 == span[1]:
                    with lock:
                        offer_all(best[1], *(column[:count] for column in found))
                    count = 0

        for table in self._sums(targets[0], sources[0], advance, scale).tables():
            wanted = reads[table.row : table.row + table.height].any(axis=1)
            plain, hashed = (
                np.flatnonzero(wanted & ((np.diff(table.starts) == table.width) == kind)) for kind in (True, False)
            )
            for rows in (plain[start : start + step] for start in range(0, len(plain), step)):
                _multiply(reads[table.row + rows], writes, strip[: len(rows)])
                in_threads(partial(score, table, rows, strip), pieces(len(rows), THREADS))
            in_threads(partial(score, table, hashed, None), pieces(len(hashed), 4 * THREADS))

    def correlation_strips(self, left: Side, right: Side | None) -> Iterator[tuple[int, int, Array]]:
        """All of |pearson| as (first row, first column, strip), with -inf for what is not a pair of kept features."""
        for table in self._tables(left[0], right[0] if right else None):
            step = max(1, 4 * self.tile[0] * self.tile[1] // table.width)
            for row in range(0, table.height, step):
                column = table.row + row if table.upper else 0
                out = np.empty((min(step, table.height - row), table.width - column))
                fill = partial(_fill_strip, table, left[1], (right or left)[1], row, column, out)
                in_threads(fill, pieces(len(out), THREADS))
                yield table.row + row, column, out

    def put(self, array: Array) -> Array:
        return array

    def large_products(self, left: Array, right: Array, diagonal: int, floor: float, count: int) -> Pairs:
        out = left @ right.T
        np.abs(out, out=out)
        if diagonal > -len(out):
            out[np.tril_indices(len(out), diagonal, out.shape[1])] = -np.inf
        found = np.flatnonzero(out > np.float32(floor))
        return Pairs(*np.divmod(found, out.shape[1]), out.ravel()[found], np.empty((len(found), 0)))


def _multiply(left: Array, right: Array, out: Array) -> None:
    """out = left @ right.T, on our threads. BLAS's own would spin for 0.1 s afterwards, and slow the next kernel."""
    parts = (slice(*span) for span in pieces(len(right), THREADS))
    with _thread_pools().limit(limits=1, user_api="blas"):
        in_threads(lambda part: np.matmul(left, right[part].T, out=out[:, part]), parts)


@inlined
def _score(code: int, product: float, both: float, a: Moments, i: int, j: np.uint64) -> float:
    if code == _PEARSON:
        return float(abs(pearson(product, a, i, a, j)))
    if code == _COSINE:
        return float(cosine(product, a, i, a, j))
    if code == _JACCARD:
        return float(jaccard(both, a, i, a, j))
    if both == 0 or both == a.tokens:
        return 1.0 if both else -1.0
    return float(np.log(association(both, a, i, a, j)) / -np.log(both / a.tokens))


@inlined
def _any_above(floor: float, cells: Array, a: Moments, i: int, first: int, begin: int, end: int) -> bool:
    """Of some slots of a plain row, by |pearson|. With nothing to write, this runs as vector instructions."""
    above = 0
    for slot in range(np.uint64(begin), np.uint64(end)):
        above += abs(pearson(cells[slot + slot], a, i, a, slot + np.uint64(first))) > floor
    return above > 0


@kernel
def _candidates(
    table: Table, code: int, a: Moments, silent: Array, floor: float, start: int, stop: int, out: Pairs
) -> tuple[int, int]:
    """Write the pairs above `floor` to `out`, for as many rows as surely fit. Gives the next row, and their number."""
    count = 0
    sources, targets, scores, sums = out
    for row in range(start, stop):
        i = table.row + row
        if count + table.width > len(scores):
            return row, count
        if not a.kept[i]:
            continue
        first, plain, keys, cells = row_of(table, row)
        flat = cells.reshape(-1)
        for begin in range(0, len(cells), _BLOCK):
            end = min(begin + _BLOCK, len(cells))
            if plain and code == _PEARSON and not _any_above(floor, flat, a, i, first, begin, end):
                continue
            for slot in range(begin, end):
                # A free slot reads as the feature itself, which is cheaper than a branch that cannot be predicted.
                j = np.uint64(first + slot if plain else max(keys[slot] - 1, i))
                score = _score(code, cells[slot, 0], cells[slot, 1], a, i, j)
                if score > floor and a.kept[j] and j != i:
                    sources[count], targets[count], scores[count] = i, j, score
                    sums[count, 0], sums[count, 1] = cells[slot, 0], cells[slot, 1]
                    count += 1
        if not plain and silent[i] > floor:
            for column in range(first, table.width):
                score = _score(code, 0.0, 0.0, a, i, np.uint64(column))
                if score > floor and a.kept[column] and keys[slot_of(keys, column)] == 0:
                    sources[count], targets[count], scores[count] = i, column, score
                    sums[count, 0], sums[count, 1] = 0.0, 0.0
                    count += 1
    return stop, count


@kernel
def _keep_best(a: Moments, b: Moments, best: BestPartners, table: Table, rows: tuple[int, int]) -> None:
    for row in range(rows[0], rows[1]):
        i = table.row + row
        _, plain, keys, cells = row_of(table, row)
        for slot in range(len(cells)):
            if cells[slot, 1]:
                j = slot if plain else keys[slot] - 1
                value = pearson(cells[slot, 0], a, i, b, j)
                if value >= best.floor[i]:
                    offer(best, i, j, value, cells[slot, :0])


@kernel
def _score_wired(
    table: Table,
    row: int,
    products: Array,
    reads: Array,
    writes: Array,
    min_count: int,
    floors: Array,
    best: BestPartners,
    out: Pairs,
    count: int,
) -> int:
    """Offer a row's pairs to `best`, and append those that reach their column's floor to the `count` pairs of `out`.

    A plain row comes with its `products`. A hashed one needs few, and makes them itself.
    """
    j, (sources, targets, scores, sums) = table.row + row, out
    _, plain, keys, cells = row_of(table, row)
    for slot in range(len(cells)):
        if plain:  # With no branch on the count, which cannot be predicted.
            i, score = slot, abs(products[slot] * cells[slot, 2]) * (cells[slot, 1] >= min_count)
        elif cells[slot, 1] >= min_count:
            i, score = keys[slot] - 1, abs(dot(reads[j], writes[keys[slot] - 1]) * cells[slot, 2])
        else:
            continue
        if score >= max(best.floor[j], _TINY):
            offer(best, j, i, score, cells[slot])
        if score >= max(floors[i], _TINY):
            sources[count], targets[count], scores[count] = i, j, score
            sums[count, 0], sums[count, 1], sums[count, 2] = cells[slot, 0], cells[slot, 1], cells[slot, 2]
            count += 1
    return count


@kernel
def _fill_strip(table: Table, a: Moments, b: Moments, row: int, column: int, out: Array, rows: tuple[int, int]) -> None:
    for line in range(rows[0], rows[1]):
        i = table.row + row + line
        first, plain, keys, cells = row_of(table, row + line)
        out[line] = 0.0
        for slot in range(len(cells)):
            if plain or keys[slot]:
                out[line, (first + slot if plain else keys[slot] - 1) - column] = cells[slot, 0]
        for place in range(out.shape[1]):
            j = np.uint64(column + place)
            wanted = a.kept[i] & b.kept[j] & (column + place >= first)
            out[line, place] = abs(pearson(out[line, place], a, i, b, j)) if wanted else -np.inf
