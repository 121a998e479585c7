"""Running kernels between torch's operations, on torch's own threads.

After each operation, those keep their cores busy for some milliseconds, in wait for the next. A kernel that is as short
as that would run at half speed on any other threads.
"""

import ctypes
from collections.abc import Callable, Iterable

import torch

from llm_connectome.jit import in_threads

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
"""What `#pragma omp parallel` calls, in the OpenMP library that torch has loaded. Not every platform's has it."""


def in_torch_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """As `in_threads`. `work` must not call torch."""
    if _PARALLEL is None:
        return in_threads(work, items)
    numbered = list(enumerate(items))
    waiting, results, failures = iter(numbered), dict[int, R](), list[BaseException]()

    def take(_: object) -> None:
        try:
            for number, item in waiting:
                results[number] = work(item)
        except BaseException as failure:  # An exception cannot pass through C.
            failures.append(failure)

    _PARALLEL(_TASK(take), None, torch.get_num_threads(), 0)
    if failures:
        raise failures[0]
    return [results[number] for number, _ in numbered]
