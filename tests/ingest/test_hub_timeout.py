"""A hub that accepts a connection and never responds, as a stand-in on loopback."""

import json
import subprocess
import sys

import pytest

from tests.support.hub import COMMIT, Hub

_PRELUDE = """
from llm_connectome import ConnectomeError
from llm_connectome.files import hub_timeout
from llm_connectome.model.source import Source
hub_timeout.MAX_TIMEOUT_SECONDS = 2
"""
FETCH_CONFIG = "source = Source('org/model'); print(source.revision, source.fetch('config.json').read_text())"
READ_CORPUS = "from llm_connectome.text.corpus import Corpus; print(next(Corpus('org/data').documents()))"
TIMEOUT_MESSAGE = "The hub sent nothing for 2 s."


@pytest.fixture
def hub(tmp_path):
    for path, content in {"model/config.json": {"n_layer": 2}, "data/train.jsonl": {"text": "a document"}}.items():
        (file := tmp_path / "hub/org" / path).parent.mkdir(parents=True)
        file.write_text(json.dumps(content))
    hub = Hub(tmp_path / "hub")
    yield hub
    hub.shutdown()


@pytest.fixture
def run_script(hub, tmp_path):
    """Return the output of a script, in a process whose hub variables ask for a timeout that overflows."""

    def run(script):
        environment = hub.variables(tmp_path / "cache")
        environment |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
        code = f"{_PRELUDE}try:\n    {script}\nexcept ConnectomeError as error:\n    print(error)"
        process = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
        )
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    return run


@pytest.mark.parametrize("stalled_path", ["/api/models/", "/tree/", "/resolve/"])
def test_a_stalled_request_fails_or_falls_back_to_the_downloaded_copy(hub, run_script, stalled_path):
    hub.stalled_paths = {stalled_path}
    assert "the hub cannot be reached" in run_script(FETCH_CONFIG)
    hub.stalled_paths = set()
    expected = f'{COMMIT} {{"n_layer": 2}}'
    assert expected in run_script(FETCH_CONFIG)
    hub.stalled_paths = {stalled_path}
    output = run_script(FETCH_CONFIG)
    assert expected in output
    assert output.count(TIMEOUT_MESSAGE) == 1


@pytest.mark.parametrize("stalled_path", ["/auth-check", "/tree/"])
def test_a_stalled_data_set_is_an_error(hub, run_script, stalled_path):
    hub.stalled_paths = {stalled_path}
    output = run_script(READ_CORPUS)
    assert TIMEOUT_MESSAGE in output
    assert "the hub cannot be reached" in output


def test_the_users_own_client_is_used_and_left_unchanged(run_script):
    script = (
        "import httpx2, huggingface_hub as hub; requests = []; hooks = {'request': [requests.append]}; "
        "hub.set_client_factory(lambda: httpx2.Client(event_hooks=hooks, timeout=None)); Source('org/model'); "
        "print(len(requests) > 0, hub.get_session().event_hooks['request'] == [requests.append])"
    )
    assert "True True" in run_script(script)
