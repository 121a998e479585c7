"""The model with features taken out, run from the lowest lesioned layer on."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.dictionary import Dictionary, Firing
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.sites import STREAM_BEFORE, Site
from llm_connectome.model.watchers import StopForwardError
from llm_connectome.schema.activations import Array

Lesion = Mapping[int, Array]
"""Feature indices by layer."""


def rows_at(tensor: Tensor, positions: Tensor) -> Tensor:
    return tensor.flatten(0, 1).index_select(0, positions).float()


@contextmanager
def subtracting(
    model: HookedModel,
    dictionaries: Mapping[int, Dictionary],
    layers: Iterable[int],
    counted: Tensor,
    part: Callable[[int, Firing], Firing],
) -> Iterator[None]:
    """Decode a `part` of each layer's firing on the counted tokens, and subtract it wherever its dictionary writes.

    All else stays, the dictionary's error included.
    """
    parts: dict[int, Firing] = {}

    def read(layer: int, tensor: Tensor) -> None:
        parts[layer] = part(layer, dictionaries[layer].fire(rows_at(tensor, counted)))

    def write(layer: int, ahead: int, tensor: Tensor) -> Tensor:
        change = dictionaries[layer].contribution(parts[layer], ahead).to(tensor.dtype)
        return tensor.flatten(0, 1).index_add(0, counted, change, alpha=-1).view_as(tensor)

    with ExitStack() as hooks:
        for layer in layers:
            reads, writes = dictionaries[layer].reads, dictionaries[layer].writes
            if writes.side != "output" and writes != STREAM_BEFORE:
                raise ConnectomeError(
                    f"The transcoder of layer {layer} predicts a module's input, which is not lesioned."
                )
            hooks.enter_context(model.watching(layer, reads, partial(read, layer)))
            for ahead in range(dictionaries[layer].later_layers + 1):
                hooks.enter_context(model.watching(layer + ahead, writes, partial(write, layer, ahead)))
        yield


@contextmanager
def lesioned(
    model: HookedModel, dictionaries: Mapping[int, Dictionary], lesion: Lesion, counted: Tensor
) -> Iterator[dict[int, Tensor]]:
    """Without these features. It yields a dict that a pass fills: by layer, whether any fires on each counted token."""
    fired: dict[int, Tensor] = {}

    def own_part(layer: int, firing: Firing) -> Firing:
        own = torch.isin(firing.features, torch.tensor(lesion[layer], dtype=torch.long, device=model.device))
        counts = torch.bincount(firing.tokens[own], minlength=len(firing.counts))
        fired[layer] = counts > 0
        return Firing(counts, firing.features[own], firing.values[own])

    with subtracting(model, dictionaries, lesion, counted, own_part):
        yield fired


def seen_at(model: HookedModel, ids: Tensor, layer: int, site: Site) -> Tensor:
    """The tensor at a site. The model stops there."""
    seen = []

    def stop(tensor: Tensor) -> None:
        seen.append(tensor)
        raise StopForwardError

    with model.watching(layer, site, stop):
        model.run(ids)
    return seen[0]


class Shortcut:
    """Keeps the residual stream that enters a layer, by window, so that trials skip the layers below."""

    def __init__(self, model: HookedModel, layer: int) -> None:
        self._model, self._below = model, list(model.layers[:layer])
        self._entering: dict[int, Tensor] = {}
        self._extras: tuple[None, ...] | None = None
        """What a layer returns after the stream, in a model whose layers return tuples."""

    @contextmanager
    def recording(self, windows: Sequence[int]) -> Iterator[None]:
        """Around an intact pass over a batch of these windows."""

        def keep(_module: nn.Module, _arguments: Any, output: Any) -> None:
            self._extras = (None,) * (len(output) - 1) if isinstance(output, tuple) else None
            self._entering |= zip(windows, (output[0] if isinstance(output, tuple) else output).clone(), strict=True)

        with ExitStack() as hooks:
            for module in self._below[-1:]:
                hooks.enter_context(module.register_forward_hook(keep))
            yield

    @contextmanager
    def taken(self, windows: Sequence[int], positions: int) -> Iterator[None]:
        """Around passes over a batch of recorded windows, padded to `positions`."""
        if self._below:
            kept = [self._entering[window][:positions] for window in windows]
            stream = nn.utils.rnn.pad_sequence(kept, batch_first=True)
        own = [vars(module).get("forward") for module in self._below]
        for module in self._below:
            module.forward = lambda *_, **__: stream if self._extras is None else (stream, *self._extras)
        try:
            yield
        finally:
            for module, forward in zip(self._below, own, strict=True):
                del module.forward
                if forward:
                    module.forward = forward


def check_shortcut(model: HookedModel, window: Array) -> None:
    """Refuse a model whose layers hand on more than the residual stream."""
    shortcut, (ids, _) = Shortcut(model, len(model.layers) - 1), model.batch([window])
    with shortcut.recording([0]):
        whole = model.logits(ids)
    with shortcut.taken([0], ids.shape[1]):
        if not torch.allclose(model.logits(ids), whole, rtol=1e-3, atol=1e-3):
            raise ConnectomeError(
                "This model's logits change when it is started from a stored layer, so it cannot be lesioned."
            )
