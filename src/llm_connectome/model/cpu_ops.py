"""Faster forms of the torch operations that a CPU spends a capture or a training in. Other devices get torch's own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor, nn
from torch.nn import functional

from llm_connectome.jit import PROCESSOR_FEATURES, inlined, kernel, pieces
from llm_connectome.model.torch_threads import in_torch_threads
from llm_connectome.schema.activations import Array

ONEDNN_PAYS = bool(torch.backends.mkldnn.is_available()) and torch.backends.cpu.get_cpu_capability() != "AVX2"


def _suits_onednn(weight: Tensor) -> bool:
    return ONEDNN_PAYS and weight.is_cpu and weight.dtype == torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias.

    torch gives float32 products to MKL, which ignores AVX-512 on AMD processors, and so runs at half speed. oneDNN
    does not, though with only AVX2 it is a tenth slower. Its product has no derivative, so it serves only where no
    gradient can be taken.
    """
    differentiable = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias))
    if differentiable or not (_suits_onednn(weight) and x.dtype == weight.dtype and x.numel()):
        return functional.linear(x, weight, bias)
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return out


def rough_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` to two or three digits. A processor that has bfloat16 multiplies it twice as fast."""
    if "+avx512bf16" in PROCESSOR_FEATURES and _suits_onednn(weight):
        out = (x.bfloat16() @ weight.bfloat16().T).float()
        return out if bias is None else out.add_(bias)
    return linear(x, weight, bias)


def _forward(product: Callable[..., Tensor], module: Any, transposed: bool, x: Tensor) -> Tensor:
    return product(x, module.weight.T if transposed else module.weight, module.bias)


def use_fast_linear(model: nn.Module, product: Callable[..., Tensor] = linear) -> None:
    from transformers.pytorch_utils import Conv1D

    for module in model.modules():
        if isinstance(module, nn.Linear | Conv1D) and type(module) in (nn.Linear, Conv1D):
            if not _suits_onednn(module.weight):
                continue
            if transposed := isinstance(module, Conv1D):  # GPT-2 keeps its matrices transposed.
                module.weight.data = module.weight.data.T.contiguous().T
            module.forward = partial(_forward, product, module, transposed)  # type: ignore[method-assign]


@contextmanager
def roughly(modules: Sequence[nn.Module]) -> Iterator[None]:
    use_fast_linear(together := nn.ModuleList(modules), rough_linear)
    try:
        yield
    finally:
        use_fast_linear(together)


def top_k(p: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest values, ascending."""
    if not p.is_cpu:
        return p.topk(k, sorted=False).indices.sort().values
    rows, columns = p.contiguous().numpy(), np.zeros((len(p), k), np.int64)
    parts = (slice(*span) for span in pieces(len(p), torch.get_num_threads()))
    in_torch_threads(lambda part: largest_columns(rows[part], columns[part]), parts)
    return torch.from_numpy(columns)


@kernel
def largest_columns(p: Array, out: Array) -> None:
    """The k-th largest of 4k maxima over parts of a row is a floor that few more than k values reach."""
    width, k = p.shape[1], out.shape[1]
    lanes = min(width, 4 * k)
    best, values, columns = np.empty(lanes, p.dtype), np.empty(width, p.dtype), np.empty(width, np.int64)
    ranks, marks = np.empty(width, np.int32), np.zeros(-(-width // 64) * 64, np.uint8)
    words = marks.view(np.uint64)
    for token in range(len(p)):
        row = p[token]
        best[:] = -np.inf
        for start in range(0, width, lanes):
            for lane in range(min(lanes, width - start)):
                value = row[np.uint64(start + lane)]
                best[lane] = value if value > best[lane] else best[lane]
        floor = _kth_largest(best, lanes, k, ranks)
        for column in range(width):
            marks[column] = row[column] >= floor
        found = ties = 0
        for block in range(len(words) // 8):
            bits = as_bits(words, block)
            while bits:
                column = 64 * block + int(np.int64(trailing_zeros(bits)))
                values[found], columns[found] = row[column], column
                ties += row[column] == floor
                found += (row[column] > floor) | (ties <= k)
                bits &= bits - np.uint64(1)
        floor, ties, taken = _kth_largest(values, found, k, ranks), k, 0
        for place in range(found):
            ties -= values[place] > floor
        for place in range(found):
            ties -= values[place] == floor
            if values[place] > floor or (values[place] == floor and ties >= 0):
                out[token, taken] = columns[place]
                taken += 1


@inlined
def _kth_largest(values: Array, count: int, k: int, ranks: Array) -> float:
    """Of the first `count`. Counting takes more steps than sorting does, but runs as vector instructions."""
    ranks[:count] = 0
    for other in range(count):
        value = values[other]
        for place in range(count):
            ranks[place] += value > values[place]
    least = np.float32(np.inf)
    for place in range(count):
        least = min(least, values[place] if ranks[place] < k else least)
    return least  # type: ignore[return-value]


@inlined
def as_bits(words: Array, block: int) -> np.uint64:
    """One bit for each of a block's 64 bytes, which are 0 or 1. `words` has them eight at a time."""
    bits = np.uint64(0)
    for word in range(8):  # The product gathers the lowest bits of 8 bytes into one.
        eight = words[np.uint64(8 * block + word)] * np.uint64(0x0102040810204080) >> np.uint64(56)
        bits |= eight << np.uint64(8 * word)
    return bits
