"""Published values, closed forms, and graphs that define little."""

import json
import random

import igraph as ig
import numpy as np
import pandas as pd
import powerlaw
import pytest

from llm_connectome import ConnectomeError, analysis
from llm_connectome.analysis.heat import TAUS
from tests.support.graphs import flower

PUBLISHED = {
    "karate.csv": (34, 78, {"clustering": 0.5706, "path_length": 2.4082, "assortativity": -0.4756}),
    "dolphins.csv": (62, 159, {"clustering": 0.2590, "path_length": 3.3570, "assortativity": -0.0436}),
    "celegans_neural.csv": (297, 2148, {"clustering": 0.2924, "path_length": 2.4553, "assortativity": -0.1632}),
    "power_grid.csv": (
        4941,
        6594,
        {"clustering": 0.0801, "path_length": 18.9892, "assortativity": 0.0035, "diameter": 46},
    ),
    "pythia_16k_layer3.csv.gz": (15491, 134084, {"clustering": 0.4274, "path_length": 6.2739, "diameter": 19}),
}


def network(data, name):
    return analysis.read_edges(data / "networks" / name).graph


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_topology(data, name):
    nodes, edges, values = PUBLISHED[name]
    found = analysis.graph_metrics(network(data, name))
    assert (found["nodes"], found["edges"]) == (nodes, edges)
    assert {key: found[key] for key in values} == pytest.approx(values, abs=5e-5)
    if name.startswith("pythia"):
        assert [found["modularity"], found["assortativity"]] == pytest.approx([0.88, 0.51], abs=0.006)


@pytest.mark.parametrize(("name", "best"), [("karate.csv", 0.4198), ("dolphins.csv", 0.5285)])
def test_best_modularity(data, name, best):
    graph = network(data, name)
    assert max(graph.modularity(analysis.communities(graph, seed)) for seed in range(40)) == pytest.approx(
        best, abs=5e-5
    )
    assert analysis.graph_metrics(graph)["modularity"] == pytest.approx(best, abs=0.01)


def test_box_counts_of_e_coli(data):
    graph = network(data, "ecoli_cellular.csv")
    counts = analysis.box_counts(graph)
    assert (graph.vcount(), graph.ecount()) == (2859, 6890)
    assert [counts[3], counts[5], counts[7]] == pytest.approx([629, 141, 50], rel=0.04)


def test_structure_and_function_in_cortex(data):
    matrices = np.zeros((2, 400, 400))
    for matrix, kind in zip(matrices, ("structural", "functional"), strict=True):
        edges = pd.read_csv(data / f"networks/brain_schaefer400_{kind}.csv")
        matrix[edges["source"], edges["target"]] = matrix[edges["target"], edges["source"]] = edges["weight"]
    assert analysis.structure_function(*matrices)["mantel"] == pytest.approx(0.261, abs=5e-4)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_the_words_of_moby_dick(data):
    counts = pd.read_csv(data / "networks/powerlaw_moby_dick_words.csv")["value"]
    found, oracle = analysis.degree_fits(counts), powerlaw.Fit(counts, discrete=True, verbose=0)
    assert (len(counts), found["power_law_xmin"], found["power_law_tail"]) == (18_855, 7, 2958)
    assert found["power_law_alpha"] == pytest.approx(1.95, abs=0.005) == oracle.alpha
    assert found["power_law_p"] > 0.1  # As published: neither beats the other.


def test_a_lognormal_is_told_from_a_power_law(monkeypatch):
    sample = np.random.default_rng(0).lognormal(2, 0.7, 50_000).round()
    monkeypatch.setattr(analysis.degrees, "_MIN_TAIL", 20_000)
    found = analysis.degree_fits(sample)
    assert [found["lognormal_mu"], found["lognormal_sigma"]] == pytest.approx([2, 0.7], abs=0.04)
    assert found["power_law_ratio"] < -5
    assert found["power_law_p"] < 1e-6


def test_a_ring_lattice_and_the_small_world_indices():
    n, k = 601, 6
    found = analysis.topology(ig.Graph.Lattice([n], nei=k // 2), nulls=6)
    length = np.ceil(np.arange(1, n // 2 + 1) / (k // 2)).mean()
    assert [found["clustering"], found["path_length"]] == pytest.approx([3 * (k - 2) / (4 * (k - 1)), length])
    null = found.nulls["erdos_renyi"]
    assert found["omega"] == pytest.approx(null["path_length"].mean / length - 1)
    assert found["sigma"] == pytest.approx(0.6 / null["clustering"].mean / (length / null["path_length"].mean))
    assert null["clustering"].mean == pytest.approx(k / n, rel=0.4)
    assert null["clustering"].z == pytest.approx((0.6 - null["clustering"].mean) / null["clustering"].sd)
    assert (found.nulls["configuration"]["max_degree"].sd, found.nulls["configuration"]["max_degree"].z) == (0, None)


@pytest.mark.parametrize(("sides", "plateau"), [([1000], 0.5), ([60, 60], 1.0)])
def test_heat_capacity_plateaus(sides, plateau):
    curve = np.array(analysis.heat_capacity(ig.Graph.Lattice(sides)).curves["heat_capacity"].y)
    assert curve[(TAUS > 40) & (TAUS < 150)] == pytest.approx(plateau, rel=0.03)


def test_heat_peaks_are_counted_and_the_highest_is_measured():
    """A clique has one excited level, so C = x² g e^−x / (1 + g e^−x)², with x = τ n / (n − 1) and g = n − 1."""
    tau = np.geomspace(0.1, 100, 100_000)
    x = tau * 20 / 19
    curve = x**2 * 19 * np.exp(-x) / (1 + 19 * np.exp(-x)) ** 2
    expected = [1, tau[curve.argmax()], curve.max(), np.ptp(np.log10(tau[curve > curve.max() / 2]))]
    found = analysis.heat_capacity(ig.Graph.Full(20))
    assert [found[f"heat_peak{name}"] for name in ("s", "_tau", "_height", "_fwhm")] == pytest.approx(
        expected, rel=0.015
    )
    assert analysis.heat_capacity(ig.Graph.Full(12) + ig.Graph.Full(12) + [(0, 12)])["heat_peaks"] == 2


def test_box_counts_of_a_path_and_a_star():
    assert analysis.box_counts(ig.Graph.Star(30)) == {2: 29}
    counts = analysis.box_counts(ig.Graph.Ring(100, circular=False))
    assert (list(counts), counts[99]) == (list(range(2, 100)), 2)
    for size, count in counts.items():  # No covering has fewer boxes, and two neighbouring boxes never fit in one.
        assert np.ceil(100 / size) <= count <= 2 * np.ceil(100 / (size + 1))
    long = analysis.box_covering(ig.Graph.Ring(600, circular=False))
    assert long["box_dimension_low"] < long["box_dimension"] == pytest.approx(1, abs=0.1)


def test_a_flower_is_fractal_and_a_random_graph_is_not():
    found = analysis.box_covering(flower(6))
    assert found["fractal"]
    assert found["box_dimension"] == pytest.approx(2, abs=0.3)
    random.seed(0)
    assert analysis.box_covering(ig.Graph.Erdos_Renyi(2000, m=4000))["fractal"] is False


def test_two_regimes_must_beat_an_exponential():
    sizes = np.arange(2, 16)
    noise = np.random.default_rng(0).lognormal(0, 0.01, len(sizes))
    broken = analysis.box_fits(sizes, np.where(sizes <= 6, sizes**-1.3, 6.5**2.7 * sizes**-4.0) * noise)
    assert (broken["two_regimes"], broken["box_crossover"]) == (True, 6)
    assert [broken["box_local_dimension"], broken["box_global_dimension"]] == pytest.approx([1.3, 4], abs=0.05)
    assert broken["box_local_dimension_low"] < broken["box_local_dimension"] < broken["box_local_dimension_high"]
    decay = analysis.box_fits(sizes, np.exp(-sizes / 2) * noise)
    assert decay["box_delta_aic"] > 10
    assert not decay["two_regimes"]


DEGENERATE = {
    "empty": ig.Graph(0),
    "no edges": ig.Graph(4),
    "two nodes": ig.Graph.Full(2),
    "triangle": ig.Graph.Full(3),
    "clique": ig.Graph.Full(9),
    "star": ig.Graph.Star(12),
    "tree": ig.Graph.Tree(40, 2),
    "ring": ig.Graph.Ring(12),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DEGENERATE)
def test_what_a_graph_does_not_define_is_null_with_a_reason(name):
    graph = DEGENERATE[name]
    found = analysis.topology(graph, nulls=3)
    for method in analysis.percolation, analysis.box_covering, analysis.heat_capacity:
        found.merge(method(graph))
    json.dumps(found.model_dump(), allow_nan=False)
    assert {key for key, value in found.values.items() if value is None} == set(found.reasons)
    assert (found["omega"] is None) == (name != "clique")
    assert (found["assortativity"] is None) == (name not in ("star", "tree"))
    if not graph.ecount():
        assert {key for key, value in found.values.items() if value is not None} == {"nodes", "edges"}
        with pytest.raises(ConnectomeError, match="no edges"):
            analysis.path_length(graph)
