"""Products of matrices of small integers, a few rows at a time, at three to four times the speed of float32.

AVX-512 VNNI has an instruction that multiplies bytes and adds four neighbours to a 32-bit lane. That of AVX2 adds two,
in 16 bits. The libraries widen those to 32 bits at once, which halves their speed. Here 16 such results are added
first. Each 16-bit lane then holds a product over 32 dimensions, and `least_step` keeps both sides short enough on those
that, by Cauchy–Schwarz, it cannot overflow.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numba
import numba.extending
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor
from torch.nn import functional

from llm_connectome.jit import PROCESSOR_FEATURES, kernel, repeated
from llm_connectome.schema.activations import Array

_LANE_LENGTH = 178
"""Rounding 32 numbers adds at most √32 / 2 to their length, and 181² is below 2¹⁵."""
_STEPS, _CHUNK = 16, 64
"""A step takes 4 dimensions."""
TOKENS, _VECTORS = 6, 2
"""A tile: its 12 vectors of sums, and their operands, fill the 16 registers of AVX2."""

Values = Callable[[slice, slice], Array]
"""Of some tokens from a multiple of `TOKENS` on, and features from a multiple of 64. Columns are padded to 64s."""


def padded(rows: Tensor, multiple: int = 1) -> Tensor:
    """With zeros, to a multiple of 64 columns and of `multiple` rows."""
    spare = 0, -rows.shape[1] % _CHUNK, 0, -len(rows) % multiple
    return functional.pad(rows, spare) if any(spare) else rows


class Multiplier(NamedTuple):
    needs: str
    lane: torch.dtype
    levels: int
    """The largest number. The instructions take one side unsigned, so that gets this much added."""

    def least_step(self, rows: Tensor) -> Tensor:
        """For each row, the finest step to which it may be rounded."""
        step = rows.abs().amax(1) / self.levels
        if self.lane == torch.int32:
            return step
        squares = padded(rows).square().view(len(rows), -1, _STEPS, 4).sum(2)
        return torch.maximum(step, (squares[..., 0::2] + squares[..., 1::2]).amax((1, 2)).sqrt() / _LANE_LENGTH)

    def by(self, weights: Tensor, steps: Tensor) -> Callable[[Tensor], Values]:
        """From whole numbers for the inputs, to their products with the weights, times the weights' steps."""
        features = _VECTORS * 4 * self.lane.itemsize
        packed, scales = self._packed(weights, features), padded(steps[None])[0].numpy()

        def multiply(x: Tensor) -> Values:
            fours = (padded(x, TOKENS) + self.levels).to(torch.uint8).view(torch.int32)
            inputs = np.ascontiguousarray(fours.unflatten(0, (-1, TOKENS)).transpose(1, 2).numpy())

            def values(rows: slice, columns: slice) -> Array:
                own = inputs[rows.start // TOKENS : -(-rows.stop // TOKENS)]
                out = np.empty((len(own) * TOKENS, len(scales[columns])), np.float32)
                _products(own, packed[columns.start // features : columns.stop // features], scales[columns], out)
                return out[: rows.stop - rows.start]

            return values

        return multiply

    def _packed(self, whole: Tensor, features: int) -> Array:
        """tiles × rows × lanes. A chunk has a row of sums that cancel the inputs' offset, and one for each step."""
        by_step = padded(whole, _CHUNK).unflatten(1, (-1, _STEPS, 4)).unflatten(0, (-1, features))
        by_step = by_step.permute(0, 2, 3, 1, 4).flatten(3).contiguous()
        starts = -self.levels * by_step.unflatten(3, (-1, self.lane.itemsize)).sum((2, 4))[:, :, None]
        return torch.cat([starts.to(self.lane), by_step.view(self.lane)], 2).flatten(1, 2).numpy()


_ALL = Multiplier("+avx512vnni", torch.int32, 127), Multiplier("+avx2", torch.int16, 90)  # 2 × 180 × 90 < 2¹⁵
MULTIPLIERS = [own for own in _ALL if own.needs in PROCESSOR_FEATURES]
"""Those of this processor, the fastest first."""


def _tile_signature(_typing: Any, inputs: Any, weights: Any, steps: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits, number = weights.dtype.bitwidth, ir.IntType(64)
        sums, byte, word = (ir.VectorType(ir.IntType(own), 16 * bits // own) for own in (bits, 8, 32))
        real = ir.VectorType(ir.FloatType(), word.count)
        x, w, scales, results = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )

        def call(name: str, result: Any, *given: Any) -> Any:
            kind = ir.FunctionType(result, [value.type for value in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), given)

        def with_products(lanes: Any, *factors: Any) -> Any:
            if bits == 32:
                return call("avx512.vpdpbusd.512", word, lanes, *factors)
            return builder.add(lanes, call("avx2.pmadd.ub.sw", sums, *(builder.bitcast(f, byte) for f in factors)))

        def widened(lanes: Any) -> Any:
            return lanes if bits == 32 else call("avx2.pmadd.wd", word, lanes, sums([1] * 16))

        def place(array: Any, kind: Any, row: Any, column: int) -> Any:
            """The column counts in values of this kind."""
            offset = builder.mul(row, builder.extract_value(array.strides, 0))
            return builder.gep(cgutils.pointer_add(builder, array.data, offset, kind.as_pointer()), [number(column)])

        cells = list(product(range(TOKENS), range(_VECTORS)))
        lanes = {cell: cgutils.alloca_once(builder, sums) for cell in cells}
        totals = {cell: cgutils.alloca_once_value(builder, word(None)) for cell in cells}
        with cgutils.for_range(builder, builder.udiv(builder.extract_value(x.shape, 0), number(_STEPS))) as chunk:
            start = builder.mul(chunk.index, number(1 + _STEPS))
            for (_, vector), lane in lanes.items():
                builder.store(builder.load(place(w, sums, start, vector), align=1), lane)
            with cgutils.for_range(builder, number(_STEPS)) as step:
                row = builder.add(start, step.index)
                for (token, vector), lane in lanes.items():
                    four = builder.load(place(x, word.element, builder.sub(row, chunk.index), token))
                    own = builder.load(place(w, word, builder.add(row, number(1)), vector), align=1)
                    builder.store(with_products(builder.load(lane), repeated(builder, four, word.count), own), lane)
            for cell, total in totals.items():
                builder.store(builder.add(builder.load(total), widened(builder.load(lanes[cell]))), total)
        for (token, vector), total in totals.items():
            scale = builder.load(place(scales, real, number(0), vector), align=4)
            value = builder.fmul(builder.sitofp(builder.load(total), real), scale)
            builder.store(value, place(results, real, number(token), vector), align=4)

    return numba.void(inputs, weights, steps, out), generate


_tile = numba.extending.intrinsic(_tile_signature)
"""Inside a kernel: `_products` for one tile of each side, into the corner of `out`. A vector has 16 lanes."""


@kernel
def _products(inputs: Array, weights: Array, steps: Array, out: Array) -> None:
    """out[t, j] = steps[j] × the product of token t and feature j. The type of `weights` chooses the instructions."""
    for tile in range(len(weights)):
        for group in range(len(inputs)):
            first = len(steps) // len(weights) * tile
            _tile(inputs[group], weights[tile], steps[first:], out[TOKENS * group :, first:])
