import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from llm_connectome import Run
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.local import jars
from tests.support import stored
from tests.support.fixtures import using
from tests.support.proxy import COMMIT, Proxy

# Holds one node's lock for a while, then asks for the other's.
CROSSWISE = """MATCH (a:Probe {name: $first}) SET a.writes = a.writes + 1
    WITH a CALL () { UNWIND range(1, 3000) AS x UNWIND range(1, 3000) AS y RETURN sum(x * y % 7) AS slow }
    MATCH (b:Probe {name: $second}) WHERE slow > 0 SET b.writes = b.writes + 1"""


def test_a_deadlocked_write_happens_exactly_once(database, caplog):
    caplog.set_level(logging.WARNING, "neo4j")
    database.write("UNWIND ['a', 'b'] AS name CREATE (:Probe {name: name, writes: 0})")
    try:
        rounds = 0
        while (
            "Deadlock" not in caplog.text and rounds < 5
        ):  # On a busy machine, one write can end before the other begins.
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda order: database.write(CROSSWISE, first=order[0], second=order[1]), ["ab", "ba"]))
            rounds += 1
        assert "Deadlock" in caplog.text
        assert database.rows("MATCH (p:Probe) RETURN p.writes AS writes") == [{"writes": 2 * rounds}] * 2
    finally:
        database.write("MATCH (p:Probe) DELETE p")


@pytest.fixture
def proxy(database, neo4j):
    with Proxy(neo4j["CONNECTOME_NEO4J_URI"]) as proxy, using({"CONNECTOME_NEO4J_URI": proxy.uri}):
        yield proxy
        proxy.shutdown()


def test_a_read_waits_for_the_writes_of_other_sessions(proxy):
    with Database() as database:
        database.write("CREATE (p:Probe) DELETE p")
        proxy.sent.clear()
        database.rows("RETURN 1")
    assert b"bookmarks" in proxy.sent


def test_a_load_survives_connections_lost_before_and_during_a_commit(proxy, database, tiny, capsys):
    whole, cut = (Run.ingest(name, **tiny.options, layers="0-1", load=False) for name in ("whole", "cut"))
    whole.load()
    proxy.cuts += b"CREATE (a)-[e:FEEDS]", COMMIT
    cut.load()
    assert not proxy.cuts
    assert "Loading the run again" in capsys.readouterr().err
    assert stored.graph_dump(database, "cut") == stored.graph_dump(database, "whole")


@pytest.mark.parametrize(("version", "is_used"), [("17.0.15", False), ("21", False), ("25", True), ("25.0.1", True)])
def test_only_a_java_that_neo4j_supports_is_used(tmp_path, monkeypatch, version, is_used):
    import cjdk

    (java := tmp_path / "java").write_text(f"""#!/bin/sh\necho 'openjdk version "{version}"' >&2\n""")
    java.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(cjdk, "java_home", lambda vendor, version: tmp_path / vendor / version)
    assert jars.find_java() == str(java if is_used else tmp_path / "temurin/25/bin/java")


def test_the_suite_detects_a_deprecated_query(database, deprecation_notices):
    database.rows("MATCH (n:Run) RETURN id(n)")
    assert "id is deprecated" in deprecation_notices.pop()
