"""Numba kernels, and the threads that run them.

Kernels release the GIL and run on plain threads. Numba's own `parallel` would bring a second OpenMP
runtime beside torch's, and is not safe to enter from two threads.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

# The cores that this process may use, or NUMBA_NUM_THREADS.
THREADS: int = numba.config.NUMBA_NUM_THREADS
PROCESSOR_FEATURES: list[str] = (
    get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
).split(",")
"""Those that kernels are compiled for, such as "+avx2"."""


def kernel[F: Callable[..., Any]](function: F) -> F:
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def reordering[F: Callable[..., Any]](function: F) -> F:
    """A kernel that may add in any order, so that a long sum uses vector instructions."""
    return cast(F, numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})(function))


@reordering
def dot(a: Any, b: Any) -> float:
    """Of two vectors, in float32."""
    total = numba.float32(0)
    for place in range(len(a)):
        total += a[place] * b[place]
    return float(total)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """For a kernel's inner loop, where a call would count the references to each array that it passes."""
    return cast(F, numba.njit(nogil=True, error_model="numpy", inline="always")(function))


def repeated(builder: Any, value: Any, count: int) -> Any:
    """While generating code: a vector with the same value in each of its lanes."""
    alone = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(alone, alone, ir.VectorType(ir.IntType(32), count)(None))


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """While generating code: a pointer to the 64 bytes from array.flat[index] on."""
    vector = ir.VectorType(context.get_data_type(kind.dtype), 512 // kind.dtype.bitwidth)
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _popcount_signature(_typing: Any, word: Any) -> Any:
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


popcount = numba.extending.intrinsic(_popcount_signature)
"""Inside a kernel: the number of bits that are set in a 64-bit word."""


def _prefetch_signature(_typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        )
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        builder.call(function, [address, word(0), word(3), word(1)])  # Read, keep close, data cache.

    return numba.void(array, numba.int64), generate


prefetch = numba.extending.intrinsic(_prefetch_signature)
"""Inside a kernel: ask for array[index] ahead of its use. An index out of range is harmless."""


def _add_two_signature(_typing: Any, array: Any, index: Any, _first: Any, _second: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data, pair = context.make_array(array)(context, builder, arguments[0]).data, ir.VectorType(ir.DoubleType(), 2)
        address, terms = builder.bitcast(builder.gep(data, [arguments[1]]), pair.as_pointer()), pair(None)
        for place in range(2):
            terms = builder.insert_element(terms, arguments[2 + place], ir.IntType(32)(place))
        builder.store(builder.fadd(builder.load(address, align=8), terms), address, align=8)

    return numba.void(array, numba.uint64, numba.float64, numba.float64), generate


add_two = numba.extending.intrinsic(_add_two_signature)
"""Inside a kernel: array.flat[index : index + 2] += first, second, in one step, for C-ordered float64."""


def _among_signature(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        lanes = builder.load(_vector_at(context, builder, array, *arguments[:2]), align=1)
        equal = builder.icmp_unsigned("==", lanes, repeated(builder, arguments[2], lanes.type.count))
        return builder.icmp_unsigned("!=", bits := builder.bitcast(equal, ir.IntType(lanes.type.count)), bits.type(0))

    return numba.boolean(array, numba.uint64, array.dtype), generate


among = numba.extending.intrinsic(_among_signature)
"""Inside a kernel: whether a whole number is in the 64 bytes from array[index] on."""


def _union_signature(_typing: Any, out: Any, table: Any, rows: Any, _first: Any, _stop: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        first, stop = arguments[3:]
        result = _vector_at(context, builder, out, arguments[0], first.type(0))
        numbers = context.make_array(rows)(context, builder, arguments[2]).data
        union = cgutils.alloca_once_value(builder, result.type.pointee(None))
        with cgutils.for_range(builder, stop, first) as loop:
            row = builder.zext(builder.load(builder.gep(numbers, [loop.index])), first.type)
            start = _vector_at(context, builder, table, arguments[1], first.type(0))
            builder.store(builder.or_(builder.load(union), builder.load(builder.gep(start, [row]), align=1)), union)
        builder.store(builder.load(union), result, align=1)

    return numba.void(out, table, rows, numba.int64, numba.int64), generate


union = numba.extending.intrinsic(_union_signature)
"""Inside a kernel: out[:] = the bitwise or of table[rows[first:stop]], whose C-ordered rows have 64 bytes each."""


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS)


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` of each item, in order. `work` must not call this function itself."""
    return list(_pool(os.getpid()).map(work, items))  # A forked child has none of its parent's threads.


def rounds[T](items: Iterable[T]) -> list[list[T]]:
    """One item for each thread at a time, so that few results are held at once."""
    items = list(items)
    return [items[start : start + THREADS] for start in range(0, len(items), THREADS)]


def pieces(length: int, count: int) -> list[tuple[int, int]]:
    """Cut range(length) into at most `count` consecutive (start, stop) pairs."""
    step = max(1, -(-length // count))
    return [(start, min(start + step, length)) for start in range(0, length, step)]
