"""A Ray cluster of two nodes on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from llm_connectome.store.home import Home
from tests.support import stored
from tests.support import tiny as build
from tests.support.cluster import LOOPBACK_ONLY, loopback_cluster
from tests.support.fixtures import using


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster() as nodes:
        yield nodes


def start(*arguments):
    command = [sys.executable, "-m", "llm_connectome", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def busy_workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    with suppress(psutil.Error):
        return any("ray::_run_task" in " ".join(child.cmdline()) for child in raylet.children(recursive=True))


def test_two_nodes_of_which_one_is_killed_give_the_run_of_one_process(connectome, tiny, database, cluster, tmp_path):
    second = cluster.add_node(node_ip_address="127.0.0.1")
    corpus = build.write_jsonl(tmp_path / "long.jsonl", build.documents(3000))
    arguments = [*tiny.arguments, "--corpus", corpus, "--tokens", "140k", "--samples", 50, "--no-load"]
    analysis = "--all", "--layers", "0-1", "--nulls", 2, "--json"
    with using({"CONNECTOME_HOME": tmp_path / "alone"}):
        connectome("ingest", "alone", *arguments)
        alone = Home().open("alone")
    process = start("ingest", "shared", *arguments, "--ray", cluster.address)
    while not (Home().find("shared") and busy_workers(second)):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.02)
    assert Home().open("shared").manifest.status == "computing"
    cluster.remove_node(second, allow_graceful=False)
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == 0, errors
    assert stored.checksums(Home().open("shared")) == stored.checksums(alone)

    process = start("analyze", "shared", *analysis, "--ray", cluster.address)
    with using({"CONNECTOME_HOME": tmp_path / "alone"}):
        expected = json.loads(connectome("analyze", "alone", *analysis, "--workers", 1).out)
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    assert json.loads(out) == expected


def test_a_workers_refusal_reaches_the_user_plainly(tiny, home, cluster, tmp_path):
    damaged = shutil.copytree(tiny.transcoders, tmp_path / "transcoders")
    (damaged / "layers.1.mlp/sae.safetensors").write_bytes(b"half")
    process = start("ingest", "run", *tiny.arguments, "--transcoders", damaged, "--no-load", "--ray", cluster.address)
    errors = process.communicate(timeout=600)[1]
    assert errors.splitlines()[-1].startswith("Error: Cannot use the dictionary of layer 1")
    assert "Traceback" not in errors


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:1", "127.0.0.1:port", None])
def test_an_address_that_is_no_cluster_is_refused(connectome, tiny, home, address):
    with using(LOOPBACK_ONLY), socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        address = address or f"127.0.0.1:{closed.getsockname()[1]}"
        assert "Cannot join a Ray cluster" in connectome.refuses("ingest", "run", *tiny.arguments, "--ray", address)
