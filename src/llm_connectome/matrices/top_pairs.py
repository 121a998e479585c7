"""The running top k of a matrix that arrives in blocks of rows."""

import threading
from typing import NamedTuple

import numpy as np

from llm_connectome.errors import TooLargeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import MAX_EDGES

# Scores are compared at 12 decimals, so that pairs which are equal on paper stay tied whatever the
# order in which a device summed them.
DECIMALS = 12
RESOLUTION = 10.0**-DECIMALS


class Pairs(NamedTuple):
    source: Array
    target: Array
    score: Array
    sums: Array
    """pairs × any number of values that travel with them."""

    def select(self, which: Array) -> Pairs:
        """`which` are places."""
        return Pairs(*(column.take(which, axis=0) for column in self))


def best_first(source: Array, target: Array, score: Array) -> Array:
    """The order of falling score, with ties to the lower (source, target)."""
    order = np.argsort((source.astype(np.int64) << 32) + target)
    return np.asarray(order[np.argsort(-score[order], kind="stable")])


def check_edge_count(count: int) -> int:
    if count > MAX_EDGES:
        raise TooLargeError(f"That density gives {count:,} edges, and the limit is {MAX_EDGES:,}. Lower the density.")
    return count


class TopPairs:
    """Keeps the `count` best pairs, with ties to the lower (source, target), or all at or above `threshold`.

    Pairs may be offered in any order, and from several threads.
    """

    def __init__(self, count: int, threshold: float | None = None, sums: int = 0) -> None:
        self._threshold = threshold
        self.count = count if threshold is None else MAX_EDGES + 1
        weakest = threshold if threshold is not None else -np.inf if count else np.inf
        self._weakest: tuple[float, float] = weakest, np.inf
        """The score and source of the last pair that is in."""
        self._parts = [Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, sums)))]
        self._held = 0
        self._lock = threading.Lock()

    def floor_from(self, source: int) -> float:
        """A pair with this source or a later one can still get in only with a score above this."""
        score, last = self._weakest
        return score + (0.25 if source > last else -1) * RESOLUTION

    def offer(self, pairs: Pairs) -> None:
        pairs = pairs._replace(score=pairs.score.astype(np.float64).round(DECIMALS))
        if self._threshold is not None:
            pairs = pairs.select(np.flatnonzero(pairs.score >= round(self._threshold, DECIMALS)))
        with self._lock:
            self._parts.append(pairs)
            self._held += len(pairs.score)
            if self._threshold is not None and self._held > MAX_EDGES:
                raise TooLargeError(
                    f"More than {MAX_EDGES:,} pairs reach the threshold {self._threshold:g}, "
                    "which is the limit for a layer. Raise it and pass --replace: the stored activations are kept."
                )
            crowded = self._taken() if self._held >= 1.5 * self.count > 0 else None
        if crowded:  # Outside the lock, so that other threads go on.
            self._keep_best(crowded)

    def result(self) -> Pairs:
        """Best first."""
        pairs = self.unordered()
        return pairs.select(best_first(pairs.source, pairs.target, pairs.score))

    def unordered(self) -> Pairs:
        """Once all are offered."""
        return self._keep_best(self._taken())

    def _taken(self) -> list[Pairs]:
        parts, self._parts, self._held = self._parts, [], 0
        return parts

    def _keep_best(self, parts: list[Pairs]) -> Pairs:
        pairs, weakest = Pairs(*map(np.concatenate, zip(*parts, strict=True))), self._weakest
        if 0 < self.count <= len(pairs.score):
            floor = float(np.partition(pairs.score, -self.count)[-self.count])
            keep, tied = pairs.score > floor, np.flatnonzero(pairs.score == floor)
            tied = tied[np.lexsort((pairs.target[tied], pairs.source[tied]))[: self.count - keep.sum()]]
            keep[tied] = True
            pairs, weakest = pairs.select(np.flatnonzero(keep)), (floor, pairs.source[tied[-1]])
        with self._lock:
            self._parts.append(pairs)
            self._held += len(pairs.score)
            self._weakest = max(self._weakest, weakest, key=lambda own: (own[0], -own[1]))
        return pairs
