"""Supernodes of a graph too large for all its pairwise distances.

Random projections of the rows of K(τ) keep their cosines. For unit vectors, the average cosine between
two groups is the dot product of their means, so average linkage needs only those. Candidates are the
groups that share an edge: diffusion makes others alike only by way of these.
"""

import numpy as np
from scipy import sparse

from llm_connectome.analysis.diffusion import COLUMNS, diffuse
from llm_connectome.console import Advance
from llm_connectome.jit import THREADS, in_threads, kernel, pieces
from llm_connectome.schema.activations import Array

DIMENSIONS = 1024


def sketched_groups(matrix: sparse.csr_array, tau: float, cut: float, seed: int, advance: Advance) -> Array:
    """One label a node, for the normalised adjacency `matrix`."""
    n = matrix.shape[0]
    means = np.empty((n, DIMENSIONS), np.float32)

    def sketch(first: int) -> None:
        signs = np.random.default_rng([seed, first]).choice([-1.0, 1.0], (n, COLUMNS))
        means[:, first : first + COLUMNS] = diffuse(matrix, tau, signs, tolerance=1e-6)
        advance(0.7 * COLUMNS / DIMENSIONS)

    in_threads(sketch, range(0, DIMENSIONS, COLUMNS))
    means /= np.sqrt(np.einsum("nd,nd->n", means, means))[:, None]
    a, b = (end.astype(np.int64) for end in sparse.triu(matrix).nonzero())
    labels = _merge(means, a, b, 1 - cut)
    advance(0.3)
    return labels


def _merge(means: Array, a: Array, b: Array, least: float) -> Array:
    """Each round joins all pairs that are each other's nearest. Average linkage allows that order."""
    n = len(means)
    labels, sizes, cosine = np.arange(n), np.ones(n), _cosines(means, a, b)
    while len(open_ := np.flatnonzero(cosine >= least)):
        best, choice = np.zeros(n), np.full(n, len(a))
        for end in a[open_], b[open_]:
            np.maximum.at(best, end, cosine[open_])
        for end in a[open_], b[open_]:
            nearest = cosine[open_] == best[end]
            np.minimum.at(choice, end[nearest], open_[nearest])
        mutual = open_[(choice[a[open_]] == open_) & (choice[b[open_]] == open_)]
        kept, gone = a[mutual], b[mutual]
        sizes[kept] += sizes[gone]
        means[kept] += (sizes[gone] / sizes[kept]).astype(np.float32)[:, None] * (means[gone] - means[kept])
        renamed, changed = np.arange(n), np.zeros(n, bool)
        renamed[gone], changed[kept] = kept, True
        labels, a, b = renamed[labels], renamed[a], renamed[b]
        stale = changed[a] | changed[b]
        keys = np.unique((np.minimum(a, b) * n + np.maximum(a, b))[stale & (a != b)])
        new = np.divmod(keys, n)
        a, b, cosine = (
            np.append(old[~stale], add) for old, add in zip((a, b, cosine), (*new, _cosines(means, *new)), strict=True)
        )
    return labels


def _cosines(means: Array, a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    in_threads(lambda span: _dots(means, a, b, *span, out), pieces(len(a), THREADS))
    return out


@kernel
def _dots(means: Array, a: Array, b: Array, start: int, stop: int, out: Array) -> None:
    for pair in range(start, stop):
        out[pair] = np.dot(means[a[pair]], means[b[pair]])
