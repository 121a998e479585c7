"""The routes for graphs too large for the exact ones, on a real layer where both can run."""

import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score

from llm_connectome import analysis
from llm_connectome.analysis import leiden
from llm_connectome.analysis.heat import TAUS


@pytest.fixture(scope="module")
def layer(data):
    return analysis.largest_component(analysis.read_edges(data / "networks/pythia_16k_layer3.csv.gz").graph)


def test_sketched_supernodes_agree_with_the_exact_ones(layer):
    exact, sketched = analysis.supernodes(layer), analysis.supernodes(layer, route="sketch")
    assert exact.max() + 1 in (810, 811)
    assert normalized_mutual_info_score(exact, sketched) >= 0.9


def test_the_communities_of_large_graphs_are_as_good(layer, monkeypatch):
    monkeypatch.setattr(leiden, "LEIDENALG_NODES", 1000)
    assert layer.modularity(analysis.communities(layer)) == pytest.approx(0.88, abs=0.01)


def test_the_estimated_heat_capacity_is_within_3_percent(layer):
    """On part of the layer, since the exact curve of all of it takes minutes."""
    part = layer.induced_subgraph(layer.bfs(0)[0][:4000])
    exact, estimate = analysis.heat_capacity(part), analysis.heat_capacity(part, probes=2048)
    assert (exact["heat_exact"], estimate["heat_exact"]) == (True, False)
    found, expected = (np.array(r.curves["heat_capacity"].y)[(TAUS >= 1) & (TAUS <= 100)] for r in (estimate, exact))
    assert found == pytest.approx(expected, rel=0.03)
