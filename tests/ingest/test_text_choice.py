"""Which text a run takes, and what it refuses before it has read much."""

import shutil
import subprocess
import sys
from collections import namedtuple

import pytest

from llm_connectome import ConnectomeError, Run
from llm_connectome.text.encoding import Encoder
from tests.support import tiny as build


@pytest.fixture
def ingest(tiny, home):
    defaults = {name: value for name, value in tiny.options.items() if name != "in_order"}
    return lambda name, **options: Run.ingest(name, **defaults | {"layers": "0", "load": False} | options)


def test_a_large_corpus_is_sampled_from_all_of_it(ingest, capsys):
    run = ingest("run", tokens=2000)
    taken, held_out = (set(run.tokens(held_out=held_out)["document"]) for held_out in (False, True))
    assert min(taken) < 50 and max(taken) > 150  # noqa: PT018
    assert not taken & held_out
    assert f"{len(taken)} of the corpus's 200 documents" in capsys.readouterr().err
    assert set(ingest("other", tokens=2000, seed=1).tokens()["document"]) != taken
    assert max(ingest("start", tokens=2000, in_order=True).tokens()["document"]) < 50


def test_a_corpus_given_twice_is_the_same_run(ingest, tiny, tmp_path):
    once = ingest("once", tokens="1M")
    twice = ingest("twice", tokens="1M", corpus=build.write_jsonl(tmp_path / "twice.jsonl", 2 * tiny.texts))
    assert twice.summary().equals(once.summary())
    assert twice.corpus_use.duplicates == len(tiny.texts)


def test_held_out_text_is_never_ingested_text(ingest, tiny, tmp_path):
    with pytest.raises(ConnectomeError, match="no text that is not in the corpus too"):
        ingest("run", tokens="1M", examples_corpus=shutil.copy(tiny.corpus, tmp_path / "copy.jsonl"))
    mixed = build.write_jsonl(tmp_path / "mixed.jsonl", [*tiny.texts[:20], "comet wine gene 1914"])
    assert (
        "".join(ingest("run", tokens="1M", examples_corpus=mixed).tokens(held_out=True)["text"])
        == "comet wine gene 1914"
    )


def test_a_preset_takes_every_option(connectome, tiny, home, tmp_path):
    lines = [f'{name} = "{tiny.options[name]}"' for name in ("model", "transcoders", "corpus")]
    lines += ["tokens = 2000", "layers = [0]", "shuffle = false", "no-load = true", "max_fvu = 5", 'device = "cpu"']
    (tmp_path / "mine.toml").write_text("\n".join(lines))
    assert "connectome load run" in connectome("ingest", "run", "--preset", tmp_path / "mine.toml").err
    assert max(Run.open("run").tokens()["document"]) < 50


def test_a_huge_budget_is_checked_on_the_first_tokens(ingest, tiny, tmp_path, monkeypatch, capsys):
    corpus = build.write_jsonl(tmp_path / "long.jsonl", build.documents(5000))
    encoded, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, documents: encoded.extend(documents) or encode(self, documents))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(ConnectomeError, match=r"needs about \d\d MB"):  # A billion tokens would need 56 GB.
        ingest("run", tokens="1B", corpus=corpus)
    build.make_model("gpt_neox", tmp_path / "other", seed=1)
    with pytest.raises(ConnectomeError, match="FVU"):
        ingest("run", tokens="1B", corpus=corpus, model=tmp_path / "other")
    assert len(encoded) < 1000


@pytest.mark.parametrize("command", ["ingest", "train"])
def test_a_wrong_file_is_refused_before_torch_is_imported(tiny, home, tmp_path, command):
    (tmp_path / "a.csv").write_text("id,score\na1,2\n")
    arguments = ["run", *tiny.arguments] if command == "ingest" else [tmp_path / "out", "--model", tiny.model_path]
    arguments = ["-X", "importtime", "-m", "llm_connectome", command, *arguments, "--corpus", tmp_path / "a.csv"]
    stderr = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False).stderr
    assert "no column of text" in stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert imported_modules & {"numpy", "torch"} == {"numpy"}
