"""A wide encoder on a CPU. Few of its features fire, so all are estimated cheaply, and only the likely are computed.

A feature whose estimate is further from firing than its bound cannot fire. The others get a float32 product, always
summed in the same way. So the activations are the same to the last bit whether the estimates were made in 8-bit
integers or in float32, and a trial on the first batch can take whichever is faster on this processor.
"""

import time
from functools import partial
from itertools import product

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor
from torch.nn import functional

from llm_connectome.jit import dot, kernel, pieces, popcount
from llm_connectome.model.byte_products import MULTIPLIERS, TOKENS
from llm_connectome.model.cpu_ops import largest_columns
from llm_connectome.model.estimates import BLOCK, Estimate, Estimator, InFloats, InIntegers, mark
from llm_connectome.model.torch_threads import in_torch_threads
from llm_connectome.schema.activations import Array, SparseRows, concatenate

MIN_WIDTH, TRIAL_TOKENS = 4096, 100
_WHOLE_ROWS, _BLOCK_ROWS = 16 * TOKENS, 172 * TOKENS
"""Tokens whose estimates stay in the cache until they are marked: of all features for a top k, or of a block."""


def suits(encoder: Tensor, x: Tensor) -> bool:
    return len(encoder) >= MIN_WIDTH and x.is_cpu and x.dtype == encoder.dtype == torch.float32 and len(x) > 0


class Screen:
    """A feature fires above its `threshold`, and if `k` is not 0, only as one of the token's k largest."""

    def __init__(self, encoder: Tensor, bias: Tensor, threshold: Tensor, k: int) -> None:
        self._encoder, self._bias, self._k = encoder.contiguous(), bias.contiguous(), k
        self._threshold = functional.pad(threshold.expand(len(encoder)), (0, -len(encoder) % 64), value=torch.nan)
        """The padding never fires."""
        self._in_floats = InFloats(self._encoder, self._bias)
        self._chosen: Estimator | None = None

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields of a `Firing`."""
        if self._chosen is None and len(x) >= TRIAL_TOKENS:
            self._chosen = self._faster(x)
        return self.fire(self._chosen or self._in_floats, x)

    def _faster(self, x: Tensor) -> Estimator:
        if not MULTIPLIERS:
            return self._in_floats
        ways, seconds, found = (self._in_floats, InIntegers(self._encoder, self._bias, x, MULTIPLIERS[0])), [], []
        for way in ways:
            self.fire(way, x[:TRIAL_TOKENS])  # To warm it up.
            started = time.perf_counter()
            found.append(self.fire(way, x))
            seconds.append(time.perf_counter() - started)
        return ways[int(np.argmin(seconds))] if all(map(torch.equal, *found, strict=True)) else self._in_floats

    def fire(self, estimator: Estimator, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x.contiguous()
        work = partial(self._fire_on, x.numpy(), estimator(x))
        groups = pieces(-(-len(x) // TOKENS), torch.get_num_threads())
        rows = concatenate(in_torch_threads(work, (np.array(groups) * TOKENS).clip(max=len(x)).tolist()))
        found = np.diff(rows.indptr).astype(np.int64), rows.features.astype(np.int64), rows.values
        return torch.from_numpy(found[0]), torch.from_numpy(found[1]), torch.from_numpy(found[2])

    def _fire_on(self, x: Array, estimate: Estimate, span: tuple[int, int]) -> SparseRows:
        x, by_token = x[slice(*span)], estimate.by_token.numpy()[slice(*span)]
        weights = self._encoder.numpy(), self._bias.numpy(), self._threshold.numpy()
        floors, by_feature = np.full(len(x), -np.inf, np.float32), estimate.by_feature.numpy()
        likely = np.zeros((-(-len(self._encoder) // BLOCK), len(x), BLOCK // 64), np.uint64)
        height, width = (_WHOLE_ROWS, BLOCK * len(likely)) if self._k else (_BLOCK_ROWS, BLOCK)
        for start, first in product(range(0, len(x), height), range(0, len(self._encoder), width)):
            tile = slice(start, min(start + height, len(x)))
            values = estimate.values(slice(span[0] + tile.start, span[0] + tile.stop), slice(first, first + width))
            if self._k:
                _set_floors(x[tile], *weights[:2], values, by_token[tile], by_feature[0], self._k, floors[tile])
            mark(values, first, by_token[tile], by_feature, weights[2], floors[tile], likely[:, tile])
        return SparseRows(*_compute(x, *weights, floors, likely, self._k))


@kernel
def _set_floors(
    x: Array, encoder: Array, bias: Array, values: Array, by_token: Array, offsets: Array, k: int, floors: Array
) -> None:
    """The k largest are no smaller than the least of any k, so those with the largest estimates are computed."""
    estimates, likeliest = np.empty((1, len(bias)), np.float32), np.zeros((1, k), np.int64)
    for t in range(len(x)):
        step = by_token[t, 0]
        for j in range(len(bias)):
            estimates[0, j] = step * values[t, j] + offsets[j]
        largest_columns(estimates, likeliest)
        floors[t] = np.inf
        for j in likeliest[0]:
            floors[t] = min(floors[t], np.float32(dot(x[t], encoder[j])) + bias[j])


@kernel
def _compute(
    x: Array, encoder: Array, bias: Array, threshold: Array, floors: Array, likely: Array, k: int
) -> tuple[Array, Array, Array]:
    """The fields of `SparseRows`."""
    starts = np.zeros(len(x) + 1, np.int64)
    for block, t, word in np.ndindex(likely.shape):
        starts[t + 1] += popcount(likely[block, t, word])
    starts = starts.cumsum()
    ends, columns, values = starts[:-1].copy(), np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for block, t, word in np.ndindex(likely.shape):
        bits = likely[block, t, word]
        while bits:
            j = BLOCK * block + 64 * word + np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            value = np.float32(dot(x[t], encoder[j])) + bias[j]
            values[ends[t]], columns[ends[t]] = value, j
            ends[t] += (value > threshold[j]) & (value >= floors[t])
    indptr, count = np.zeros(len(x) + 1, np.int32), 0
    for t in range(len(x)):
        if 0 < k < ends[t] - starts[t]:
            found = values[starts[t] : ends[t]]
            found[np.argsort(-found, kind="mergesort")[k:]] = 0
        for place in range(starts[t], ends[t]):
            values[count], columns[count] = values[place], columns[place]
            count += values[place] != 0
        indptr[t + 1] = count
    return indptr, columns[:count], values[:count]
