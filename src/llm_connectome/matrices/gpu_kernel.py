"""`add_in_torch` as one Triton kernel, which never lists the meetings. Its sums are the same to the last bit."""

import torch
import triton
from torch import Tensor
from triton import language as tl

_FIRINGS, _PARTNERS = 16, 16
"""Of one step of one program."""


def add_in_triton(cells: Tensor, meetings: tuple[Tensor, ...]) -> None:
    count = len(meetings[0])
    with torch.cuda.device_of(cells):
        launch = _add[(triton.cdiv(count, _FIRINGS),)]
        launch(cells, *meetings, count, cells.shape[1], _FIRINGS, _PARTNERS, enable_fp_fusion=False)


@triton.jit(do_not_specialize=["count"])
def _add(
    cells: tl.tensor,
    offset: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
    features: tl.tensor,
    values: tl.tensor,
    count: tl.tensor,
    depth: tl.constexpr,
    firings: tl.constexpr,
    partners: tl.constexpr,
) -> None:
    own = tl.program_id(0) * firings + tl.arange(0, firings)[:, None]
    real = own < count
    row, other, stop = tl.load(offset + own, real), tl.load(begin + own, real, 0), tl.load(end + own, real, 0)
    z, s = tl.load(value + own, real), tl.load(scale + own, real)
    left, other = tl.max(stop - other), other + tl.arange(0, partners)[None, :]
    while left > 0:
        meets = other < stop
        cell, theirs = cells + (row + tl.load(features + other, meets)) * depth, tl.load(values + other, meets)
        tl.atomic_add(cell, tl.floor(z * theirs + 0.5).to(tl.int64), meets, "relaxed")
        tl.atomic_add(cell + 1, meets.to(tl.int64), meets, "relaxed")
        if depth > 2:
            tl.atomic_add(cell + 2, tl.floor(s * theirs + 0.5).to(tl.int64), meets, "relaxed")
        left, other = left - partners, other + partners
