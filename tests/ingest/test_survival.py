"""Interruptions, damage, changed inputs, reuse and replacing."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from llm_connectome import ConnectomeError, connect
from llm_connectome.ingest import capture_stage, transitions, trial
from llm_connectome.model.hooks import HookedModel
from llm_connectome.store.home import Home
from llm_connectome.store.run import RunFolder
from tests.ingest.test_faults import edit
from tests.support import stored
from tests.support import tiny as build
from tests.support.fixtures import using

# Runs the command, and signals it just after a given call of a given function.
INTERRUPTED = """
import importlib, os, signal, sys
from llm_connectome.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
module, name, calls, number = sys.argv[1:5]
module, seen = importlib.import_module("llm_connectome." + module), []
*owners, name = name.split(".")
owner = getattr(module, owners[0]) if owners else module
original = getattr(owner, name)
def wrapped(*arguments, **options):
    result = original(*arguments, **options)
    seen.append(1)
    if len(seen) == int(calls):
        os.kill(os.getpid(), int(number))
    return result
setattr(owner, name, wrapped)
del sys.argv[1:5]
main()
"""


def start(*arguments, prefix=("-m", "llm_connectome")):
    command = [sys.executable, *prefix, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def forbid_the_model(monkeypatch):
    monkeypatch.setattr(HookedModel, "load", lambda *_: pytest.fail("The model was loaded."))


def test_a_run_killed_in_each_stage_ends_like_an_unbroken_one(connectome, tiny, database, home, tmp_path):
    corpus = build.write_jsonl(tmp_path / "long.jsonl", build.documents(1500))
    arguments = [*tiny.arguments, "--corpus", corpus, "--tokens", "70k", "--samples", 50]
    with using({"CONNECTOME_HOME": tmp_path / "other"}):
        connectome("ingest", "unbroken", *arguments)
        unbroken = Home().open("unbroken")
    stages = [
        ("ingest.pipeline", "write_windows", 1, signal.SIGKILL),
        ("ingest.capture_stage", "write_shard", 5, signal.SIGKILL),
        ("ingest.capture_stage", "in_threads", 3, signal.SIGINT),  # The weights, and then each shard.
        ("store.run", "RunFolder.write_table", 6, signal.SIGKILL),
        ("ingest.transitions", "edges_onward", 2, signal.SIGKILL),
        ("graphdb.loader", "create_edges", 5, signal.SIGKILL),
    ]
    finished = []
    for *where, number in stages:
        process = start(*where, int(number), "ingest", "broken", *arguments, prefix=("-c", INTERRUPTED))
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (130 if number == signal.SIGINT else -9)
        finished.append(len(home.open("broken").manifest.files) if home.find("broken") else 0)
    assert finished == sorted(set(finished))  # Each go kept the work of the one before, and added to it.

    assert database.rows("MATCH (r:Run {name: 'broken'}) RETURN r.status AS status") == [{"status": "loading"}]
    with connect() as db, pytest.raises(ConnectomeError, match="not completely loaded"):
        db.to_igraph("broken", layer=0)
    assert "broken is not completely loaded" in connectome("cypher", "RETURN 1").err
    connectome("ingest", "broken", *arguments)
    assert stored.checksums(home.open("broken")) == stored.checksums(unbroken)
    assert stored.graph_dump(database, "broken") == stored.graph_dump(database, "unbroken")
    assert not list(home.runs.rglob("*.partial"))


def test_a_full_disk_loses_nothing(connectome, tiny, home, loaded, monkeypatch, tmp_path):
    def full(file, *_):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with using({"CONNECTOME_HOME": tmp_path / "home"}):
        with monkeypatch.context() as patch:
            patch.setattr(capture_stage, "write_shard", full)
            assert "Make room and repeat" in connectome.refuses("ingest", "run", *tiny.arguments, "--no-load")
        assert "not finished" in connectome.refuses("load", "run")
        connectome("ingest", "run", *tiny.arguments, "--no-load")
    assert stored.checksums(home.open("run")) == stored.checksums(loaded)


@pytest.mark.parametrize(("free", "passes"), [(20_000, 3), (50_000, 2)])
def test_transcoders_too_large_for_memory_take_turns(connectome, tiny, home, loaded, monkeypatch, free, passes):
    monkeypatch.setattr(trial, "free_memory", lambda _: free)
    with using({"CONNECTOME_HOME": home.path}):
        assert f"the model {passes} times" in connectome("ingest", "run", *tiny.arguments, "--no-load").err
    assert stored.checksums(home.open("run")) == stored.checksums(loaded)


def test_one_run_is_locked_and_two_runs_both_finish(connectome, tiny, database, home):
    with home.lock("one", "analyze"):
        holder = f"run one: analyze, as process {os.getpid()} on {socket.gethostname()}, since {date.today()}"
        assert holder in connectome.refuses("ingest", "one", *tiny.arguments)
        assert "Another command" in connectome.refuses("drop", "one", "--yes")
    for process in [start("ingest", name, *tiny.arguments) for name in ("one", "two")]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    assert stored.graph_dump(database, "one") == stored.graph_dump(database, "two")


@pytest.mark.parametrize("path", ["activations/ingested/layer-01/00000.arrow", "tables/layer-00/feeds.parquet"])
def test_a_damaged_file_is_redone(connectome, tiny, home, path):
    connectome("ingest", "run", *tiny.arguments, "--no-load")
    before = stored.checksums(home.open("run"))
    content = bytearray((home.folder("run") / path).read_bytes())
    content[len(content) // 2] ^= 1
    (home.folder("run") / path).write_bytes(content)
    connectome("ingest", "run", *tiny.arguments, "--no-load")
    assert stored.checksums(home.open("run")) == before


@pytest.mark.parametrize("changed", ["model", "transcoders", "corpus"])
def test_an_input_that_changed_under_its_path_is_not_reused(connectome, tiny, home, tmp_path, changed):
    folder = shutil.copytree(tiny.model_path.parent, tmp_path / "inputs")
    paths = {"model": folder / "model", "transcoders": folder / "transcoders", "corpus": folder / "corpus.jsonl"}
    command = ["ingest", "run", *tiny.arguments, f"--{changed}", paths[changed], "--no-load"]
    connectome(*command)
    before = stored.activations(home.open("run"), 2)
    if changed == "corpus":
        build.write_jsonl(paths[changed], tiny.texts[::-1])
    else:
        file, tensor = {
            "model": ("model.safetensors", "gpt_neox.layers.0.mlp.dense_4h_to_h.bias"),
            "transcoders": ("layers.2.mlp/sae.safetensors", "encoder.bias"),
        }[changed]
        edit(paths[changed] / file, lambda tensors: tensors[tensor][:2].fill(0.2))
    assert f"{changed} changed" in connectome.refuses(*command)
    connectome(*command, "--replace")
    assert abs(stored.activations(home.open("run"), 2) - before).max() > 0.01


@pytest.mark.parametrize(
    "options", [("--density", 0.1), ("--measure", "npmi"), ("--threshold", 0.2), ("--cut", 0.2), ("--layers", 1)]
)
def test_a_second_look_does_not_run_the_model(connectome, tiny, home, tmp_path, monkeypatch, options):
    command = ["ingest", "second", *tiny.arguments, *options, "--no-load"]
    with using({"CONNECTOME_HOME": tmp_path / "fresh"}):
        connectome(*command)
        expected = stored.checksums(Home().open("second"))
    connectome("ingest", "first", *tiny.arguments, "--no-load")
    forbid_the_model(monkeypatch)
    connectome(*command)
    home.delete("first")
    assert stored.checksums(home.open("second")) == expected


def test_replacing_keeps_the_old_run_whole_until_the_new_one_is_computed(connectome, tiny, database, home, monkeypatch):
    connectome("ingest", "run", *tiny.arguments)
    old = stored.checksums(home.open("run")), stored.graph_dump(database, "run")
    command = ["ingest", "run", *tiny.arguments, "--layers", "0-1", "--density", 0.1]
    assert "--density 0.05, not 0.1" in connectome.refuses(*command)
    with monkeypatch.context() as patch:
        patch.setattr(transitions, "edges_onward", lambda *_: sys.exit(1))
        connectome.refuses(*command, "--replace")
    assert (stored.checksums(home.open("run")), stored.graph_dump(database, "run")) == old
    connectome(*command, "--replace")
    layers = database.rows("MATCH (l:Layer {run: 'run'}) RETURN l.density AS density")
    assert layers == [{"density": 0.1}] * 2
    assert [path.name for path in home.runs.iterdir()] == ["run"]
    assert not (home.folder("run") / "tables/layer-02").exists()


def test_a_crash_in_the_middle_of_the_swap_is_completed(connectome, tiny, home, monkeypatch):
    connectome("ingest", "run", *tiny.arguments, "--no-load")
    command = ["ingest", "run", *tiny.arguments, "--no-load", "--density", 0.1]
    rename = Path.rename
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", lambda old, new: sys.exit(1) if old.suffix == ".new" else rename(old, new))
        connectome.refuses(*command, "--replace")
    connectome(*command)
    assert home.open("run").layer(0).density == 0.1
    assert [path.name for path in home.runs.iterdir()] == ["run"]


def test_a_newer_format_is_refused_by_name(connectome, tiny, home):
    home.folder("run").mkdir(parents=True)
    (home.folder("run") / "manifest.json").write_text(json.dumps({"format_version": 99}))
    for command in ["load", "run"], ["ingest", "run", *tiny.arguments, "--no-load", "--replace"]:
        assert "format version 99" in connectome.refuses(*command)


def test_reuse_is_claimed_only_for_activations(connectome, tiny, home, tmp_path):
    connectome("ingest", "first", *tiny.arguments, "--no-load")
    corpus = build.write_jsonl(tmp_path / "other.jsonl", build.documents(200, seed=4))
    assert "Reusing" not in connectome("ingest", "second", *tiny.arguments, "--corpus", corpus, "--no-load").err
    said = connectome("ingest", "third", *tiny.arguments, "--samples", 5, "--no-load").err
    manifest = home.open("third").manifest
    assert f"Reusing {100 * manifest.tokens // (manifest.tokens + manifest.held_out_tokens)}%" in said


def test_a_linked_run_can_be_replaced_and_its_folder_stays(connectome, tiny, home, tmp_path):
    connectome("ingest", "run", *tiny.arguments, "--no-load")
    before, elsewhere = stored.checksums(home.open("run")), home.folder("run").rename(tmp_path / "elsewhere")
    home.folder("run").symlink_to(elsewhere)
    for density in 0.1, 0.2:
        connectome("ingest", "run", *tiny.arguments, "--no-load", "--density", density, "--replace")
        assert home.open("run").layer(0).density == density
    assert stored.checksums(RunFolder.open(elsewhere)) == before
    assert [path.name for path in home.runs.iterdir()] == ["run"]


def test_a_link_to_nowhere_is_named_and_can_be_dropped(connectome, tiny, database, home, tmp_path):
    home.runs.mkdir(parents=True)
    home.folder("run").symlink_to(tmp_path / "unplugged")
    assert "is a link to" in connectome.refuses("ingest", "run", *tiny.arguments, "--no-load")
    connectome("drop", "run", "--yes")
    assert not list(home.runs.iterdir())
