"""A text file, a sheet or an array as a table of cells: stripped text, by line number and column place."""

import csv
import re
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from unicodedata import normalize

import numpy as np
import pandas as pd

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.files.graphs.columns import named_ends
from llm_connectome.files.graphs.edges import Choice, too_large
from llm_connectome.files.graphs.numbers import NUMBER
from llm_connectome.files.tables import checked_text, open_text
from llm_connectome.schema.settings import MAX_EDGES

_ROWS_BESIDE_EDGES = 1000
_PART_BYTES, _PART_LINES = 1 << 20, 1 << 16
_MAX_CELLS = 8 * MAX_EDGES
_ATTRIBUTES = r"\{(?:'.*)?\}$"
"""NetworkX ends each edge with a dict."""


def as_cells(frame: pd.DataFrame, header: bool) -> pd.DataFrame:
    """With `header`, the column names become the first row."""
    cells = frame.astype("str").where(frame.notna(), "").set_axis(range(frame.shape[1]), axis=1)
    if header:
        cells = pd.concat([pd.DataFrame([list(map(str, frame.columns))], dtype="str"), cells])
    return _tidy(cells.set_axis(range(1, len(cells) + 1)))


def _tidy(cells: pd.DataFrame) -> pd.DataFrame:
    """Without empty rows and columns."""
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    filled = cells.ne("")
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    return cells.set_axis(range(cells.shape[1]), axis=1)


def text_cells(file: Path, plain: Path, choice: Choice) -> pd.DataFrame:
    lines = _lines(file, plain, choice.encoding)
    if len(lines) and lines.iloc[0].startswith(
        ("%%MatrixMarket", "<?xml", "*Vertices", "*vertices", "graph [", "Creator ")
    ):
        raise ConnectomeError(f"{file} is no edge list. Name it .mtx, .graphml, .net or .gml, whichever it is.")
    lines = _without(lines, lines.str.fullmatch(r"""[\s,;|"]*|"?sep=."?"""))
    marked = lines.str.match(r"\s*[#%]")
    if lines.str.match(r"\s*[#%]+(\s|$)").all():
        raise ConnectomeError(f"{file} has no edges.")
    attributes = None
    if (marked | lines.str.contains(_ATTRIBUTES)).all() and not marked.all():
        attributes, lines = lines[~marked], lines.str.replace(_ATTRIBUTES, "", regex=True)
    last = lines.iloc[places := np.flatnonzero(~marked | marked.all())[-50:]].tolist()
    # A comma comes after the others, since beside them it is a decimal mark or part of a name.
    delimiter = next((d for d in "\t;|," if sum(len(_split(line, d)) > 1 for line in last) > len(last) / 2), " ")
    if delimiter == " ":
        lines = lines.str.strip().str.replace(r"\s+", " ", regex=True)
    if marked.any():
        lines = _without_comments(file, lines, marked, delimiter, len(_split(lines.iloc[places[-1]], delimiter)))
    with TemporaryFile() as text:  # So that the lines and their cells are not in memory together.
        width, numbers = _write_lines(file, lines, delimiter, text), lines.index
        del lines
        cells = _tidy(_parsed(file, text, delimiter, width, numbers))
    return cells if attributes is None else _with_attribute(cells, attributes, choice)


def _lines(file: Path, plain: Path, encoding: str) -> pd.Series:
    """By line number. They are counted first, so that a file past the limit is refused at once."""
    with open_text(plain, encoding) as stream:
        count = sum(piece.count("\n") for piece in checked_text(iter(lambda: stream.read(1 << 22), "")))
    if count > MAX_EDGES + _ROWS_BESIDE_EDGES:
        raise too_large(file)
    with open_text(plain, encoding) as stream:
        parts = [
            pd.Series(normalize("NFC", "".join(part)).removesuffix("\n").split("\n"), dtype="str").str.lstrip("\ufeff")
            for part in iter(lambda: stream.readlines(_PART_BYTES), [])
        ]
    lines = pd.concat([pd.Series(dtype="str"), *parts], ignore_index=True)
    return lines.set_axis(lines.index + 1)


def _without(lines: pd.Series, unwanted: pd.Series) -> pd.Series:
    """Mostly none is, and then no copy is made."""
    return lines[~unwanted] if unwanted.any() else lines


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return [line]


def _without_comments(file: Path, lines: pd.Series, marked: pd.Series, delimiter: str, width: int) -> pd.Series:
    """A line that starts with # or % can also be a header, or an edge from a node such as a hashtag."""
    names_are_marked = lines.str.contains(rf"^[^{delimiter}]*[^#%\s{delimiter}][{delimiter}]\s*[#%][^\s#%]").any()
    plain_sources = lines[~marked].iloc[-50:].str.split(delimiter).str[0]
    are_numbers = len(plain_sources) > 1 and plain_sources.iloc[1:].str.strip(' "').str.fullmatch(NUMBER).all()
    first_plain, kept = lines[~marked].index.min(), {}
    for number, line in lines[marked].items():
        bare = re.sub(r"^\s*[#%]+\s*", "", line)
        if len(cells := _split(bare, delimiter)) != width or not all(cells[:2]):
            continue
        if named_ends(cells) and not number > first_plain:
            kept[number] = bare
        elif re.match(r"\s*[#%]+\s", line) or (are_numbers and not names_are_marked):
            continue
        elif names_are_marked:
            kept[number] = line
        else:
            raise ConnectomeError(
                f"{file}, line {number}: {line[:40]!r} could be a comment or an edge. Put a space after the "
                f"{line.lstrip()[0]} of each comment, or quotes around the names that start with it."
            )
    return pd.concat([lines[~marked], pd.Series(kept, dtype="str")]).sort_index()


def _write_lines(file: Path, lines: pd.Series, delimiter: str, text: IO[bytes]) -> int:
    """Returns the most cells that a line can have."""
    if not len(lines):
        raise ConnectomeError(f"{file} has no edges.")
    width = int(lines.str.count(re.escape(delimiter)).max()) + 1
    if width * len(lines) > _MAX_CELLS:
        raise too_large(file, f"It has {len(lines):,} lines of up to {width:,} cells.")
    for start in range(0, len(lines), _PART_LINES):
        text.write("\n".join([*lines.iloc[start : start + _PART_LINES].tolist(), ""]).encode())
    text.seek(0)
    return width


def _parsed(file: Path, text: IO[bytes], delimiter: str, width: int, numbers: pd.Index) -> pd.DataFrame:
    """`numbers` are those of the lines."""
    options = {"names": range(width), "dtype": "str", "na_filter": False, "skipinitialspace": True}
    try:
        cells = pd.concat(pd.read_csv(text, sep=delimiter, chunksize=_PART_LINES, **options), ignore_index=True)
    except ValueError as error:
        raise ConnectomeError(f"{file} has a quotation mark that is never closed ({first_line(error)}).") from None
    if len(cells) == len(numbers):
        return cells.set_axis(numbers)
    spans = 1 + cells.apply(lambda column: column.str.count("\n")).sum(axis=1)  # A quoted cell has several lines.
    return cells.set_axis(numbers[0] + spans.cumsum() - spans)


def _with_attribute(cells: pd.DataFrame, attributes: pd.Series, choice: Choice) -> pd.DataFrame:
    """Give NetworkX's edges a header, and the weight out of each one's dict."""
    name = "weight" if choice.weight is None or choice.unweighted else choice.weight
    weight = attributes.str.extract(rf"'{re.escape(name)}': (?:np\.\w+\()?'?([^,}})']*)")[0]
    cells = cells if weight.isna().all() else cells.assign(weight=weight.fillna("")).rename(columns={"weight": 2})
    return pd.concat([pd.DataFrame([["source", "target", name][: cells.shape[1]]], dtype="str"), cells])
