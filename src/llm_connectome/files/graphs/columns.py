"""The one place that chooses a table's source, target and weight.

A column is taken unasked only where the file says what it is: by its name, or by having no other that it could be.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from llm_connectome.errors import ConnectomeError
from llm_connectome.files.graphs.edges import Choice, Edges
from llm_connectome.files.graphs.matrices import matrix_edges, table_matrix
from llm_connectome.files.graphs.numbers import MISSING, NUMBER, WHOLE, are_numbers, as_numbers
from llm_connectome.files.spreadsheet import from_cell

_NODE = "(node|vertex|neuron|cell|region|roi|body|root|ptroot|protein|gene)?(id|name)?"
# The names of a source and its target, without case and punctuation. Earlier pairs win.
_END_NAMES = [
    (re.compile(source), re.compile(target))
    for source, target in (
        (f"{_NODE}(source|src){_NODE}", f"{_NODE}(target|tgt|dst|dest|destination){_NODE}"),
        (f"{_NODE}pre(synaptic)?{_NODE}", f"{_NODE}post(synaptic)?{_NODE}"),
        (f"(from|origin|sender|head){_NODE}", f"(to|target|dest|destination|receiver|tail){_NODE}"),
        ("u|i|row", "v|j|col|column"),
        (f"(?!.$)({_NODE}|var)[1a]", f"(?!.$)({_NODE}|var)[2b]"),
    )
]
_SYNAPSES = re.compile("(n|num|numberof)?(syn|synapses?)(count)?|nbr|numberofconnections")
_WEIGHT_NAMES = re.compile("(edge)?weights?"), _SYNAPSES, re.compile("w|value|strength|pearson")
_UNNAMED = re.compile(r"(unnamed|v|x|column|field)?\d*")
"""What pandas, R and spreadsheets call a column that has no name."""
_ROW_NAMES = re.compile(r"unnamed\d*|index|id|x|row|rowid|level0|1|")
_TITLE_ROWS = 20


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def named_ends(row: Sequence[str]) -> tuple[int, int] | None:
    names = list(map(_bare, row))
    for patterns in _END_NAMES:
        sources, targets = ([n for n, name in enumerate(names) if pattern.fullmatch(name)] for pattern in patterns)
        if sources and targets:  # Of "pre_name" and "pre_id", the id tells nodes apart.
            source, target = (
                min(own, key=lambda n: (not names[n].endswith("id"), len(names[n]))) for own in (sources, targets)
            )
            return source, target
    return None


def weight_among(file: Path, names: Mapping[int, str], choice: Choice) -> int | None:
    if choice.weight is not None:
        return None if choice.unweighted else _chosen(file, names, choice.weight, "--weight")
    for pattern in _WEIGHT_NAMES:
        if len(found := [place for place, name in names.items() if pattern.fullmatch(_bare(name))]) > 1:
            listed = " or ".join(repr(names[place]) for place in found)
            raise ConnectomeError(f"In {file}, {listed} could be the weight. Choose with --weight, which can be none.")
        if found:
            return found[0]
    return None


def _chosen(file: Path, names: Mapping[int, str], wanted: str, option: str) -> int:
    for same in str.strip, lambda name: name.strip().lower():
        if len(found := [place for place, name in names.items() if same(name) == same(wanted)]) == 1:
            return found[0]
    if wanted.isdecimal() and int(wanted) - 1 in names:
        return int(wanted) - 1
    raise ConnectomeError(f"{option} {wanted}: {file} has no one such column. It has: {_listed(names)}.")


def _listed(names: Mapping[int, str]) -> str:
    return ", ".join(repr(name[:30]) if name else str(place + 1) for place, name in list(names.items())[:12])


def edges_of(file: Path, cells: pd.DataFrame, choice: Choice, has_header: bool | None = None) -> Edges:
    """`has_header` is for formats that know."""
    cells = cells if has_header is not None else _below_titles(cells, choice)
    if cells.shape[1] < 2:
        raise ConnectomeError(f"{file} has {cells.shape[1]} column(s), and an edge needs a source and a target.")
    first = cells.iloc[0].tolist()
    if not (choice.names_ends or named_ends(first)) and (matrix := table_matrix(file, cells)):
        return matrix_edges(file, *matrix, choice)
    if _is_header(cells, choice) if has_header is None else has_header:
        rows = cells.iloc[1:]
        if not (differs := rows.ne(first).any(axis=1)).all():  # Joined files repeat the header.
            rows = rows[differs]
        # R leaves out the name of its column of row names.
        header = (
            ["", *first[:-1]] if first[0] and not first[-1] and _are_row_names(rows[0], rows.iloc[:, -1]) else first
        )
    else:
        rows, header = cells, [""] * cells.shape[1]
    if not len(rows):
        raise ConnectomeError(f"{file} has a header, and no edges.")
    names = dict(enumerate(header))
    source, target, weight = _places(file, rows, names, choice)
    return _edges(file, rows, names, source, target, weight, said=choice.names_ends or bool(named_ends(header)))


def _below_titles(cells: pd.DataFrame, choice: Choice) -> pd.DataFrame:
    """A row that names the ends is the header. Otherwise the table starts at the first row of two cells."""
    rows = cells.iloc[:_TITLE_ROWS].to_numpy().tolist()
    start = next((n for n, row in enumerate(rows) if _names_columns(cells.iloc[n:], choice)), None)
    if start is None:
        start = next((n for n, row in enumerate(rows) if sum(map(bool, row)) > 1 or (len(row) > 1 and not row[0])), 0)
        if len(rows) > start + 1 and _counts_nodes_and_edges(rows[start], cells.iloc[start + 1 :]):
            start += 1
    cells = cells.iloc[start:]
    cells = cells.loc[:, cells.ne("").any(axis=0)]
    return cells.set_axis(range(cells.shape[1]), axis=1)


def _counts_nodes_and_edges(row: list[str], rest: pd.DataFrame) -> bool:
    """Some collections start a file with those two numbers."""
    return row[1:2] == [str(len(rest))] and not any(row[2:]) and row[0] == str(rest[[0, 1]].stack().nunique())


def _names_columns(cells: pd.DataFrame, choice: Choice) -> bool:
    """Whether the first row does. Nodes can be called i and j too, and then they occur again."""
    row = cells.iloc[0].tolist()
    given = [name.lower() for name in choice[:2] if name and not name.isdecimal()]
    if given and set(given) <= {cell.lower() for cell in row}:
        return True
    if (ends := named_ends(row)) is None:
        return False
    differs = cells.ne(row).any(axis=1)
    return not any(
        (cells[list(ends)].eq(row[end]).any(axis=1) & differs).any()
        for end in ends
        if len(row[end]) < 3 or _bare(row[end])[-1] in "12ab"
    )


def _is_header(cells: pd.DataFrame, choice: Choice) -> bool:
    first, rest = cells.iloc[0], cells.iloc[1:]
    if _names_columns(cells, choice) or first[0] == "":
        return True
    if not len(rest):
        return False
    # A word above a column of numbers.
    if any(
        not are_numbers(first[[c]]).all()
        and rest[c].str.fullmatch(NUMBER).mean() > 0.5
        and not rest.eq(first[c]).any(axis=None)
        for c in cells
    ):
        return True
    recurs = [bool(rest[[0, 1]].eq(cell).any(axis=None)) for cell in first[:2]]
    if first.tolist() == list(map(str, cells.columns)):  # As pandas names columns, and as an edge may be.
        return not recurs[0]
    # Two names that no edge has are a header. As an edge, they would be outside the largest component.
    return not any(recurs) and len(rest) > 2 and not are_numbers(first[first != ""]).any()


def _are_row_names(column: pd.Series, last: pd.Series) -> bool:
    return bool(column.is_unique and last.ne("").all())


def _is_row_count(column: pd.Series) -> bool:
    return any(
        column.iloc[-1] == str(len(column) - 1 + first)
        and column.tolist() == list(map(str, range(first, len(column) + first)))
        for first in (0, 1)
    )


def _places(file: Path, rows: pd.DataFrame, names: dict[int, str], choice: Choice) -> tuple[int, int, int | None]:
    ends = named_ends(list(names.values()))
    if choice.names_ends:
        if ends is None and None in choice[:2]:
            raise ConnectomeError(f"Name both --source and --target. {file} has: {_listed(names)}.")
        source, target = (
            known if wanted is None else _chosen(file, names, wanted, option)
            for known, wanted, option in zip(ends or (0, 0), choice[:2], ("--source", "--target"), strict=True)
        )
        if source == target:
            raise ConnectomeError("--source and --target name the same column.")
        ends = source, target
    if ends:
        return *ends, weight_among(file, {n: name for n, name in names.items() if n not in ends}, choice)

    left = dict(names)
    while any(names.values()) and len(left) > 2 and _holds_row_names(rows, left):
        del left[min(left)]
    unnamed = all(_UNNAMED.fullmatch(_bare(name)) for name in left.values())
    if (weight := weight_among(file, left, choice)) is not None:
        del left[weight]
    if len(places := list(left)) < 2:
        raise ConnectomeError(f"{file} has a weight and one other column, and an edge needs a source and a target.")
    if len(places) == 2:
        return places[0], places[1], weight
    could_be_nodes = [n for n in places if not _is_amount(rows[n], beside=rows[places[:2]])]
    if len(places) == 3 and (unnamed or not any(names.values())):
        if len(could_be_nodes) == 3 and len(rows) > 4 and _is_row_count(rows[places[0]]):
            raise ConnectomeError(
                f"The first column of {file} counts up, so it could be row numbers or nodes. Choose by number: "
                "--source 2 --target 3, or --source 1 --target 2 --weight 3."
            )
        return places[0], places[1], places[2] if choice.weight is None else weight
    if could_be_nodes == places[:2] and not unnamed:
        return places[0], places[1], weight
    raise ConnectomeError(
        f"{file} has {len(names)} columns, and does not say which are an edge's ends: {_listed(names)}. Choose with "
        "--source, --target and --weight, by name or by number. A matrix must be square."
    )


def _holds_row_names(rows: pd.DataFrame, names: Mapping[int, str]) -> bool:
    """Of the first column."""
    first, second, *_ = names
    column, name = rows[first], names[first]
    if name == "":  # pandas writes two such names for a matrix that it has stacked.
        return names[second] != "" and bool(column.is_unique or column.str.fullmatch(WHOLE).all())
    return not name.isdecimal() and bool(_ROW_NAMES.fullmatch(_bare(name))) and _is_row_count(column)


def _is_amount(column: pd.Series, beside: pd.DataFrame) -> bool:
    """Numbers that cannot be nodes: fractions, or any where the first two columns have words."""
    if not _is_numbered(column):
        return False
    fractions = column.str.fullmatch(NUMBER) & ~_whole(column).str.fullmatch(WHOLE)
    return bool(fractions.any()) or not any(_is_numbered(beside[n]) for n in beside)


def _is_numbered(nodes: pd.Series) -> bool:
    return bool(are_numbers(nodes).all() and nodes.str.fullmatch(NUMBER).any())


def _whole(cells: pd.Series) -> pd.Series:
    """Spreadsheets write node 1 as 1.0, and NumPy as 1.000e+00. A form that may have lost digits stays."""
    cells = cells.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    exact = {}
    for cell in cells[cells.str.fullmatch(r"-?\d[.,]\d+[eE]\+?\d{1,2}")].unique():
        mantissa, exponent = re.split("[eE]", cell.lstrip("-"))
        if (value := float(cell.replace(",", "."))).is_integer() and (
            int(exponent) < 6 or len(mantissa) - 2 >= int(exponent) < 15
        ):
            exact[cell] = str(int(value))
    return cells.map(exact).fillna(cells).astype("str") if exact else cells


def _edges(
    file: Path, rows: pd.DataFrame, names: Mapping[int, str], source: int, target: int, weight: int | None, said: bool
) -> Edges:
    """`said` is whether the file or the user named the ends."""
    pa.default_memory_pool().release_unused()  # What tidying the cells took, which NumPy could not reuse.
    codes, spellings = pd.factorize(pd.concat([rows[source], rows[target]], ignore_index=True))
    merged, nodes = pd.factorize(_whole(pd.Series([from_cell(name) for name in spellings], dtype="str")))
    codes, nodes = merged.astype(np.int32)[codes], pd.Series(nodes)

    def refuse(wrong: pd.Series, fault: str) -> None:
        if wrong.any():
            line, node = min(zip(np.tile(rows.index, 2)[(found := wrong.to_numpy()[codes])], codes[found], strict=True))
            raise ConnectomeError(f"{file}, line {line}{fault.format(repr(nodes[node][:40]))}")

    numbered = _is_numbered(nodes)
    refuse(nodes.eq("") | (numbered & nodes.str.fullmatch(MISSING)), ", does not have both a source and a target.")
    refuse(nodes.str.contains("\n"), ": the node {} has a line break. Is a quotation mark not closed?")
    refuse(
        nodes.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d"),
        ": the node {} has lost digits, as long ids do in a spreadsheet. Save the ids as text.",
    )
    refuse(
        (numbered and not said) & ~nodes.str.fullmatch(WHOLE),
        ": {} does not look like a node. Choose the columns with --source and --target.",
    )
    columns = {
        role: None if place is None else names[place] or f"column {place + 1}"
        for role, place in {"source": source, "target": target, "weight": weight}.items()
    }
    description = "source {source!r}, target {target!r}, ".format(**columns)
    description += "no weights." if weight is None else f"weight {columns['weight']!r}."
    # FlyWire and neuPrint list a connection once for each region that it has synapses in.
    summed = weight is not None and bool(
        _SYNAPSES.fullmatch(_bare(names[weight])) or "roi" in map(_bare, names.values())
    )
    weights = None if weight is None else as_numbers(file, rows[weight])
    return Edges(nodes.tolist(), codes[: len(rows)], codes[len(rows) :], weights, columns, description, summed)
