"""The local server, in a home of its own."""

import functools
import hashlib
import json
import shutil
import socket
import stat
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import neo4j
import psutil
import pytest

from llm_connectome import ConnectomeError, connect
from llm_connectome.graphdb import loader
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.local import jars
from llm_connectome.graphdb.local.server import LocalServer
from llm_connectome.schema.environment import Environment
from tests.ingest.test_survival import start
from tests.support.fixtures import using
from tests.support.served import serving


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server") / "a home, with spaces é"
    server = LocalServer(Environment(home=folder))
    try:
        with using({"CONNECTOME_HOME": folder}):
            racers = [start("cypher", "RETURN 42 AS answer") for _ in range(2)]
        yield server, [racer.communicate() for racer in racers]
    finally:
        server.stop()


@pytest.fixture
def server(started):
    with using({"CONNECTOME_HOME": started[0].path.parent}):
        yield started[0]


def test_two_commands_at_once_get_one_server(started):
    _, outputs = started
    assert all("42" in out for out, _ in outputs), outputs
    assert sum("Starting the local Neo4j" in err for _, err in outputs) == 1


def test_it_is_private(server):
    process = server.process()
    addresses = {(c.type, c.laddr.ip.removeprefix("::ffff:"), c.laddr.port) for c in process.net_connections("inet")}
    assert addresses == {(socket.SOCK_STREAM, "127.0.0.1", port) for port in server.ports}
    with Database() as database:
        query = "SHOW SETTINGS YIELD name, value WHERE name =~ '.*(fleet|x_forward).*[.]enabled' RETURN value"
        assert database.rows(query) == [{"value": "false"}] * 3
    assert stat.S_IMODE(server.path.stat().st_mode) == 0o700
    assert stat.S_IMODE((server.path / "password").stat().st_mode) == 0o600
    assert server.password not in " ".join(process.cmdline())
    for auth in ("neo4j", "neo4j"), None:
        with (
            neo4j.GraphDatabase.driver(server.ports.uri, auth=auth) as driver,
            pytest.raises(neo4j.exceptions.AuthError),
        ):
            driver.verify_connectivity()


def test_browser_is_served_and_may_call_no_other_host(server, connectome, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    assert server.password in connectome("db", "open").out
    page = httpx.get(opened[0], trust_env=False)
    assert "Neo4j Browser" in page.text
    assert "connect-src 'self' ws://127.0.0.1:*;" in page.headers["content-security-policy"]


def test_load_csv_opens_neither_files_nor_urls(server, connectome, tmp_path):
    (tmp_path / "a.csv").write_text("secret")
    assert "is false" in connectome.refuses("cypher", f"LOAD CSV FROM '{(tmp_path / 'a.csv').as_uri()}' AS l RETURN l")
    assert "blocked" in connectome.refuses(
        "cypher", f"LOAD CSV FROM 'http://127.0.0.1:{server.ports.http}' AS l RETURN l"
    )


def test_a_load_and_a_client_recover_from_kill_9(server, connectome, tiny, monkeypatch):
    ports, create = server.ports, loader.create_edges

    def crash(*arguments):
        if process := server.process():
            process.kill()
        create(*arguments)

    with connect() as db:
        db.cypher("RETURN 1")
        with monkeypatch.context() as patch:
            patch.setattr(loader, "create_edges", crash)
            assert "Run the command again" in connectome.refuses("ingest", "run", *tiny.arguments)
        assert "stopped" in connectome("db", "status").out
        connectome("ingest", "run", *tiny.arguments)
        assert db.to_igraph("run", layer=0).ecount() > 0
    assert server.ports == ports


def test_a_client_follows_the_server_to_new_ports_and_each_client_keeps_its_database(server, connectome, db):
    with using({"CONNECTOME_HOME": server.path.parent, "CONNECTOME_NEO4J_URI": ""}), connect() as other:
        other.cypher("RETURN 1")
        assert "is stopped" in connectome("db", "stop").out
        assert server.process() is None
        with socket.create_server(("127.0.0.1", server.ports.http)):
            assert "tiny" not in other.cypher("MATCH (r:Run) RETURN r.name AS name")["name"].tolist()
        assert "tiny" in db.cypher("MATCH (r:Run) RETURN r.name AS name")["name"].tolist()


def test_a_server_is_restarted_after_an_earlier_release_rewrites_its_ports(server, connectome):
    ports, process = server.start(), server.process()
    (server.path / "ports.json").write_text(json.dumps({"bolt": ports.http, "http": ports.bolt}))
    assert "42" in connectome("cypher", "RETURN 42").out
    assert server.process() != process


def test_a_served_api_recovers_when_the_database_is_back(server):
    server.start()
    with Database() as database, serving(database) as url:
        database.restart = False
        states = [httpx.get(f"{url}/health").status_code]
        for change in server.stop, server.start:
            change()
            states.append(httpx.get(f"{url}/health").status_code)
    assert states == [200, 503, 200]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="Only Linux can limit another process's files.")
def test_a_server_that_could_not_write_says_so_and_is_started_again(server, connectome, monkeypatch):
    server.start()
    server.process().rlimit(psutil.RLIMIT_FSIZE, (1, psutil.RLIM_INFINITY))
    with Database() as database, pytest.raises(ConnectomeError, match="Is its disk full"):
        database.write("CREATE (:Lost)")
    assert "has failed (File too large)" in connectome.refuses("db", "status")
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        assert "is full" in connectome.refuses("cypher", "RETURN 1")
    assert "Starting it again" in connectome("cypher", "RETURN 1").err
    assert "is running" in connectome("db", "status").out


@pytest.mark.parametrize("way", ["renamed", "to another disk"])
def test_a_home_that_moves_while_its_server_runs(server, connectome, tmp_path, way):
    with Database() as database:
        database.write("CREATE (:Kept {way: $way})", way=way)
    old, first, moved = server.path.parent, server.process(), LocalServer(Environment(home=tmp_path / "moved"))
    if way == "renamed":
        old.rename(moved.path.parent)
    else:
        shutil.copytree(old, moved.path.parent)
        assert moved.stranded() is None  # A copy leaves the first home's server alone.
        shutil.rmtree(old)
    try:
        with using({"CONNECTOME_HOME": moved.path.parent}):
            assert "was moved" in connectome.refuses("db", "status")
            assert way in connectome("cypher", "MATCH (k:Kept) RETURN k.way").out
        assert moved.process() != first
        assert not first.is_running() or first.status() == psutil.STATUS_ZOMBIE
    finally:
        moved.stop()
        moved.path.parent.rename(old)


def test_only_a_jar_with_its_pinned_hash_is_used(tmp_path):
    jar = jars.Jar(hashlib.sha256(b"whole").hexdigest(), "org.example", "thing", "1.0")
    published = tmp_path / "maven/org/example/thing/1.0/thing-1.0.jar"
    published.parent.mkdir(parents=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "maven")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as maven:
        threading.Thread(target=maven.serve_forever, daemon=True).start()
        fetch = functools.partial(jars.fetch_jars, tmp_path / "jars", [jar], f"http://127.0.0.1:{maven.server_port}")
        with pytest.raises(ConnectomeError, match="Could not download"):
            fetch()
        published.write_bytes(b"who")  # As an interrupted download leaves it.
        with pytest.raises(ConnectomeError, match="wrong checksum"):
            fetch()
        published.write_bytes(b"whole")
        fetch()[0].write_bytes(b"tampered")
        assert fetch()[0].read_bytes() == b"whole"
        maven.shutdown()
