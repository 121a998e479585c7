import threading
import time
from contextlib import contextmanager

import pytest

from llm_connectome.graphdb.connection import Database
from llm_connectome.web.app import create_app
from llm_connectome.web.server import server_for


@contextmanager
def serving(database):
    server = server_for(create_app(database), host="127.0.0.1", port=0, log_level="error", log_config=None)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        while not server.started and thread.is_alive():
            time.sleep(0.01)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def url(loaded):
    with Database() as database, serving(database) as address:
        yield address


@pytest.fixture
def table(loaded):
    return lambda layer, name: loaded.table(layer, name).to_pandas()


@pytest.fixture
def cypher_calls(monkeypatch):
    """Every query that is read from here on, with its parameters."""
    calls, read = [], Database.read
    monkeypatch.setattr(Database, "read", lambda self, *given: calls.append(given[:2]) or read(self, *given))
    return calls
