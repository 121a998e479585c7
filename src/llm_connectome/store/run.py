"""One run's folder. Its manifest is the index of its files."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.manifest import Manifest
from llm_connectome.schema.networks import NETWORKS, PAPER_NETWORKS, Network, lacks_network
from llm_connectome.schema.tables import (
    BY_TOKEN,
    NODE_TABLES,
    PROFILES,
    FitSummary,
    LayerSummary,
    TransitionSummary,
    table_schemas,
)
from llm_connectome.schema.version import FORMAT_VERSION
from llm_connectome.store.files import value_hash, write_text
from llm_connectome.store.folder import Folder
from llm_connectome.store.migration import migrated
from llm_connectome.store.paths import (
    fit_summary_path,
    layer_summary_path,
    projection_summary_path,
    table_path,
    transition_summary_path,
)

MANIFEST = "manifest.json"


class RunFolder(Folder):
    def __init__(self, path: Path, manifest: Manifest) -> None:
        super().__init__(path, manifest.files)
        self.manifest = manifest

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFolder, (self.path, self.manifest)  # Another machine checks the files as it sees them.

    @staticmethod
    def open(path: Path) -> RunFolder:
        try:
            content = json.loads((path / MANIFEST).read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise ConnectomeError(
                    f"The run in {path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade llm-connectome to open it."
                )
            return RunFolder(path, Manifest.model_validate(migrated(content)))
        except FileNotFoundError, NotADirectoryError:
            raise ConnectomeError(f"{path} is not a run folder: it has no {MANIFEST}.") from None
        except ValueError, ValidationError, KeyError, TypeError, AttributeError:
            raise ConnectomeError(
                f"{path / MANIFEST} is damaged. Restore it from a copy, or drop the run and ingest it again."
            ) from None

    @property
    def name(self) -> str:
        return self.manifest.name

    def save(self) -> None:
        write_text(self.path / MANIFEST, self.manifest.model_dump_json(indent=1) + "\n")

    def reading(self, path: str) -> Path:
        if not self.is_whole(path):
            raise ConnectomeError(
                f"Run {self.name}: {path} is missing or damaged. Copy the folder again, or repeat the "
                "command that made it, which redoes only what is lost."
            )
        return self.path / path

    def keep_only(self, folders: tuple[str, ...], paths: set[str]) -> None:
        """Delete all but `paths` from these folders: files of other settings, and interrupted writes."""
        for path in [path for path in self.files if path not in paths and path.split("/")[0] in folders]:
            del self.files[path]
        self.save()
        for file in (file for folder in folders for file in (self.path / folder).rglob("*")):
            if file.is_file() and file.relative_to(self.path).as_posix() not in paths:
                file.unlink()
        for file in self.path.glob(".*.partial"):
            file.unlink()

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the time of some work to its stage, and save the manifest when it is done."""
        started = time.monotonic()
        yield
        seconds = self.manifest.stage_seconds
        seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - started, 2)
        self.save()

    def write_record(self, path: str, inputs: str, record: BaseModel) -> None:
        with self.writing(path, inputs) as scratch:
            scratch.write_text(record.model_dump_json(indent=1), encoding="utf-8")

    def record[M: BaseModel](self, path: str, model: type[M]) -> M:
        return model.model_validate_json(self.reading(path).read_bytes())

    def write_table(self, layer: int, table: str, inputs: str, rows: pd.DataFrame) -> None:
        """The columns of a table of nodes that `rows` lacks are left to its profile, or are nulls."""
        fields = [f for f in table_schemas()[table] if f.name in rows or table not in NODE_TABLES]
        columns = [pa.array(rows[f.name] if len(rows) else [], f.type, from_pandas=True) for f in fields]
        with self.writing(table_path(layer, table), inputs) as scratch:
            pq.write_table(pa.table(columns, pa.schema(fields)), scratch, compression="zstd")

    def has_table(self, layer: int, table: str) -> bool:
        return table_path(layer, table) in self.files

    def table(self, layer: int, table: str, columns: list[str] | None = None, *, bare: bool = False) -> pa.Table:
        """With its profile, unless `bare`. A column that was declared after the files were written is all nulls."""
        schema, stored = table_schemas()[table], dict[str, pa.ChunkedArray]()
        names, profile = columns or schema.names, None if bare else PROFILES.get(table)
        for part in [table, profile] if profile and self.has_table(layer, profile) else [table]:
            file = pq.ParquetFile(self.reading(table_path(layer, part)))
            own = file.read([name for name in names if name in file.schema_arrow.names])
            stored |= zip(own.column_names, own.columns, strict=True)
        rows = file.metadata.num_rows
        return pa.table({name: stored.get(name, pa.nulls(rows, schema.field(name).type)) for name in names})

    def strongest_examples(self, layer: int) -> pa.Table:
        """Without those that are drawn from the quarters of a feature's range, and without each token's activation."""
        table = self.table(layer, "examples", [name for name in NODE_TABLES["examples"].names if name not in BY_TOKEN])
        return table.filter(table["quarter"].is_null())

    @property
    def networks(self) -> list[Network]:
        """Those that the run has. One of an earlier release lacks those that were declared since."""
        return [
            network
            for network in NETWORKS.values()
            if network.name not in self.manifest.cannot_have
            and (network in PAPER_NETWORKS or all(path in self.files for path in self._edge_paths(network)))
        ]

    def require(self, network: Network) -> None:
        if network not in self.networks:
            raise lacks_network(self.name, network, self.manifest.cannot_have.get(network.name))

    def _edge_paths(self, network: Network) -> list[str]:
        return [table_path(layer, network.table) for layer in network.source_layers(self.manifest.layers)]

    def edges(self, network: Network, layer: int) -> pa.Table:
        """Those out of a layer: source, target, the network's columns, and then `layer` and `target_layer`."""
        self.require(network)
        linked = network.target_layers(layer, self.manifest.layers)
        stored = self.table(layer, network.table) if linked else table_schemas()[network.table].empty_table()
        onward = stored["target_layer"] if network.step is None else pa.repeat(layer + network.step, len(stored))
        edges = stored.select(["source", "target", *network.column_names])
        return edges.append_column("layer", pa.repeat(layer, len(stored))).append_column("target_layer", onward)

    def row_count(self, layer: int, table: str) -> int:
        return int(pq.read_metadata(self.reading(table_path(layer, table))).num_rows)

    def layer(self, layer: int) -> LayerSummary:
        return self.record(layer_summary_path(layer), LayerSummary)

    def transition(self, layer: int) -> TransitionSummary | None:
        if layer not in self.manifest.transitions:
            return None
        return self.record(transition_summary_path(layer), TransitionSummary)

    def fit(self, layer: int) -> FitSummary | None:
        """None for a run of format 1, until its ingest is repeated."""
        return self.record(fit_summary_path(layer), FitSummary) if fit_summary_path(layer) in self.files else None

    def membership(self, layer: int) -> Array:
        """The supernode of each of a layer's features, and -1 for none."""
        features = self.table(layer, "features", ["index", "supernode"])
        supernode = np.full(self.layer(layer).width, -1)
        supernode[features["index"].to_numpy()] = features["supernode"].fill_null(-1).to_numpy()
        return supernode

    def fired(self, layer: int) -> Array:
        """The number of tokens on which each of a layer's features fires, and 0 for one that is not kept."""
        features = self.table(layer, "features", ["index", "count"])
        return np.bincount(features["index"].to_numpy(), features["count"].to_numpy(), self.layer(layer).width)

    def graph_paths(self) -> list[str]:
        """The files that the graph in the database is made of."""
        layers = self.manifest.layers
        return [
            *(table_path(layer, table) for layer in layers for table in NODE_TABLES),
            *(table_path(n, table) for n in layers for table in PROFILES.values() if self.has_table(n, table)),
            *(path for network in self.networks for path in self._edge_paths(network)),
            *map(layer_summary_path, layers),
            *map(transition_summary_path, self.manifest.transitions),
            *(
                path
                for of in (fit_summary_path, projection_summary_path)
                for path in map(of, layers)
                if path in self.files
            ),
        ]

    def graph_hash(self) -> str:
        return value_hash({path: self.manifest.fact(path) for path in self.graph_paths()})

    def has_graph(self, graph_hash: str) -> bool:
        """Whether a database that records this hash holds this very graph."""
        return self.manifest.former_graph_hashes.get(graph_hash, graph_hash) == self.graph_hash()

    def key_of(self, facts: Iterable[str]) -> str:
        """The hash of the inputs of a result that is made from these facts."""
        return value_hash([self.manifest.fact(name) for name in facts])

    def require_here(self) -> RunFolder:
        if not (self.path / MANIFEST).exists():
            raise ConnectomeError(
                f"A worker does not see {self.path}. CONNECTOME_HOME must be on storage that all nodes share."
            )
        return self

    def require_computed(self) -> RunFolder:
        if self.manifest.status != "computed":
            raise ConnectomeError(f"Run {self.name} is not finished. Repeat its ingest command to continue it.")
        return self
