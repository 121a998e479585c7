"""Mistakes are refused before the long work, and odd input gives the right result."""

import shutil
import socket
from collections import namedtuple

import numpy as np
import pytest
from safetensors.numpy import load_file

from llm_connectome.matrices import top_pairs
from tests.support import stored
from tests.support import tiny as build


@pytest.fixture
def ingest(connectome, tiny, home):
    def run(*options, name="run"):
        done = connectome("ingest", name, *tiny.arguments, "--no-load", *options)
        return home.open(name), done.err

    return run


@pytest.fixture
def refusal(connectome, tiny, home):
    def run(*options, name="run"):
        message = connectome.refuses("ingest", name, *tiny.arguments, "--no-load", *options)
        assert not home.runs.exists()
        assert len(message.splitlines()) <= 2
        return message

    return run


@pytest.fixture
def copies(tiny, tmp_path):
    return [shutil.copytree(folder, tmp_path / folder.name) for folder in (tiny.model_path, tiny.transcoders)]


def edit(file, change):
    tensors = load_file(file)
    change(tensors)
    build.save_tensors(file, **tensors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--density", 0], "--density 0: input should be greater than 0"),
        (["--density", 2], "--density 2"),
        (["--density", "nan"], "--density nan"),
        (["--layers", "2-3"], "has layers 0 to 2, so there is no layer 3"),
        (["--context", 65], "over the limit"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--corpus", "./nowhere"], "no file or folder"),
        (["--model", "./nowhere"], "is not a folder"),
        (["--split", "test"], "--split is for data sets"),
        (["--encoding", "utf-9"], "--encoding utf-9"),
    ],
)
def test_a_wrong_option_writes_nothing(refusal, home, options, message):
    assert message in refusal(*options)
    assert not home.path.exists()


def test_a_name_cannot_leave_the_home(refusal, tmp_path):
    assert "cannot name a run" in refusal(name="../x")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "layer 1 is missing its file layers.1.mlp/sae.safetensors"),
        (lambda file: shutil.rmtree(file.parent), "no dictionary for layer 1"),
        (
            lambda file: file.write_bytes(file.read_bytes()[:-99]),
            "layer 1 (layers.1.mlp/sae.safetensors): the file is damaged",
        ),
        (lambda file: edit(file, lambda t: t.pop("b_dec")), "it has no 'b_dec'"),
        (lambda file: edit(file, lambda t: t["W_dec"].fill(np.nan)), "W_dec holds NaN"),
        (lambda file: edit(file, lambda t: t.update(W_dec=t["W_dec"][1:])), "does not fit an encoder"),
        (lambda file: edit(file, lambda t: t.update(W_skip=t["W_skip"].T)), "layer 1: FVU"),
        (lambda file: shutil.copy(file.parents[1] / "layers.0.mlp" / file.name, file), "layer 1: FVU"),
    ],
)
def test_a_layer_with_wrong_weights_is_named(refusal, copies, damage, message):
    damage(copies[1] / "layers.1.mlp/sae.safetensors")
    assert message in refusal("--transcoders", copies[1])


def test_transcoders_of_another_model_stop_the_run_and_show_the_figures(refusal, ingest, tmp_path):
    build.make_model("gpt_neox", tmp_path / "other", seed=1)
    assert "L0 6" in refusal("--model", tmp_path / "other")
    assert ingest("--model", tmp_path / "other", "--max-fvu", 99)[0].layer(0).fvu > 0.8


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_model_that_is_not_finite_names_the_layer(refusal, copies, value):
    edit(copies[0] / "model.safetensors", lambda t: t["gpt_neox.layers.1.post_attention_layernorm.bias"].fill(value))
    assert "NaN or infinite at layer 1" in refusal("--model", copies[0])


def test_a_model_with_missing_weights_is_not_filled_in(refusal, copies):
    edit(copies[0] / "model.safetensors", lambda t: t.pop("gpt_neox.layers.0.attention.dense.weight"))
    assert "lacks 1 of its weights" in refusal("--model", copies[0])


def test_float16_is_refused_for_gemma_3(refusal, tmp_path):
    build.make_model("gemma3_text", tmp_path / "gemma")
    assert "overflows in float16" in refusal("--model", tmp_path / "gemma", "--dtype", "float16")


def test_a_full_disk_is_foreseen(refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "Make room" in refusal()


def test_an_mlp_whose_output_never_varies(refusal, tiny, tmp_path):
    model = shutil.copytree(tiny.model_path, tmp_path / "constant")
    names = [f"gpt_neox.layers.1.mlp.dense_4h_to_h.{part}" for part in ("weight", "bias")]
    edit(model / "model.safetensors", lambda tensors: [tensors[name].fill(0) for name in names])
    assert "layer 1 is the same on every token" in refusal("--model", model, "--max-fvu", "inf")


def test_a_database_that_does_not_answer_is_noticed_first(connectome, tiny, home, monkeypatch):
    with socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CONNECTOME_NEO4J_URI", f"bolt://127.0.0.1:{closed.getsockname()[1]}")
        assert "does not answer" in connectome.refuses("ingest", "run", *tiny.arguments)
    assert not home.runs.exists()


@pytest.mark.parametrize(
    ("text", "message"), [("", "has no text"), ("\n \n", "has no text"), ("cell gene star", "Use more text")]
)
def test_too_little_text(refusal, tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    assert message in refusal("--corpus", tmp_path / "a.txt")


def test_a_short_corpus_is_used_whole_but_for_some_held_out_text(ingest, tiny):
    run, said = ingest("--tokens", "1M")
    whole = sum(map(len, build.windows(tiny.texts)))
    assert 0.88 * whole < run.manifest.tokens < 0.9 * whole
    assert f"only {run.manifest.tokens:,} tokens" in said
    assert f"{run.manifest.held_out_tokens:,} of its tokens are kept back" in said
    assert any(run.table(0, "examples")["held_out"].to_pylist())
    assert ingest("--tokens", "1M", "--samples", 0, name="all")[0].manifest.tokens == whole


def test_batch_size_and_padding_change_nothing(ingest, connectome, home, tiny):
    """The tokenizer pads on the left, and the reference ran each window alone."""
    for batch_tokens in 1, 4 * build.CONTEXT:
        run, _ = ingest("--batch-tokens", batch_tokens)
        assert stored.activations(run, 2) == pytest.approx(tiny.z[2], abs=1e-4)
        home.delete("run")


def test_short_documents_count_no_special_token(ingest, tmp_path):
    texts = list(dict.fromkeys(f"<bos> {text[:12]}" for text in build.documents(300)))
    run, _ = ingest("--corpus", build.write_jsonl(tmp_path / "short.jsonl", texts), "--max-fvu", 9, "--samples", 0)
    assert run.manifest.tokens == len(stored.activations(run, 0)) == sum(map(len, build.windows(texts)))
    assert not {"<bos>", "<eos>"} & set(run.table(0, "examples")["token"].to_pylist())


def test_dead_and_always_on_features_make_no_nan(ingest, copies):
    def change(tensors):
        tensors["encoder.weight"][2] = 0
        tensors["encoder.bias"][:3] = -99, 99, 99
        tensors["W_dec"][:3] = 0

    edit(copies[1] / "layers.1.mlp/sae.safetensors", change)
    run, _ = ingest("--transcoders", copies[1], "--measure", "npmi", "--density", 1)
    features = run.table(1, "features").to_pandas()
    assert features[features["index"] < 3][["index", "frequency"]].to_numpy().tolist() == [[1, 1]]
    for name in "features", "coactivates", "aligns_with", "feeds", "couples_to":
        assert np.isfinite(run.table(1, name).to_pandas().select_dtypes("number")).all(axis=None)


def test_a_graph_with_no_edges_still_loads(connectome, tiny, database):
    connectome("ingest", "bare", *tiny.arguments, "--density", 1e-6, "--layers", "0,2")
    layers = database.rows("MATCH (l:Layer {run: 'bare'}) RETURN l.edges AS edges, l.feeds AS feeds")
    assert layers == [{"edges": 0, "feeds": None}] * 2


def test_a_threshold_past_the_edge_limit_keeps_the_shards(connectome, ingest, tiny, monkeypatch):
    monkeypatch.setattr(top_pairs, "MAX_EDGES", 1000)
    assert "More than 1,000 pairs" in connectome.refuses(
        "ingest", "run", *tiny.arguments, "--no-load", "--threshold", 0
    )
    assert "Reusing 100%" in ingest("--threshold", 0.3, "--replace")[1]
