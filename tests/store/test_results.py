"""No stored result is lost or hidden, and none is shown of a graph that it is not true of."""

import shutil

import pandas as pd
import pytest

from llm_connectome import Run, connect
from llm_connectome.store.pieces import Pieces
from llm_connectome.store.results import held_results
from llm_connectome.store.run import RunFolder
from tests.support.fixtures import using

LESION = {"tokens": 300, "controls": 2, "sources": 3, "supernodes": 2, "load": False}


@pytest.fixture(scope="module")
def _studied(tiny, tmp_path_factory):
    with using({"CONNECTOME_HOME": tmp_path_factory.mktemp("studied")}):
        run = Run.ingest("run", **tiny.options, load=False)
        run.analyze(layers=[1], only="topology,heat,coupling", nulls=2, workers=1)
        run.analyze(layers=[1], only="topology", network="virtual", nulls=2, workers=1)
        run.lesion(layers=[1], **LESION)
        run.lesion(features=[(1, 3), (2, 4)], name="mine", **LESION)
        run.lesion(supernode=(1, 0), **LESION)
    return run.path


@pytest.fixture
def run(_studied, home):
    shutil.copytree(_studied, home.folder("run"))
    return Run.open("run")


def studies(folder):
    return {path.removeprefix("results/layer-01/").partition(".")[0] for path in held_results(RunFolder.open(folder))}


def aside(home):
    paths = (path for folder in home.path.glob("results/*") for path in RunFolder.open(folder).files)
    return {path.removeprefix("results/layer-01/").partition(".")[0] for path in paths}


def test_settings_that_change_no_graph_keep_every_result(run, tiny, home, tmp_path):
    before = run.metrics()
    moved = shutil.copy(tiny.corpus, tmp_path / "moved.jsonl")
    for change in {"samples": 7}, {"corpus": moved}:
        Run.ingest("run", **tiny.options | change, replace=True, load=False)
        pd.testing.assert_frame_equal(run.metrics(), before)
    assert not aside(home)


BY_SUPERNODES = {"coactivation/coupling", "lesion_coupling/lesion", "lesion_supernode_1_0/lesion"}
BY_FEEDS = {"virtual/topology", "lesion_effects/lesion", "lesion_effects/edges", "results/layer-00/lesion_edges"}
BY_FEEDS |= {f"lesion_edges/{name}" for name in ("edges", "trials", "scoreboard")}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"cut": 0.2}, BY_SUPERNODES),
        ({"layers": "0-1"}, BY_FEEDS | {"coactivation/coupling", "lesion_coupling/lesion", "lesion_mine/lesion"}),
        (
            {"density": 0.1},
            BY_SUPERNODES | BY_FEEDS | {"coactivation/topology", "coactivation/heat", "lesion_hubs/lesion"},
        ),
        ({"tokens": 5000}, None),
    ],
)
def test_what_no_longer_holds_is_set_aside_and_comes_back(run, tiny, home, change, lost):
    before, every = run.metrics(), studies(run.path)
    Run.ingest("run", **tiny.options | change, replace=True, load=False)
    assert (studies(run.path), aside(home)) == (every - (lost or every), lost or every)
    Run.ingest("run", **tiny.options, replace=True, load=False)
    pd.testing.assert_frame_equal(run.metrics(), before)


def test_a_changed_default_hides_nothing(run, monkeypatch):
    before = studies(run.path), RunFolder.open(run.path).graph_hash()
    settings = type(run.settings)
    monkeypatch.setattr(settings.model_fields["samples"], "default", 7)
    settings.model_rebuild(force=True)
    try:
        assert (studies(run.path), RunFolder.open(run.path).graph_hash()) == before
    finally:
        monkeypatch.undo()
        settings.model_rebuild(force=True)


@pytest.mark.parametrize("named", ["by path", "as the run is"])
def test_a_copy_brings_its_newer_results_and_not_its_older_ones(
    run, connectome, database, home, tmp_path, monkeypatch, named
):
    def nulls():
        with connect() as db:
            return db.cypher(
                "MATCH (m:Metric {run: 'run', network: 'coactivation', name: 'omega'}) RETURN m.configuration_count"
            ).squeeze()

    connectome("load", "run")
    stale = shutil.copytree(run.path, tmp_path / "stale")
    with using({"CONNECTOME_HOME": tmp_path / "gpu"}):
        there = Run.from_folder(run.path, load=False)
        there.analyze(layers=[1], only="topology", nulls=3, workers=1, load=False)
        there.lesion(features=[(2, 4)], name="mine", **LESION)
    monkeypatch.chdir(there.path.parent)
    assert "is loaded" in connectome("load", there.path if named == "by path" else "run").out
    assert nulls() == 3
    assert [layer for layer, network in run.results() if network == "lesion_mine"] == [2]
    assert aside(home) == {"coactivation/topology", "lesion_mine/lesion"}
    assert "keeps its own" in connectome("load", stale).err
    assert nulls() == 3


def test_a_piece_counts_only_while_it_is_whole_and_of_the_same_inputs(tmp_path):
    pieces = Pieces(tmp_path, "inputs")
    for key in "ab":
        pieces.keep(key, key.encode())
    (pieces.path / next(iter(pieces.files))).write_bytes(b"x")
    with (pieces.path / "index.jsonl").open("a") as index:
        index.write('\n["cut sho')
    Pieces(tmp_path, "inputs").keep("c", b"c")
    assert [Pieces(tmp_path, "inputs").find(key) for key in "abc"] == [None, b"b", b"c"]
    assert Pieces(tmp_path, "other inputs").find("b") is None
