"""One forward pass for all layers: sparse activations, and how well each dictionary fits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from llm_connectome.console import Advance, no_progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.model.dictionary import Dictionary, Firing
from llm_connectome.model.hooks import HookedModel
from llm_connectome.schema.activations import Array, SparseRows
from llm_connectome.store import tokens
from llm_connectome.store.details import BINS, BINS_AN_OCTAVE, Details
from llm_connectome.store.shards import Fit
from llm_connectome.store.weights import Norm

_BATCH_TOKENS = {"cpu": 2048, "cuda": 36_000}
"""On a CPU, both half and twice as many are slower. A GPU takes a whole shard."""


class Captured(NamedTuple):
    rows: SparseRows
    fit: Fit
    details: Details


def default_batch_tokens(device: torch.device) -> int:
    if device.type == "cuda":  # Full size from 36 GB free, and smaller in proportion below.
        return max(1024, min(_BATCH_TOKENS["cuda"], torch.cuda.mem_get_info(device)[0] >> 20))
    return _BATCH_TOKENS["cpu"]


def batches(lengths: Sequence[int], batch_tokens: int) -> Iterator[list[int]]:
    """Window numbers, grouped by length so that little is padding."""
    order = sorted(range(len(lengths)), key=lambda window: -lengths[window])
    start = 0
    while start < len(order):
        size = max(1, batch_tokens // (lengths[order[start]] + 1))
        yield order[start : start + size]
        start += size


class _Recorder:
    """Watches one layer. `earlier` are those whose features write to it too."""

    def __init__(self, model: HookedModel, layer: int, dictionary: Dictionary, earlier: list[_Recorder]) -> None:
        self._model, self._layer, self._dictionary, self._earlier = model, layer, dictionary, earlier
        self._parts = 0
        """The number of the last of `_firing` that are of the present batch."""
        self._write_norm = model.output_norm(layer, dictionary.writes)
        self.counted = self._contribution = self._baseline = torch.empty(0)
        self._firing: list[Firing] = []
        self._by_token: dict[str, list[Tensor]] = defaultdict(list)
        shape = BINS + 2, dictionary.decoder.shape[1]
        self._sums = torch.zeros(shape, dtype=torch.float64, device=model.device)
        """Of the target in each bin, then of the contribution and of the remainder."""

    def watch(self, hooks: ExitStack) -> None:
        model, layer, reads, writes = self._model, self._layer, self._dictionary.reads, self._dictionary.writes
        for name, norm in (
            ("read_scale", model.norm_before(layer, reads)),
            ("write_scale", model.norm_after(layer, writes)),
        ):
            hooks.enter_context(model.watching_scale(norm, partial(self._keep_scale, name)))
        hooks.enter_context(model.watching(layer, reads, self._read))
        hooks.enter_context(model.watching(layer, writes, self._compare))

    def _keep_scale(self, name: str, scale: Tensor) -> None:
        self._by_token[name].append(scale.flatten()[self.counted])

    def _counted_rows(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(-1, tensor.shape[-1]).index_select(0, self.counted).float()

    def _read(self, tensor: Tensor) -> None:
        inputs, parts = self._counted_rows(tensor), []
        # NaN fails every threshold and would pass for silence, so it is carried into the sums.
        self._sums[-1, 0] += 0 * inputs.sum()
        for _, firing in self._dictionary.encode_in_parts(inputs):
            parts.append(self._dictionary.contribution(firing))
            self._firing.append(firing._replace(features=firing.features.int()))
        self._parts, self._contribution = len(parts), parts[0] if len(parts) == 1 else torch.cat(parts)
        for recorder in self._earlier:
            self._contribution += recorder.written_to(self._layer)
        self._baseline = self._dictionary.baseline(inputs)

    def written_to(self, layer: int) -> Tensor:
        """By this layer's features, on the present batch."""
        counts, features, values = map(torch.cat, zip(*self._firing[-self._parts :], strict=True))
        return self._dictionary.contribution(Firing(counts, features.long(), values), layer - self._layer)

    def _compare(self, tensor: Tensor) -> None:
        y, contribution, by_token = self._counted_rows(tensor), self._contribution, self._by_token
        if y.shape != contribution.shape:
            raise ConnectomeError(f"The dictionary of layer {self._layer} has its output hook before its input hook.")
        y = y - y.mean(1, keepdim=True) if self._dictionary.centred else y
        remainder = y - self._baseline
        self._contribution = self._baseline = torch.empty(0)
        self._sums[-2] += contribution.sum(0)
        self._sums[-1] += remainder.sum(0)
        by_token["error"].append(contribution.sub_(remainder).square_().sum(1))
        by_token["remainder_square"].append(remainder.square_().sum(1))
        size = (y := y.double()).square().sum(1)
        bins = (size.log2() * BINS_AN_OCTAVE + BINS // 2).nan_to_num_().clamp_(0, BINS - 1).long()
        if y.is_cpu:
            self._sums.index_add_(0, bins, y)
        else:  # There, index_add_ adds in no fixed order.
            used = bins.unique()
            self._sums[used] += (bins == used[:, None]).double() @ y
        by_token["size"].append(size)
        by_token["bin"].append(bins.short())

    def result(self, places: Tensor) -> Captured:
        """`places` are the tokens in the text's order, as their numbers in the order in which they were run."""
        counts, features, values = map(torch.cat, zip(*self._firing, strict=True))
        indptr = torch.cat([counts.new_zeros(1), counts[places]]).cumsum(0)
        entries = (counts.cumsum(0)[places] - indptr[1:]).repeat_interleave(counts[places], output_size=len(values))
        entries += torch.arange(len(values), device=counts.device)
        wanted = (
            indptr.int(),
            features[entries],
            values[entries],
            *(torch.cat(own)[places] for own in self._by_token.values()),
        )
        copies = [tensor.to("cpu", non_blocking=True) for tensor in wanted]
        sums = self._sums.cpu().numpy()  # This waits for those copies too.
        arrays = [tensor.numpy() for tensor in copies]
        rows, by_token = SparseRows(*arrays[:3]), dict(zip(self._by_token, arrays[3:], strict=True))
        if not all(np.isfinite(values).all() for values in (sums, *by_token.values())):
            raise ConnectomeError(
                f"The model's activations are NaN or infinite at layer {self._layer}. "
                "Use --dtype float32, or check its weights."
            )
        error, size, left = (by_token[name].sum(dtype=np.float64) for name in ("error", "size", "remainder_square"))
        norm = self._write_norm or Norm(np.empty(0), centred=False)
        details = dict.fromkeys(["read_scale", "write_scale"], np.ones(rows.tokens, np.float32)) | by_token
        details |= {"bin_sums": sums[np.unique(by_token["bin"])], "contribution": sums[-2], "remainder": sums[-1]}
        details |= {
            "remainder_square": np.array([left]),
            "write_gain": norm.gain,
            "write_centred": np.array([norm.centred]),
        }
        fit = Fit(rows.tokens, len(values), float(error), float(size), sums[:BINS].sum(0))
        return Captured(rows, fit, Details(**details))


def capture(
    model: HookedModel,
    dictionaries: Mapping[int, Dictionary],
    windows: list[Array],
    batch_tokens: int,
    advance: Advance = no_progress,
) -> dict[int, Captured]:
    """Each layer's activations on the windows. The model stops after the last layer asked for.

    The fit of a cross-layer transcoder is right only where `dictionaries` has all its earlier layers.
    """
    recorders: dict[int, _Recorder] = {}
    for layer in sorted(dictionaries):
        earlier = [recorders[n] for n in recorders if layer - n <= dictionaries[n].later_layers]
        recorders[layer] = _Recorder(model, layer, dictionaries[layer], earlier)
    order: list[int] = []
    with ExitStack() as hooks:
        for recorder in recorders.values():
            recorder.watch(hooks)
        hooks.enter_context(model.stopping_after(max(dictionaries)))
        for batch in batches(list(map(len, windows)), batch_tokens):
            ids, counted = model.batch([windows[window] for window in batch])
            for recorder in recorders.values():
                recorder.counted = counted
            model.run(ids)
            order += batch
            advance(len(counted))
    owners = np.repeat(order, [tokens.counted(windows[window]) for window in order])
    places = torch.from_numpy(owners.argsort(kind="stable")).to(model.device)
    return {layer: recorder.result(places) for layer, recorder in recorders.items()}
