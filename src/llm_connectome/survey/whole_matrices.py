"""Analyses of a stored run that go back to its activations and weights, beyond the edges that were kept."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from llm_connectome.analysis.coupling import concentration_80
from llm_connectome.analysis.heat import SPECTRUM, weighted_spectrum
from llm_connectome.analysis.mantel import PairTally
from llm_connectome.analysis.token_control import shuffle_within_tokens
from llm_connectome.errors import TooLargeError
from llm_connectome.matrices import weights
from llm_connectome.matrices.coactivation import as_activations, strongest_pairs
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import COACTIVATION, DECODER, VIRTUAL, Network
from llm_connectome.schema.results import Measured
from llm_connectome.schema.tables import with_layers
from llm_connectome.store.weights import read_encoder

AT_ANY_DENSITY = (COACTIVATION, DECODER, VIRTUAL)
MAX_SPECTRUM_FEATURES = 20_000
"""Its dense float64 matrix then takes 3.2 GB."""
MAX_CONTROL_ENTRIES = 250_000_000
"""The token-only control holds three copies of the activations, at 8 bytes a value."""


def _strips(layer: StoredLayer, other: StoredLayer | None) -> Iterator[tuple[int, int, Array]]:
    assert isinstance(layer.backend, NumbaBackend)  # The layer's own, which may remember its sums.
    return layer.backend.correlation_strips(layer.side, other.side if other else None)


def spectrum(layer: StoredLayer) -> Measured:
    kept = layer.kept
    if len(kept) > MAX_SPECTRUM_FEATURES:
        return Measured().lacks(SPECTRUM, f"It needs a dense matrix, so at most {MAX_SPECTRUM_FEATURES:,} features.")
    matrix = np.zeros((len(kept), len(kept)))
    for row, start, scores in _strips(layer, None):
        first, last, column = np.searchsorted(kept, [row, row + len(scores), start])
        block = scores[np.ix_(kept[first:last] - row, kept[column:] - start)].clip(min=0)
        matrix[first:last, column:] += block
        matrix[column:, first:last] += block.T
    return weighted_spectrum(matrix)


def coupling(layer: StoredLayer, seed: int) -> Measured:
    run, index = layer.run, layer.index
    decoder = layer.writes()
    unit = weights.unit_rows(decoder).astype(np.float32)
    within = _tally(layer, None, unit, unit)
    result = within.mantel().merge(within.enrichment("enrichment"))
    if index not in run.manifest.transitions:
        return result
    encoder, norm = read_encoder(run, layer.next.index)
    reads = (
        norm.through(encoder).astype(np.float32) if run.manifest.settings.virtual_weights == "effective" else encoder
    )
    result.merge(_tally(layer, layer.next, decoder, reads).enrichment("cross_enrichment"))
    groups = run.membership(index), run.membership(layer.next.index)
    return result.merge(concentration_80(run.table(index, VIRTUAL.table).to_pandas(), *groups, seed))


def _tally(layer: StoredLayer, other: StoredLayer | None, left: Array, right: Array) -> PairTally:
    tally = PairTally(len(left), len(right), upper=other is None)
    right = right.astype(float)  # In float64, a pair's rank does not depend on how threads split the product.
    for row, column, scores in _strips(layer, other):
        tally.add(row, column, np.abs(left[row : row + len(scores)] @ right[column:].T), scores)
    return tally


def edges_at(layer: StoredLayer, network: Network, density: float, threshold: float | None = None) -> pd.DataFrame:
    """A network as ingest would have made it at another density, or at a threshold on |pearson|."""
    if network is COACTIVATION:
        measure = layer.run.manifest.settings.measure if threshold is None else "pearson"
        edges = layer.coactivation(density, measure, threshold)
    else:
        edges = layer.decoder_cosines(density) if network is DECODER else layer.virtual_weights(density)
    return with_layers(edges, network, layer.index)


def token_only_edges(layer: StoredLayer, count: int, seed: int) -> pd.DataFrame:
    z = layer.activations
    if z.entries > MAX_CONTROL_ENTRIES:
        raise TooLargeError(f"It needs all activations in memory, so at most {MAX_CONTROL_ENTRIES:,} values.")
    matrix = z.read(0, z.tokens).as_matrix(z.width)
    shuffled = as_activations(shuffle_within_tokens(matrix, layer.windows.ids, seed))
    return strongest_pairs(shuffled, layer.moments, NumbaBackend(), count, layer.run.manifest.settings.measure)
