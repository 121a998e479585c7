"""The parts of a model's layers, and how they are joined, found by running two tokens through it.

Names mislead: post_attention_layernorm comes before the MLP in Llama, and not in Gemma. So a norm is told by the tensor
that it shares with its neighbour, and what an MLP adds is checked against what the layer gives.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.norms import probe
from llm_connectome.model.sites import ADDED, LAST_OF_MLP, LAYER, MLP, MLP_INPUT, MLP_OUTPUT, NORM_BEFORE_MLP, Site
from llm_connectome.model.watchers import StopForwardError, hook
from llm_connectome.store.weights import Norm

_MLP_NAMES = ("mlp", "feed_forward", "ffn", "block_sparse_moe")


class _Seen(NamedTuple):
    tensor: Tensor
    """Itself, whose address tells which modules share it."""
    rows: Tensor
    """A copy, as tokens × d. Falcon adds to its MLP's output in place."""


class Addition(NamedTuple):
    """An MLP adds `factor` × the output of its last module to the residual stream."""

    factor: float
    holds_stream: bool
    """Whether that output is the sum already, as in BLOOM, so that the stream has to be taken from it."""


class Anatomy:
    def __init__(self, body: nn.Module, layers: nn.ModuleList, run_two_tokens: Callable[[], None]) -> None:
        self.layers, self._run_two_tokens = layers, run_two_tokens
        self._seen: dict[tuple[nn.Module, str], _Seen] = {}
        self._factors: dict[nn.Module, float | None] = {}

        def keep(key: tuple[nn.Module, str], tensor: Tensor) -> None:
            self._seen[key] = _Seen(tensor, torch.atleast_2d(tensor).flatten(0, -2).clone())

        with ExitStack() as hooks:
            for key in ((module, side) for module in body.modules() for side in ("input", "output")):
                hooks.enter_context(hook(*key, partial(keep, key)))
            run_two_tokens()
        ran = [module for module, side in self._seen if side == "output"]
        self.final_norm = next(filter(_is_norm, ran[ran.index(layers[-1]) + 1 :]), None)
        self.additions = [self._addition(layer) for layer in range(len(layers))]
        """None for a layer whose output is not the stream before its MLP plus what the MLP gives."""

    def module(self, layer: int, name: str) -> nn.Module:
        if name == MLP:
            name = self.mlp_name(layer)
        elif name == LAST_OF_MLP:
            return self.norm_after(layer, MLP_OUTPUT) or self.module(layer, MLP)
        elif name == NORM_BEFORE_MLP:
            if norm := self.norm_before(layer, MLP_INPUT):
                return norm
            raise ConnectomeError(f"The dictionary reads at the norm before the MLP, and layer {layer} has none.")
        module: nn.Module | None = dict(self.layers[layer].named_modules()).get(name)
        if module is None or (module, "output") not in self._seen:
            raise ConnectomeError(
                f"Layer {layer} of the model runs no module {name!r}. Was the dictionary made for another model?"
            )
        return module

    def mlp_name(self, layer: int) -> str:
        children = dict(self.layers[layer].named_children())
        if name := next((name for name in _MLP_NAMES if name in children), None):
            return name
        raise ConnectomeError(f"Layer {layer} of the model has no single MLP module, only: {', '.join(children)}.")

    @property
    def mlps(self) -> list[nn.Module]:
        return [own for layer in self.layers for name, own in layer.named_children() if name in _MLP_NAMES]

    def stream_before_mlp(self, layer: int) -> nn.Module:
        """The module whose input that is."""
        return self.norm_before(layer, MLP_INPUT) or self.module(layer, MLP)

    def dimensions(self, layer: int, site: Site) -> int:
        return self._seen_at(layer, site).tensor.shape[-1]

    def is_centring(self, norm: nn.Module) -> bool:
        return probe(norm, self._seen[norm, "input"].tensor.shape[-1]).centred

    def norm_before(self, layer: int, site: Site) -> nn.Module | None:
        """The norm between the residual stream and a site."""
        if site.side == "normalized":
            return self.module(layer, site.module)
        return None if site.module == LAYER else self._norm_with(layer, "output", self._seen_at(layer, site))

    def norm_after(self, layer: int, site: Site) -> nn.Module | None:
        return None if site.module == LAYER else self._norm_with(layer, "input", self._seen_at(layer, site))

    def input_norm(self, layer: int, site: Site) -> Norm:
        """What lies between the residual stream and a module that reads at `site`."""
        found = probe(self.norm_before(layer, site), dimensions := self.dimensions(layer, site))
        return found._replace(gain=np.ones(dimensions)) if site.side == "normalized" else found

    def output_norm(self, layer: int, site: Site) -> Norm | None:
        """What lies between `site` and the residual stream: a norm, a multiplier, both or neither.

        None where the layer does more than add it, as where the stream itself is normalised after the sum.
        """
        norm = self.norm_after(layer, site)
        found = probe(norm, self.dimensions(layer, site))
        if site.module == LAYER or (site == ADDED and self.additions[layer]):
            return found
        if not (norm or site.side == "output"):
            return None
        factor = self._factor_of(layer, norm or self.module(layer, site.module))
        return None if factor is None else found._replace(gain=factor * found.gain)

    def is_mlp_output(self, layer: int, site: Site) -> bool:
        return self.module(layer, site.module) in (self.module(layer, MLP), self.module(layer, LAST_OF_MLP))

    def adds_more_than_mlp(self, layer: int) -> bool:
        """Whether the MLP's output reaches the stream, but something else is added with it."""
        return not self.additions[layer] and self._factor_of(layer, self.module(layer, LAST_OF_MLP)) is not None

    def _addition(self, layer: int) -> Addition | None:
        whole = self.layers[layer]
        if not any((getattr(whole, name, None), "output") in self._seen for name in _MLP_NAMES):
            return None
        if (factor := self._factor_of(layer, last := self.module(layer, LAST_OF_MLP))) is None:
            return None
        entering, leaving = self._seen[whole, "input"].rows, self._seen[whole, "output"].rows
        stream, given = self._seen[self.stream_before_mlp(layer), "input"].rows, self._seen[last, "output"].rows

        def outputs(of: nn.Module) -> list[Tensor]:
            return [self._seen[own, "output"].rows for own in of.modules() if (own, "output") in self._seen]

        added = given * factor
        # Where attention runs beside the MLP, as in pythia, what it gives is a third term.
        if _is_sum(leaving, stream, added) or any(_is_sum(leaving, entering, own, added) for own in outputs(whole)):
            return Addition(factor, holds_stream=False)
        if _is_sum(leaving, given) and any(_is_sum(given, stream, own) for own in outputs(last)):
            return Addition(factor, holds_stream=True)
        return None

    def _factor_of(self, layer: int, module: nn.Module) -> float | None:
        """How much of a nudge to a module's output reaches the layer's. None where it arrives bent."""
        before, after = self._seen[self.layers[layer], "output"].rows, list[Tensor]()
        if module in self._factors or before.shape != self._seen[module, "output"].rows.shape:
            return self._factors.get(module)
        nudge = before.abs().max() * torch.arange(before.numel(), device=before.device).sin().view_as(before)

        def stop(tensor: Tensor) -> None:
            after.append(tensor)
            raise StopForwardError

        with (
            hook(module, "output", lambda x: x + nudge.to(x.dtype).view_as(x)),
            hook(self.layers[layer], "output", stop),
        ):
            self._run_two_tokens()
        change = after[0].float().view_as(before) - before.float()
        factor = float((change * nudge).sum() / nudge.square().sum())
        is_straight = (change - factor * nudge).norm() < 0.05 * change.norm()
        self._factors[module] = (1.0 if abs(factor - 1) < 0.01 else factor) if is_straight else None
        return self._factors[module]

    def _seen_at(self, layer: int, site: Site) -> _Seen:
        return self._seen[self.module(layer, site.module), "output" if site.side == "output" else "input"]

    def _norm_with(self, layer: int, side: str, wanted: _Seen) -> nn.Module | None:
        for module in self.layers[layer].modules():
            seen = self._seen.get((module, side))
            if _is_norm(module) and seen and seen.tensor.data_ptr() == wanted.tensor.data_ptr():
                return module
        return None


def _is_norm(module: nn.Module) -> bool:
    return "norm" in type(module).__name__.lower()


def _is_sum(total: Tensor, *terms: Tensor) -> bool:
    """Up to the rounding of the model's precision."""
    if any(term.shape != total.shape for term in terms):
        return False
    stacked = torch.stack([term.float() for term in terms])
    slack = max(1e-4, 4 * torch.finfo(total.dtype).eps) * stacked.abs().sum(0)
    return bool(((total - stacked.sum(0)).abs() <= slack).all())
