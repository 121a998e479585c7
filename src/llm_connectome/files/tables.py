"""Files that users hand in: text, and tables of several kinds, compressed or not."""

import codecs
import csv
import io
import json
import lzma
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.files.spreadsheet import from_cell

MAX_FILE_BYTES = 1 << 30
"""For a file that is one document or one JSON value. Other tables may be any size."""
TABLE_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".xlsx")
_COMPRESSION = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
_DELIMITERS = ",;\t|"
_LINES_LOOKED_AT = 10_000
Row = Mapping[str, Any]


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSION


def suffix_of(path: Path) -> str:
    """In lower case, and under any compression."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def whole_number(cell: str) -> int | None:
    """From 17, 17.0 or 1.7e+01. "2.000" could mean two thousand, so it gives None."""
    if not re.fullmatch(r"\d{1,9}([.,]0)?|\d([.,]\d{1,30})?e\+?0?\d", cell := cell.strip().lower()):
        return None
    number = Decimal(cell.replace(",", "."))
    return int(number) if number == int(number) else None


def too_large(file: Path) -> ConnectomeError:
    return ConnectomeError(
        f"{file} is over {MAX_FILE_BYTES >> 30} GiB, the limit for a text or .json file. "
        "Split it, or save it as .jsonl or .parquet."
    )


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, lzma.LZMAError, BadZipFile, pa.ArrowException) as error:
        raise ConnectomeError(f"Cannot read {file}: {first_line(error)}") from None


@contextmanager
def open_bytes(file: Path) -> Iterator[Any]:
    """Unpacked."""
    compression = _COMPRESSION.get(file.suffix.lower())
    with _reading(file), lzma.open(file) if compression == "xz" else pa.input_stream(str(file), compression) as stream:
        yield stream


@contextmanager
def open_text(file: Path, encoding: str) -> Iterator[TextIO]:
    """Without a byte-order mark, and with every line ending as a newline."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise ConnectomeError(f"--encoding {encoding}: name an encoding such as utf-8, utf-16 or cp1252.") from None
    try:
        with open_bytes(file) as packed, io.TextIOWrapper(packed, codec) as stream:
            yield stream
    except UnicodeError:
        raise ConnectomeError(
            f"{file} is not {encoding} text. Name its encoding with --encoding: Windows saves cp1252 or utf-16."
        ) from None


def _parquet_rows(file: Path, _column: str) -> Iterator[Row]:
    with pq.ParquetFile(file) as table:
        yield from (row for batch in table.iter_batches(256) for row in batch.to_pylist())


def _arrow_rows(file: Path, _column: str) -> Iterator[Row]:
    """As `datasets` saves them."""
    with pa.memory_map(str(file)) as source:
        yield from (row for batch in pa.ipc.open_stream(source) for row in batch.to_pylist())


def _workbook_rows(file: Path, column: str) -> Iterator[Row]:
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    if len(used := {name: sheet for name, sheet in sheets.items() if sheet.size}) > 1:
        raise ConnectomeError(f"{file} has several sheets: {', '.join(used)}. Save the right one on its own.")
    for sheet in used.values():
        yield from _delimited_rows(
            file, io.StringIO(sheet.to_csv(header=False, index=False, lineterminator="\n")), column
        )


_BINARY_TABLES = {".parquet": _parquet_rows, ".arrow": _arrow_rows, ".xlsx": _workbook_rows}


def read_rows(file: Path, encoding: str, column: str) -> Iterator[Row]:
    """A table's rows. `column` is one that it should have, which tells a header from a title above it."""
    if read := _BINARY_TABLES.get(suffix_of(file)):
        with _reading(file):
            yield from read(file, column)
    else:
        with open_text(file, encoding) as stream:
            yield from _rows(file, stream, column)


def checked_text(pieces: Iterable[str]) -> Iterator[str]:
    """UTF-16 read as another encoding often decodes without an error, but is half NUL."""
    for piece in pieces:
        if piece.count("\0") * 4 > len(piece):
            raise UnicodeError
        yield piece


def _rows(file: Path, stream: TextIO, column: str) -> Iterator[Row]:
    if suffix_of(file) in (".csv", ".tsv"):
        return _delimited_rows(file, checked_text(stream), column)
    values = _json_values(file, stream) if suffix_of(file) == ".json" else _json_lines(file, stream)
    return (row for value in values for row in _json_rows(value))


def _json_lines(file: Path, stream: TextIO) -> Iterator[Any]:
    for number, line in enumerate(checked_text(stream), 1):
        if line := line.lstrip("\ufeff").strip():
            try:
                yield json.loads(line, strict=False)
            except ValueError as error:
                raise ConnectomeError(
                    f"{file}, line {number}, is not JSON ({first_line(error).partition(':')[0]}). "
                    "Each line must be one whole value; a file that is one value should end in .json."
                ) from None


def _json_values(file: Path, stream: TextIO) -> Iterator[Any]:
    """One value, or several in a row: JSON Lines is often saved as .json."""
    (text,) = checked_text([stream.read(MAX_FILE_BYTES)])
    if stream.read(1):
        raise too_large(file)
    decoder, start, position = json.JSONDecoder(strict=False), re.compile(r"[^\s\ufeff]"), 0
    first = True
    while found := start.search(text, position):
        try:
            value, position = decoder.raw_decode(text, found.start())
        except ValueError as error:
            raise ConnectomeError(f"{file} is not JSON: {first_line(error)}.") from None
        yield _json_table(value) if first and not start.search(text, position) else value
        first = False


def is_chat(value: Any) -> bool:
    """Whether it is a list of messages, with roles as most data sets have them, or as ShareGPT has."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(turn, dict) and (turn.keys() >= {"role", "content"} or turn.keys() >= {"from", "value"})
            for turn in value
        )
    )


def _json_rows(value: Any) -> Iterator[Row]:
    if is_chat(value):
        yield {"messages": value}
    elif isinstance(value, list):
        yield from (
            item if isinstance(item, dict) else {"messages" if is_chat(item) else "text": item} for item in value
        )
    elif not isinstance(value, dict):
        yield {"text": value}
    else:
        yield value


def _json_table(value: Any) -> Any:
    """The rows of a .json file that is one object: {"data": [rows]}, or columns as pandas saves them."""
    if not isinstance(value, dict) or any(
        key.strip().lower() == "text" and isinstance(v, str) for key, v in value.items()
    ):
        return value
    if value.keys() >= {"columns", "data"} and isinstance(value["data"], list):
        return pd.DataFrame(value["data"], columns=value["columns"], dtype=object).to_dict("records")
    tables = [v for v in value.values() if isinstance(v, list) and v and all(isinstance(row, dict) for row in v)]
    if len(tables) == 1:
        return value if is_chat(tables[0]) else tables[0]
    if value and all(isinstance(column, list | dict) for column in value.values()):
        columns = {name: pd.Series(column, dtype=object) for name, column in value.items()}
        return pd.concat(columns, axis=1).to_dict("records")
    return value


def _delimited_rows(file: Path, lines: Iterator[str], column: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    head = list(islice(lines, _LINES_LOOKED_AT))
    skipped, delimiter = _find_header(head[:20], "\t" if suffix_of(file) == ".tsv" else ",", column)
    spaced = f"{delimiter} " in "".join(head[skipped : skipped + 1])
    quote = None if delimiter == "\t" and _quotes_are_text(head[skipped:]) else '"'
    reader = csv.reader(
        chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=spaced, quotechar=quote, strict=True
    )
    try:
        header = [name.strip() for name in next(reader, [])]
        if named := [name for name in header if name and header.count(name) > 1]:
            raise ConnectomeError(f"{file} has two columns named {named[0]!r}. Rename one.")
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ConnectomeError(
                    f"{file}, line {skipped + reader.line_num}, has {len(cells)} cells and the header has "
                    f"{len(header)}. Put quotes around text with a {delimiter!r} in it, and the header first."
                )
            if [cell.strip() for cell in cells] != header:  # Joined files repeat it.
                yield dict(zip(header, map(from_cell, cells), strict=False))
    except csv.Error as error:
        raise ConnectomeError(
            f"{file}, line {skipped + reader.line_num}: {error}. Quote a cell that starts with a quotation "
            "mark, and double the marks inside it."
        ) from None


def _quotes_are_text(lines: list[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file as in CSV, and most programs do not. Then each line is one row."""
    rows = [line for line in lines if line.strip()]
    if len({line.count("\t") for line in rows}) != 1:
        return False
    try:
        quoted = sum(1 for _ in csv.reader(rows, delimiter="\t", strict=True))
    except csv.Error as error:
        return "\t" in rows[0] or "end of data" not in str(error) or len(lines) < _LINES_LOOKED_AT
    return quoted < len(rows) and "\t" in rows[0]


def _find_header(head: list[str], usual: str, column: str) -> tuple[int, str]:
    """How many lines come before the header, and its delimiter."""
    for number, line in enumerate(head):
        for delimiter in usual + _DELIMITERS:
            if column.lower() in (cell.strip().strip('"').lower() for cell in line.split(delimiter)):
                return number, delimiter
        if sum(bool(cell.strip()) for cell in line.split(usual)) > 1 and not line.startswith("#"):
            break  # A title or a comment can come before the header, but a row of cells cannot.
    number = next((number for number, line in enumerate(head) if line.strip(_DELIMITERS + " \n")), 0)
    return number, max(usual + _DELIMITERS, key="".join(head[number : number + 1]).count)
