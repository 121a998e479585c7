"""The hub paths, against a stand-in on loopback. Each command is a process of its own, as a user's is."""

import json
import subprocess
import sys
from compression import zstd

import pandas as pd
import pytest

from llm_connectome.store.tokens import read_windows
from tests.model.test_formats import gemma_scope_2
from tests.support import stored, tiny
from tests.support.hub import COMMIT, Hub

TEXTS, PILE = tiny.documents(4000), tiny.documents(30, seed=5)
PRESET = ["ingest", "paper", "--preset", "gemma-3-270m", "--tokens", "3k", "--no-load"]
CARD = """---
configs:
- config_name: sample-10BT
  data_files: sample/10BT/*
- config_name: other
  data_files: other/*
---
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    model = tiny.make_model("gemma3_text", root / "google/gemma-3-270m")
    scope = root / "google/gemma-scope-2-270m-pt"
    hub = Hub(root)
    hub.z = []
    for layer, seen in enumerate(tiny.observe(model, tiny.windows(TEXTS[:200], 3000, 64))):
        gemma_scope_2(scope, layer, seen["mlp_in"], seen["added"], "width_16k_l0_small_affine")
        hub.z.append(gemma_scope_2(scope, layer, seen["mlp_in"], seen["added"])[0])
        (scope / f"transcoder_all/layer_{layer}_width_16k_l0_big_affine/examples.safetensors").write_text("730 MB")
    fineweb, pile = root / "HuggingFaceFW/fineweb-edu", root / "monology/pile-uncopyrighted/train"
    for folder in fineweb / "sample/10BT", fineweb / "other", pile:
        folder.mkdir(parents=True)
    (fineweb / "README.md").write_text(CARD)
    for name in "sample/10BT/000.parquet", "sample/10BT/001.parquet", "other/000.parquet":
        pd.DataFrame({"text": TEXTS, "url": "a page"}).to_parquet(fineweb / name, row_group_size=100)
    (pile / "00.jsonl.zst").write_bytes(zstd.compress("\n".join(json.dumps({"text": t}) for t in PILE).encode()))
    tiny.make_model("gemma3_text", root / "other/seed", seed=1)
    tiny.make_model("gemma3_text", root / "other/wider", sizes=tiny.FAMILIES["llama"][0] | {"hidden_size": 24})
    (root / "google/gemma-3-270m/chat_template.jinja").write_text("{{ messages[0].content }}")
    hub.gated.add("google/gemma-3-270m")
    yield hub
    hub.shutdown()


@pytest.fixture
def command(hub, home, tmp_path):
    hub.downloads.clear()

    def run(*arguments, token="licensed", **variables):
        environment = hub.variables(tmp_path / "cache", token) | variables
        line = [sys.executable, "-m", "llm_connectome", *arguments]
        done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=200, check=False)
        assert "Traceback" not in done.stderr
        return done.returncode, " ".join(done.stderr.split())

    return run


def test_the_papers_preset(hub, command, home):
    hub.faults = {
        "/api/models/google/gemma-3-270m": [(429, {"Retry_After": 2})],
        "/tree/": [(503, {})],
        "layer_1_width_16k_l0_big_affine/params": [(429, {"RateLimit": '"resolvers";r=0;t=1'})],
        "/api/datasets/monology": [(500, {})],
    }
    code, said = command(*PRESET)
    assert code == 0, said
    assert "HTTP 429 for google/gemma-3-270m. Trying again in 2 s." in said
    assert not any(hub.faults.values())
    assert "google/gemma-3-270m/chat_template.jinja" in hub.downloads
    assert not any(word in said for word in ("Warning", "Exception", "Fatal", "terminate"))
    run = home.open("paper")
    for layer, z in enumerate(hub.z):
        assert stored.activations(run, layer) == pytest.approx(z, abs=2e-4)
    held_out = [id_ for text in PILE for window in tiny.windows([text], 128) for id_ in window]
    assert read_windows(run, "held_out").ids.tolist() == held_out
    assert {pin.revision for _, pin in run.manifest.inputs} == {COMMIT}
    assert not [name for name in hub.downloads if "examples." in name or "small" in name or "other/" in name]

    # With no hub, the downloaded weights and the stored tokens are enough to go on.
    (run.path / "activations/ingested/layer-00/00000.arrow").unlink()
    assert command(*PRESET, HF_HUB_OFFLINE="1")[0] == 0
    assert stored.activations(home.open("paper"), 0) == pytest.approx(hub.z[0], abs=2e-4)


@pytest.mark.parametrize(
    ("token", "options", "message"),
    [
        (None, [], "is gated, and you have no hub token"),
        ("unlicensed", [], "Your hub token is not allowed to read google/gemma-3-270m. Accept its licence"),
        ("fine-grained", [], "A fine-grained token needs the permission to read gated repositories"),
        (None, ["--model", "no/such-model"], "not a local path, and the hub will not serve it"),
        ("licensed", ["--model", "google/gemma-3-270m@v9"], "no such revision"),
        ("licensed", ["--corpus-config", "none"], "sample-10BT"),
        ("licensed", ["--split", "test"], "Choose with --split: train"),
    ],
)
def test_the_hubs_refusals_are_explained(command, token, options, message):
    code, said = command(*PRESET, *options, token=token)
    assert code == 1
    assert message in said


@pytest.fixture
def local(tmp_path):
    scope, corpus = "google/gemma-scope-2-270m-pt", tiny.write_jsonl(tmp_path / "a.jsonl", TEXTS[:200])
    return ["--dictionary", scope, "--corpus", corpus, "--tokens", "3k", "--no-load"]


def weights_downloaded(hub):
    return [name for name in hub.downloads if name.endswith(".safetensors")]


def test_a_mismatch_or_a_small_disk_is_refused_before_the_download(hub, command, local, monkeypatch):
    said = command("ingest", "run", *local, "--model", "other/wider")[1]
    assert (
        "writes 16 dimensions where the model has 24. Was it made for another model? It names google/gemma-3-270m"
        in said
    )
    with monkeypatch.context() as patch:
        patch.setattr(hub, "claimed_size", 10**14)
        assert "The downloads take 400000.0 GB" in command("ingest", "run", *local)[1]
    assert not weights_downloaded(hub)
    assert "of the variance unexplained (layer 0" in command("ingest", "run", *local, "--model", "other/seed")[1]
    assert len(weights_downloaded(hub)) == 2


def test_offline_a_cached_variant_does_not_stand_in_for_the_default(command, local):
    small = "--variant", "width_16k_l0_small_affine", "--layers", "0"
    code, said = command("ingest", "small", *local, *small)
    assert (code, "The model is google/gemma-3-270m, which the dictionary names" in said) == (0, True), said
    code, said = command("ingest", "usual", *local, "--layers", "0", HF_HUB_OFFLINE="1")
    assert code == 1
    assert "has no variant 'width_16k_l0_big_affine'; it has: width_16k_l0_small_affine" in said


def test_a_hub_that_asks_for_a_long_wait_is_not_waited_for(hub, command, local):
    hub.faults = {"/api/models/": [(429, {"Retry_After": 7200})]}
    assert "(HTTP 429). Try again in 2" in command("ingest", "run", *local)[1]


def test_a_task_on_another_machine_neither_lists_nor_hashes_again(hub, tmp_path):
    script = """
import pickle, sys
from llm_connectome.model import source
sources = [source.Source(spec) for spec in sys.argv[1:]]
for own in sources:
    own.sha256("config.json"), own.fetch("model.safetensors")
source.file_hash = source.hub.model_info = source.hub.list_repo_tree = None
for own in pickle.loads(pickle.dumps(sources)):
    assert own.sha256("config.json") and own.fetch("config.json").exists() and own.fetch("model.safetensors").exists()
"""
    line = [sys.executable, "-c", script, "other/seed", str(hub.root / "other/seed")]
    subprocess.run(line, env=hub.variables(tmp_path / "cache"), check=True)
    assert len(hub.downloads) == 2
