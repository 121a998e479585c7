"""Fixtures for a database, a tiny model and the command. Imports are late, so that kernel tests need none of them."""

import sys
from contextlib import contextmanager
from typing import NamedTuple

import pytest


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=3).ping()
    except docker.errors.DockerException, OSError:
        return False


@contextmanager
def throwaway_neo4j(folder):
    """Yields the variables that name it."""
    from llm_connectome.graphdb.local.jars import NEO4J_VERSION
    from llm_connectome.graphdb.local.server import LocalServer, Ports, configuration
    from llm_connectome.schema.environment import Environment

    if docker_answers():
        import secrets

        from testcontainers.community.neo4j import Neo4jContainer

        container = Neo4jContainer(f"neo4j:{NEO4J_VERSION}-community", password=secrets.token_hex(8))
        for key, value in configuration(Ports(0, 0)).items():
            if "address" not in key:
                container.with_env("NEO4J_" + key.replace("_", "__").replace(".", "_"), value)
        with container:
            yield {
                "CONNECTOME_NEO4J_URI": container.get_connection_url(),
                "CONNECTOME_NEO4J_PASSWORD": container.password,
            }
    else:
        server = LocalServer(Environment(home=folder))
        try:
            yield {"CONNECTOME_NEO4J_URI": server.start().uri, "CONNECTOME_NEO4J_PASSWORD": server.password}
        finally:
            server.stop()


@pytest.fixture(scope="session")
def neo4j(tmp_path_factory):
    with throwaway_neo4j(tmp_path_factory.mktemp("neo4j")) as variables:
        yield variables


@contextmanager
def using(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture
def home(tmp_path):
    from llm_connectome.store.home import Home

    with using({"CONNECTOME_HOME": tmp_path / "home"}):
        yield Home()


@pytest.fixture
def database(neo4j, home):
    """With an empty home. The runs that a test loads are dropped after it."""
    from llm_connectome.graphdb.connection import Database
    from llm_connectome.graphdb.runs import all_runs, drop_run

    with using(neo4j), Database() as database:
        before = {run["name"] for run in all_runs(database)}
        yield database
        for name in {run["name"] for run in all_runs(database)} - before:
            drop_run(database, name)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A three-layer GPT-NeoX with sparsify transcoders and a corpus."""
    from tests.support.tiny import Tiny

    return Tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def _tiny_home(tiny, neo4j, tmp_path_factory):
    variables = {**neo4j, "CONNECTOME_HOME": tmp_path_factory.mktemp("tiny-home")}
    with using(variables):
        assert call("ingest", "tiny", *tiny.arguments) == 0
    return variables


@pytest.fixture
def loaded(_tiny_home):
    """The folder of the run "tiny", which is in the database. Tests must leave it as it is."""
    from llm_connectome.store.home import Home

    with using(_tiny_home):
        yield Home().open("tiny")


@pytest.fixture
def db(loaded):
    from llm_connectome import connect

    with connect() as client:
        yield client


class Done(NamedTuple):
    code: int
    out: str
    err: str


def call(*arguments):
    from llm_connectome.cli.main import main

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:  # noqa: PT012
        patch.setattr(sys, "argv", ["connectome", *map(str, arguments)])
        main()
    return stop.value.code or 0


class Command:
    """`connectome`, run in this process. A traceback would fail the test."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        done = Done(call(*arguments), *self._capsys.readouterr())
        assert done.code == 0, done.err
        return done

    def refuses(self, *arguments):
        """The error message."""
        self._capsys.readouterr()
        assert call(*arguments) != 0
        return self._capsys.readouterr().err.rpartition("Error: ")[2]


@pytest.fixture
def connectome(capsys):
    return Command(capsys)
