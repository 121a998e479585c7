"""Choosing a device, and working on it. Torch is imported only once it is needed."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import psutil

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.extras import require_models_extra

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 256 << 20, _M_MMAP_THRESHOLD: 32 << 20}
"""Free memory to keep, and the largest block to take from it. Larger ones leave gigabytes of holes in the heap."""


def resolve_device(device: str) -> str:
    """Turn "auto" into a GPU that works, or else "cpu". Refuse a device that is not there, or does not work."""
    if device == "cpu":
        return device
    require_models_extra(f"Device {device!r}")
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch warns at length of an old driver or card.
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if device not in (choices := ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]):
            apple = " Apple's GPU is not supported, so a Mac works on its CPU." * device.startswith("mps")
            raise ConnectomeError(f"There is no device {device!r} here. Choose from: {', '.join(choices)}.{apple}")
        fault = None
        for gpu in (["cuda", *gpus[1:]] if gpus else []) if device == "auto" else [device]:
            if not (fault := _fault_of(gpu)):
                return gpu
    if device != "auto":
        raise ConnectomeError(
            f"torch cannot use {device} ({fault}). Pass --device cpu, or install a torch that fits it."
        )
    if fault:
        say(f"torch cannot use this machine's GPU ({fault}), so the work runs on the CPU.")
    return "cpu"


def _fault_of(gpu: str) -> str | None:
    """A GPU is counted even where its driver is too old, or torch has no kernels for it."""
    import torch

    try:
        ones = torch.ones((2, 2), device=gpu)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error).partition(". ")[0]
    return None


def on_device(device: str) -> AbstractContextManager[Any]:
    """Makes it the current GPU, for libraries that say only "cuda"."""
    import torch

    return nullcontext() if device == "cpu" else torch.cuda.device(device)


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep TF32 out of matrix products, whatever this process has chosen elsewhere.

    torch has an older and a newer way to choose, and refuses to read the older once only the newer has been set.
    """
    import torch

    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    newer, older = [backend.fp32_precision for backend in backends], None
    with suppress(RuntimeError):
        older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older or "highest")
        for backend, precision in zip(backends, newer, strict=True):
            backend.fp32_precision = precision


def free_memory(device: "torch.device") -> int:
    import torch

    return int(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available)


def reuse_freed_memory() -> None:
    """By default glibc returns freed tensors to the system, and getting them back can take a tenth of a batch."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def return_freed_memory() -> None:
    """Batches of many shapes leave about a gigabyte of holes in the heap, which other work would not use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
