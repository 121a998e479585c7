"""The dictionary weights that a run's graphs are made from, so that the folder needs nothing outside it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from llm_connectome.schema.activations import Array
from llm_connectome.schema.manifest import Manifest
from llm_connectome.store.run import RunFolder


class Norm(NamedTuple):
    """What a norm does to a direction, up to its scale on each token."""

    gain: Array
    centred: bool

    def through(self, encoder: Array) -> Array:
        """Encoder rows as directions in the residual stream."""
        rows = encoder * self.gain.astype(np.float64)
        return np.asarray(rows - rows.mean(axis=1, keepdims=True) if self.centred else rows)

    @property
    def changes_nothing(self) -> bool:
        return not self.centred and bool((self.gain == 1).all())

    def after(self, decoder: Array) -> Array:
        """Rows that are written into the norm, as they come out of it."""
        rows = decoder - decoder.mean(axis=1, keepdims=True, dtype=np.float64) if self.centred else decoder
        return np.asarray(rows * self.gain.astype(np.float64))


def weights_path(layer: int) -> str:
    return f"weights/layer-{layer:02}.safetensors"


def written_paths(manifest: Manifest, layer: int) -> dict[int, str]:
    """For a cross-layer transcoder, by later layer: the file of all that this layer's features have written by then."""
    later = [*manifest.layers_driven(layer), manifest.depth] if manifest.kind == "cross_layer_transcoder" else []
    return {n: f"weights/layer-{layer:02}-by-{n:02}.safetensors" for n in later if n > layer + 1}


def write_written(file: Path, decoder: Array) -> None:
    file.write_bytes(save({"decoder": np.ascontiguousarray(decoder)}))


def write_weights(file: Path, encoder: Array, decoder: Array, norm: Norm) -> None:
    arrays = {"encoder": encoder, "decoder": decoder, "gain": norm.gain, "centred": np.array([norm.centred])}
    file.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def _rows(file: Any, name: str, feature: int | None) -> Array:
    return np.asarray(file.get_tensor(name) if feature is None else file.get_slice(name)[feature : feature + 1])


def read_decoder(run: RunFolder, layer: int, feature: int | None = None, by_layer: int = 0) -> Array:
    """F × d, or 1 × d for one feature: what it writes in its own layer, or in all before `by_layer`."""
    path = written_paths(run.manifest, layer).get(by_layer, weights_path(layer))
    with safe_open(run.reading(path), "numpy") as file:
        return _rows(file, "decoder", feature)


def read_encoder(run: RunFolder, layer: int, feature: int | None = None) -> tuple[Array, Norm]:
    """Likewise, and the norm before it."""
    with safe_open(run.reading(weights_path(layer)), "numpy") as file:
        return _rows(file, "encoder", feature), Norm(file.get_tensor("gain"), bool(file.get_tensor("centred")[0]))
