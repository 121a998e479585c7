"""A home that release 0.2.0 filled opens whole. Its Neo4j 5.26 is stopped before the upgrade."""

import json

import pandas as pd
import pytest

from llm_connectome import ConnectomeError, Run, connect
from llm_connectome.graphdb import loader
from llm_connectome.ingest import graph_stage
from llm_connectome.model.hooks import HookedModel
from llm_connectome.store.home import Home
from llm_connectome.survey import toolbox
from tests.ingest.test_effective import Dense
from tests.support import stored
from tests.support.fixtures import using
from tests.support.releases import Release

QUERIES = [
    *("db.layers('old')", "db.hubs('old')", "db.supernodes('old')", "db.couplings('old')"),
    *("db.edges('old', 1, 'virtual')", "db.search('old', 'europe')", "db.lesions('old')", "db.effects('old', 1)"),
    *("db.metric('old', 'omega')", "db.metric('old', 'overlap', 'coactivation_half')", "db.targets('old', 1, 3)"),
    *("db.curves('old', 'heat_capacity')", "db.examples('old', 1, 3)"),
]
ANALYSES = [
    ["analyze", "old", "--all", "--layers", 1, "--nulls", 2, "--workers", 1],
    ["analyze", "old", "--network", "virtual", "--only", "topology", "--density", 0.1, "--nulls", 2, "--workers", 1],
]
LESION = ["lesion", "old", "--tokens", 300, "--controls", 2, "--sources", 3, "--supernodes", 2]
LESIONS = [[*LESION, "--layers", 1], [*LESION, "--features", "1/3,2/4", "--name", "mine"]]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with Release("0.2.0", tmp_path_factory.mktemp("release")) as release:
        yield release


@pytest.fixture
def expected_results(release, tiny):
    """Fill the release's home, make it the current one, and return the release's result for each of QUERIES."""
    (release.directory / "notes.csv").write_text("layer,index,note\n1,3,Europe\n")
    results = release.run_commands(
        ["ingest", "old", *tiny.released_arguments],
        *ANALYSES,
        *LESIONS,
        ["annotate", "old", release.directory / "notes.csv"],
        ["export", "old", "-o", release.directory / "tables"],
        expressions=QUERIES,
    )
    with using({"CONNECTOME_HOME": release.home}):
        yield results


def assert_same(found, expected, name, upgraded):
    """An upgrade improves labels, and adds examples."""
    if upgraded:
        expected = expected.drop(columns=[column for column in expected if column.endswith("label")])
        found = found[found["quarter"].isna()] if "quarter" in found else found
    pd.testing.assert_frame_equal(found[expected.columns].reset_index(drop=True), expected, obj=name)


def assert_results_unchanged(release, expected_results, upgraded=False):
    with connect() as db:
        for query, expected in expected_results.items():
            assert len(expected), query
            assert_same(eval(query, {"db": db}), expected, query, upgraded)
    for file in (release.directory / "tables").iterdir():
        expected, found = pd.read_parquet(file), Run.open("old").table(file.stem)
        if file.stem == "metrics":  # The release left out what ingest measured.
            sparse = found.query("name == 'mean_degree' and value < 4")[["layer", "network"]].assign(name="omega")
            assert found.merge(sparse)["value"].isna().all()  # The release gave a value that means nothing.
            expected = expected.merge(sparse, how="left_anti")
            assert len(found.merge(expected)) == len(expected) > 300
        else:
            assert_same(found, expected, file.stem, upgraded)


def test_everything_is_found_and_only_what_is_new_is_computed(release, expected_results, connectome, tiny, monkeypatch):
    manifest = json.loads((Home().folder("old") / "manifest.json").read_text())
    assert manifest["format_version"] == 1
    expected_database = stored.dump_database(release.get_database_variables())
    release.run_commands(["db", "stop"])
    assert_results_unchanged(release, expected_results)
    assert stored.dump_database(release.get_database_variables()) == expected_database
    assert [
        (r["folder"], r["database"]) for r in json.loads(connectome("runs", "--json").out) if r["name"] == "old"
    ] == [("complete", "complete")]
    with monkeypatch.context() as patch:
        for owner, name in (HookedModel, "load"), (graph_stage, "_build"), (toolbox, "_compute"), (loader, "clear_run"):
            patch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"It called {name}."))
        assert "loaded already" in connectome("load", "old").out
        for command in *ANALYSES, LESIONS[0]:
            connectome(*command, *["--only", "hubs,effects,coupling"] * (command is LESIONS[0]))
        with connect() as db, pytest.raises(ConnectomeError, match=r"no DRIVES edges yet\. Repeat its ingest"):
            db.paths("old", 0, 3, 2)
    assert "Reusing 100%" in connectome("ingest", "old", *tiny.released_arguments).err
    with connect() as db:
        assert len(db.edges("old", 0, "drives")) == len(Dense(tiny).drives().query("layer == 0"))
    assert Home().open("old").manifest.format_version == 2
    files = stored.checksums(Home().open("old"))
    assert all(files[path] == entry["sha256"] for path, entry in manifest["files"].items() if "examples" not in path)
    assert_results_unchanged(release, expected_results, upgraded=True)
    connectome("drop", "old", "--database-only", "--yes")
    connectome("load", "old")
    assert_results_unchanged(release, expected_results, upgraded=True)
    assert Run.open("old").annotate(release.directory / "tables/features.parquet") == 1  # Labels are no notes.
    with connect() as db:
        assert db.runs().set_index("name")["dictionary"]["old"] == Run.open("old").dictionary


def test_every_graphql_query_of_the_release_is_still_valid(release):
    # It is null for RELAYS_TO alone.
    assert release.get_breaking_graphql_changes() == ["Field Link.pearson changed type from Float! to Float."]
