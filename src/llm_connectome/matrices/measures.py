"""The four measures of co-activation, from sums over all T tokens, zeros included.

For features i and j, `product` is Σ z_i z_j and `both` is the number of tokens where both fire.
The formulas take scalars inside Numba kernels, and NumPy or torch arrays outside.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from llm_connectome.jit import add_two, in_threads, kernel, rounds
from llm_connectome.schema.activations import Activations, Array
from llm_connectome.schema.settings import MIN_COUNT


class Moments(NamedTuple):
    """What the measures need to know of each feature alone."""

    kept: Array
    fired: Array
    """The number of tokens where z is not 0, as float64."""
    total: Array
    """Σ z."""
    inverse_norm: Array
    """1 / sqrt(Σ z²), and 0 for a feature that is not kept."""
    inverse_spread: Array
    """1 / sqrt(Σ (z − mean)²), likewise."""
    tokens: float


def moments(activations: Activations, min_count: int = MIN_COUNT) -> Moments:
    first = np.zeros(activations.width)
    if activations.tokens:
        _, features, values = activations.read(0, 1)
        first[features] = values

    def of_span(span: tuple[int, int]) -> Array:
        return _sums(*activations.read(*span)[1:], first)

    sums = np.zeros((activations.width, 4))
    for spans in rounds(activations.spans(parts=16)):  # Small pieces stay in the cache, and are added in one order.
        for own in in_threads(of_span, spans):
            sums += own
    fired, total, square, change = np.ascontiguousarray(sums.T)
    tokens = float(activations.tokens)
    spread = square - total * total / max(tokens, 1)
    # Rounding leaves a constant feature a tiny spread, so constancy is tested on the values themselves.
    kept = (fired >= min_count) & ((fired < tokens) | (change > 0)) & (spread > 0)
    inverse_norm, inverse_spread = (np.where(kept, x, np.inf) ** -0.5 for x in (square, spread))
    return Moments(kept, fired, total, inverse_norm, inverse_spread, tokens)


@kernel
def _sums(features: Array, values: Array, first: Array) -> Array:
    """For each feature, of its values: 1, z, z², and the distance from its `first`."""
    sums = np.zeros((len(first), 4))
    for entry in range(len(features)):
        feature, value = np.uint64(features[entry]), np.float64(values[entry])
        add_two(sums, np.uint64(4) * feature, 1.0, value)
        add_two(sums, np.uint64(4) * feature + np.uint64(2), value * value, abs(value - first[feature]))
    return sums


def pearson(product: Any, a: Moments, i: Any, b: Moments, j: Any) -> Any:
    covariance = product - a.total[i] / a.tokens * b.total[j]
    return covariance * a.inverse_spread[i] * b.inverse_spread[j]


def cosine(product: Any, a: Moments, i: Any, b: Moments, j: Any) -> Any:
    return product * a.inverse_norm[i] * b.inverse_norm[j]


def jaccard(both: Any, a: Moments, i: Any, b: Moments, j: Any) -> Any:
    return both / (a.fired[i] + b.fired[j] - both)


def association(both: Any, a: Moments, i: Any, b: Moments, j: Any) -> Any:
    """How many times more often than by chance two features fire together. Its logarithm is the PMI."""
    return a.tokens * both / (a.fired[i] * b.fired[j])


for _formula in pearson, cosine, jaccard, association:
    register_jitable(inline="always")(_formula)


def npmi(both: Any, a: Moments, i: Any, b: Moments, j: Any, xp: Any = np) -> Any:
    """`xp` is the module, NumPy or torch, that the arrays belong to."""
    with np.errstate(divide="ignore", invalid="ignore"):
        value = xp.log(association(both, a, i, b, j)) / -xp.log(both / a.tokens)
    return xp.where(both == 0, -1.0, xp.where(both == a.tokens, 1.0, value))
