import json
import shutil
import socket

import igraph as ig
import numpy as np
import pytest
from scipy import sparse

from llm_connectome import analysis, connect
from llm_connectome.survey import toolbox, whole_matrices
from tests.support import reference, stored

QUICK = "--nulls", 4, "--workers", 1, "--json"


@pytest.fixture
def analyze(connectome, tiny, database):
    connectome("ingest", "run", *tiny.arguments, "--no-load")

    def run(*options):
        rows = json.loads(connectome("analyze", "run", *QUICK, *options).out)
        return {(row["layer"], row["network"]): row for row in rows}

    return run


def test_results_are_the_librarys_and_are_stored_in_both_places(analyze, database, connectome, monkeypatch):
    results = analyze()
    found = results[1, "coactivation"]
    with connect() as db:
        graph = db.to_igraph("run", layer=1)
    expected = analysis.topology(graph, nulls=4)
    for method in analysis.percolation, analysis.box_covering, analysis.heat_capacity:
        expected.merge(method(graph))
    assert expected.values.items() <= found.items()
    assert found["nulls"]["erdos_renyi"]["omega"] == dict(expected.nulls["erdos_renyi"]["omega"])
    (row,) = database.rows(
        """MATCH (l:Layer {run: 'run', index: 1})-[:HAS_METRIC]->(m {name: 'clustering'}),
          (l)-[:HAS_CURVE]->(c {name: 'heat_capacity', null: 'configuration'})
        RETURN l.omega AS omega, l.l0 AS l0, m.configuration_z AS z, c.y AS y"""
    )
    z, curve = found["nulls"]["configuration"]["clustering"]["z"], found["curves"]["configuration/heat_capacity"]
    assert row == {"omega": found["omega"], "l0": 6, "z": z, "y": curve["y"]}

    monkeypatch.setattr(toolbox, "_compute", None)
    assert analyze() == results
    before = stored.graph_dump(database, "run")
    connectome("drop", "run", "--database-only", "--yes")
    assert not database.rows("MATCH (n {run: 'run'}) RETURN n")
    connectome("load", "run")
    assert stored.graph_dump(database, "run") == before


def test_coupling_and_spectrum_match_dense_matrices(analyze, tiny):
    found = analyze("--only", "coupling,heat", "--layers", 0)[0, "coactivation"]
    here, there = (reference.kept_features(z) for z in tiny.z[:2])
    function = abs(np.corrcoef(tiny.z[0][:, here].T, tiny.z[1][:, there].T))[: len(here)]
    within, across = function[:, : len(here)], function[:, len(here) :]
    unit = tiny.decoders[0][here] / np.linalg.norm(tiny.decoders[0][here], axis=1, keepdims=True)
    pairs = np.triu_indices(len(here), 1)
    cosine, weight = abs(unit @ unit.T)[pairs], abs(tiny.decoders[0][here] @ tiny.encoders[1][there].T)

    def enrichment(structure, function):
        return function[np.argsort(-structure)[: round(0.01 * len(structure))]].mean() / function.mean()

    assert found["mantel"] == pytest.approx(np.corrcoef(cosine, within[pairs])[0, 1], abs=1e-5)
    assert found["enrichment_1"] == pytest.approx(enrichment(cosine, within[pairs]), rel=1e-3)
    assert found["cross_enrichment_1"] == pytest.approx(enrichment(weight.ravel(), across.ravel()), rel=1e-3)
    assert found["fiedler"] == pytest.approx(
        np.linalg.eigvalsh(sparse.csgraph.laplacian(within, normed=True))[1], abs=1e-5
    )
    assert found["nulls"]["shuffled"]["concentration_80"]["count"] == 50


def test_robustness(analyze, tiny):
    results = analyze("--all", "--layers", 2)
    own = results[2, "coactivation"]
    rules = {
        "half": {"density": 0.025},
        "twice": {"density": 0.1},
        "five_times": {"density": 0.25},
        "threshold": {"threshold": 0.15},
    }
    for name, rule in rules.items():
        edges = reference.coactivation(tiny.z[2], **rule)[["source", "target"]]
        found = results[2, f"coactivation_{name}"]
        assert found["path_length"] == pytest.approx(analysis.path_length(ig.Graph(edges.to_numpy().tolist())))
        assert bool(found["nulls"]) == (name in ("half", "twice"))
        assert (found["omega"] is None) == (found["mean_degree"] < 4)
    assert results[2, "coactivation_twice"]["overlap"] == 1
    assert 0 < results[2, "coactivation_token_only"]["overlap"] < 1
    other = analyze("--only", "topology", "--layers", 2, "--density", 0.1)[2, "coactivation_density_0.1"]
    assert other["clustering"] == results[2, "coactivation_twice"]["clustering"] != own["clustering"]


@pytest.mark.parametrize("network", ["decoder", "virtual"])
def test_the_structural_networks(analyze, database, network):
    results = analyze("--network", network, "--only", "topology,robustness", "--layers", "1-2")
    assert ((2, network) in results) == (network == "decoder")
    with connect() as db:
        assert results[1, network]["path_length"] == pytest.approx(
            analysis.path_length(db.to_igraph("run", 1, network=network))
        )
    assert results[1, f"{network}_half"]["overlap"] == pytest.approx(0.5, abs=0.01)
    assert (results[1, network]["clustering"] == 0) == (network == "virtual")
    (row,) = database.rows(
        "MATCH (l:Layer {run: 'run', index: 1}) RETURN l[$name] AS own, l.diameter AS other", name=f"{network}_diameter"
    )
    assert row == {"own": results[1, network]["diameter"], "other": None}


def test_what_is_too_large_says_so_and_the_rest_go_on(analyze, monkeypatch):
    monkeypatch.setattr(whole_matrices, "MAX_SPECTRUM_FEATURES", 10)
    monkeypatch.setattr(whole_matrices, "MAX_CONTROL_ENTRIES", 10)
    results = analyze("--only", "heat,robustness", "--layers", 0)
    assert "at most 10 features" in results[0, "coactivation"]["reasons"]["fiedler"]
    assert "at most 10 values" in results[0, "coactivation_token_only"]["reasons"]["overlap"]
    assert results[0, "coactivation"]["heat_peaks"] >= 1


def test_mistakes(analyze, connectome, home):
    assert "no layer 7" in connectome.refuses("analyze", "run", "--layers", 7)
    assert "no run named 'x'; there are: run" in connectome.refuses("analyze", "x")
    assert "no such pair" in connectome.refuses("analyze", "run", "--network", "virtual", "--layers", 2)
    shutil.rmtree(home.folder("run") / "activations")
    assert "--only topology,percolation,boxes" in connectome.refuses("analyze", "run")
    assert "clustering" in connectome("analyze", "run", "--only", "topology", "--nulls", 0, "--workers", 1).out


def test_robustness_varies_the_graph_that_a_threshold_gave(connectome, tiny, home):
    connectome("ingest", "run", *tiny.arguments, "--threshold", 0.25, "--layers", 1, "--no-load")
    rows = json.loads(connectome("analyze", "run", "--only", "robustness", *QUICK).out)
    own = len(reference.coactivation(tiny.z[1], threshold=0.25))
    assert abs(own / len(reference.coactivation(tiny.z[1], tiny.DENSITY)) - 1) > 0.3
    found = {row["network"].removeprefix("coactivation_"): row for row in rows}
    assert (found["half"]["overlap"], found["twice"]["overlap"]) == (pytest.approx(0.5, abs=0.01), 1)
    assert (
        found["twice"]["edges"]
        == analysis.largest_component(
            ig.Graph(reference.coactivation(tiny.z[1], count=2 * own)[["source", "target"]].to_numpy().tolist())
        ).ecount()
    )


def test_it_needs_no_database(connectome, tiny, home, monkeypatch):
    connectome("ingest", "run", *tiny.arguments, "--layers", 1, "--no-load")
    assert "connectome load run" in connectome("analyze", "run", "--only", "topology", *QUICK).err
    assert not (home.path / "neo4j").exists()
    with socket.socket() as closed:  # Ours, and not listening.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CONNECTOME_NEO4J_URI", f"bolt://127.0.0.1:{closed.getsockname()[1]}")
        done = connectome("analyze", "run", "--only", "boxes", *QUICK)
    assert "does not answer" in done.err
    assert {"clustering", "box_dimension"} <= json.loads(done.out)[0].keys()


def test_results_that_were_deleted_and_computed_again_reach_the_database(analyze, connectome, database, home):
    options, query = (
        ("--only", "topology", "--layers", 1),
        "MATCH (m:Metric {run: 'run', name: 'omega'}) RETURN m.value",
    )
    analyze(*options)
    assert len(before := database.rows(query)) == 1
    shutil.rmtree(home.folder("run") / "results")
    connectome("drop", "run", "--database-only", "--yes")
    connectome("load", "run")
    assert database.rows(query) == []
    analyze(*options)
    assert database.rows(query) == before
