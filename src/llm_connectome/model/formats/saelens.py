"""SAELens: a folder a layer, with cfg.json and sae_weights.safetensors. The hooks tell the layer."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.formats.entry import (
    About,
    Entry,
    Listing,
    dictionary,
    files_in,
    folders_with,
    read_tensors,
    stated_k,
    transposed,
)
from llm_connectome.model.formats.transformer_lens import hub_id, readings
from llm_connectome.model.model_files import read_json
from llm_connectome.model.sites import Site, kind_at, parse_site, split_layer
from llm_connectome.model.source import Source

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Activation, Dictionary

_ACTIVATIONS: dict[str, tuple["Activation", tuple[str, ...]]] = {
    "standard": ("relu", ("b_enc",)),
    "jumprelu": ("jump_relu", ("b_enc", "threshold")),
    "topk": ("topk", ("b_enc", "k")),
    "gated": ("jump_relu", ("b_gate", "b_mag", "r_mag")),
}
"""By architecture, with the tensors of its encoder."""
_SCALES = "scaling_factor", "finetuning_scaling_factor"
"""Of each feature before it is decoded, in files from before version 6."""


def find(source: Source, variant: str | None) -> Listing | None:
    if not folders_with(source, "sae_weights.safetensors"):
        return None
    entries = []
    for folder in folders_with(source, "sae_weights.safetensors", "cfg.json"):
        files = files_in(source, folder, "sae_weights.safetensors", "cfg.json")
        settings = _read_config(source.fetch(files[1][1]))
        layer, _ = split_layer(_hook(settings, "") or "")
        if layer is None:
            raise ConnectomeError(f"{source.spec}: {files[1][1]} names no hook with a layer in it.")
        name = re.sub(rf"(?<!\d)0*{layer}(?!\d)", "N", str(folder), count=1)
        entries.append(Entry(layer, name, files, partial(load, layer=layer), partial(_about, settings, layer)))
    return Listing(entries, variant, covers_model=False)


def _read_config(path: Path) -> dict[str, Any]:
    """Flat, and in the words of version 6."""
    settings = read_json(path)
    settings = {"architecture": "standard", "hook_name": settings.get("hook_point")} | settings
    settings |= settings.get("metadata") or {}
    function = settings.get("activation_fn_str") or settings.get("activation_fn") or "relu"
    if settings["architecture"] == "standard" and function != "relu":
        options = settings.get("activation_fn_kwargs") or {}
        settings |= {"architecture": f"signed {function}" if options.get("signed") else function, "k": options.get("k")}
    return settings


def _hook(settings: dict[str, Any], end: str) -> str | None:
    hook: str | None = settings.get(f"hf_hook_name{end}") or settings.get(f"hook_name{end}")
    return hook


def _sites(settings: dict[str, Any], layer: int) -> tuple[Site, Site]:
    reads = parse_site(_hook(settings, "") or "", layer)
    if not settings["architecture"].endswith("transcoder"):
        if _hook(settings, "_out") not in (None, _hook(settings, "")):
            raise ConnectomeError(
                f"it has two hooks, and its architecture {settings['architecture']!r} is not a transcoder"
            )
        return reads, reads
    if not (writes := _hook(settings, "_out")):
        raise ConnectomeError("it names no output hook (hook_name_out)")
    return reads, parse_site(writes, layer)


def _about(settings: dict[str, Any], layer: int) -> About:
    reads, writes = _sites(settings, layer)
    ways = readings(reads, reads == writes, settings.get("model_from_pretrained_kwargs"))
    return About(kind_at(reads, writes), ways, hub_id(settings.get("model_name")), settings.get("context_size"))


def load(weights: Path, config: Path, layer: int) -> "Dictionary":
    settings = _read_config(config)
    (reads, writes), architecture = _sites(settings, layer), settings["architecture"]
    family, has_skip = re.sub("_?(skip_)?transcoder$", "", architecture) or "standard", "skip_" in architecture
    if family not in _ACTIVATIONS:
        raise ConnectomeError(f"its architecture {architecture!r} is not one of: {', '.join(_ACTIVATIONS)}")
    if settings.get("normalize_activations") not in (None, False, "none"):
        raise ConnectomeError(
            "it rescales its input (normalize_activations) by a rule that is not in its weights. Load it in SAELens, "
            "which folds a fixed scale into them, and save it again"
        )
    activation, own = _ACTIVATIONS[family]
    tensors = read_tensors(weights, "W_enc", "W_dec", "b_dec", *own, *_SCALES, *["W_skip"] * has_skip)
    encoder, decoder, threshold = tensors["W_enc"].T, tensors["W_dec"], tensors.get("threshold")
    if family == "gated":  # Its gate opens where its magnitude passes a threshold.
        gain, bias = tensors["r_mag"].exp(), tensors["b_mag"]
        encoder, threshold = encoder * gain[:, None], bias - tensors["b_gate"] * gain
    else:
        bias = tensors["b_enc"]
    if settings.get("rescale_acts_by_decoder_norm") and len(encoder) == len(decoder) == len(bias):
        norms = decoder.norm(dim=1, keepdim=True)
        encoder, bias, decoder = (encoder * norms, bias * norms[:, 0], (decoder / norms).where(norms > 0, 0))
    for scale in tensors.keys() & set(_SCALES):
        decoder = decoder * tensors[scale][:, None]
    return dictionary(
        encoder=encoder,
        encoder_bias=bias,
        decoder=decoder,
        decoder_bias=tensors["b_dec"],
        skip=transposed(tensors["W_skip"] if has_skip else None),
        centre=tensors["b_dec"] if reads == writes and settings.get("apply_b_dec_to_input", True) else None,
        activation=activation,
        threshold=None if threshold is None else threshold.clamp(min=0),  # A ReLU comes first.
        k=stated_k(settings, tensors),
        reads=reads,
        writes=writes,
    )
