"""Cells of a CSV file."""

import json
import re
from collections.abc import Sequence
from typing import Any

_UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def without_controls(text: str) -> str:
    """Spell out the characters that XML forbids, and that end a cell early in some CSV readers."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, and a list becomes JSON.

    So does text that starts with an apostrophe, so that removing one leading apostrophe restores any cell.
    """
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    return "'" * _needs_mark(value) + without_controls(value)


def as_cells(column: Sequence[Any]) -> Sequence[Any]:
    """`as_cell` of each. A long column has numbers, or a few texts many times over."""
    kinds = set(map(type, column)) - {type(None)}
    if kinds == {str}:
        return list(map({text: as_cell(text) for text in set(column)}.__getitem__, column))
    return column if kinds <= {bool, int, float} else list(map(as_cell, column))


def from_cell(cell: str) -> str:
    """Without the apostrophe that `as_cell` put first."""
    return cell[1:] if cell.startswith("'") and _needs_mark(cell[1:]) else cell


def _needs_mark(text: str) -> bool:
    return text.lstrip().startswith(tuple("=+-@")) or text.startswith(tuple("'\t\r"))
