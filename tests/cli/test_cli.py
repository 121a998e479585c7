import csv
import io
import json
import subprocess
import sys

import pytest

from llm_connectome import Run
from llm_connectome.graphdb import queries


def test_help_the_client_and_the_api_do_not_import_torch():
    code = (
        "import sys, llm_connectome.cli.app as m; m.app_for('--help');"
        "assert not {'numpy', 'neo4j'} & set(sys.modules);"
        "from llm_connectome import Run, connect, coactivation_edges;"
        "import llm_connectome.web.app, llm_connectome.analysis;"
        "coactivation_edges([[1.0]]); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "query",
    [
        "CREATE (:Intruder)",
        "MATCH (r:Run) SET r.status = 'x'",
        "MATCH (n) DETACH DELETE n",
        "UNWIND [1] AS x CALL (x) { CREATE (:Intruder) } IN TRANSACTIONS",
        "DROP INDEX feature_run",
        "CALL db.createLabel('Intruder')",
        "CREATE USER intruder SET PASSWORD 'long enough'",
    ],
)
def test_cypher_cannot_write(connectome, loaded, query):
    assert "read-only" in connectome.refuses("cypher", query)


def test_cypher_mistakes_are_one_line(connectome, loaded):
    message = connectome.refuses("cypher", "MATCH (n) RETRUN n")
    assert "RETRUN" in message
    assert "line 1" in message
    assert len(message.splitlines()) == 1
    slow = "UNWIND range(1, 100000) AS a UNWIND range(1, 100000) AS b RETURN sum(a * b % 7)"
    assert "time limit of 0.5 s" in connectome.refuses("cypher", slow, "--timeout", 0.5)
    assert "name=value" in connectome.refuses("cypher", "RETURN 1", "--param", "x")


def test_parameters_and_json(connectome, loaded):
    given = {"a": "3", "b": "[1, 2.5]", "c": "x=' OR 1", "d": '"3"', "e": "NaN"}
    options = [part for name, value in given.items() for part in ("--param", f"{name}={value}")]
    out = connectome(
        "cypher", "RETURN [$a, $b, $c, $d, $e, 0.0 / 0, date('2020-01-02')] AS v", *options, "--format", "json"
    ).out
    assert json.loads(out) == [{"v": [3, [1, 2.5], "x=' OR 1", "3", "NaN", None, "2020-01-02"]}]
    path = "MATCH p = (:Run {name: 'tiny'})-->(:Layer {index: 0}) RETURN p"
    run, relationship, layer = json.loads(connectome("cypher", path, "--format", "json").out)[0]["p"]
    assert (run["name"], relationship, layer["index"]) == ("tiny", {}, 0)


def test_text_stays_text_on_a_terminal_and_in_a_spreadsheet(connectome, loaded):
    texts = ["=1+1", " @x", "[bold]a[/]", "\x1b[2J", 'say "a",\nb', ":smile:"]
    query = ("cypher", "UNWIND $texts AS text RETURN text, -1 AS number", "--param", f"texts={json.dumps(texts)}")
    table = connectome(*query).out
    assert all(shown in table for shown in ("[bold]a[/]", "\\x1b[2J", ":smile:", "\\nb"))
    assert "\x1b" not in table
    spelled = [texts[2], "\\x1b[2J", *texts[4:]]
    rows = list(csv.reader(io.StringIO(connectome(*query, "--format", "csv").out)))
    assert rows == [["text", "number"], ["'=1+1", "-1"], ["' @x", "-1"], *([text, "-1"] for text in spelled)]


def test_a_wrong_password_is_named_and_not_shown(connectome, loaded, monkeypatch):
    monkeypatch.setenv("CONNECTOME_NEO4J_PASSWORD", "not-the-password")
    message = connectome.refuses("runs")
    assert "CONNECTOME_NEO4J_PASSWORD" in message
    assert "not-the-password" not in message
    monkeypatch.setenv("CONNECTOME_NEO4J_URI", "bolt://neo4j:not-the-password@127.0.0.1:1")
    assert "not-the-password" not in connectome.refuses("runs")


def test_the_demos_queries(db, loaded):
    hubs = db.cypher(queries.TOP_HUBS, run="tiny")
    assert hubs["degree"][:3].tolist() == sorted(loaded.table(0, "features")["degree"].to_pylist())[:-4:-1]
    projections = Run.open("tiny").table("projects_to").query("edges >= 20")
    assert abs(db.cypher(queries.STRONGEST_PROJECTIONS, run="tiny")["share"][0]) == round(
        projections["share"].abs().max(), 2
    )
    relays = Run.open("tiny").table("relays_to").query("count >= 100")
    assert db.cypher(queries.STRONGEST_RELAYS, run="tiny")["share"][0] == round(relays["share"].max(), 2)
