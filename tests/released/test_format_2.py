"""A home that release 0.3.0 filled opens whole. Its Neo4j 5.26 is still running at the upgrade."""

import json
from unittest.mock import Mock

import pandas as pd
import psutil
import pytest

from llm_connectome import ConnectomeError, Run, connect
from llm_connectome.graphdb import loader
from llm_connectome.graphdb.local import server
from llm_connectome.graphdb.local.jars import NEO4J_VERSION
from llm_connectome.graphdb.local.server import LocalServer
from llm_connectome.ingest import graph_stage
from llm_connectome.model.hooks import HookedModel
from llm_connectome.schema.environment import Environment
from llm_connectome.store.files import file_hash
from llm_connectome.survey import toolbox
from tests.support import stored
from tests.support import tiny as build
from tests.support.fixtures import using
from tests.support.releases import Release

DATABASE_QUERIES = [
    *("db.runs()", "db.layers('old')", "db.hubs('old')", "db.supernodes('old')", "db.members('old', 1, 0)"),
    *("db.features('old', 1)", "db.examples('old', 1, 3)", "db.couplings('old')", "db.projections('old')"),
    *(f"db.edges('old', 0, {network!r})" for network in ("coactivation", "decoder", "virtual", "drives", "relays")),
    *("db.search('old', 'europe')", "db.search('old', 'star planet')", "db.search('old', 'star', supernodes=True)"),
    *("db.metric('old', 'clustering')", "db.curves('old', 'heat_capacity')"),
    *("db.lesions('old')", "db.scoreboard('old')", "db.effects('old', 1, 'virtual')", "db.effects('old', 1, 'drives')"),
    *("db.comparison('old', 'other')", "db.matches('old', 'other')", "db.matches('other', 'old', supernodes=True)"),
]
DIRECTORY_QUERIES = [
    *(f"Run.open('old').{method}()" for method in ("summary", "metrics", "scoreboard", "tokens")),
    *(f"Run.open('old').comparison('other').{table}" for table in ("summary", "features", "supernodes")),
    *("Run.open('old').changed_predictions('mine')", "Run.open('other').summary()"),
]
LESION = ["lesion", "old", "--tokens", 300, "--controls", 2, "--sources", 3, "--supernodes", 2]
STUDIES = [
    ["analyze", "old", "--all", "--layers", 1, "--nulls", 2, "--workers", 1],
    [*LESION, "--layers", 1],
    [*LESION, "--features", "1/3,2/4", "--name", "mine"],
]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with Release("0.3.0", tmp_path_factory.mktemp("release")) as release:
        yield release


@pytest.fixture
def expected_results(release, tiny):
    """Fill the release's home, make it the current one, and return the release's result for each query."""
    (release.directory / "notes.csv").write_text("layer,index,note\n1,3,Europe\n")
    other_corpus = build.write_jsonl(release.directory / "other.jsonl", build.documents(200, seed=1))
    results = release.run_commands(
        ["ingest", "old", *tiny.arguments],
        ["ingest", "other", *tiny.arguments, "--corpus", other_corpus, "--tokens", 2000],
        *STUDIES,
        ["compare", "old", "other"],
        ["annotate", "old", release.directory / "notes.csv"],
        ["export", "old", "-o", release.directory / "tables"],
        expressions=DATABASE_QUERIES + DIRECTORY_QUERIES,
    )
    with using({"CONNECTOME_HOME": release.home}):
        yield results


def assert_results_unchanged(release, expected_results):
    with connect() as db:
        for query, expected in expected_results.items():
            assert len(expected), query
            pd.testing.assert_frame_equal(eval(query, {"db": db, "Run": Run}), expected, obj=query, check_exact=True)
    for file in (release.directory / "tables").iterdir():
        pd.testing.assert_frame_equal(Run.open("old").table(file.stem), pd.read_parquet(file), obj=file.stem)


def hash_run_files(release):
    return {path: file_hash(path) for path in (release.home / "runs").rglob("*") if path.is_file()}


def test_the_home_opens_whole_and_nothing_is_recomputed(release, expected_results, connectome, tiny, monkeypatch):
    expected_database, expected_hashes = stored.dump_database(release.get_database_variables()), hash_run_files(release)
    assert all(expected_database.values())
    assert "is running" in connectome("db", "status").out
    released_process = LocalServer(Environment()).process()

    with monkeypatch.context() as patch:
        patch.setattr(server, "find_java", Mock(side_effect=ConnectomeError("No Java.")))
        assert "No Java." in connectome.refuses("db", "start")
    assert LocalServer(Environment()).process() == released_process

    assert "Stopping the local Neo4j of another release" in connectome("db", "start").err
    assert not released_process.is_running() or released_process.status() == psutil.STATUS_ZOMBIE
    assert "Recovery required" not in (release.home / "neo4j/logs/debug.log").read_text()
    assert NEO4J_VERSION in connectome("cypher", "CALL dbms.components()").out
    assert "42" in connectome("cypher", "LET answer = 42 RETURN answer").out  # Only Cypher 25 has LET.

    assert_results_unchanged(release, expected_results)
    assert stored.dump_database(release.get_database_variables()) == expected_database
    assert hash_run_files(release) == expected_hashes
    states = [(run["folder"], run["database"]) for run in json.loads(connectome("runs", "--json").out)]
    assert states == [("complete", "complete")] * 2

    with monkeypatch.context() as patch:
        for owner, name in (HookedModel, "load"), (graph_stage, "_build"), (toolbox, "_compute"), (loader, "clear_run"):
            patch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"It called {name}."))
        assert "loaded already" in connectome("load", "old").out
        for command in ["ingest", "old", *tiny.arguments], *STUDIES:
            connectome(*command)

    connectome("drop", "old", "--database-only", "--yes")
    connectome("load", "old")
    assert_results_unchanged(release, expected_results)


def test_every_graphql_query_of_the_release_is_still_valid(release):
    assert release.get_breaking_graphql_changes() == []
