"""The torch backend, made for CUDA. It runs on a CPU too, which is how it is tested without one."""

import numpy as np
import torch
from torch import Tensor

from llm_connectome.console import Advance
from llm_connectome.matrices import measures
from llm_connectome.matrices.backend import Side, Wiring
from llm_connectome.matrices.best_partners import BestPartners, offer_all
from llm_connectome.matrices.gpu_sums import PairSums, Strip, put
from llm_connectome.matrices.measures import Moments
from llm_connectome.matrices.top_pairs import RESOLUTION, Pairs, TopPairs
from llm_connectome.model.devices import full_float32
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import Measure


class TorchBackend:
    def __init__(self, device: str, memory: int | None = None) -> None:
        """`memory` is the number of bytes to plan with: by default, what is free on the GPU."""
        self._device = torch.empty(0, device=device).device  # With its number, since threads differ in what "cuda" is.
        if memory is None:
            torch.cuda.empty_cache()
            memory = torch.cuda.mem_get_info(self._device)[0]
        strip_cells = min(memory // 4 // 96, 1 << 26)  # Up to twelve 8-byte temporaries a pair.
        self._strips = PairSums(self._device, memory // 3 // 24, strip_cells).strips
        self.tile = (max(1, int(strip_cells**0.5)),) * 2

    def put(self, array: Array) -> Tensor:
        return put(array, self._device)

    def offer_pairs(self, side: Side, measure: Measure, top: TopPairs, advance: Advance) -> None:
        stats = self._moments(side)
        for strip in self._strips(side, None, advance):
            scores = _scores(strip, measure, stats, stats, magnitude=True)
            rows, columns = _above(scores, top.floor_from(strip.row), top.count)
            found = rows + strip.row, columns + strip.column, scores[rows, columns], strip.cells[rows, columns]
            top.offer(Pairs(*(tensor.cpu().numpy() for tensor in found)))

    def sums_of(self, left: Side, right: Side | None, source: Array, target: Array, advance: Advance) -> Array:
        rows, columns = self.put(source).long(), self.put(target).long()
        sums = torch.zeros((len(source), 2), dtype=torch.float64, device=self._device)
        for strip in self._strips(left, right, advance):
            here = (rows >= strip.row) & (rows < strip.row + len(strip.cells))
            sums[here] = strip.cells[rows[here] - strip.row, columns[here] - strip.column]
        return sums.cpu().numpy()

    def best_partners(self, left: Side, right: Side, count: int, advance: Advance) -> tuple[Array, Array]:
        a, b, best = self._moments(left), self._moments(right), []
        for strip in self._strips(left, right, advance):
            values, columns = _scores(strip, "pearson", a, b).clamp_(min=0).sort(dim=1, descending=True, stable=True)
            best.append([tensor[:, :count].contiguous().cpu().numpy() for tensor in (columns, values)])
        return np.concatenate([part[0] for part in best]), np.concatenate([part[1] for part in best])

    def offer_wired(
        self, targets: Side, sources: Side, wiring: Wiring, best: tuple[BestPartners, BestPartners], advance: Advance
    ) -> None:
        reads, writes = self.put(wiring.reads), self.put(wiring.writes)
        for row, _, cells, _ in self._strips(targets, sources, advance, wiring.scale):
            with full_float32():
                products = reads[row : row + len(cells)] @ writes.T
            scores = (products * cells[:, :, 2]).abs_().mul_(cells[:, :, 1] >= wiring.min_count)
            for axis, own in enumerate(best):
                last = scores.topk(min(own.score.shape[1], scores.shape[1 - axis]), 1 - axis).values.amin(
                    1 - axis, True
                )
                j, i = torch.nonzero((scores >= last) & (scores > 0), as_tuple=True)
                ends = (i, j + row) if axis else (j + row, i)
                offer_all(own, *(tensor.cpu().numpy() for tensor in (*ends, scores[j, i], cells[j, i])))

    def large_products(self, left: Tensor, right: Tensor, diagonal: int, floor: float, count: int) -> Pairs:
        with full_float32():
            out = (left @ right.T).abs_()
        if diagonal > -len(out):
            out.masked_fill_(torch.ones_like(out, dtype=torch.bool).tril_(diagonal), -torch.inf)
        rows, columns = _above(out, floor, count)
        return Pairs(*(t.cpu().numpy() for t in (rows, columns, out[rows, columns], out.new_empty((len(rows), 0)))))

    def _moments(self, side: Side) -> Moments:
        return Moments._make([*map(self.put, side[1][:-1]), side[1].tokens])


def _scores(block: Strip, measure: Measure, a: Moments, b: Moments, magnitude: bool = False) -> Tensor:
    """rows × columns, and -inf for what is not a pair of kept features. `magnitude` applies to pearson."""
    (height, width, _), device = block.cells.shape, block.cells.device
    i = torch.arange(block.row, block.row + height, device=device)[:, None]
    j = torch.arange(block.column, block.column + width, device=device)[None, :]
    product, both = block.cells.unbind(2)
    match measure:
        case "pearson":
            out = measures.pearson(product, a, i, b, j)
            out = out.abs_() if magnitude else out
        case "cosine":
            out = measures.cosine(product, a, i, b, j)
        case "jaccard":
            out = measures.jaccard(both, a, i, b, j)
        case "npmi":
            out = measures.npmi(both, a, i, b, j, torch)
    wanted = a.kept[i] & b.kept[j]
    return torch.where(wanted & (i < j) if block.upper else wanted, out, -torch.inf)


def _above(scores: Tensor, floor: float, count: int) -> tuple[Tensor, Tensor]:
    """Rows and columns of the scores above `floor`, but for those clearly below the `count` largest."""
    found = torch.nonzero(scores.flatten() > floor)[:, 0]
    if len(found) > count:
        values = scores.flatten()[found]
        found = found[values >= values.topk(count, sorted=False).values.min() - RESOLUTION]
    return found // scores.shape[1], found % scores.shape[1]
