"""Gemma Scope 2: GROUP/layer_N_VARIANT/params.safetensors, or clt/VARIANT/params_layer_N.safetensors.

Either may have a config.json beside it.
"""

import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.formats.entry import About, Entry, Listing, decoders, dictionary, folders_with, read_tensors
from llm_connectome.model.formats.transformer_lens import hub_id
from llm_connectome.model.model_files import read_json
from llm_connectome.model.sites import ADDED, MLP_INPUT, NO_SUCH_AUTOENCODER, Site, kind_at, parse_site
from llm_connectome.model.source import Source
from llm_connectome.schema.dictionaries import Reading

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Dictionary

DEFAULT_VARIANT = "width_16k_l0_big_affine"
_DEFAULT_GROUP = "transcoder_all"
_READINGS: dict[str, Reading] = {
    "transcoder": "as_stated",
    "resid_post": "residual_autoencoder",
    "mlp_out": "mlp_autoencoder",
}
"""By the name of the group, for a folder with no configuration."""
_CROSS_LAYER = re.compile(r"params_layer_(\d+)\.safetensors")
_SKIP = "affine_skip_connection"


def find(source: Source, variant: str | None) -> Listing | None:
    entries = []
    for path in map(PurePosixPath, source.files):
        if match := _CROSS_LAYER.fullmatch(path.name):
            entries.append(entry(source, str(path), int(match[1]), "/".join(path.parent.parts)))
    if folders_with(source, "params.safetensors"):
        for folder in folders_with(source, "params.safetensors", "config.json"):
            if match := re.fullmatch(r"(.*/)?layer_(\d+)(?:[_/](.*))?", str(folder)):
                group = re.sub(rf"(^|/){_DEFAULT_GROUP}/$", r"\1", match[1] or "")
                name = f"{group}{match[3] or ''}".rstrip("/")
                entries.append(entry(source, str(folder / "params.safetensors"), int(match[2]), name))
    variants = {entry.variant for entry in entries}
    # The published repositories also hold autoencoders, and transcoders for a few layers only.
    of_group = {entry.variant for entry in entries if _DEFAULT_GROUP in PurePosixPath(entry.files[0][1]).parts}
    if DEFAULT_VARIANT in variants or (source.is_partial and of_group):
        variant = variant or DEFAULT_VARIANT
    elif len(of_group) == 1:
        variant = variant or of_group.pop()
    return Listing(entries, variant) if entries else None


def entry(source: Source, weights: str, layer: int, variant: str) -> Entry:
    config = str(PurePosixPath(weights).with_name("config.json"))
    files = [(source, name) for name in (weights, *[config] * (config in source.files))]
    read = _load_cross_layer if _CROSS_LAYER.fullmatch(PurePosixPath(weights).name) else _load
    return Entry(layer, variant, files, partial(read, layer=layer), partial(_about, files, layer))


def _about(files: list[tuple[Source, str]], layer: int) -> About:
    (source, weights), *configs = files
    settings, path = read_json(source.fetch(configs[0][1])) if configs else {}, f"{source.spec}/{weights}"
    names = re.findall(r"gemma-scope-2-(\d+[mb]-(?:pt|it))\b", path)
    about = About(model=hub_id(settings.get("model_name") or (names and f"gemma-3-{names[-1]}")))
    if _CROSS_LAYER.fullmatch(PurePosixPath(weights).name):
        return about._replace(kind="cross_layer_transcoder")
    if configs:
        return about._replace(kind=kind_at(*_sites(settings, layer)))
    groups = re.findall(r"/(transcoder|resid_post|mlp_out|attn_out)(?:_all)?(?=[/@])", path)
    if groups and groups[-1] not in _READINGS:
        raise ConnectomeError(f"it is an autoencoder of attention, and {NO_SUCH_AUTOENCODER}")
    return about._replace(readings=(_READINGS[groups[-1]],) if groups else tuple(_READINGS.values()))


def _sites(settings: dict[str, Any], layer: int) -> tuple[Site, Site]:
    kind, architecture = settings.get("type", "transcoder"), settings["architecture"]
    if kind not in ("transcoder", "sae") or architecture != "jump_relu":
        raise ConnectomeError(f"it is a {architecture} {kind}, not a jump_relu transcoder or sae")
    reads = parse_site(settings["hf_hook_point_in"], layer)
    return reads, reads if kind == "sae" else parse_site(settings["hf_hook_point_out"], layer)


def _load(weights: Path, config: Path | None = None, *, layer: int) -> "Dictionary":
    settings = read_json(config) if config else {}
    reads, writes = _sites(settings, layer) if config else (MLP_INPUT, ADDED)
    tensors = read_tensors(weights, "w_enc", "b_enc", "w_dec", "b_dec", "threshold", _SKIP)
    return dictionary(**_parts(tensors, settings), decoder=tensors["w_dec"], reads=reads, writes=writes)


def _load_cross_layer(weights: Path, config: Path | None = None, *, layer: int) -> "Dictionary":
    """The middle axis of w_dec is the layer itself, and the slots of earlier layers mean nothing."""
    settings = read_json(config) if config else {}
    if (kind := settings.get("type", "clt")) != "clt":
        raise ConnectomeError(f"it is a {kind}, not a cross-layer transcoder")
    tensors = read_tensors(weights, "w_enc", "b_enc", "b_dec", "threshold", _SKIP, on_disk="w_dec")
    return dictionary(**_parts(tensors, settings), **decoders(tensors["w_dec"], layer), reads=MLP_INPUT, writes=ADDED)


def _parts(tensors: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "encoder": tensors["w_enc"].T,
        "encoder_bias": tensors["b_enc"],
        "decoder_bias": tensors["b_dec"],
        "skip": tensors[_SKIP] if settings.get("affine_connection") else tensors.get(_SKIP),
        "activation": "jump_relu",
        "threshold": tensors["threshold"],
    }
