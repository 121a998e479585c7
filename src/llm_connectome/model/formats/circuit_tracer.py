"""circuit-tracer: a config.yaml, with layer_N.safetensors, W_enc_N and W_dec_N.safetensors, or a list of files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import yaml

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.model.formats import gemma_scope_1, gemma_scope_2
from llm_connectome.model.formats.entry import (
    About,
    Entry,
    Listing,
    decoders,
    dictionary,
    files_in,
    folders_with,
    read_tensors,
    stated_k,
    transposed,
)
from llm_connectome.model.formats.transformer_lens import hub_id, readings
from llm_connectome.model.sites import Site, parse_site
from llm_connectome.model.source import Source

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Activation, Dictionary

_CONFIG, _THRESHOLD = "config.yaml", "activation_function.threshold"
_CROSS_LAYER = "cross_layer_transcoder"
# Its TopK has no ReLU.
_ACTIVATIONS: dict[str, "Activation"] = {"relu": "relu", "jumprelu": "jump_relu", "topk": "signed_topk"}


def find(source: Source, variant: str | None) -> Listing | None:
    """A variant is a folder with a config.yaml. One at the top is the default."""
    folders, open_source = folders_with(source, _CONFIG), cache(Source)
    entries = [entry for folder in folders for entry in _entries(source, folder, open_source)]
    default = "" if any(not entry.variant for entry in entries) else None
    return Listing(entries, variant or default) if entries else None


def _entries(source: Source, folder: PurePosixPath, open_source: Callable[[str], Source]) -> Iterator[Entry]:
    (config,), variant = files_in(source, folder, _CONFIG), "/".join(folder.parts)
    settings = _read_yaml(source.fetch(config[1]))
    if (kind := settings.get("model_kind")) not in (None, "transcoder_set", _CROSS_LAYER):
        raise ConnectomeError(f"{source.spec} is a {kind}, and not a set of transcoders or a cross-layer transcoder.")
    if kind and (listed := settings.get("transcoders")):
        for layer, name in listed.items() if isinstance(listed, dict) else enumerate(listed):
            home, name = _locate(source, folder, str(name), open_source)
            if re.search(r"params(_layer_\d+)?\.safetensors$", name):
                own = gemma_scope_2.entry(home, name, int(layer), variant)
                files = [own.files[0], config, *own.files[1:]]
                yield own._replace(files=files, load=partial(_without_config, own.load))
            else:
                about = partial(_about, settings, int(layer))
                yield Entry(int(layer), variant, [(home, name), config], partial(_load, layer=int(layer)), about)
    elif kind:
        names = (path.name for path in map(PurePosixPath, source.files) if path.parent == folder)
        pattern = r"W_(?:enc|dec)_(\d+)\.safetensors" if kind == _CROSS_LAYER else r"layer_(\d+)\.safetensors"
        for layer in sorted({int(match[1]) for name in names if (match := re.fullmatch(pattern, name))}):
            stems = ("W_enc", "W_dec") if kind == _CROSS_LAYER else ("layer",)
            read: Callable[..., Dictionary] = _load_cross_layer if kind == _CROSS_LAYER else _load
            files = files_in(source, folder, *(f"{stem}_{layer}.safetensors" for stem in stems), _CONFIG)
            yield Entry(layer, variant, files, partial(read, layer=layer), partial(_about, settings, layer))


def _locate(
    source: Source, folder: PurePosixPath, name: str, open_source: Callable[[str], Source]
) -> tuple[Source, str]:
    if uri := re.fullmatch(r"hf://([^/]+/[^/]+)/([^?]+)(?:\?revision=(.+))?", name):
        return open_source(uri[1] + (f"@{uri[3]}" if uri[3] else "")), uri[2]
    if Path(name).is_absolute() and source.revision is None:  # A file from the hub names no local path.
        return open_source(str(Path(name).parent)), Path(name).name
    return source, str(folder / name)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConnectomeError(f"{path} is not valid YAML: {first_line(error)}.") from None
    return content if isinstance(content, dict) else {}


def _sites(settings: dict[str, Any], layer: int) -> dict[str, Site]:
    if settings["model_kind"] == _CROSS_LAYER:
        settings = {"feature_input_hook": "hook_resid_mid", "feature_output_hook": "hook_mlp_out"} | settings
    return {
        "reads": parse_site(settings["feature_input_hook"], layer),
        "writes": parse_site(settings["feature_output_hook"], layer),
    }


def _about(settings: dict[str, Any], layer: int) -> About:
    ways = readings(_sites(settings, layer)["reads"], False, None)
    is_cross_layer = settings["model_kind"] == _CROSS_LAYER
    return About("cross_layer_transcoder" if is_cross_layer else "transcoder", ways, hub_id(settings.get("model_name")))


def _without_config(load: Callable[..., "Dictionary"], weights: Path, _config: Path, *more: Path) -> "Dictionary":
    return load(weights, *more)


def _activation(settings: dict[str, Any], tensors: dict[str, Any], threshold: str) -> dict[str, Any]:
    implied = "jumprelu" if threshold in tensors else "topk" if "k" in tensors else "relu"
    stated = settings.get("activation") or implied
    if (activation := _ACTIVATIONS.get(str(stated).lower().replace("_", ""))) is None:
        raise ConnectomeError(f"its activation {stated!r} is not relu, jump_relu or topk")
    limit = tensors.get(threshold) if activation == "jump_relu" else None
    return {"activation": activation, "threshold": limit, "k": stated_k(settings, tensors)}


def _load(weights: Path, config: Path, *, layer: int) -> "Dictionary":
    settings = _read_yaml(config)
    if weights.suffix == ".npz":
        return replace(gemma_scope_1.load(weights), **_sites(settings, layer))  # type: ignore[arg-type]
    tensors = read_tensors(weights, "W_enc", "b_enc", "W_dec", "b_dec", "W_skip", "k", _THRESHOLD)
    return dictionary(
        encoder=tensors["W_enc"],
        encoder_bias=tensors["b_enc"],
        decoder=tensors["W_dec"],
        decoder_bias=tensors["b_dec"],
        skip=transposed(tensors.get("W_skip")),
        **_activation(settings, tensors, _THRESHOLD),
        **_sites(settings, layer),
    )


def _load_cross_layer(encoder: Path, decoder: Path, config: Path, *, layer: int) -> "Dictionary":
    """Slot j of the decoder writes to layer + j."""
    settings, (w_enc, b_enc, w_dec, b_dec, threshold) = (
        _read_yaml(config),
        (f"{name}_{layer}" for name in ("W_enc", "b_enc", "W_dec", "b_dec", "threshold")),
    )
    tensors = read_tensors(encoder, w_enc, b_enc, b_dec, threshold)
    return dictionary(
        encoder=tensors[w_enc],
        encoder_bias=tensors[b_enc],
        decoder_bias=tensors[b_dec],
        **decoders(read_tensors(decoder, on_disk=w_dec)[w_dec]),
        **_activation(settings, tensors, threshold),
        **_sites(settings, layer),
    )
