"""Results on stdout. Text from a corpus stays text, on a terminal and in a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from llm_connectome.console import printable
from llm_connectome.files.spreadsheet import as_cells
from llm_connectome.schema.frames import with_none

if TYPE_CHECKING:
    import pandas as pd

Rows = Sequence[Sequence[Any]]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(columns):
        numeric = all(isinstance(row[number], int | float | None) for row in rows)
        table.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(_shown(value))) for value in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_frame(frame: "pd.DataFrame") -> None:
    print_table(list(frame), with_none(frame).to_numpy().tolist())


def print_csv(columns: Sequence[str], batches: Iterable[Rows]) -> None:
    writer = csv.writer(sys.stdout)
    for rows in chain([[columns]], batches):
        cells = [as_cells(column) for column in zip(*rows, strict=True)]
        if sys.stdout.isatty():
            cells = [[printable(cell) if isinstance(cell, str) else cell for cell in column] for column in cells]
        writer.writerows(zip(*cells, strict=True))


def print_json_rows(columns: Sequence[str], batches: Iterable[Rows]) -> None:
    """A list of objects, each on its own line."""
    encode, before = json.JSONEncoder(allow_nan=False).encode, "[\n"
    for rows in filter(None, batches):
        sys.stdout.write(before + ",\n".join(encode(dict(zip(columns, row, strict=True))) for row in rows))
        before = ",\n"
    print("[]" if before == "[\n" else "\n]")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))
