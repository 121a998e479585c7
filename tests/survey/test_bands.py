from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from llm_connectome import analysis, coactivation_edges
from llm_connectome.analysis.graphs import from_edges
from llm_connectome.matrices.coactivation import as_activations
from llm_connectome.schema.settings import EdgeRule
from llm_connectome.store.tokens import Windows
from llm_connectome.survey import bands
from llm_connectome.workers import Processes

DOCUMENTS, LENGTH, WIDTH, DENSITY = 200, 40, 120, 0.06


def corpus(seed):
    """Each document has a topic and a level of its own, so its tokens are far from independent."""
    topics, rng = np.random.default_rng(0).random((30, WIDTH)) ** 8, np.random.default_rng(seed)
    rates = topics[rng.integers(0, 30, DOCUMENTS)] * rng.random((DOCUMENTS, 1))
    return sparse.csr_array(rng.random((DOCUMENTS * LENGTH, WIDTH)) < np.repeat(rates, LENGTH, axis=0), dtype=float)


def test_a_margin_is_about_what_other_corpora_give():
    def figures(z):
        edges = coactivation_edges(z, DENSITY)
        graph = from_edges(WIDTH, edges["source"].to_numpy(), edges["target"].to_numpy())
        return analysis.largest_component(graph).transitivity_undirected(), z.nnz / z.shape[0]

    run = SimpleNamespace(manifest=SimpleNamespace(settings=EdgeRule()), layer=lambda _: SimpleNamespace(edges=428))
    windows = Windows.of([np.zeros(LENGTH, np.int32)] * DOCUMENTS, list(range(DOCUMENTS)))
    layer = SimpleNamespace(run=run, index=0, windows=windows, activations=as_activations(corpus(0)))
    found, spread = (
        bands.margins(bands.halves(layer, 0), Processes(1)),
        np.std([figures(corpus(seed)) for seed in range(1, 31)], axis=0),
    )
    ratios = np.array([found["transitivity_margin"], found["l0_margin"]]) / (1.96 * spread)
    assert ratios == pytest.approx(1.25, abs=0.7)


def test_a_long_document_is_drawn_in_parts():
    lengths = [3, 2, 1, 58]
    found = bands.units(Windows.of([np.zeros(n, np.int32) for n in lengths], [7, 2, 5, 5]))
    assert found[:9].tolist() == [0, 0, 1, 2, 2, 3, 3, 4, 4]
    assert found[-1] == 32
