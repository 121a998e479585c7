"""Whole comparisons of tiny runs, and where they are served."""

import json
import shutil

import httpx
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from llm_connectome import ConnectomeError, Run, connect, report
from llm_connectome.schema.networks import NETWORKS
from tests.support import tiny as build
from tests.support.fixtures import using
from tests.support.page_tables import assert_shows, rows_of_python, tables_of
from tests.support.served import serving

ORDERS = [np.random.default_rng(0).permutation(width) for width in build.Tiny.WIDTHS]
"""By layer: the feature that stands in each place of the permuted dictionary."""


@pytest.fixture(scope="session")
def _runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    shutil.copytree(tiny.transcoders, folder / "permuted")
    for layer, order in enumerate(ORDERS):
        tensors = load_file(file := folder / f"permuted/layers.{layer}.mlp/sae.safetensors")
        build.save_tensors(
            file, **tensors | {n: tensors[n][order] for n in ("encoder.weight", "encoder.bias", "W_dec")}
        )
    build.make_model("gpt_neox", folder / "model", seed=1)
    stars = build.write_jsonl(folder / "stars.jsonl", [t for t in build.documents(300, 1) if "comet" in t])
    permuted = {"transcoders": folder / "permuted"}
    changes = {"base": {}, "permuted": permuted, "stars": {"corpus": stars, "tokens": 600}}
    changes |= {"both": changes["stars"] | permuted, "unrelated": permuted | {"model": folder / "model", "max_fvu": 99}}
    with using({"CONNECTOME_HOME": folder / "home"}):
        for name, own in changes.items():
            Run.ingest(name, **tiny.options | own, samples=0, load=False)
    return folder / "home/runs"


@pytest.fixture
def base(_runs, home):
    shutil.copytree(_runs, home.runs)
    return Run.open("base")


def is_permutation(features):
    return [ORDERS[row.layer][row.other_index] for row in features.itertuples()] == features["index"].tolist()


@pytest.mark.parametrize("other", ["base", "permuted"])
def test_the_same_features_match_fully(base, other):
    found = base.compare(other)
    assert len(found.features) == len(base.table("features"))
    assert (
        found.features["index"].equals(found.features["other_index"])
        if other == "base"
        else is_permutation(found.features)
    )
    assert found.features["score"].to_numpy() == pytest.approx(1)
    assert found.features["label"].equals(found.features["other_label"])
    assert set(found.supernodes["fate"]) == {"stays"}
    kept = found.summary.filter(regex="^(matched|overlap)$|_kept$")
    assert kept.iloc[0].tolist() == [1] * 7
    assert found.summary["coactivation_kept_null"].max() < 0.2
    assert found.changed().empty


def test_an_unrelated_run_matches_no_better_than_its_null(base):
    summary = base.compare("unrelated").summary
    assert (summary["matched"] <= summary["matched_by_token"] + 0.05).all()
    assert summary["matched"].mean() < 0.1
    assert base.comparison("unrelated").changed().empty  # The text is the same.
    assert summary["coactivation_kept"].max() < 0.1


@pytest.mark.parametrize("other", ["stars", "both"])
def test_too_rare_differs_from_never(base, other):
    found, theirs = base.compare(other, tokens="12k"), Run.open(other)
    assert ("run through both" in found.basis) == (other == "both")
    assert other == "stars" or is_permutation(found.features)
    for layer, rows in found.features.query("count >= 10").groupby("layer"):
        counts = (theirs.activations(layer) != 0).sum(axis=0)[rows["other_index"]]
        assert rows["other_count"].tolist() == counts.tolist()
        expected = np.select([counts == 0, counts < 10], ["never fires there", "too rare there"], "shared")
        assert rows["status"].tolist() == expected.tolist()
    assert {"never fires there", "too rare there", "shared"} <= set(found.features["status"])
    assert found.changed(1)["change"].abs().item() == found.features["change"].abs().max()
    assert "never fires here" in set(theirs.comparison(base).features["status"])


def test_the_share_of_edges_in_both(base):
    summary = base.compare("stars").summary
    for table, name in ("coactivates", "coactivation"), ("drives", "drives"):
        own, theirs = (
            set(map(tuple, Run.open(n).table(table).query("layer == 0")[["source", "target"]].to_numpy()))
            for n in ("base", "stars")
        )
        assert 0 < summary[f"{name}_kept"][0] == pytest.approx(len(own & theirs) / len(own))


@pytest.mark.parametrize("table", ["coactivates", "drives", "relays_to"])
def test_edges_are_not_kept_where_the_other_run_could_have_them_and_has_none(base, home, table):
    theirs, name = home.open("permuted"), next(n.name for n in NETWORKS.values() if n.table == table)
    edges = theirs.table(0, table).to_pandas()
    theirs.write_table(0, table, "edited", edges[:0])
    theirs.save()
    assert base.compare("permuted").summary[f"{name}_kept"][0] == 0


def test_a_shorter_reach_is_no_difference(base, tiny):
    Run.ingest("near", **tiny.options, samples=0, reach=1, load=False)
    kept = base.compare("near").summary
    assert kept["drives_kept"][0] == 1
    assert pd.isna(kept["relays_kept"][0])  # In this model they span two layers.


def test_it_is_served_for_as_long_as_both_runs_are_the_same(base, database, connectome, tiny, tab):
    printed = json.loads(connectome("compare", "base", "both", "--json").out)
    found = base.comparison("both")
    assert [row["other_index"] for row in printed["features"]] == found.features["other_index"].tolist()
    assert "never fires there" in connectome("compare", "both", "base").out.replace("here", "there")
    shared, links = (
        found.features.query("status == 'shared'"),
        "MATCH (:Feature {run: 'base'})-[m:MATCHES]->() RETURN m",
    )
    with connect() as db, serving(database) as url:
        pd.testing.assert_frame_equal(db.comparison("base", "both"), found.summary)
        served = db.matches("base", "both").dropna(subset="other_index")
        assert len(served.merge(shared, on=["layer", "index", "other_index", "score"])) == len(served) == len(shared)
        assert len(db.matches("base", "both")) == len(base.table("features"))
        assert (
            db.matches("base", "both", supernodes=True)["fate"].tolist()
            == found.supernodes.dropna(subset="index")["fate"].tolist()
        )
        layer, index, other = shared.iloc[0][["layer", "index", "other_index"]]
        query = f'{{ feature(run: "both", layer: {layer}, index: {other}) {{ matches {{ run index }} }} }}'
        assert db.graphql(query)["feature"]["matches"] == [{"run": "base", "index": index}]
        page = httpx.get(f"{url}/runs/base/features/{layer}/{index}").text
        assert f'href="/runs/both/features/{layer}/{other}"' in page
        assert "never fires there" in httpx.get(f"{url}/runs/base/compare/both").text
        for path in "compare/both", f"features/{layer}/{index}", "supernodes/0/0":
            for table in tables_of(tab(f"{url}/runs/base/{path}")):
                assert_shows(table, rows_of_python(table["python"]))
        assert report.shared("base").data["y"].between(0, 1).all()

        connectome("drop", "both", "--database-only", "--yes")
        assert db.cypher(links).empty
        connectome("load", "both")
        assert len(db.cypher(links)) == len(shared)

        connectome("ingest", "both", *tiny.arguments, "--samples", 0, "--replace")
        assert not base.load()
        assert db.cypher(links).empty
        assert not report.shared("base").panels
        for ask in lambda: db.comparison("base", "both"), lambda: base.comparison("both"):
            with pytest.raises(ConnectomeError, match="connectome compare base both"):
                ask()
