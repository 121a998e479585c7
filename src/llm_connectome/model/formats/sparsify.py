"""eai-sparsify: a folder a hook point, such as layers.5.mlp or layers.5, with cfg.json and sae.safetensors."""

from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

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
from llm_connectome.model.model_files import read_json
from llm_connectome.model.sites import STREAM_AFTER, Site, parse_site, split_layer
from llm_connectome.model.source import Source
from llm_connectome.schema.dictionaries import Reading

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Dictionary

PREDICTS = "predicts"
"""Our own key in cfg.json: the hook that a transcoder predicts, where that need not be its module's output."""
_READINGS: dict[bool | None, tuple[Reading, ...]] = {
    True: ("as_stated",),
    False: ("mlp_autoencoder", "as_stated"),  # An older transcoder gains this value when it is saved again.
    None: ("as_stated", "mlp_autoencoder"),
}
"""By the value of `transcode`."""


def find(source: Source, variant: str | None) -> Listing | None:
    if not folders_with(source, "sae.safetensors"):
        return None
    entries = []
    for folder in folders_with(source, "sae.safetensors", "cfg.json"):
        for depth, part in enumerate(folder.parts):
            layer, module = split_layer(part)
            if layer is not None:
                name = "/".join([*folder.parts[:depth], module or "residual", *folder.parts[depth + 1 :]])
                files = files_in(source, folder, "sae.safetensors", "cfg.json")
                about = partial(_about, source, PurePosixPath(*folder.parts[:depth]), files[1][1], module)
                entries.append(Entry(layer, name, files, partial(load, module=module, layer=layer), about, module))
                break
    if not entries:
        return None
    of_mlp = next((entry for entry in entries if entry.variant == "mlp"), None)
    default = "mlp" if of_mlp and of_mlp.about().readings[0] == "as_stated" else None
    return Listing(entries, variant or default, covers_model=False)


def _about(source: Source, root: PurePosixPath, config: str, module: str) -> About:
    whole = str(root / "config.json")
    run = read_json(source.fetch(whole)) if whole in source.files else {}
    run |= run.get("trained_with", {})
    hookpoints = map(split_layer, run.get("hookpoints", []))
    layers = tuple(sorted({layer for layer, own in hookpoints if layer is not None and own == module}))
    about = About(model=run.get("model"), context=run.get("context") or run.get("ctx_len"), layers=layers or None)
    if not module:
        return about._replace(kind="residual_autoencoder")
    transcode = read_json(source.fetch(config)).get("transcode")
    return about._replace(readings=_READINGS[None if transcode is None else bool(transcode)])


def load(weights: Path, config: Path, module: str, layer: int) -> "Dictionary":
    settings = read_json(config)
    if not module and settings.get("transcode"):
        raise ConnectomeError("it was trained on a whole layer, and a transcoder is trained on an MLP")
    if (activation := settings.get("activation", "topk")) not in ("topk", "groupmax") or settings.get("signed"):
        raise ConnectomeError(f"its activation {activation!r} is not plain topk or groupmax")
    tensors = read_tensors(weights, "encoder.weight", "encoder.bias", "W_dec", "b_dec", "W_skip", "k")
    return dictionary(
        encoder=tensors["encoder.weight"],
        encoder_bias=tensors["encoder.bias"],
        decoder=tensors["W_dec"],
        decoder_bias=tensors["b_dec"],
        skip=transposed(tensors["W_skip"] if settings.get("skip_connection") else tensors.get("W_skip")),
        # Older transcoders lack the key, and were trained with the bias subtracted.
        centre=None if settings.get("transcode") else tensors["b_dec"],
        activation=activation,
        k=stated_k(settings, tensors),
        reads=Site(module, "input") if module else STREAM_AFTER,
        writes=parse_site(settings[PREDICTS], layer) if PREDICTS in settings else Site(module, "output"),
    )
