"""How far a layer's figures would move with other documents of the same corpus.

The graph is built again on random halves of the documents. A figure varies between halves about as much as it would
between whole corpora: a half has twice the variance, and sharing the one corpus takes half of that away. Drawing with
replacement would cost twice as much, and a document that is drawn twice makes rare pairs look correlated.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from llm_connectome.analysis.distances import path_length
from llm_connectome.analysis.graphs import from_edges, largest_component, substream
from llm_connectome.analysis.nulls import erdos_renyi
from llm_connectome.analysis.small_world import graph_metrics, omega
from llm_connectome.matrices.coactivation import strongest_pairs
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.measures import moments
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.activations import Activations, Array
from llm_connectome.schema.results import MARGIN, Measured, Value
from llm_connectome.schema.settings import MIN_COUNT
from llm_connectome.store.tokens import Windows
from llm_connectome.workers import Workers

HALVES = 12
BANDED = (
    *("clustering", "transitivity", "path_length", "omega", "assortativity", "degree_skew", "max_degree"),
    *("modularity", "modularity_05", "modularity_15", "modularity_20", "l0"),
)
_FEWEST_UNITS = 32


def units(windows: Windows) -> Array:
    """For each token, the number of what is drawn as one: its document, or a part of a long document."""
    document = np.repeat(windows.documents, np.diff(windows.starts))
    starts = np.flatnonzero(np.diff(document, prepend=-1))
    position = np.arange(len(document)) - np.repeat(starts, np.diff(starts, append=len(document)))
    return np.asarray(np.cumsum(position % -(-len(document) // _FEWEST_UNITS) == 0) - 1)


class Half(NamedTuple):
    width: int
    source: Array
    target: Array
    l0: float
    seed: int


def _half(layer: StoredLayer, z: Activations, seed: int) -> Half:
    settings = layer.run.manifest.settings
    own, rule = moments(z, MIN_COUNT // 2), (settings.measure, settings.threshold)
    edges = strongest_pairs(z, own, NumbaBackend(), layer.run.layer(layer.index).edges, *rule)
    return Half(z.width, edges["source"].to_numpy(), edges["target"].to_numpy(), own.fired.sum() / z.tokens, seed)


def halves(layer: StoredLayer, seed: int) -> list[Half]:
    """The layer's graph on each. Every layer gets the same halves."""
    whole, unit, rng = layer.activations.held(), units(layer.windows), np.random.default_rng(seed)
    drawn = (np.flatnonzero((rng.permutation(unit[-1] + 1) % 2)[unit]) for _ in range(HALVES))
    return [_half(layer, whole.only(tokens), substream(seed, "half", n)) for n, tokens in enumerate(drawn)]


def _figures(half: Half) -> dict[str, Value]:
    graph = largest_component(from_edges(half.width, half.source, half.target))
    found = graph_metrics(graph, half.seed).put(l0=half.l0)
    small_world = omega(found, path_length(erdos_renyi(graph, half.seed))) if graph.ecount() else None
    return found.values | {"omega": small_world}


def margins(graphs: list[Half], workers: Workers) -> Measured:
    """Half the width of each figure's 95% interval."""
    figures = dict(workers.run({number: partial(_figures, half) for number, half in enumerate(graphs)}))
    found = pd.DataFrame(figures[number] for number in sorted(figures))
    spread = stats.t.ppf(0.975, HALVES - 1) * found[list(BANDED)].astype(float).std(skipna=False)
    return Measured().put("It is not defined on every half of the text.", **spread.add_suffix(MARGIN))
