"""What capture records beside each shard of ingested text: the norms' scales, and the fit token by token."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from llm_connectome.schema.activations import Array
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import Windows
from llm_connectome.store.weights import Norm, read_decoder

BINS_AN_OCTAVE, BINS = 16, 1536
"""Tokens are binned by log2 ‖y‖², with 0 in the middle of the bins. y is the dictionary's target."""


class Details(NamedTuple):
    read_scale: Array
    """By token: 1 / sqrt(variance + ε) of the norm before the encoder, or 1 where there is none."""
    write_scale: Array
    """The same of a norm between the decoder and the residual stream."""
    error: Array
    """By token: ‖y − ŷ‖²."""
    size: Array
    """By token: ‖y‖²."""
    bin: Array
    """By token."""
    bin_sums: Array
    """Σ y over the tokens of each bin that has any, ascending."""
    contribution: Array
    """Σ c, where c is the features' part of ŷ."""
    remainder: Array
    """Σ r, where r = y − (ŷ − c) is what the skip and the bias leave for the features."""
    remainder_square: Array
    """Σ ‖r‖²."""
    write_gain: Array
    """Of what lies between the decoder and the residual stream. Empty where the layer does not just add to it."""
    write_centred: Array


def details_path(layer: int, shard: int) -> str:
    return f"activations/ingested/layer-{layer:02}/{shard:05}.details.safetensors"


def write_details(file: Path, details: Details) -> None:
    file.write_bytes(save({name: np.ascontiguousarray(array) for name, array in details._asdict().items()}))


def read_details(run: RunFolder, layer: int, shard: int, *names: str) -> list[Array]:
    with safe_open(run.reading(details_path(layer, shard)), "numpy") as file:
        return [file.get_tensor(name) for name in names]


def read_by_token(run: RunFolder, layer: int, windows: Windows, name: str, start: int, stop: int) -> Array:
    """One of the details that each token has, for a range of the ingested tokens."""
    spans = ((n, windows.starts[span.start], windows.starts[span.stop]) for n, span in enumerate(windows.shards))
    return np.concatenate(
        [
            read_details(run, layer, shard, name)[0][max(start - first, 0) : stop - first]
            for shard, first, last in spans
            if first < stop and start < last
        ]
    )


def read_write_norm(run: RunFolder, layer: int) -> Norm | None:
    """What a decoder row passes on its way into the residual stream. None where it is not just added to that."""
    gain, centred = read_details(run, layer, 0, "write_gain", "write_centred")
    return Norm(gain, bool(centred[0])) if len(gain) else None


def read_writes(run: RunFolder, layer: int, feature: int | None = None, by_layer: int = 0) -> Array:
    """`read_decoder`, as directions in the residual stream. A run of format 1 has only the rows themselves."""
    norm = read_write_norm(run, layer) if details_path(layer, 0) in run.files else None
    rows = read_decoder(run, layer, feature, by_layer)
    return rows if norm is None or norm.changes_nothing else norm.after(rows)
