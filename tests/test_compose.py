import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from llm_connectome.graphdb.local.jars import NEO4J_VERSION
from llm_connectome.graphdb.local.server import Ports, configuration

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed.")


def config(**variables):
    command = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), **variables}
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, check=False)


def test_there_is_no_default_password():
    assert b"CONNECTOME_NEO4J_PASSWORD" in config(CONNECTOME_API_TOKEN="t").stderr
    assert b"CONNECTOME_API_TOKEN" in config(CONNECTOME_NEO4J_PASSWORD="p").stderr


def test_it_is_on_loopback_and_as_safe_as_the_local_server():
    services = json.loads(config(CONNECTOME_NEO4J_PASSWORD="p", CONNECTOME_API_TOKEN="t").stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
    assert services["neo4j"]["image"] == f"neo4j:{NEO4J_VERSION}-community"
    shared_words = "usage", "telemetry", "csv", "blocklist", "policy", "fleet", "x_forward", "language"
    for key, value in configuration(Ports(0, 0)).items():
        if any(word in key for word in shared_words):
            assert services["neo4j"]["environment"]["NEO4J_" + key.replace("_", "__").replace(".", "_")] == value


def test_the_explorer_has_the_run_folders_read_only(tmp_path):
    done = config(CONNECTOME_NEO4J_PASSWORD="p", CONNECTOME_API_TOKEN="t", CONNECTOME_HOME=str(tmp_path))
    api = json.loads(done.stdout)["services"]["api"]
    assert [(own["source"], own["target"], own["read_only"]) for own in api["volumes"]] == [
        (str(tmp_path / "runs"), f"{api['environment']['CONNECTOME_HOME']}/runs", True)
    ]
