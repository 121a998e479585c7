"""The whole job from Python."""

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from llm_connectome import ConnectomeError, Run, connect, report
from tests.support.tiny import tokenizer


def test_activations_line_up_with_their_tokens(loaded, tiny):
    run = Run.open("tiny")
    tokens = run.tokens()
    assert tokens["id"].tolist() == [id_ for window in tiny.windows for id_ in window]
    for layer, z in enumerate(tiny.z):
        assert run.activations(layer).toarray() == pytest.approx(z, abs=1e-4)
    assert run.activations(1, [7, 2, 7]).toarray() == pytest.approx(tiny.z[1][:, [7, 2, 7]], abs=1e-4)
    for token in tokens.sample(50, random_state=0).itertuples():
        assert tokenizer().encode(tiny.texts[token.document])[token.position] == token.id
        assert token.text == tokenizer().decode([token.id]) or "\\x" in token.text
    assert run.activations(2, held_out=True).shape == (len(run.tokens(held_out=True)), 88)


def test_the_whole_job(tiny, database, tmp_path):
    run = Run.ingest("mine", **tiny.options | {"tokens": "5k", "layers": np.arange(1, 3)})
    assert repr(run).endswith("2 layers, 5,000 tokens>")
    metrics = run.analyze(layers=[1], only=["topology"], nulls=2, workers=1).set_index("name")
    lesions = run.lesion(features=[3, 4], layers=1, name="two", tokens=300, controls=2).set_index("name")
    with connect() as db:
        assert db.metric(run, "omega")["value"].tolist() == metrics.loc["omega", "value"].unique().tolist()
        assert db.lesions(run).set_index("name")["value"]["kl"] == lesions["value"]["kl"]
    assert run.report(tmp_path / "mine.html", stored=True).equals(report.findings(run))
    assert "two" in (tmp_path / "mine.html").read_text()
    assert len(pd.read_csv(run.export(tmp_path / "feeds.csv", table="feeds"))) == run.summary()["feeds"].sum() > 0
    assert not run.load()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Run.open("x"), "no run named 'x'"),
        (lambda: Run.ingest("x", model="m", transcoders="t", corpus="c", token=5), "no setting 'token'"),
        (lambda: Run.open("tiny").activations(9), "no layer 9"),
        (lambda: Run.open("tiny").table("edges"), "no table 'edges'"),
        (lambda: Run.open("tiny").analyze(network="coupling"), "no network 'coupling' of features"),
    ],
)
def test_mistakes(loaded, call, message):
    with pytest.raises(ConnectomeError, match=message):
        call()


def test_progress_shows_in_a_notebook():
    code = """import time
from llm_connectome.console import progress
with progress("Reading <b>", 4) as advance:
    for _ in range(4):
        time.sleep(0.4)
        advance(1)"""
    (cell,) = NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])).execute().cells
    (output,) = cell.outputs
    assert output["data"]["text/html"].startswith('<progress value="4.0" max="4"></progress> Reading &lt;b&gt;: done')
