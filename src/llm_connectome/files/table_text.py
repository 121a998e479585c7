"""Tables as CSV and GraphML. Arrow spells whole columns, since Python would take microseconds a cell."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.compute as pc

from llm_connectome.files.spreadsheet import as_cell, without_controls
from llm_connectome.schema.networks import NETWORKS

_ROWS = 20_000
_NEEDS_QUOTES = re.compile('[,"\r\n]')


def _spelled(column: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    """`spell` gets all but numbers and nulls. A whole float keeps its ".0", so that readers keep its type."""
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_floating(column.type):
        text = column.cast(pa.string())
        return _joined(text, pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), ".0", ""))
    if pa.types.is_list(column.type):
        return pa.array([None if own is None else spell(own) for own in column.to_pylist()], pa.string())
    distinct = column.dictionary_encode()
    return pa.array(map(spell, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)


def _joined(*parts: pa.Array | str, nulls: str = "emit_null") -> pa.Array:
    return pc.binary_join_element_wise(*parts, "", null_handling=nulls)


def _write_lines(stream: BinaryIO, tables: Iterable[pa.Table], lines_of: Callable[[pa.RecordBatch], pa.Array]) -> None:
    def text(rows: pa.RecordBatch) -> pa.Buffer:
        return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], lines_of(rows)), "")[0].as_buffer()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for table in filter(len, tables):
            stream.writelines(pool.map(text, table.combine_chunks().to_batches(_ROWS)))


def _csv_text(value: Any) -> str:
    text = str(as_cell(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _csv_lines(rows: pa.RecordBatch) -> pa.Array:
    cells = (_spelled(column, _csv_text) for column in rows.columns)
    return _joined(pc.binary_join_element_wise(*cells, ",", null_handling="replace"), "\r\n")


def write_csv(file: Path, parts: Iterator[pa.Table]) -> None:
    first = next(parts)
    with file.open("wb") as stream:
        stream.write(f"{','.join(first.column_names)}\r\n".encode())
        _write_lines(stream, chain([first], parts), _csv_lines)


def _xml_type(field: pa.Field) -> str:
    return {"int64": "long", "double": "double", "bool": "boolean"}.get(str(field.type), "string")


def _xml_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return escape(without_controls(text), {"\r": "&#13;"})


def _elements(kind: str, table: str, rows: pa.RecordBatch) -> pa.Array:
    if kind == "node":
        start, rows = ['<node id="', rows["id"], '">'], rows.drop_columns("id")
    else:
        label = f'"><data key="e_kind">{table.upper()}</data>'
        start = ['<edge source="', rows["source"], '" target="', rows["target"], label]
        rows = rows.drop_columns(["source", "target"])
    data = (
        _joined(f'<data key="{kind[0]}_{name}">', _spelled(rows[name], _xml_text), "</data>")
        for name in rows.column_names
    )
    return _joined(*start, *data, f"</{kind}>\n", nulls="replace")


def write_graphml(file: Path, tables: dict[str, Iterator[pa.Table]]) -> None:
    """The first table holds the nodes. igraph reads no mixed graph, so one directed edge makes all so."""
    firsts = {name: next(parts) for name, parts in tables.items()}
    kinds = {name: "edge" if number else "node" for number, name in enumerate(tables)}
    keys = {("edge", "kind"): "string"}
    for name, first in firsts.items():
        keys |= {(kinds[name], f.name): _xml_type(f) for f in first.schema if f.name not in ("id", "source", "target")}
    directed = "directed" if any(n.directed for n in NETWORKS.values() if n.table in tables) else "undirected"
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for (kind, name), type_ in keys.items():
        head += f'<key id="{kind[0]}_{name}" for="{kind}" attr.name="{name}" attr.type="{type_}"/>\n'
    with file.open("wb") as stream:
        stream.write(f'{head}<graph edgedefault="{directed}">\n'.encode())
        for name, first in firsts.items():
            _write_lines(stream, chain([first], tables[name]), partial(_elements, kinds[name], name))
        stream.write(b"</graph>\n</graphml>\n")
