"""The API is safe to leave running."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from graphql import get_introspection_query
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from llm_connectome import ConnectomeError, connect
from llm_connectome.api import execution, limits
from llm_connectome.graphdb import queries
from llm_connectome.graphdb.connection import Database
from llm_connectome.web import app, server
from tests.support.served import serving

RUNS = {"query": "{ runs { name } }"}


def error_of(url, query):
    return httpx.post(f"{url}/graphql", json={"query": query}).json()["errors"][0]["message"]


def test_the_committed_sdl_is_current_and_has_no_mutation():
    committed = (Path(__file__).parents[2] / "docs/schema.graphql").read_text()
    assert committed == f"{execution.schema}\n", "Run: python -m llm_connectome.api.execution > docs/schema.graphql"
    assert "Mutation" not in committed


def test_the_schema_is_served_to_tools_and_to_readers(url):
    assert httpx.get(f"{url}/graphql/schema").text == str(execution.schema)
    with connect(url) as db:
        assert db.graphql(get_introspection_query())["__schema"]["queryType"]["name"] == "Query"


def test_only_loopback_names_are_answered(url):
    hosts = {"localhost:1": 200, "[::1]": 200, "[::1]:80": 200, "example.org": 400, "127.0.0.1.example.org": 400}
    assert {
        host: httpx.post(f"{url}/graphql", json=RUNS, headers={"Host": host}).status_code for host in hosts
    } == hosts


def test_any_other_address_needs_a_token(loaded, connectome, monkeypatch):
    assert "CONNECTOME_API_TOKEN" in connectome.refuses("serve", "--host", "0.0.0.0")
    monkeypatch.setenv("CONNECTOME_API_TOKEN", "a-token-of-some-length")
    with Database() as database, serving(database) as url:
        assert httpx.post(f"{url}/graphql", json=RUNS).status_code == 401
        assert httpx.post(f"{url}/graphql", json=RUNS, headers={"Authorization": b"Bearer \xff"}).status_code == 401
        assert httpx.get(f"{url}/health").status_code == 200
        with connect(url) as db, connect(url, token="wrong") as stranger:
            assert "tiny" in db.runs()["name"].tolist()
            with pytest.raises(ConnectomeError, match="Bearer"):
                stranger.runs()


@pytest.mark.parametrize(
    ("content", "kind", "status"),
    [
        (b" " * (limits.BODY_BYTES + 1), "application/json", 413),
        (iter([b" " * 65536] * 9), "application/json", 413),
        (json.dumps(RUNS), "text/plain", 415),
        (b"{", "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        (json.dumps([RUNS]), "application/json", 400),
        (json.dumps(RUNS | {"variables": [1]}), "application/json", 400),
    ],
    ids=range(8),
)
def test_bad_requests(url, content, kind, status):
    response = httpx.post(f"{url}/graphql", content=content, headers={"Content-Type": kind})
    assert (response.status_code, list(response.json())) == (status, ["errors"])


def nested(depth, first=1):
    return f"neighbours(first: {first}) {{ items {{ feature {{ " * depth + "index" + " } } }" * depth


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ('{ hubs(run: "tiny") { items { ' + nested(4) + " } } }", "maximum operation depth of 12"),
        ("{ a " * 320 + "}" * 320, "nested too deeply"),
        ("{ " + " ".join(f"a{n}: runs {{ name }}" for n in range(31)) + " }", "31 aliases"),
        ("{ runs { " + "name " * 1000 + "} }", "more than 1000 tokens"),
        ('{ hubs(run: "tiny", first: 1001) { next } }', "from 1 to 1,000"),
        ('{ hubs(run: "tiny", first: -1) { next } }', "from 1 to 1,000"),
        ('{ hubs(run: "tiny", first: 60) { items { ' + nested(1, 1000) + " } } }", "more than 20,000 rows"),
        (
            '{ edgeTable(run: "tiny", layer: 0) { a: columns b: columns c: columns d: columns e: columns } }',
            "at most 4 tables",
        ),
        ('{ hubs(run: "tiny", after: "x") { next } }', "not a cursor"),
        ("{ ...A } fragment A on Query { ...A }", "fragments"),
        (
            "{ ...A0 } "
            + " ".join(f"fragment A{n} on Query {{ ...A{n + 1} ...A{n + 1} }}" for n in range(60))
            + " fragment A60 on Query { __typename }",
            "fragments",
        ),
        ("{ __schema { types { " + "fields { type { " * 6 + "name" + " } }" * 6 + " } } }", "introspection depth"),
        ('mutation { drop(run: "tiny") }', "mutation"),
        ("", "Syntax Error"),
        ("query A { __typename } subscription B { x }", "subscription"),
    ],
    ids=range(15),
)
def test_limits_refuse_clearly(url, query, message):
    assert message in error_of(url, query)


def test_an_unknown_operation_name(url):
    answer = httpx.post(f"{url}/graphql", json=RUNS | {"operationName": "Other"}).json()
    assert "operationName" in answer["errors"][0]["message"]


def test_a_slow_query_is_stopped_and_our_own_fault_is_not_shown(loaded, monkeypatch, caplog):
    slow = "UNWIND range(1, 100000) AS a UNWIND range(1, 100000) AS b RETURN sum(a * b % 7)"
    with Database() as database:
        monkeypatch.setattr(queries, "HUBS", lambda reader, **_: reader.rows(slow))
        assert (
            "time limit"
            in execution.execute(database, '{ hubs(run: "tiny") { next } }', seconds=1)["errors"][0]["message"]
        )
        monkeypatch.setattr(queries, "HUBS", lambda *_, **__: {}["a secret"])
        assert "a secret" not in json.dumps(execution.execute(database, '{ hubs(run: "tiny") { next } }'))
    assert "a secret" in caplog.text


ODD = [
    "' OR 1=1 //",
    '"}) DETACH DELETE a //',
    "a/b",
    '"',
    "AND",
    "*",
    "a*b*c",
    "?",
    "\\",
    "f:x~2^",
    "[a TO b]",
    "\0",
    "\ud800",
    "x" * 40_000,
    "猫",
    "W3t9XQ==",
    "W05hTl0=",
    "WzFlOTk5XQ==",
    "\\E(",
    "İ",
    "a" + "?" * 150,
]
STRING_ARGUMENTS = [
    "run(name: $s) { name }",
    "feature(run: $s, layer: 0, index: 0) { index }",
    'searchFeatures(run: "tiny", text: $s) { next }',
    'searchSupernodes(run: "tiny", text: $s) { next }',
    'hubs(run: "tiny", after: $s) { next }',
    'supernode(run: "tiny", layer: 0, index: 0) { members(after: $s) { next } }',
    'metric(runs: ["tiny"], name: $s) { value }',
    'curves(runs: [$s], name: "x", of: $s) { x }',
    'metric(runs: ["tiny"], name: "fvu", of: $s) { value }',
    "edgeTable(run: $s, layer: 0) { last }",
]


def assert_data_or_a_clear_error(database, text):
    for field in STRING_ARGUMENTS:
        for error in execution.execute(database, f"query($s: String!) {{ {field} }}", {"s": text}).get("errors", []):
            assert error["message"].startswith(("There is no", "Search for", "`after` is not", "Neo4j takes only")), (
                field,
                error,
            )


def test_hostile_and_odd_strings(loaded):
    with Database() as database:
        for text in ODD:
            assert_data_or_a_clear_error(database, text)
        check = given(st.text(max_size=12))(lambda text: assert_data_or_a_clear_error(database, text))
        settings(suppress_health_check=list(HealthCheck))(check)()


def test_many_clients_at_once(url, db):
    expected = db.hubs("tiny")

    def ask(_):
        with connect(url) as client:
            return all(client.hubs("tiny").equals(expected) for _ in range(3))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(ask, range(16)))


def test_requests_fail_clearly_while_the_database_is_down(loaded, monkeypatch):
    with socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CONNECTOME_NEO4J_URI", f"bolt://127.0.0.1:{closed.getsockname()[1]}")
        with Database() as database, serving(database) as url:
            assert httpx.get(f"{url}/health").status_code == 503
            assert "does not answer" in error_of(url, RUNS["query"])


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHo", b"POST"], ids=["nothing", "a header", "a body"])
def test_a_stalled_connection_is_closed_and_a_dropped_one_is_not_logged(loaded, monkeypatch, caplog, sent):
    monkeypatch.setattr(server, "STALLED_SECONDS", 0.1)
    sent = sent.replace(b"POST", b"POST /graphql HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    with Database() as database, serving(database) as url:
        for is_dropped in True, False:
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60) as connection:
                connection.sendall(sent)
                time.sleep(0.05)
                with suppress(ConnectionResetError):
                    assert is_dropped or connection.recv(1) == b""
        assert httpx.get(url).status_code == 200
    assert "Traceback" not in caplog.text


def test_every_route_is_behind_the_token_and_websockets_too(loaded, monkeypatch):
    monkeypatch.setenv("CONNECTOME_API_TOKEN", "a-token-of-some-length")
    with Database() as database, TestClient(served := app.create_app(database)) as http:
        paths = {re.sub(r"{.*?}", "0", route.path) for route in served.routes} - {"/health"}
        assert {http.get(path).status_code for path in [*paths, "/nothing"]} == {401}
        with pytest.raises(WebSocketDisconnect) as refusal, http.websocket_connect("/graphql"):
            pass
        assert refusal.value.code == 1008


def test_another_site_can_link_to_a_page_but_not_load_it(url):
    def status(destination):
        return httpx.get(url, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}).status_code

    assert (status("document"), status("image"), status("iframe")) == (200, 403, 403)
