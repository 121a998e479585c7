import pytest
import torch

from llm_connectome.model import checkpoints
from llm_connectome.model.learner import Learner
from llm_connectome.text.demo_text import demo_documents
from tests.support import tiny


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_train_then_ingest(connectome, home, tmp_path, family):
    tiny.make_model(family, tmp_path / "model")
    shared = ["--model", tmp_path / "model", "--corpus", tiny.write_jsonl(tmp_path / "a.jsonl", tiny.documents(2500))]
    train = ["train", tmp_path / "out", *shared, "--tokens", "100k", "--width", 64, "--k", 4, "--layers", "0,2"]
    report = connectome(*train).out
    assert "held-out" in report
    assert torch.get_float32_matmul_precision() == "highest"
    assert {path.name for path in (tmp_path / "out").rglob("*.*") if path.is_file()} == {
        "config.json",
        "cfg.json",
        "sae.safetensors",
    }
    assert "exists already" in connectome.refuses(*train)

    connectome(
        "ingest", "run", *shared, "--transcoders", tmp_path / "out", "--tokens", "5k", "--samples", 9, "--no-load"
    )
    run = home.open("run")
    assert run.manifest.layers == (0, 2)
    reported = [float(line.split()[1]) for line in report.splitlines()[-2:]]
    assert [run.layer(0).fvu, run.layer(2).fvu] == pytest.approx(reported, abs=0.05)


def test_an_interrupted_training_ends_like_an_unbroken_one(connectome, tiny, tmp_path, monkeypatch):
    arguments = *("--model", tiny.model_path, "--corpus", tiny.corpus), *("--tokens", "5k", "--width", 32, "--k", 2)
    connectome("train", tmp_path / "unbroken", *arguments)
    step, steps = Learner.step, []

    def failing(*given):
        steps.append(1)
        if len(steps) == 14:
            raise MemoryError
        step(*given)

    monkeypatch.setattr(Learner, "step", failing)
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_PATIENCE", 0)
    connectome.refuses("train", tmp_path / "broken", *arguments)
    assert "Going on from 33%" in connectome("train", tmp_path / "broken", *arguments).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "unbroken"]
    for layer in range(3):
        file = f"layers.{layer}.mlp/sae.safetensors"
        assert (tmp_path / "broken" / file).read_bytes() == (tmp_path / "unbroken" / file).read_bytes()


def test_too_little_text_leaves_no_folder(connectome, tiny, tmp_path):
    arguments = "--model", tiny.model_path, "--corpus", tiny.corpus, "--tokens", 500
    assert "needs at least 2,048 tokens" in connectome.refuses("train", tmp_path / "out", *arguments)
    assert not any(tmp_path.iterdir())


def test_python_has_enough_prose_for_the_demo():
    documents = demo_documents()
    assert len(set(documents)) == len(documents)
    assert sum(len(document.split()) for document in documents) > 100_000
