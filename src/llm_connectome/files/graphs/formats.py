"""The table of graph formats. Each is read by one call of a library."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import igraph as ig
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy import io, sparse

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.files.graphs.cells import as_cells, text_cells
from llm_connectome.files.graphs.columns import edges_of, weight_among
from llm_connectome.files.graphs.edges import MAX_BYTES, Choice, Edges, too_large
from llm_connectome.files.graphs.matrices import matrix_edges
from llm_connectome.files.tables import is_compressed, open_bytes, read_rows, suffix_of
from llm_connectome.schema.settings import MAX_EDGES

Reader = Callable[[Path, Path, Choice], Edges]
"""Takes the file as the user named it, and unpacked."""


def _text(file: Path, plain: Path, choice: Choice) -> Edges:
    return edges_of(file, text_cells(file, plain, choice), choice)


def _frame(load: Callable[[Path, Choice], pd.DataFrame]) -> Reader:
    def read(file: Path, plain: Path, choice: Choice) -> Edges:
        frame = load(plain, choice)
        return edges_of(file, as_cells(frame, header=True), choice, has_header=True)

    return read


def _parquet(plain: Path, _choice: Choice) -> pd.DataFrame:
    if pq.read_metadata(plain).num_rows > MAX_EDGES:
        raise too_large(plain)
    frame = pd.read_parquet(plain)
    return (
        frame
        if isinstance(frame.index, pd.RangeIndex)
        else frame.reset_index(names=[n or "" for n in frame.index.names])
    )


def _workbook(file: Path, plain: Path, choice: Choice) -> Edges:
    sheets = pd.read_excel(plain, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    sheet = _the_one(file, {name: sheet for name, sheet in sheets.items() if sheet.size}, choice, "sheets")
    # A spreadsheet keeps 15 digits of a number. Spelled so, a longer id is refused as it is in a CSV file.
    sheet = sheet.map(lambda v: f"{v:.5E}" if isinstance(v, int | float) and abs(v) >= 1e15 else v)
    return edges_of(file, as_cells(sheet, header=False), choice)


def _arrays(load: Callable[[Path], Any]) -> Reader:
    def read(file: Path, plain: Path, choice: Choice) -> Edges:
        arrays = dict(_numeric(load(plain)))
        square = {name: a for name, a in arrays.items() if a.ndim == 2 and a.shape[0] == a.shape[1]}
        array = _the_one(file, arrays if choice.table else square or arrays, choice, "matrices")
        is_table = array.ndim == 2 and not sparse.issparse(array) and array.shape[0] != array.shape[1]
        if is_table and (choice.names_ends or min(array.shape) in (2, 3)):
            rows = array.T if array.shape[0] < array.shape[1] and array.shape[0] in (2, 3) else array
            return edges_of(file, as_cells(pd.DataFrame(rows), header=False), choice, has_header=False)
        return matrix_edges(file, array, None, choice)

    return read


def _numeric(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays of numbers in a file, also inside MATLAB's structs."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _numeric(inner, f"{name}.{key}".lstrip("."))
    elif getattr(value, "ndim", 0) >= 2 and value.dtype.kind in "biuf" and min(value.shape) > 1:
        yield name, value


def _npz(plain: Path) -> Any:
    with np.load(plain, allow_pickle=False) as arrays:
        return sparse.load_npz(plain) if {"format", "shape", "data"} <= arrays.keys() else dict(arrays)


def _matrix_market(plain: Path) -> Any:
    if io.mminfo(plain)[2] > 2 * MAX_EDGES:
        raise too_large(plain)
    return sparse.coo_array(io.mmread(plain))


def _the_one(file: Path, found: Mapping[str, Any], choice: Choice, kind: str) -> Any:
    if not found:
        raise ConnectomeError(f"{file} has no {kind} with data.")
    if choice.table is None and len(found) == 1:
        return next(iter(found.values()))
    if choice.table not in found:
        raise ConnectomeError(f"Choose one of the {kind} of {file} with --table: {', '.join(list(found)[:20])}.")
    return found[choice.table or ""]


def _graph(load: Callable[[str], ig.Graph]) -> Reader:
    def read(file: Path, plain: Path, choice: Choice) -> Edges:
        if choice.names_ends:
            raise ConnectomeError(f"{file} says itself where each edge leads, so --source and --target do not apply.")
        graph = load(str(plain))
        if graph.ecount() > MAX_EDGES:
            raise too_large(file)
        labels = (
            [str(v).removesuffix(".0") for v in graph.vs[n]]
            for n in ("name", "label", "id")
            if n in graph.vs.attributes()
        )
        names = next((own for own in labels if len(set(own)) == len(own)), list(map(str, range(graph.vcount()))))
        attributes, ends = graph.es.attributes(), np.array(graph.get_edgelist(), np.int64).reshape(-1, 2)
        place = weight_among(file, dict(enumerate(attributes)), choice)
        column = None if place is None else attributes[place]
        weight = (
            None if column is None else pd.to_numeric(pd.Series(graph.es[column]).replace("", None)).to_numpy(float)
        )
        description = "no weights." if column is None else f"the weights are its attribute {column!r}."
        return Edges(names, ends[:, 0], ends[:, 1], weight, {"weight": column}, description)

    return read


_ROWS = _frame(lambda plain, choice: pd.DataFrame(read_rows(plain, choice.encoding, "source"), dtype=object))
FORMATS: dict[str, Reader] = {
    ".graphml": _graph(ig.Graph.Read_GraphML),
    ".gml": _graph(ig.Graph.Read_GML),
    ".net": _graph(ig.Graph.Read_Pajek),
    ".pajek": _graph(ig.Graph.Read_Pajek),
    ".mtx": _arrays(_matrix_market),
    ".npy": _arrays(lambda plain: np.load(plain, allow_pickle=False)),
    ".npz": _arrays(_npz),
    ".mat": _arrays(lambda plain: io.loadmat(plain, simplify_cells=True)),
    ".xlsx": _workbook,
    ".parquet": _frame(_parquet),
    ".json": _ROWS,
    ".jsonl": _ROWS,
}
"""Any other file is read as text."""


def read_format(file: Path, choice: Choice) -> Edges:
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        plain = _unpacked(file, Path(scratch) / file.stem) if is_compressed(file) else file
        if plain.stat().st_size > MAX_BYTES:
            raise too_large(file)
        if (reader := FORMATS.get(suffix_of(file))) is None:
            return _text(file, plain, choice)
        try:
            return reader(file, plain, choice)
        except ConnectomeError, MemoryError:
            raise
        except Exception as error:  # Each of the libraries has its own kinds.
            reason = "save it with save(…, '-v7')" if "v7.3" in str(error) else first_line(error).rstrip(".")
            raise ConnectomeError(f"Cannot read {file} as {suffix_of(file)}: {reason}.") from None


def _unpacked(file: Path, plain: Path) -> Path:
    """It stops just past the limit."""
    with open_bytes(file) as packed, plain.open("wb") as out:
        while out.tell() <= MAX_BYTES and out.write(packed.read(1 << 22)):
            pass
    return plain
