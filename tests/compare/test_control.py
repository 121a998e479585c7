"""The twins of a tiny run, and the words for each outcome."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from llm_connectome import Run, report
from llm_connectome.compare import twins
from llm_connectome.report.claims import CLAIMS
from llm_connectome.report.controls import controlled
from llm_connectome.report.runs import OWN, RunResults
from llm_connectome.schema.comparison import TWIN, TWINS
from llm_connectome.schema.results import Measured
from tests.support import tiny as build

MANTEL = {"holds": 0.01, "fails": 0.5, "lacks": None}


@pytest.mark.parametrize(
    ("own", "reseeded", "untrained", "alike", "expected"),
    [
        ("holds", "holds", "fails", True, "learned"),
        ("holds", "holds", "holds", True, "generic"),
        ("holds", "fails", "fails", True, "fragile"),
        ("holds", "fails", "holds", False, "fragile"),
        ("fails", "holds", "fails", True, "fragile"),
        ("fails", "holds", "fails", False, "learned"),
        ("fails", "fails", "holds", True, "not found"),
        ("holds", "holds", "lacks", True, "undecided"),
        ("holds", "lacks", "fails", True, "undecided"),
    ],
)
def test_what_the_twins_make_of_a_finding(own, reseeded, untrained, alike, expected):
    run, networks = RunResults.__new__(RunResults), [OWN, *(TWIN + kind for kind in TWINS)]
    run.name, run.layers, run.manifest = "run", [0], SimpleNamespace()
    run.results = {
        (0, network): Measured().put(largest_component=999, enrichment_01=9, mantel=MANTEL[case], trained_alike=alike)
        for network, case in zip(networks, (own, reseeded, untrained), strict=True)
    }
    (claim,) = (claim for claim in CLAIMS if claim.name.startswith("Structure"))
    assert controlled(claim, run).control == expected


def test_twins_of_a_dictionary_that_was_trained_here(connectome, tiny, home, tmp_path, monkeypatch):
    corpus = build.write_jsonl(tmp_path / "text.jsonl", build.documents(400))
    text = "--model", tiny.model_path, "--corpus", corpus, "--tokens", "8k", "--layers", "0-1"
    connectome("train", tmp_path / "own", *text, "--width", 96, "--k", 6)
    connectome("ingest", "run", *text, "--dictionary", tmp_path / "own", "--density", 0.08, "--samples", 0, "--no-load")
    assert set(report.findings("run")["control"]) == {"not tested"}
    assert "So was the run's own" in connectome("control", "run", "--dry-run").err
    assert "made otherwise" in connectome("control", "run", "--dry-run", "--width", 50).err
    assert home.names() == ["run"]

    arguments = "control", "run", "--nulls", 2, "--workers", 1
    done = connectome(*arguments)
    assert done.err.index("expect about") < done.err.index("Training the dictionary")
    run, reseeded, untrained = (home.open(f"run{end}").manifest for end in ("", "-reseeded", "-untrained"))
    assert run.inputs.corpus == reseeded.inputs.corpus == untrained.inputs.corpus
    assert run.inputs.model == reseeded.inputs.model
    assert len({own.dictionary for own in (run, reseeded, untrained)}) == 3
    before, after = (load_file(f"{own.settings.model}/model.safetensors") for own in (run, untrained))
    assert not any(torch.equal(before[name], after[name]) for name in before if name.endswith("weight"))

    findings = report.findings("run", "run-reseeded", "run-untrained").set_index(["run", "claim"])
    for kind in TWINS:
        assert findings.loc["run", kind].tolist() == findings.loc[f"run-{kind}", "verdict"].tolist()
    stability = RunResults(home.open("run")).stability
    assert len(stability) == len(Run.open("run").table("supernodes"))
    connectome("report", "run", "--stored", "-o", tmp_path / "run.html")
    assert "The untrained twin:" in (tmp_path / "run.html").read_text()

    monkeypatch.setattr(twins, "train", lambda *_: pytest.fail("It trained again."))
    assert connectome(*arguments).out == done.out
    build.write_jsonl(corpus, build.documents(400, 1))
    assert "no longer gives the text" in connectome.refuses(*arguments)


def test_twins_of_another_dictionary_are_compared_with_each_other(tiny, home, tmp_path):
    run = Run.ingest("run", **tiny.options, layers=[1], samples=0, load=False)
    run.control(nulls=2, workers=1)
    assert Run.open("run-untrained").summary()["l0"].item() == pytest.approx(tiny.K, abs=0.1)
    assert len(Run.open("run-reseeded").comparison("run-untrained").summary) == 1
    assert set(report.twins(run).data["series"]) == {"run", *TWINS}
    run.report(tmp_path / "run.html", stored=True)
    assert "the twins are compared with each other" in (tmp_path / "run.html").read_text()
