"""Activation shards: one layer's sparse activations on a run of windows, as an Arrow file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from llm_connectome.schema.activations import Activations, Array, SparseRows, concatenate
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import Part, Windows, read_windows


class Fit(NamedTuple):
    """Sums over tokens that tell how well a dictionary explains its target y."""

    tokens: int
    fired: int
    squared_error: float
    squared_target: float
    target: Array
    """Σ y, one value a dimension."""

    @staticmethod
    def total(fits: Sequence[Fit]) -> Fit:
        return Fit._make(sum(values) for values in zip(*fits, strict=True))

    @property
    def l0(self) -> float:
        return self.fired / self.tokens

    @property
    def fvu(self) -> float:
        variance = self.squared_target - float(self.target @ self.target) / self.tokens
        return self.squared_error / variance if variance > 0 else np.inf


def shard_path(part: Part, layer: int, shard: int) -> str:
    return f"activations/{part}/layer-{layer:02}/{shard:05}.arrow"


def write_shard(file: Path, rows: SparseRows, width: int, fit: Fit) -> None:
    columns = {
        "features": pa.ListArray.from_arrays(rows.indptr, rows.features),
        "values": pa.ListArray.from_arrays(rows.indptr, rows.values),
    }
    metadata = {"width": str(width), "fit": json.dumps([*fit[:-1], fit.target.tolist()])}
    batch = pa.record_batch(columns, metadata=metadata)
    with file.open("wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)


def _map(file: Path) -> pa.RecordBatch:
    with pa.memory_map(str(file)) as source:
        return pa.ipc.open_file(source).get_batch(0)


def _rows(file: Path) -> SparseRows:
    features, values = _map(file).columns
    return SparseRows(features.offsets.to_numpy(), features.values.to_numpy(), values.values.to_numpy())


def read_activations(run: RunFolder, part: Part, layer: int, windows: Windows) -> tuple[Activations, Fit]:
    """A layer's shards as one matrix that stays on disk. `windows` is that part's, and is not empty."""
    files = [run.reading(shard_path(part, layer, shard)) for shard in range(len(windows.shards))]
    fits = []
    for file in files:
        metadata = _map(file).schema.metadata
        tokens, fired, error, square, target = json.loads(metadata[b"fit"])
        fits.append(Fit(tokens, fired, error, square, np.array(target)))
    bounds = np.cumsum([0, *(fit.tokens for fit in fits)])

    def read(start: int, stop: int) -> SparseRows:
        return concatenate(
            [
                _rows(file).between(max(start, first) - first, min(stop, last) - first)
                for file, first, last in zip(files, bounds, bounds[1:], strict=False)
                if first < stop and start < last
            ]
        )

    fit = Fit.total(fits)
    return Activations(fit.tokens, int(metadata[b"width"]), fit.fired, read), fit


def read_matrix(run: RunFolder, part: Part, layer: int, width: int, columns: Array | None) -> sparse.csr_array:
    """All of a layer's activations in memory, or some columns. Only a chunk of the others is held at a time."""
    windows = read_windows(run, part)
    parts = [sparse.csr_array((0, width if columns is None else len(columns)), dtype=np.float32)]
    if windows.tokens:
        z, _ = read_activations(run, part, layer, windows)
        for start, stop in z.spans():
            chunk = z.read(start, stop).as_matrix(width)
            parts.append(chunk if columns is None else chunk[:, columns])
    return sparse.vstack(parts, format="csr")


def has_activations(run: RunFolder) -> bool:
    """A folder may have travelled without them."""
    return all((run.path / shard_path("ingested", layer, 0)).exists() for layer in run.manifest.layers)
