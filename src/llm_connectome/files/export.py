"""A run as Parquet, CSV or GraphML, from its folder. A node's id is "LAYER/INDEX"."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llm_connectome.console import Advance, no_progress, progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.table_text import write_csv, write_graphml
from llm_connectome.schema.features import ORIGIN
from llm_connectome.schema.networks import NETWORKS, Network
from llm_connectome.schema.tables import NODE_TABLES
from llm_connectome.store.files import atomic
from llm_connectome.store.notes import read_notes
from llm_connectome.store.results import EDGE_ENDS, all_results, has_effects, read_effects
from llm_connectome.store.run import RunFolder

FORMATS = ("parquet", "csv", "graphml")
_OTHER_KINDS = (
    *("arrow", "bz2", "feather", "gexf", "gml", "gz", "h5", "html", "json", "jsonl", "mat", "mtx", "net", "npy", "npz"),
    *("pdf", "pkl", "png", "pq", "svg", "tsv", "txt", "xls", "xlsx", "xml", "xz", "zip", "zst"),
)
"""A name that ends so asks for a file that export cannot write, not for a folder."""
METRICS = "metrics"
_METRICS = pa.schema(
    {"layer": pa.int64(), "network": pa.string(), "name": pa.string(), "value": pa.float64(), "reason": pa.string()}
    | {"null": pa.string(), "null_mean": pa.float64(), "null_sd": pa.float64(), "z": pa.float64()}
)
_NODES = {"Feature": "features", "Supernode": "supernodes"}


def table_names(run: RunFolder) -> list[str]:
    return [*NODE_TABLES, *(network.table for network in run.networks), METRICS]


def _network_in(table: str | None) -> Network | None:
    return next((network for network in NETWORKS.values() if network.table == table), None)


def export(run: RunFolder, path: Path, format_: str | None, table: str | None, layers: Sequence[int]) -> None:
    """A path that ends in a format's name gets one file. Any other becomes a folder with a file a table."""
    suffix = path.suffix.lower().lstrip(".")
    format_ = format_ or (suffix if suffix in FORMATS else "parquet")
    if format_ not in FORMATS or (suffix in FORMATS and suffix != format_):
        raise ConnectomeError(f"--format must be one of {', '.join(FORMATS)}, and agree with the file's name.")
    if suffix in _OTHER_KINDS:
        raise ConnectomeError(f"Export writes {', '.join(FORMATS)} or a folder of them, and no .{suffix} file.")
    edges = _network_in(table)
    if edges:
        run.require(edges)
    if table not in (None, *table_names(run)) or (format_ == "graphml" and table and not edges):
        raise ConnectomeError(f"--table must be one of {', '.join(table_names(run))}, and for GraphML one of edges.")
    if path.exists() and not (
        path.is_dir() and suffix not in FORMATS and format_ != "graphml" and not any(path.iterdir())
    ):
        raise ConnectomeError(f"{path} exists already. Name a new path, or delete it first.")
    if format_ == "graphml":
        networks = [edges] if edges else [network for network in run.networks if network.nodes == "Feature"]
        names = [_NODES[networks[0].nodes], *(network.table for network in networks)]
    else:
        names = [table] if table else ["coactivates"] if suffix in FORMATS else table_names(run)
    with progress("Exporting", len(names) * len(layers)) as advance:
        tables = {name: parts_of(run, name, layers, advance) for name in names}
        write = write_csv if format_ == "csv" else _write_parquet
        if format_ == "graphml" or suffix in FORMATS:
            with atomic(path) as file:
                write_graphml(file, tables) if format_ == "graphml" else write(file, tables[names[0]])
            return
        scratch = path.with_name(f".{uuid4().hex}.partial")
        scratch.mkdir(parents=True)
        try:
            for name, parts in tables.items():
                write(scratch / f"{name}.{format_}", parts)
            scratch.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _ids(layers: pa.ChunkedArray, indices: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(layers.cast(pa.string()), indices.cast(pa.string()), "/")


def parts_of(run: RunFolder, name: str, layers: Sequence[int], advance: Advance = no_progress) -> Iterator[pa.Table]:
    """One table a layer."""
    network = _network_in(name)
    for part in (
        _metrics(run, layers)
        if name == METRICS
        else _edges(run, network, layers)
        if network
        else _nodes(run, name, layers)
    ):
        advance(1)
        yield part


def _metrics(run: RunFolder, layers: Sequence[int]) -> Iterator[pa.Table]:
    results = all_results(run)
    for layer in layers:
        rows = [
            {"layer": layer, "network": network, "name": metric, "reason": found.reasons.get(metric)}
            | {"value": None if value is None else float(value)}
            | ({"null": kind, "null_mean": null.mean, "null_sd": null.sd, "z": null.z} if null else {})
            for (own, network), found in results.items()
            if own == layer
            for metric, value in found.values.items()
            for kind, null in [(k, n[metric]) for k, n in found.nulls.items() if metric in n] or [("", None)]  # type: ignore[list-item]
        ]
        yield pa.Table.from_pylist(rows, _METRICS)


def _edges(run: RunFolder, network: Network, layers: Sequence[int]) -> Iterator[pa.Table]:
    """Edges to a layer that is left out are left out too."""
    measured = network.measured if any(has_effects(run, network, layer) for layer in layers) else None
    for layer in layers:
        table = run.edges(network, layer).filter(pc.field("target_layer").isin(list(layers)))
        columns = {
            "source": _ids(table["layer"], table["source"]),
            "target": _ids(table["target_layer"], table["target"]),
        }
        columns |= {"layer": table["layer"], "source_index": table["source"], "target_index": table["target"]}
        columns |= {name: table[name] for name in network.column_names}
        if measured:
            edges = table.select(EDGE_ENDS).to_pandas().merge(read_effects(run, network, layer), how="left")
            columns[measured.name] = pa.array(edges[measured.name], pa.float64(), from_pandas=True)
        yield pa.table(columns | {"target_layer": table["target_layer"]})


def _nodes(run: RunFolder, name: str, layers: Sequence[int]) -> Iterator[pa.Table]:
    notes: dict[tuple[int, int], list[str]] = {}
    for note in read_notes(run.path) if name == "features" else []:
        notes.setdefault((note.layer, note.index), []).append(note.note)
    for layer in layers:
        table = run.table(layer, name)
        table = table.add_column(0, "layer", pa.repeat(layer, len(table)))
        if name == "features":
            own_notes = [notes.get((layer, index), []) for index in table["index"].to_pylist()]
            table = table.append_column("notes", pa.array(own_notes, pa.list_(pa.string())))
        if name in _NODES.values():
            table = table.add_column(0, "id", _ids(table["layer"], table["index"]))
            for column, value in zip(ORIGIN, (run.name, name.removesuffix("s"), run.manifest.dictionary), strict=True):
                table = table.append_column(column, pa.repeat(value, len(table)))
        yield table


def _write_parquet(file: Path, parts: Iterator[pa.Table]) -> None:
    first = next(parts)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for part in chain([first], parts):
            writer.write_table(part)
