"""The model on one text, with every attention pattern and norm scale held fixed. Between features it is then linear.

BOS is no node, so all that it gives is among the constants, and positions here count from the token after it.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from llm_connectome.model.attention import FAMILIES, heads_of, showing_patterns
from llm_connectome.model.cpu_ops import linear
from llm_connectome.model.dictionary import Dictionary, Firing
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.norms import probe
from llm_connectome.model.sites import ADDED, STREAM_BEFORE, Site
from llm_connectome.model.watchers import hook
from llm_connectome.store.weights import Norm

Seen = dict[tuple[int, str], Tensor]
"""By layer and name, with BOS. A scale is absent where there is no norm."""


class FrozenNorm(NamedTuple):
    gain: Tensor
    centred: bool
    scale: Tensor
    """By position."""

    def through(self, rows: Tensor) -> Tensor:
        """Rows that read after it, as directions before it, up to its scale."""
        rows = rows * self.gain
        return rows - rows.mean(-1, keepdim=True) if self.centred else rows

    def after(self, rows: Tensor) -> Tensor:
        """Rows that are written before it, as they come out, likewise."""
        return (rows - rows.mean(-1, keepdim=True) if self.centred else rows) * self.gain


def _frozen(norm: Norm | None, scale: Tensor | None, stream: Tensor) -> FrozenNorm:
    assert norm
    scale = torch.ones_like(stream[:, 0]) if scale is None else scale
    return FrozenNorm(torch.from_numpy(norm.gain).to(stream), norm.centred, scale[1:])


def _bias_of(norm: torch.nn.Module | None, stream: Tensor) -> Tensor:
    zeros = torch.zeros_like(stream[:1])
    bias: Tensor = zeros if norm is None else norm.forward(zeros)
    return bias[0]


class Attention:
    def __init__(self, model: HookedModel, family: str, layer: int, seen: Seen) -> None:
        stream, heads = seen[layer, "stream"], heads_of(model, family, layer)
        self._value, output = (torch.from_numpy(maps).to(stream).flatten(0, 1) for maps in heads)
        self._output, self._pattern = output.T.contiguous(), seen[layer, "pattern"] * seen[layer, "before"]
        if (layer, "after") in seen:
            self._pattern = self._pattern * seen[layer, "after"][:, None]
        only_bos = torch.zeros_like(stream)
        only_bos[0] = stream[0]
        from_bos = self._carried(only_bos[None], 0)[0]
        self.constant = from_bos[1:] + (seen[layer, "attended"][0] - from_bos[0])
        """By position: what comes from BOS, and the biases, which BOS shows since it attends only to itself."""

    def _carried(self, streams: Tensor, start: int) -> Tensor:
        values = linear(streams, self._value).unflatten(2, (len(self._pattern), -1))
        return linear(torch.einsum("htu,suhe->sthe", self._pattern[:, start:, start:], values).flatten(2), self._output)

    def __call__(self, streams: Tensor, start: int) -> Tensor:
        """What it adds to streams × positions × d, which are 0 before position `start` and are given from there."""
        return self._carried(streams, start + 1)


class Mlp:
    """A layer's MLP as its features, its skip and its error. Without a dictionary, it is all error."""

    def __init__(self, model: HookedModel, layer: int, seen: Seen, dictionary: Dictionary | None, site: Site) -> None:
        stream, self.dictionary = seen[layer, "stream"], dictionary
        self.write = _frozen(model.output_norm(layer, site), seen.get((layer, "write_scale")), stream)
        self.error, self.skip = seen[layer, "target"][1:].clone(), None
        """By position: its output less what is predicted. Whoever knows the features takes their part away."""
        self.constant = torch.zeros_like(self.error)
        nothing = torch.zeros(0, dtype=torch.long, device=stream.device)
        self.firing = Firing(
            torch.zeros(len(self.error), dtype=torch.long, device=stream.device), nothing, nothing.float()
        )
        if dictionary is None:
            return
        x, reads = seen[layer, "read"][1:], dictionary.reads
        self.read = _frozen(model.input_norm(layer, reads), seen.get((layer, "read_scale")), stream)
        bias = _bias_of(None if reads.side == "normalized" else model.norm_before(layer, reads), stream)
        self.firing, self.error = dictionary.fire(x), self.error - dictionary.baseline(x)
        self.constant = self.written(dictionary.baseline(bias[None]), slice(None))
        rows = dictionary.encoder[self.firing.features]
        self.readers = self.read.through(rows) * self.read.scale[self.firing.tokens, None]
        """For each firing, the direction in the stream at its position that gives its pre-activation."""
        centre = 0 if dictionary.centre is None else dictionary.centre
        self.biases = dictionary.encoder_bias[self.firing.features] + rows @ (bias - centre)
        if dictionary.skip is not None:
            self.skip = self.write.after(self.read.through(dictionary.skip.T).T).T.contiguous()

    def written(self, rows: Tensor, positions: Tensor | slice) -> Tensor:
        """Rows in the dictionary's output, as they reach the stream at these positions."""
        return self.write.after(rows) * self.write.scale[positions, None]

    def skipped(self, streams: Tensor, start: int) -> Tensor:
        assert self.skip is not None
        return linear(streams, self.skip).mul_((self.read.scale * self.write.scale)[start:, None])


class FrozenModel:
    def __init__(self, model: HookedModel, family: str, dictionaries: Mapping[int, Dictionary], ids: Tensor) -> None:
        self._model, layers = model, range(len(model.layers))
        sites = dict.fromkeys(layers, ADDED)
        for layer, dictionary in dictionaries.items():
            sites |= dict.fromkeys(range(layer, layer + dictionary.later_layers + 1), dictionary.writes)
        seen, self.logits = _observed(model, family, dictionaries, sites, ids)
        self.embeddings, self._scores = seen[0, "stream"][1:], seen[-1, "scores"][-1]
        self._final = _frozen(probe(model.final_norm, model.width), seen.get((-1, "scale")), seen[0, "stream"])
        self.attention = [Attention(model, family, layer, seen) for layer in layers]
        self.mlps = [Mlp(model, layer, seen, dictionaries.get(layer), sites[layer]) for layer in layers]
        for layer, dictionary in dictionaries.items():
            for ahead in range(dictionary.later_layers + 1):
                self.mlps[layer + ahead].error -= dictionary.contribution(self.mlps[layer].firing, ahead)

    def logit_readers(self, ids: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """For these tokens' logits less the mean logit: directions in the last stream, biases, and the real values."""
        head = self._model.head
        rows = head.weight[ids] - head.weight.mean(0)
        biases = rows @ _bias_of(self._model.final_norm, self.embeddings)
        biases = biases if head.bias is None else biases + head.bias[ids] - head.bias.mean()
        return self._final.through(rows) * self._final.scale[-1], biases, self._scores[ids] - self._scores.mean()


def _observed(
    model: HookedModel, family: str, dictionaries: Mapping[int, Dictionary], sites: Mapping[int, Site], ids: Tensor
) -> tuple[Seen, Tensor]:
    """From one pass, which also gives the logits after the last token."""
    seen, name = Seen(), FAMILIES[family][0]

    def keep(layer: int, what: str, tensor: Tensor) -> None:
        seen[layer, what] = tensor[0].clone()

    def keep_pattern(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        keep(layer, "pattern", output[1])

    with ExitStack() as hooks:
        hooks.enter_context(showing_patterns(model))
        for layer, site in sites.items():
            attention, after = model.module(layer, name), model.norm_after(layer, Site(name, "output"))
            norms = {"before": model.norm_before(layer, Site(name, "input")), "after": after}
            norms["write_scale"], watched = model.norm_after(layer, site), {"stream": STREAM_BEFORE, "target": site}
            if dictionary := dictionaries.get(layer):
                norms["read_scale"], watched["read"] = model.norm_before(layer, dictionary.reads), dictionary.reads
            for what, norm in norms.items():
                hooks.enter_context(model.watching_scale(norm, partial(keep, layer, what)))
            for what, own in watched.items():
                hooks.enter_context(model.watching(layer, own, partial(keep, layer, what)))
            hooks.enter_context(attention.register_forward_hook(partial(keep_pattern, layer)))
            hooks.enter_context(hook(after or attention, "output", partial(keep, layer, "attended")))
        hooks.enter_context(model.watching_scale(model.final_norm, partial(keep, -1, "scale")))
        hooks.enter_context(hook(model.head, "output", partial(keep, -1, "scores")))  # Before any soft-capping.
        return seen, model.last_logits(ids)
