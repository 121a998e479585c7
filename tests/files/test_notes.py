import gzip
import json
import re
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from llm_connectome import Run, connect
from llm_connectome.graphdb.connection import Database
from tests.ingest.test_faults import edit


@pytest.fixture
def run(connectome, tiny, database, tmp_path):
    """Annotates a loaded run with a file's content."""
    connectome("ingest", "run", *tiny.arguments)

    def command(name, content, *options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return "annotate", "run", tmp_path / name, *options

    return command


def notes(database):
    query = "MATCH (f:Feature {run: 'run'}) UNWIND f.notes AS note RETURN f.layer, f.index, note ORDER BY f.layer, note"
    return [tuple(row.values()) for row in database.rows(query)]


def set_aside(said):
    return Path(re.search("set aside in (.*)", said)[1])


CSV = "\ufeffLayer;Feature;Note\r\n0;3;\"Capitals; of 'Europe', (mostly)\"\r\n;;\r\n2.0;5;=猫\r\n1;4;\r\n7;1;away\r\n"
EXPECTED = [(0, 3, "Capitals; of 'Europe', (mostly)"), (2, 5, "=猫")]


def test_notes_are_searchable_and_survive(run, connectome, database, tiny, home, tmp_path):
    for _ in range(2):
        assert "Passing over 1 notes" in connectome(*run("a.csv", CSV)).err
    assert notes(database) == EXPECTED
    with connect() as db:
        assert db.search("run", "europe")[["index", "notes"]].to_numpy().tolist() == [[3, [EXPECTED[0][2]]]]
    connectome("drop", "run", "--database-only", "--yes")
    connectome("load", "run")
    connectome("ingest", "run", *tiny.arguments, "--density", 0.1, "--replace")
    assert notes(database) == EXPECTED

    copy = shutil.copytree(home.folder("run"), tmp_path / "copy")
    file = set_aside(connectome("drop", "run", "--yes").err)
    connectome("load", copy)
    assert notes(database) == EXPECTED
    connectome(*run("b.jsonl", '{"layer": 1, "index": 4, "note": "new"}', "--replace"))
    assert notes(database) == [(1, 4, "new")]
    connectome("annotate", "run", file)
    assert len(notes(database)) == 3


def test_notes_on_other_transcoders_are_set_aside(run, connectome, database, tiny, tmp_path):
    connectome(*run("a.csv", CSV))
    other = shutil.copytree(tiny.transcoders, tmp_path / "other")
    edit(other / "layers.2.mlp/sae.safetensors", lambda tensors: tensors["encoder.bias"][:1].fill(0))
    file = set_aside(connectome("ingest", "run", *tiny.arguments, "--transcoders", other, "--replace").err)
    assert notes(database) == EXPECTED[:1]
    assert json.loads(file.read_text())["note"] == "=猫"
    assert "other transcoders" in connectome.refuses("annotate", "run", file)


def test_a_neuronpedia_export_is_never_attached_unnoticed(run, connectome, database):
    def export(*sources):
        rows = [{"layer": f"1-{s}", "index": "4", "description": text} for s in sources for text in ("one", "two")]
        return run("batch-0.jsonl.gz", gzip.compress("\n".join(map(json.dumps, rows)).encode()))

    assert "--same-transcoders" in connectome.refuses(*export("tiny-transcoder"))
    assert "is 16k wide" in connectome.refuses(*export("gemmascope-2-transcoder-16k"), "--same-transcoders")
    assert "mixes several" in connectome.refuses(*export("a", "b"), "--same-transcoders")
    for content, message in {
        "layer,index,note\n0,1,a\n0,96,b": "row 2: layer 0 has 96 features",
        "layer,index,note\n0,1.5,a": "whole numbers",
        "layer,note\n0,a": "needs the columns layer and index",
        "layer,index,note\n": "has no notes",
    }.items():
        assert message in connectome.refuses(*run("a.csv", content))
    assert notes(database) == []
    connectome(*export("tiny-transcoder"), "--same-transcoders")
    assert notes(database) == [(1, 4, "one"), (1, 4, "two")]


ODD = ["=1+1", "'=1+1", "'quoted'", '["a list"]', "[]", "NA", "two\nlines, 猫", "-3", "1e5"]


def test_what_the_product_writes_reads_back_unchanged(run, connectome, database, tmp_path):
    for name in "bare.csv", "bare.parquet":
        connectome("export", "run", "--table", "features", "-o", tmp_path / name)
        connectome("annotate", "run", tmp_path / name)
    assert notes(database) == []
    rows = [{"layer": 1, "index": 4, "note": text} for text in ODD]
    connectome(*run("a.json", json.dumps(rows)))
    expected = notes(database)
    assert sorted(note for *_, note in expected) == sorted(ODD)
    match = "MATCH (f:Feature {run: 'run'})"
    queries = (
        "UNWIND f.notes AS note RETURN f.layer, f.index, note",
        "RETURN f.layer, f.index, f.label, f.notes",
        "RETURN f",
    )
    written = {
        f"{n}.{form}": connectome("cypher", f"{match} {query}", "--format", form).out
        for n, query in enumerate(queries)
        for form in ("csv", "json")
    }
    for name in "noted.csv", "noted.parquet":
        connectome("export", "run", "--table", "features", "-o", tmp_path / name)
        written[name] = (tmp_path / name).read_bytes()
    for name, content in written.items():
        connectome(*run(name, content, "--replace"))
        assert notes(database) == expected, name


def test_a_computed_label_never_wins_over_the_users_own_column(run, connectome, database):
    table = Run.open("run").table("features", [1]).head(2).assign(meaning=["mine", None])
    assert "--column: meaning" in connectome.refuses(*run("a.csv", table.to_csv()))
    connectome(*run("a.csv", table.to_csv(), "--column", "meaning"))
    connectome(*run("b.csv", table.drop(columns="meaning").assign(label=[table["label"][0], "edited"]).to_csv()))
    assert [note for *_, note in notes(database)] == ["edited", "mine"]


def test_a_folder_of_neuronpedia_rows(run, connectome, database, tmp_path):
    (tmp_path / "batches").mkdir()
    for number in range(2):
        row = {"layer": "1-tiny", "index": str(number), "description": f"about {number}", "notes": None}
        run(f"batches/batch-{number}.jsonl", json.dumps(row))
    for spec in "batches", "batches/*.jsonl":
        connectome("annotate", "run", tmp_path / spec, "--same-transcoders", "--replace")
        assert [note for *_, note in notes(database)] == ["about 0", "about 1"]


def test_the_shared_failing_notes(run, connectome, database, data):
    connectome("annotate", "run", data / "inputs/notes/reset_index.csv")
    assert [row[:2] for row in notes(database)] == [(0, 40), (1, 17)]
    connectome("annotate", "run", data / "inputs/notes/from_cypher_csv.csv", "--replace")
    assert "=1+1" in [note for *_, note in notes(database)]


@pytest.mark.parametrize("writes", [2, 3, 5])
def test_an_interrupted_annotate_leaves_the_notes_that_were_there(run, connectome, database, monkeypatch, writes):
    connectome(*run("a.csv", CSV))
    write, calls = Database.write, count()
    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", lambda *a, **k: write(*a, **k) if next(calls) < writes else sys.exit(1))
        connectome.refuses(*run("b.csv", "layer,index,note\n1,4,new"))
    assert set(EXPECTED) <= set(notes(database))
    assert "outdated" in connectome("runs").out
    connectome("load", "run")
    assert len(notes(database)) == 3
