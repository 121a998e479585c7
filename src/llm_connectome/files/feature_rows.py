"""Tables with a feature in each row, as users, pandas, `export` and `cypher` write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from llm_connectome.errors import ConnectomeError
from llm_connectome.files.tables import TABLE_KINDS, Row, read_rows, suffix_of, whole_number
from llm_connectome.schema.features import INDEX_COLUMNS, ORIGIN, Features, origin_of

_LIST_COLUMNS = ("notes", "top_tokens", "promotes", "suppresses")


@dataclass(frozen=True)
class FeatureRow:
    where: str
    layer: int
    index: int
    source: str | None
    """The dictionary that a Neuronpedia source id names after the layer."""
    cells: dict[str, Any]
    """By their names in lower case. Lists and nodes are restored from JSON."""


def is_blank(value: Any) -> bool:
    return value is None or value != value or value == [] or not str(value).strip()


def _restored(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(('["', "[]", '{"')):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _cells(row: Row, where: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for column, value in row.items():
        restored = _restored(value)
        is_node = isinstance(restored, dict) and {"layer", "index"} <= restored.keys()
        is_list = column.strip().lower().rpartition(".")[2] in _LIST_COLUMNS  # Elsewhere, text is the user's own.
        for name, inner in restored.items() if is_node else [(column, restored if is_list else value)]:
            name = re.sub(r"^\w+\.(?=[a-z_]+$)", "", name.strip().lower())  # Cypher names it f.layer.
            if name in cells and name in ("layer", *INDEX_COLUMNS):
                raise ConnectomeError(
                    f"{where}: it needs one column layer and one index, and has: {', '.join(row)[:200]}."
                )
            cells[name] = inner
    return cells


def feature_rows(file: Path, encoding: str) -> Iterator[FeatureRow]:
    for number, row in enumerate(read_rows(file, encoding, "layer"), 1):
        cells = _cells(row, where := f"{file}, row {number}")
        if all(map(is_blank, cells.values())):
            continue
        texts = {name: str(cells[name]).strip() for name in ("layer", *INDEX_COLUMNS, "id") if name in cells}
        indices = [texts[name] for name in INDEX_COLUMNS if name in texts]
        if pair := next(filter(None, (re.fullmatch(r"(\d{1,9})/(\d{1,9})", text) for text in texts.values())), None):
            texts["layer"], indices = pair[1], [pair[2]]
        if "layer" not in texts or not indices:
            raise ConnectomeError(f"{where}: it needs the columns layer and index, and has: {', '.join(cells)[:200]}.")
        # A `feature` of words is a name, and then `index` is the index. One that is blank or unclear is a mistake.
        index_text = next((text for text in indices if not re.search("[a-df-z]", text.lower())), indices[0])
        named = re.fullmatch(r"(\d{1,4})(?:[.,]0+|-([a-zA-Z].*))", texts["layer"])
        layer, source = (int(named[1]), named[2]) if named else (whole_number(texts["layer"]), None)
        if layer is None or (index := whole_number(index_text)) is None:
            raise ConnectomeError(
                f"{where}: layer {texts['layer'][:60]!r} and index {index_text[:60]!r} must be whole numbers."
            )
        yield FeatureRow(where, layer, index, source, cells)


def read_features(given: str, encoding: str) -> Features:
    """From "3/17,3/20", or from a table with layer and index."""
    file = Path(given).expanduser()
    if suffix_of(file) not in TABLE_KINDS:
        if re.search(r"[^\d\s/,]", given):
            raise ConnectomeError(f"Give features as 3/17,3/20, or in a file that ends in {', '.join(TABLE_KINDS)}.")
        return given
    rows = []
    for row in feature_rows(file, encoding):
        if row.source:
            raise ConnectomeError(
                f"{row.where} is of the dictionary {row.source}. If it is the run's, write plain layers."
            )
        rows.append({"layer": row.layer, "index": row.index} | origin_of(row.cells))
    return pd.DataFrame(rows, columns=["layer", "index", *ORIGIN])
