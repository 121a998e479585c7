"""Sums over pairs of features, in torch.

They are scattered pair by pair, since a dense product would do hundreds of times the work on activations this sparse.

A GPU adds in no fixed order, so sums of floats would differ from run to run. These are sums of 64-bit integers. Each
feature is first multiplied by its *unit*: the power of two that brings its norm nearest to 2³¹ from below. By
Cauchy–Schwarz no sum of products then passes 2⁶², and a term is rounded by at most 2⁻⁶¹ of the two norms' product.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from llm_connectome.console import Advance, say
from llm_connectome.errors import first_line
from llm_connectome.jit import THREADS, in_threads, pieces
from llm_connectome.matrices.backend import Scale, Side
from llm_connectome.schema.activations import Activations, Array


class Strip(NamedTuple):
    """Consecutive rows of a features × features matrix, from the features `row` and `column` on."""

    row: int
    column: int
    cells: Tensor
    """rows × columns × 2 in float64: Σ z_i z_j, and the co-firing count. A scale adds Σ scale × z_j."""
    upper: bool
    """Whether rows and columns are the same layer's, so that only pairs with i < j are filled in."""


class Meetings(NamedTuple):
    """Firings of the left side. Each meets the right side's entries `begin` to `end`, which are on its token."""

    offset: Tensor
    """The cell of a meeting is this plus the right entry's feature."""
    begin: Tensor
    end: Tensor
    value: Tensor
    scale: Tensor
    """It is read only where cells have three sums."""
    right_features: Tensor
    right_values: Tensor


def put(array: Array, device: torch.device) -> Tensor:
    """From pinned memory, a copy is faster, and does not wait for the work that the GPU still has to do."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def add_in_torch(cells: Tensor, meetings: Meetings, at_once: int) -> None:
    """To cells × sums. It lists about `at_once` meetings at a time."""
    offset, begin, end, value, scale, features, values = meetings
    ends = (partners := end - begin).cumsum(0)
    shift = end - ends
    marks = torch.arange(0, int(ends[-1]), at_once, device=cells.device)
    for start, stop in pairwise([*torch.searchsorted(ends, marks, right=True).unique().tolist(), len(ends)]):
        owner = start + torch.repeat_interleave(partners[start:stop])
        other = ends[start] - partners[start] + torch.arange(len(owner), device=cells.device) + shift[owner]
        terms = cells.new_ones((len(owner), cells.shape[1]))
        for term, weight in ((0, value), (2, scale))[: cells.shape[1] - 1]:
            terms[:, term] = (weight[owner] * values[other]).add_(0.5).floor_()
        cells.index_add_(0, offset[owner] + features[other], terms)


@cache
def _kernel_for(device: torch.device) -> Callable[[Tensor, Meetings], None] | None:
    """The same as one Triton kernel. Triton comes with torch on Linux, but needs a C compiler."""
    if device.type == "cpu":
        return None
    try:
        from llm_connectome.matrices.gpu_kernel import add_in_triton

        whole, real = (torch.zeros(1, dtype=dtype, device=device) for dtype in (torch.long, torch.double))
        add_in_triton(whole.new_zeros(1, 2), Meetings(whole, whole, whole, real, real, whole.int(), real))
    except Exception as error:  # Its import, its compiler and its driver each have their own kinds.
        say(f"Triton does not work here ({first_line(error)}). The edges will be the same, but take longer.")
        return None
    return add_in_triton


def _units(inverse_norm: Array) -> Array:
    return np.asarray(np.ldexp(1.0, np.frexp(inverse_norm)[1] + 30))


class PairSums:
    def __init__(self, device: torch.device, block_cells: int, strip_cells: int) -> None:
        self._device, self._block_cells, self._strip_cells = device, block_cells, strip_cells

    def strips(self, left: Side, right: Side | None, advance: Advance, scale: Scale | None = None) -> Iterator[Strip]:
        """Each block costs one pass over the activations, and is handed out in strips that can be scored at once.

        None stands for `left` again. A feature that is not kept has its counts, and 0 for its other sums.
        """
        sides, upper, row = (left, right or left), right is None, 0
        (z, _), (other, _) = sides
        spans = list(max(z, other, key=lambda side: side.entries).spans())
        units = [put(_units(stats.inverse_norm), self._device) for _, stats in sides]
        factors = [unit * put(stats.kept, self._device) for unit, (_, stats) in zip(units, sides, strict=True)]
        squares = sum(np.square(scale(*span), dtype=float).sum() for span in spans) if scale else 0
        scale_unit = float(_units(np.array(squares or 1.0) ** -0.5))
        while row < z.width:
            column = row if upper else 0
            width = other.width - column
            height = min(max(1, self._block_cells // width), z.width - row)
            block = torch.zeros((height, width, 3 if scale else 2), dtype=torch.long, device=self._device)
            for span in spans:
                here = self._read(z, span, factors[0])
                there = here if upper else self._read(other, span, factors[1])
                by_token = put(scale(*span), self._device).double() * scale_unit if scale else None
                self._add(Strip(row, column, block, upper), here, there, by_token)
            step = max(1, self._strip_cells // width)
            for start in range(0, height, step):
                cells = block[start : start + step].double()
                cells[:, :, 0].div_(units[0][row + start :][: len(cells), None]).div_(units[1][column:])
                cells[:, :, 2:].div_(scale_unit * units[1][column:, None])
                yield Strip(row + start, column, cells, upper)
            advance(height * (2 * width - height) / z.width**2 if upper else height / z.width)
            row += height

    def _read(self, z: Activations, span: tuple[int, int], factors: Tensor) -> list[Tensor]:
        """As `SparseRows`, in units. One thread cannot read as fast as a GPU sums."""

        def part(tokens: tuple[int, int]) -> list[Tensor]:
            indptr, *entries = z.read(span[0] + tokens[0], span[0] + tokens[1])
            return [put(array, self._device) for array in (np.diff(indptr), *entries)]

        parts = in_threads(part, pieces(span[1] - span[0], THREADS))
        counts, features, values = map(torch.cat, zip(*parts, strict=True))
        return [torch.cat([counts.new_zeros(1), counts]).cumsum(0), features, values * factors[features]]

    def _add(self, block: Strip, left: list[Tensor], right: list[Tensor], scale: Tensor | None) -> None:
        (indptr, features, values), (right_indptr, *partners), (height, width, depth) = left, right, block.cells.shape
        entry = torch.nonzero((features >= block.row) & (features < block.row + height))[:, 0]
        if not len(entry):
            return
        entry = entry[features[entry].argsort()]  # A row of cells then stays in the cache while it is added to.
        token, value = torch.searchsorted(indptr, entry, right=True) - 1, values[entry]
        offset = (features[entry].long() - block.row) * width - block.column
        begin, end = entry + 1 if block.upper else right_indptr[token], right_indptr[token + 1]
        meetings = Meetings(offset, begin, end, value, value if scale is None else scale[token], *partners)
        add = _kernel_for(self._device) or partial(add_in_torch, at_once=self._strip_cells)
        add(block.cells.view(-1, depth), meetings)
