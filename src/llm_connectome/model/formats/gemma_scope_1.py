"""Gemma Scope 1: layer_N/width_W/average_l0_L/params.npz, where L differs from layer to layer."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.model.formats.entry import About, Entry, Listing, dictionary, files_in, folders_with, read_tensors
from llm_connectome.model.sites import ADDED, NO_SUCH_AUTOENCODER, NORMALIZED
from llm_connectome.model.source import Source
from llm_connectome.schema.dictionaries import Reading

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Dictionary

_PAPER_L0 = 50
_READINGS: dict[str, Reading] = {"transcoders": "as_stated", "res": "residual_autoencoder", "mlp": "mlp_autoencoder"}
"""Its transcoders and autoencoders have the same files, and only the end of the repository's name tells them apart."""


def find(source: Source, variant: str | None) -> Listing | None:
    """The variant width_16k/average_l0_50 means, in each layer, the L0 nearest to 50 at that width."""
    wanted, wanted_l0 = _split_l0(variant or "")
    found: dict[tuple[int, str], list[tuple[int, Entry]]] = {}
    for folder in folders_with(source, "params.npz"):
        if match := re.fullmatch(r"(.*/)?layer_(\d+)(?:/(.*))?", str(folder)):
            layer, (name, l0) = int(match[2]), _split_l0(f"{match[1] or ''}{match[3] or ''}".rstrip("/"))
            files, about = files_in(source, folder, "params.npz"), partial(_about, f"{source.spec}/{folder}")
            found.setdefault((layer, name), []).append((l0, Entry(layer, name, files, load, about)))
    if not found:
        return None
    if any(len(choices) > 1 for choices in found.values()):
        say(f"Taking the dictionary of each layer whose L0 is nearest to {wanted_l0}.")
    nearest = (min(choices, key=lambda c: (abs(c[0] - wanted_l0), c[0])) for choices in found.values())
    return Listing([entry for _, entry in nearest], wanted or None)


def _split_l0(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*?)/?average_l0_(\d+)", name)
    return (match[1], int(match[2])) if match else (name, _PAPER_L0)


def _about(path: str) -> About:
    if not (names := re.findall(r"gemma-scope-(\d+b)-(pt|it)-(transcoders|res|mlp|att)\b", path)):
        return About(readings=tuple(_READINGS.values()))
    size, tuning, site = names[-1]
    if site not in _READINGS:
        raise ConnectomeError(f"it is an autoencoder of attention, and {NO_SUCH_AUTOENCODER}")
    return About(readings=(_READINGS[site],), model=f"google/gemma-2-{size}{'-it' * (tuning == 'it')}")


def load(weights: Path) -> "Dictionary":
    tensors = read_tensors(weights, "W_enc", "b_enc", "W_dec", "b_dec", "threshold")
    return dictionary(
        encoder=tensors["W_enc"].T,
        encoder_bias=tensors["b_enc"],
        decoder=tensors["W_dec"],
        decoder_bias=tensors["b_dec"],
        activation="jump_relu",
        threshold=tensors["threshold"],
        reads=NORMALIZED,
        writes=ADDED,
    )
