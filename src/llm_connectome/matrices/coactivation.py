"""Which features fire together."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.console import Advance, no_progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.matrices import measures
from llm_connectome.matrices.backend import Backend, Side
from llm_connectome.matrices.choice import backend_for
from llm_connectome.matrices.measures import Moments
from llm_connectome.matrices.top_pairs import TopPairs, check_edge_count
from llm_connectome.model.devices import resolve_device
from llm_connectome.schema.activations import Activations, Array, SparseRows
from llm_connectome.schema.settings import EdgeRule, Measure, validated


def coactivation_edges(
    activations: Any,
    density: float | None = None,
    *,
    measure: Measure = "pearson",
    threshold: float | None = None,
    device: str = "cpu",
) -> pd.DataFrame:
    """The co-activation graph of a tokens × features matrix, sparse or dense.

    Of the N features that fire on at least 10 tokens and are not constant, it keeps the
    round(density · N(N−1)/2) pairs of largest |pearson|, or of the largest other `measure`, ties going
    to the lower (source, target). `threshold` keeps every pair at or above it instead. The default
    density is 0.001 × 16,384 / width. `device` is "cpu", "cuda", "cuda:N" or "auto".

    Returns one row an edge, strongest first, with source < target:

    >>> z = np.tile([[1.0, 2.0, 0.0], [0.0, 0.0, 1.0], [0.0, 0.0, 0.0]], (10, 1))
    >>> coactivation_edges(z, density=2 / 3).round(2)
       source  target  pearson  jaccard  cosine  npmi  count
    0       0       1      1.0      1.0     1.0   1.0     10
    1       0       2     -0.5      0.0     0.0  -1.0      0
    """
    rule = validated(EdgeRule, {"density": density, "measure": measure, "threshold": threshold})
    matrix = as_activations(activations)
    stats = measures.moments(matrix)
    count = pairs_at(rule.density_at(matrix.width), int(stats.kept.sum()))
    return strongest_pairs(matrix, stats, backend_for(resolve_device(device)), count, measure, threshold)


def as_activations(activations: Any) -> Activations:
    matrix = sparse.csr_array(activations)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ConnectomeError("Activations must be a real matrix, one row a token and one column a feature.")
    if matrix.dtype not in (np.float32, np.float64):
        matrix = matrix.astype(np.float64)
    if not matrix.has_canonical_format or np.count_nonzero(matrix.data) < matrix.nnz:
        matrix = matrix.copy()  # The caller's arrays stay as they are.
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ConnectomeError("The activations hold NaN or infinity, so no correlation is defined.")
    return Activations.in_memory(SparseRows.of(matrix), matrix.shape[1])


def pairs_at(density: float, features: int) -> int:
    return round(density * (features * (features - 1) // 2))


def strongest_pairs(
    activations: Activations,
    stats: Moments,
    backend: Backend,
    count: int,
    measure: Measure = "pearson",
    threshold: float | None = None,
    advance: Advance = no_progress,
) -> pd.DataFrame:
    """The `count` best pairs of kept features, or all that reach `threshold`, with every measure."""
    top = TopPairs(check_edge_count(count) if threshold is None else 0, threshold, sums=2)
    backend.offer_pairs((activations, stats), measure, top, advance)
    source, target, _, sums = top.result()
    product, both = sums.T
    ends = stats, source, stats, target
    return pd.DataFrame(
        {
            "source": source,
            "target": target,
            "pearson": measures.pearson(product, *ends).clip(-1, 1),
            "jaccard": measures.jaccard(both, *ends),
            "cosine": measures.cosine(product, *ends).clip(-1, 1),
            "npmi": measures.npmi(both, *ends).clip(-1, 1),
            "count": both.astype(np.int64),
        }
    )


def reliability(
    activations: Activations, backend: Backend, count: int, measure: Measure, advance: Advance = no_progress
) -> float | None:
    """The share of `count` edges that the graphs of the first and the second half of the tokens both have."""
    if count == 0:
        advance(1)
        return None
    middle = activations.tokens // 2
    first, second = (
        strongest_pairs(half, measures.moments(half), backend, count, measure, None, lambda x: advance(x / 2))
        for half in (activations.between(0, middle), activations.between(middle, activations.tokens))
    )
    return len(first.merge(second, on=["source", "target"])) / count


def correlations(
    left: Side, right: Side | None, source: Array, target: Array, backend: Backend, advance: Advance = no_progress
) -> tuple[Array, Array]:
    """Pearson correlations and co-firing counts of given pairs: across two layers, or within one.

    Within one, `right` is None and each source is below its target.
    """
    sums = backend.sums_of(left, right, source, target, advance)
    return measures.pearson(sums[:, 0], left[1], source, (right or left)[1], target).clip(-1, 1), sums[:, 1].astype(int)
