"""The token-only control: activations that keep what a token explains, and lose what its context does."""

import numpy as np
from scipy import sparse

from llm_connectome.jit import kernel
from llm_connectome.schema.activations import Array


def shuffle_within_tokens(activations: sparse.csr_array, ids: Array, seed: int = 0) -> sparse.csr_array:
    """Move each feature's activations, on its own, to random occurrences of the same token id."""
    by_feature = sparse.csc_array(activations, copy=True)
    occurrences = np.argsort(ids, kind="stable")
    starts = np.append(0, np.bincount(ids).cumsum())
    _redraw(by_feature.indptr, by_feature.indices, ids, occurrences, starts, np.random.default_rng(seed))
    by_feature.has_sorted_indices = False
    return by_feature.tocsr()


@kernel
def _redraw(
    indptr: Array, positions: Array, ids: Array, occurrences: Array, starts: Array, rng: np.random.Generator
) -> None:
    """A partial Fisher–Yates shuffle of each token's occurrences, so that none is drawn twice for a feature."""
    drawn = np.zeros(len(starts), np.int64)
    for feature in range(len(indptr) - 1):
        for entry in range(indptr[feature], indptr[feature + 1]):
            token = ids[positions[entry]]
            first = starts[token] + drawn[token]
            pick = first + int(rng.random() * (starts[token + 1] - first))
            occurrences[first], occurrences[pick] = occurrences[pick], occurrences[first]
            positions[entry] = occurrences[first]
            drawn[token] += 1
        for entry in range(indptr[feature], indptr[feature + 1]):
            drawn[ids[positions[entry]]] = 0
