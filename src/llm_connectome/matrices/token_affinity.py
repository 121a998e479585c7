"""Which tokens a feature is about."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llm_connectome.console import Advance, no_progress
from llm_connectome.matrices.backend import Backend, Side
from llm_connectome.matrices.measures import moments
from llm_connectome.schema.activations import Activations, Array, SparseRows


def _sides(activations: Activations, strength: Callable[[Array], Array], ids: Array) -> tuple[Side, Side, Array]:
    """The features' strength, "this is that token" for each id that occurs, and those ids."""
    vocabulary = np.flatnonzero(counts := np.bincount(ids))
    column = ((counts > 0).cumsum() - 1).astype(np.int32)

    def indicator(start: int, stop: int) -> SparseRows:
        return SparseRows(
            np.arange(stop - start + 1, dtype=np.int32), column[ids[start:stop]], np.ones(stop - start, np.float32)
        )

    def strengths(start: int, stop: int) -> SparseRows:
        rows = activations.read(start, stop)
        return rows._replace(values=strength(rows.values))

    features, tokens = replace(activations, read=strengths), Activations(len(ids), len(vocabulary), len(ids), indicator)
    return (features, moments(features, min_count=1)), (tokens, moments(tokens, min_count=1)), vocabulary


def top_tokens(
    activations: Activations, ids: Array, count: int, backend: Backend, advance: Advance = no_progress
) -> tuple[Array, Array]:
    """For each feature, `count` token ids and their scores, falling. A score of 0 means no token.

    The score is the Pearson correlation of z² with "this is that token". Correlation discounts a token
    for being frequent, and the square lets a few strong firings outweigh many faint ones.
    """
    features, tokens, vocabulary = _sides(activations, np.square, ids)
    columns, scores = backend.best_partners(features, tokens, count, advance)
    return vocabulary[columns], scores


def token_shares(
    activations: Activations, ids: Array, count: int, backend: Backend, advance: Advance = no_progress
) -> tuple[Array, Array]:
    """Likewise the tokens whose share of a feature's Σ |z| most exceeds their share of the text, and the former share.

    That excess is a covariance over Σ |z|, so it is a correlation with other denominators.
    """
    (features, own), (tokens, theirs), vocabulary = _sides(activations, np.abs, ids)
    own = own._replace(inverse_spread=own.kept / np.where(own.kept, own.total, 1))
    theirs = theirs._replace(inverse_spread=theirs.kept.astype(float))
    columns, excess = backend.best_partners((features, own), (tokens, theirs), count, advance)
    return vocabulary[columns], np.where(excess > 0, excess + theirs.total[columns] / theirs.tokens, 0).clip(max=1)
