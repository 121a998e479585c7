"""Long answers to a user's Cypher, against reading them one record at a time."""

import csv
import io
import json
import subprocess
import sys

import pytest

from llm_connectome.cli import query as command
from llm_connectome.graphdb import long_results
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.values import json_safe, plain

EDGES = "MATCH (a:Feature {run: 'tiny', layer: 0})-[e:FEEDS]->(b)"
PACKED = [
    f"{EDGES} RETURN a.index, b.label AS `the ``label```, coalesce(e.effect, -1) ORDER BY a.index DESC, b.index",
    f"{EDGES} RETURN DISTINCT a.index % $n,\n b.index  LIMIT 100;",
    f"{EDGES} return a, e, [b] AS nodes // The end.",
    "UNWIND range(1, 40) AS n RETURN n, CASE n % 3 WHEN 0 THEN null WHEN 1 THEN 1.0 / 0 ELSE date('2020-01-02') END",
]
PLAIN = [
    "UNWIND range(1, 40) AS n RETURN ', n + 1,' AS text, n + 1",
    "UNWIND range(1, 40) AS n RETURN n + 1 UNION ALL RETURN 1 AS `n + 1`",
    "SHOW FUNCTIONS YIELD name",
]


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(long_results, "BATCH", 10)
    monkeypatch.setattr(long_results, "_QUICK_SECONDS", 1e9)


@pytest.mark.parametrize("query", PACKED + PLAIN)
def test_every_format_has_the_same_rows(query, connectome, db):
    with Database() as database:
        columns, records = database.read(query, {"n": 7})
        _, *later = long_results.in_batches(database, query, {"n": 7}).records
    assert {type(rows[0]) is list for rows in later} == {query in PACKED}
    expected = [dict(zip(columns, map(json_safe, map(plain, record)), strict=True)) for record in records]
    assert json_safe(db.cypher(query, n=7).to_dict("records")) == expected
    assert json.loads(connectome("cypher", query, "--param", "n=7", "--format", "json").out) == expected
    rows = list(csv.DictReader(io.StringIO(connectome("cypher", query, "--param", "n=7", "--format", "csv").out)))
    assert (list(rows[0]), len(rows)) == (columns, len(expected))


def test_a_random_order_gives_each_row_once(db):
    assert sorted(db.cypher("UNWIND range(1, 500) AS n RETURN n ORDER BY rand()")["n"]) == list(range(1, 501))


def test_a_long_table_is_cut_and_says_so_and_no_rows_are_fine(connectome, loaded, monkeypatch):
    monkeypatch.setattr(command, "TABLE_ROWS", 5)
    done = connectome("cypher", "UNWIND range(101, 100000000) AS n RETURN n")
    assert (done.out.split()[-1], "the first 5 rows" in done.err) == ("105", True)
    nothing = "cypher", "UNWIND [] AS n RETURN n", "--format"
    assert (connectome(*nothing, "json").out, connectome(*nothing, "csv").out.split()) == ("[]\n", ["n"])


@pytest.mark.parametrize(
    ("code", "unneeded"),
    [
        (
            "import llm_connectome.cli.app as m; m.app_for('cypher')(['cypher', 'RETURN 1'], standalone_mode=False)",
            "numpy",
        ),
        ("import llm_connectome; llm_connectome.connect().paths('tiny', 0, None, 2)", "numba igraph matplotlib"),
    ],
)
def test_a_first_answer_imports_only_what_it_needs(loaded, code, unneeded):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, check=False
    )
    assert (done.returncode, set(unneeded.split()) & set(done.stdout.decode().split())) == (0, set()), done.stderr
