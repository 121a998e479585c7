"""Functions of the normalised Laplacian L by Chebyshev series in M = I − L, with no eigendecomposition."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse, special

from llm_connectome.jit import kernel, reordering, repeated
from llm_connectome.schema.activations import Array

COLUMNS = 32
"""Vectors that are worked on together. Arrays of them are float64 and C-ordered."""


def diffuse(matrix: sparse.csr_array, time: float, columns: Array, tolerance: float = 1e-9) -> Array:
    """exp(−time · L) @ columns, for n × COLUMNS of them."""
    series = 2 * special.ive(np.arange(20 + int(10 * np.sqrt(time))), time)
    series[0] /= 2
    return _series(matrix.indptr, matrix.indices, matrix.data, series[: max(2, (series > tolerance).sum())], columns)


def chebyshev_moments(matrix: sparse.csr_array, columns: Array, count: int) -> Array:
    """Σ xᵀ T_k(M) x over the n × COLUMNS `columns`, for k below an even `count`."""
    return _moments(matrix.indptr, matrix.indices, matrix.data, columns, count)


def _combine_signature(_typing: Any, matrix: Any, rows: Any, weights: Any, factor: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), COLUMNS)
        table, places, scales, result = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1, 2, 4)
        )
        first, into = (builder.bitcast(array.data, vector.as_pointer()) for array in (table, result))
        total = cgutils.alloca_once_value(builder, builder.fneg(builder.load(into, align=8)))
        with cgutils.for_range(builder, places.nitems) as loop:
            row, weight = (builder.load(builder.gep(array.data, [loop.index])) for array in (places, scales))
            scale = repeated(builder, builder.fmul(arguments[3], weight), COLUMNS)
            term = builder.fmul(scale, builder.load(builder.gep(first, [row]), align=8))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), into, align=8)

    line = types.float64[::1]
    return types.void(types.float64[:, ::1], rows.dtype[::1], line, types.float64, line), generate


_combine = intrinsic(_combine_signature)
"""out = factor · weights @ matrix[rows] − out, in vector registers. Numba compiles the plain loop to scalar code."""


@kernel
def _step(indptr: Array, indices: Array, weights: Array, factor: float, near: Array, far: Array) -> None:
    """far = factor · M @ near − far."""
    for i in range(len(near)):
        entries = slice(indptr[i], indptr[i + 1])
        _combine(near, indices[entries], weights[entries], factor, far[i])


@kernel
def _series(indptr: Array, indices: Array, weights: Array, series: Array, columns: Array) -> Array:
    """Σ series[k] T_k(M) @ columns, by Clenshaw's recurrence."""
    near, far = series[-1] * columns, np.zeros_like(columns)
    rows = np.flatnonzero((columns != 0).sum(axis=1))
    for k in range(len(series) - 2, -1, -1):
        _step(indptr, indices, weights, 2.0 if k else 1.0, near, far)
        for i in rows:
            for c in range(COLUMNS):
                far[i, c] += series[k] * columns[i, c]
        near, far = far, near
    return np.asarray(near)


@reordering
def _inner_products(near: Array, far: Array) -> tuple[float, float]:
    """Of `near` with itself, and with `far`. Both are flat."""
    own = other = 0.0
    for place in range(len(near)):
        own += near[place] * near[place]
        other += near[place] * far[place]
    return own, other


@kernel
def _moments(indptr: Array, indices: Array, weights: Array, columns: Array, count: int) -> Array:
    """Each product gives two moments: T_2k = 2 T_k² − T_0, and T_2k+1 = 2 T_k T_k+1 − T_1."""
    moments, near, far = np.empty(count), columns.copy(), np.zeros_like(columns)  # Numba aligns its own arrays.
    for k in range(count // 2):
        _step(indptr, indices, weights, 2.0 if k else 1.0, near, far)
        even, odd = _inner_products(near.ravel(), far.ravel())
        moments[2 * k] = 2 * even - moments[0] if k else even
        moments[2 * k + 1] = 2 * odd - moments[1] if k else odd
        near, far = far, near
    return moments
