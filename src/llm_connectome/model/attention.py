"""Attention patterns, and the value and output maps of each head."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.norms import probe
from llm_connectome.model.sites import Site
from llm_connectome.schema.activations import Array
from llm_connectome.store.attention import Heads, Links

MIN_ATTENTION = 0.05


def _gpt2(attention: Any, heads: int) -> tuple[Tensor, Tensor]:
    return attention.c_attn.weight.T.chunk(3)[2].unflatten(0, (heads, -1)), attention.c_proj.weight


def _gpt_neox(attention: Any, heads: int) -> tuple[Tensor, Tensor]:
    return attention.query_key_value.weight.unflatten(0, (heads, 3, -1))[:, 2], attention.dense.weight.T


def _llama(attention: Any, heads: int) -> tuple[Tensor, Tensor]:
    shared = attention.v_proj.weight.unflatten(0, (-1, attention.head_dim))  # Heads come in groups with one value map.
    return shared.repeat_interleave(heads // len(shared), 0), attention.o_proj.weight.T


_LIKE_LLAMA = (
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3_text",
)
FAMILIES: dict[str, tuple[str, Callable[[Any, int], tuple[Tensor, Tensor]]]] = {
    "gpt2": ("attn", _gpt2),
    "gpt_neox": ("attention", _gpt_neox),
    **dict.fromkeys(_LIKE_LLAMA, ("self_attn", _llama)),
}
"""By `model_type`: the attention module's name, and its value maps by head and its output map, each with d last."""
FOLLOWED = "Attention is followed in GPT-2, GPT-NeoX, Llama, Mistral, Qwen and Gemma"


def heads_of(model: HookedModel, family: str, layer: int) -> Heads:
    name, maps_of = FAMILIES[family]
    value, output = maps_of(model.module(layer, name), model.body.config.num_attention_heads)
    reads, writes = (maps.flatten(0, -2).float().cpu().numpy() for maps in (value, output))
    reads = model.input_norm(layer, Site(name, "input")).through(reads)
    writes = probe(model.norm_after(layer, Site(name, "output")), model.width).after(writes)
    return Heads(reads.reshape(value.shape), writes.reshape(value.shape))


@contextmanager
def showing_patterns(model: HookedModel) -> Iterator[None]:
    """The fused kernels never form them."""
    usual = model.body.config._attn_implementation
    model.model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.model.set_attn_implementation(usual)


class AttentionRecorder:
    """The strong links of some layers' attention, from a model that is `showing_patterns`."""

    def __init__(self, model: HookedModel, family: str, layers: Sequence[int], hooks: ExitStack) -> None:
        self._patterns: dict[int, tuple[Tensor, ...]] = {}
        self._scales: dict[tuple[int, str], Tensor] = {}
        self._found = {layer: list[Links]() for layer in layers}
        for layer in layers:
            name = FAMILIES[family][0]
            before, after = model.norm_before(layer, Site(name, "input")), model.norm_after(layer, Site(name, "output"))
            for side, norm in ("before", before), ("after", after):
                hooks.enter_context(model.watching_scale(norm, partial(self._scales.__setitem__, (layer, side))))
            hooks.enter_context(model.module(layer, name).register_forward_hook(partial(self._see, layer)))

    def _see(self, layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        if output[1] is None:
            raise ConnectomeError("This release of transformers does not give the model's attention patterns.")
        places = torch.nonzero(output[1] >= MIN_ATTENTION, as_tuple=True)
        self._patterns[layer] = *places, output[1][places].float()

    def keep(self, ids: Tensor, counted: Tensor, tokens: Array) -> None:
        """The batch that has just run. `tokens` are the numbers in the text of its counted positions."""
        rows, scales = torch.full_like(ids, -1, dtype=torch.int32), self._scales
        rows.view(-1)[counted] = torch.from_numpy(tokens).to(rows)
        for layer, (window, head, t, u, attention) in self._patterns.items():
            scale = scales[layer, "before"][window, u]
            scale = scale * scales[layer, "after"][window, t] if (layer, "after") in scales else scale
            columns = rows[window, t], rows[window, u], head.short(), (t - u).int(), attention, scale
            links = Links._make(column.cpu().numpy() for column in columns)
            self._found[layer].append(links.select((links.earlier >= 0) & (links.later > links.earlier)))

    def result(self) -> dict[int, Links]:
        return {layer: Links.joined(parts) for layer, parts in self._found.items()}
