import csv

import networkx as nx
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.files.spreadsheet import as_cell, without_controls
from llm_connectome.files.table_text import write_csv, write_graphml

TEXT = st.text("ab ,\"'\r\n=<&\0猫", max_size=5)
COLUMNS = {
    "count": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "share": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False) | st.integers(-99, 99).map(float)),
    "label": (pa.string(), TEXT),
    "hub": (pa.bool_(), st.booleans()),
    "tokens": (pa.list_(pa.string()), st.lists(TEXT, max_size=2)),
}
SCHEMA = pa.schema({name: kind for name, (kind, _) in COLUMNS.items()})
ROWS = st.lists(st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()}), max_size=6)


@given(ROWS, ROWS)
def test_csv_reads_back_as_written_cell_by_cell(tmp_path_factory, first, second):
    file = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(file, (pa.Table.from_pylist(rows, SCHEMA) for rows in (first, second)))
    with file.open(encoding="utf-8", newline="") as stream:
        found = list(csv.DictReader(stream))
    for cells, row in zip(found, first + second, strict=True):
        if (share := row.pop("share")) is not None:
            assert float(cells["share"]) == share
            assert not cells.pop("share").lstrip("-").isdecimal()
        assert cells.pop("share", "") == ""
        assert cells == {name: "" if value is None else str(as_cell(value)) for name, value in row.items()}


@given(ROWS)
def test_graphml_reads_back(tmp_path_factory, rows):
    file, ids = tmp_path_factory.getbasetemp() / "nodes.graphml", [f"0/{n}" for n in range(len(rows))]
    table = pa.Table.from_pylist(rows, SCHEMA).drop_columns("tokens").add_column(0, "id", pa.array(ids, pa.string()))
    write_graphml(file, {"features": iter([table])})
    expected = [
        {k: without_controls(v) if k == "label" else v for k, v in row.items() if v is not None and k != "tokens"}
        for row in rows
    ]
    assert [values for _, values in nx.read_graphml(file).nodes(data=True)] == expected
