"""Co-activation edges of 1M tokens × 16,384 features, against scipy.sparse products and a dense Pearson."""

import numpy as np
from scipy import sparse

from benchmarks.harness import alone, speedup, timed
from benchmarks.synthetic import heavy_tailed
from llm_connectome import coactivation_edges

TOKENS, WIDTH, DENSITY = 1_000_000, 16_384, 0.001


def scipy_route(z):
    """The same edges, with the two sums that give all four measures."""
    z = z[:, (kept := np.flatnonzero(np.bincount(z.indices, minlength=WIDTH) >= 10))].astype(np.float64)
    fires = sparse.csr_array((np.ones(z.nnz, np.int32), z.indices, z.indptr), shape=z.shape)
    both = (fires.T @ fires).toarray()
    pearson = (z.T @ z).toarray()
    total = z.sum(axis=0)
    pearson -= np.outer(total, total / z.shape[0])
    spread = np.sqrt(pearson.diagonal())
    pearson /= spread
    pearson /= spread[:, None]
    strength = np.abs(np.triu(pearson, 1)).ravel()
    count = round(DENSITY * len(kept) * (len(kept) - 1) / 2)
    i, j = np.divmod(np.argpartition(strength, -count)[-count:], len(kept))
    return kept[i], kept[j], pearson[i, j], both[i, j]


def ours(z):
    edges = coactivation_edges(z, DENSITY)
    return tuple(edges[column].to_numpy() for column in ("source", "target", "pearson", "count"))


def measure(route, l0):
    z = heavy_tailed(TOKENS, WIDTH, l0)
    if route is ours:
        ours(z[:1000])  # Compiles the kernels, which happens once for an installation.
    seconds, (source, target, *values) = timed(route, z)
    return seconds, np.stack([source, target, *values])[:, np.lexsort((target, source))]


def main():
    for l0 in (50, 120):
        (seconds, edges), peak = alone(measure, ours, l0)
        (baseline, expected), baseline_peak = alone(measure, scipy_route, l0)
        np.testing.assert_allclose(edges, expected, rtol=0, atol=1e-10)
        label = f"scipy.sparse, which peaks at {baseline_peak:.1f} GB"
        speedup(f"co-activation at L0 {l0}, the same {edges.shape[1]:,} edges", seconds, label, baseline, peak)
