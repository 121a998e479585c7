import json
import shutil

import igraph as ig
import networkx as nx
import pandas as pd
import pytest

from llm_connectome.store.home import Home

NAMES = "features", "supernodes", "examples", "coactivates", "aligns_with", "feeds", "couples_to", "metrics"
NAMES += "drives", "projects_to", "relays_to"
ODD = ["=1+1", "-2", "'quoted", 'a "b", <c> & d', "nul\0 escape\x1b", "line\r\nbreak", "猫\uffff"]
SPELLED = [*ODD[:4], "nul\\x00 escape\\x1b", ODD[5], "猫\\uffff"]


@pytest.fixture
def run(loaded, tmp_path, monkeypatch):
    """The tiny run, with awkward labels."""
    shutil.copytree(loaded.path, tmp_path / "runs/tiny")
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path))
    run = Home().open("tiny")
    features = run.table(0, "feature_profiles").to_pandas()
    features.loc[: len(ODD) - 1, "label"] = ODD
    run.write_table(0, "feature_profiles", "", features)
    run.save()
    return run


def test_parquet_and_csv(run, connectome, tmp_path):
    for format_ in "parquet", "csv":
        connectome("export", "tiny", "-o", tmp_path / format_, "--format", format_)
        assert {path.stem for path in (tmp_path / format_).iterdir()} == set(NAMES)
    features, feeds = (pd.read_parquet(tmp_path / f"parquet/{name}.parquet") for name in ("features", "feeds"))
    assert features["label"][: len(ODD)].tolist() == ODD
    assert set(feeds["source"]) | set(feeds["target"]) <= set(features["id"])
    assert (feeds["target"] == (feeds["layer"] + 1).astype(str) + "/" + feeds["target_index"].astype(str)).all()
    assert feeds["signed"].tolist() == [value for n in (0, 1) for value in run.table(n, "feeds")["signed"].to_pylist()]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "csv/feeds.csv"), feeds, rtol=1e-12, atol=0)
    as_text = pd.read_csv(tmp_path / "csv/features.csv", keep_default_na=False)
    assert as_text["label"][: len(ODD)].tolist() == [f"'{text}" for text in ODD[:3]] + SPELLED[3:]
    assert as_text["top_tokens"].map(json.loads).tolist() == features["top_tokens"].map(list).tolist()


def test_graphml(run, connectome, tmp_path):
    connectome("export", "tiny", "-o", tmp_path / "all.graphml", "--layers", "0-1")
    graph = ig.Graph.Read_GraphML(str(tmp_path / "all.graphml"))
    assert graph.vs["label"][: len(ODD)] == SPELLED
    assert len(graph.es.select(kind="FEEDS")) == run.row_count(0, "feeds")
    assert nx.read_graphml(tmp_path / "all.graphml").number_of_edges() == graph.ecount()
    connectome("export", "tiny", "-o", tmp_path / "one.graphml", "--layers", 2, "--table", "coactivates")
    graph = ig.Graph.Read_GraphML(str(tmp_path / "one.graphml"))
    assert (graph.is_directed(), graph.degree()) == (False, graph.vs["degree"])
    connectome("export", "tiny", "-o", tmp_path / "coarse.graphml", "--table", "couples_to")
    assert (
        nx.read_graphml(tmp_path / "coarse.graphml").nodes["0/0"]["size"]
        == run.table(0, "supernodes")["size"][0].as_py()
    )


def test_one_file_and_nothing_overwritten(run, connectome, tmp_path):
    connectome("export", "tiny", "-o", tmp_path / "edges.csv", "--layers", 1)
    assert len(pd.read_csv(tmp_path / "edges.csv")) == run.layer(1).edges
    for path in tmp_path / "edges.csv", tmp_path:
        assert "exists already" in connectome.refuses("export", "tiny", "-o", path)
    assert "--format must" in connectome.refuses("export", "tiny", "-o", tmp_path / "a.csv", "--format", "parquet")
    assert "no layer 5" in connectome.refuses("export", "tiny", "-o", tmp_path / "a.csv", "--layers", 5)


def test_metrics_include_what_ingest_measured(run, connectome, tmp_path):
    connectome("export", "tiny", "-o", tmp_path / "metrics.csv", "--table", "metrics")
    found = pd.read_csv(tmp_path / "metrics.csv").query("layer == 1").set_index("name")["value"]
    summary = run.layer(1)
    assert found[["fvu", "l0", "reliability"]].tolist() == pytest.approx([summary.fvu, summary.l0, summary.reliability])


@pytest.mark.parametrize("command", [("export", "a.json"), ("export", "a.csv.gz"), ("report", "a.pdf")])
def test_no_file_holds_something_else_than_its_name_says(run, connectome, tmp_path, command):
    assert command[1].rpartition(".")[2] in connectome.refuses(command[0], "tiny", "-o", tmp_path / command[1])
    assert not (tmp_path / command[1]).exists()
