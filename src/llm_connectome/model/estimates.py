"""Cheap estimates of an encoder's pre-activations on a CPU, each with a proven bound on its error.

With x̂ and ŵ rounded, Cauchy–Schwarz gives |x·w − x̂·ŵ| ≤ ‖x − x̂‖ ‖w‖ + ‖x̂‖ ‖w − ŵ‖.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numba.extending
import torch
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

from llm_connectome.jit import kernel, repeated
from llm_connectome.model.byte_products import TOKENS, Multiplier, Values, padded
from llm_connectome.model.cpu_ops import linear
from llm_connectome.schema.activations import Array

BLOCK = 128
"""Features whose rows stay in the cache while all tokens pass."""
_ROUNDING = 2.0**-22
"""For each dimension and unit of ‖x‖ ‖w‖, more than float32 can lose in the estimate and the product together."""


class Estimate(NamedTuple):
    """A pre-activation is values[t, j] × step[t] + bias[j], to within the products of their other terms."""

    values: Values
    by_token: Tensor
    """tokens × 3: the step, and two terms."""
    by_feature: Tensor
    """3 × features, padded as `values` are: the bias, and two terms."""


Estimator = Callable[[Tensor], Estimate]


class InFloats:
    def __init__(self, encoder: Tensor, bias: Tensor) -> None:
        self._encoder = encoder
        self._by_feature = padded(torch.stack([bias, encoder.norm(dim=1), torch.zeros_like(bias)]))

    def __call__(self, x: Tensor) -> Estimate:
        by_token = x.new_zeros(len(x), 3)
        by_token[:, 0], by_token[:, 1] = 1, _ROUNDING * x.shape[1] * x.norm(dim=1)
        values = padded(linear(x, self._encoder)).numpy()
        return Estimate(lambda rows, columns: values[rows, columns], by_token, self._by_feature)


def _rounded(rows: Tensor, multiplier: Multiplier) -> tuple[Tensor, Tensor, Tensor]:
    """Whole numbers, each row's step, and the length of what rounding lost."""
    step = multiplier.least_step(rows).clamp_(min=1e-30)[:, None]
    whole = (rows / step).round_()
    return whole, step[:, 0], rows.addcmul(whole, step, value=-1).norm(dim=1)


class InIntegers:
    """Inputs are standardised as `sample` is, since a few large dimensions would make every step coarse."""

    def __init__(self, encoder: Tensor, bias: Tensor, sample: Tensor, multiplier: Multiplier) -> None:
        self._mean, spread = sample.mean(0), sample.std(0)
        self._spread = spread + 1e-3 * spread.mean() + 1e-10  # Where the sample is constant, squares stay finite.
        parts = []
        for rows in encoder.split(1024):
            whole, step, lost = _rounded(rows := rows * self._spread, multiplier)
            parts.append((whole.to(torch.int8), step, rows.norm(dim=1), lost))
        whole, step, *terms = map(torch.cat, zip(*parts, strict=True))
        self._by_feature = padded(torch.stack([bias + encoder @ self._mean, *terms]))
        self._multiplier, self._multiply = multiplier, multiplier.by(whole, step)

    def __call__(self, x: Tensor) -> Estimate:
        whole, step, lost = _rounded((x - self._mean) / self._spread, self._multiplier)
        slack = _ROUNDING * x.shape[1] * ((x / self._spread).norm(dim=1) + (self._mean / self._spread).norm())
        by_token = torch.stack([step, 1.001 * lost + slack, 1.001 * step * whole.norm(dim=1)], 1)
        return Estimate(self._multiply(whole), by_token, self._by_feature)


def _reaching_signature(_typing: Any, arrays: Any, _t: Any, _column: Any, _j: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        given, t, column, j = arguments
        values, by_token, by_feature, threshold, floors = zip(arrays, cgutils.unpack_tuple(builder, given), strict=True)

        def place(array: Any, *index: Any) -> Any:
            made = context.make_array(array[0])(context, builder, array[1])
            return cgutils.get_item_pointer(context, builder, array[0], made, index)

        def lanes(*at: Any) -> Any:
            return builder.load(builder.bitcast(place(*at), ir.VectorType(ir.FloatType(), 64).as_pointer()), align=4)

        def each(*at: Any) -> Any:
            return repeated(builder, builder.load(place(*at)), 64)

        most = lanes(by_feature, t.type(0), j)
        for term in range(3):
            factor = lanes(by_feature, t.type(term), j) if term else lanes(values, t, column)
            most = builder.fadd(most, builder.fmul(each(by_token, t, t.type(term)), factor))
        above = (builder.fcmp_ordered(">=", most, least) for least in (lanes(threshold, j), each(floors, t)))
        return builder.bitcast(builder.and_(*above), ir.IntType(64))

    return numba.uint64(arrays, numba.int64, numba.int64, numba.int64), generate


_reaching = numba.extending.intrinsic(_reaching_signature)
"""Inside `mark`: a bit for each of 64 features from j on, set where estimate plus bound reach threshold and floor."""


@kernel
def mark(
    values: Array, first: int, by_token: Array, by_feature: Array, threshold: Array, floors: Array, likely: Array
) -> None:
    """Set a bit of likely[block, token] for each feature that could fire. `values` start at the feature `first`."""
    arrays = values, by_token, by_feature, threshold, floors
    for start in range(0, len(values), TOKENS):  # A few tokens share each fetch of the features' terms.
        for j in range(first, first + values.shape[1], 64):
            for t in range(start, min(start + TOKENS, len(values))):
                likely[j // BLOCK, t, j % BLOCK // 64] = _reaching(arrays, t, j - first, j)
