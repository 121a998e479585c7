import io
import json
import shutil

import pandas as pd
import pytest

from llm_connectome import ConnectomeError
from llm_connectome.graphdb import loader
from llm_connectome.graphdb.connection import Database
from llm_connectome.schema.tables import table_schemas
from tests.support import stored
from tests.support.fixtures import using


@pytest.mark.parametrize(
    ("table", "label", "step"),
    [
        ("coactivates", "Feature", 0),
        ("aligns_with", "Feature", 0),
        ("feeds", "Feature", 1),
        ("couples_to", "Supernode", 1),
    ],
)
def test_the_database_holds_exactly_the_folders_edges(db, loaded, table, label, step):
    values = ", ".join(f"e.{name} AS {name}" for name in table_schemas()[table].names[2:])
    found = db.cypher(
        f"MATCH (a:{label} {{run: 'tiny', layer: 1}})-[e:{table.upper()}]->(b:{label} {{run: 'tiny', layer: $layer}}) "
        f"RETURN a.index AS source, b.index AS target, {values} ORDER BY source, target",
        layer=1 + step,
    )
    expected = loaded.table(1, table).to_pandas().sort_values(["source", "target"], ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_nodes_keep_their_text_and_agree_with_their_relationships(db, loaded):
    found = db.cypher(
        """MATCH (f:Feature {run: 'tiny', layer: 0})
        RETURN f, f:Hub AS hub, COUNT { (f)-[:COACTIVATES]-() } AS degree,
          [(f)-[:IN_SUPERNODE]->(s)<-[:HAS_SUPERNODE]-(:Layer)<-[:HAS_LAYER]-(:Run) | s.index][0] AS supernode,
          [(f)-[:FIRES_ON]->(e) | e.before + e.token + e.after] AS examples
        ORDER BY f.index"""
    )
    features, examples = loaded.table(0, "features").to_pylist(), loaded.table(0, "examples").to_pandas()
    assert [{key: value for key, value in f.items() if not key.endswith(("terms", "scores"))} for f in found["f"]] == [
        {"run": "tiny", "layer": 0} | {k: v for k, v in f.items() if v is not None} for f in features
    ]
    assert found[["hub", "degree"]].to_numpy().tolist() == [[f["hub"], f["degree"]] for f in features]
    assert found["supernode"].fillna(-1).tolist() == [
        -1 if f["supernode"] is None else f["supernode"] for f in features
    ]
    assert sorted(found["examples"].sum()) == sorted(examples["before"] + examples["token"] + examples["after"])
    tokens = {token for f in features for token in f["top_tokens"]}
    for token in [next(t for t in tokens if part in t) for part in ('"', "\\", "\\x")]:
        assert len(db.cypher("MATCH (f:Feature {run: 'tiny'}) WHERE $token IN f.top_tokens RETURN f", token=token))


@pytest.mark.parametrize("label", ["Feature", "Hub", "Supernode", "Example", "Layer"])
def test_matching_on_the_run_alone_uses_an_index(loaded, label):
    with Database() as database, database._session("READ", 10) as session:
        plan = json.dumps(session.run(f"EXPLAIN MATCH (n:{label} {{run: 'tiny'}}) RETURN n").consume().plan)
    assert "IndexSeek" in plan


@pytest.fixture
def travelled(loaded, tmp_path):
    """A copy of the tiny run's folder, as if from another machine, under another name and id."""
    folder = shutil.copytree(loaded.path, tmp_path / "copy", ignore=shutil.ignore_patterns("activations"))
    manifest = json.loads((folder / "manifest.json").read_text()) | {"name": "copy", "id": "elsewhere"}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_a_folder_alone_gives_the_same_database(travelled, database, connectome, home):
    connectome("load", travelled)
    assert stored.graph_dump(database, "copy") == stored.graph_dump(database, "tiny")
    assert "already" in connectome("load", travelled).out
    database.write("MATCH (f:Feature {run: 'copy'}) WITH f LIMIT 1 DETACH DELETE f")
    shutil.rmtree(travelled)
    connectome("load", "copy")
    assert stored.graph_dump(database, "copy") == stored.graph_dump(database, "tiny")


def test_a_damaged_or_hostile_folder_is_refused(travelled, database, connectome, home):
    (travelled / "tables/layer-01/feeds.parquet").write_bytes(b"")
    assert "feeds.parquet is missing or damaged" in connectome.refuses("load", travelled)
    manifest = json.loads((travelled / "manifest.json").read_text())
    manifest["files"]["../../escape"] = {"sha256": "", "inputs": ""}
    (travelled / "manifest.json").write_text(json.dumps(manifest))
    assert "manifest.json is damaged" in connectome.refuses("load", travelled)
    assert not home.runs.exists()


def test_a_repeated_write_is_caught_before_the_run_turns_complete(travelled, database, connectome, monkeypatch):
    create = loader.create_edges
    monkeypatch.setattr(
        loader, "create_edges", lambda *given: [create(*given) for _ in range(1 + (given[1] == "FEEDS"))]
    )
    assert "feeds for" in connectome.refuses("load", travelled)
    assert database.rows("MATCH (r:Run {name: 'copy'}) RETURN r.status AS status") == [{"status": "loading"}]


def test_someone_elses_run_of_the_same_name_is_safe(travelled, database, connectome, tiny, home):
    before = stored.graph_dump(database, "tiny")
    assert "another folder" in connectome.refuses("ingest", "tiny", *tiny.arguments, "--replace")
    assert "another folder" in connectome.refuses("load", travelled, "--name", "tiny", "--replace")
    assert "another folder" in connectome.refuses("drop", "tiny", "--yes")
    connectome("ingest", "tiny", *tiny.arguments, "--no-load")
    with pytest.raises(ConnectomeError, match="another folder"):
        loader.load_run(database, home.open("tiny"))
    assert "another's run" in connectome("runs").out
    connectome("drop", "tiny", "--yes")
    assert home.names() == []
    assert stored.graph_dump(database, "tiny") == before


def test_drop_asks_and_touches_only_its_run(travelled, database, connectome, home, monkeypatch, tmp_path):
    count = "MATCH (n) RETURN count(n) AS nodes, sum(COUNT { (n)-->() }) AS edges"
    before = database.rows(count)
    connectome("load", travelled)
    for answer in "", "n\n":
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert "Nothing was deleted" in connectome.refuses("drop", "copy")
    listed = {run["name"]: (run["folder"], run["database"]) for run in json.loads(connectome("runs", "--json").out)}
    assert (listed["copy"], listed["tiny"]) == (("complete", "complete"), ("not here", "complete"))
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    connectome("drop", "copy")
    assert database.rows(count) == before
    assert list(home.runs.iterdir()) == []
    assert (travelled / "manifest.json").exists()
    with using({"CONNECTOME_HOME": tmp_path / "empty"}):
        assert "no run named 'copy'" in connectome.refuses("drop", "copy", "--yes")
