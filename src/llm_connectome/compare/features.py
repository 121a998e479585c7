"""Which feature of one run is which of another."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.console import no_progress
from llm_connectome.jit import kernel
from llm_connectome.matrices.backend import Backend, Side
from llm_connectome.matrices.coactivation import as_activations, correlations
from llm_connectome.matrices.measures import moments
from llm_connectome.schema.activations import Array
from llm_connectome.schema.comparison import MIN_SCORE, SHARED
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import has_activations, read_activations
from llm_connectome.store.tokens import read_windows

_CANDIDATES = 16


class Pairs(NamedTuple):
    """Features of two layers, one to one."""

    index: Array  # type: ignore[assignment]
    other_index: Array
    score: Array

    def mirrored(self) -> Pairs:
        return Pairs(self.other_index, self.index, self.score)


class Matching(NamedTuple):
    pairs: Pairs
    fired: tuple[Array, Array]
    """For each side, how often each feature fires on the shared text. 0 where that is too little to match it."""
    nulls: tuple[Pairs, Pairs] | None = None
    """After a shuffle over all tokens, and after one among the occurrences of each token."""

    def mirrored(self) -> Matching:
        nulls = self.nulls and (self.nulls[0].mirrored(), self.nulls[1].mirrored())
        return Matching(self.pairs.mirrored(), (self.fired[1], self.fired[0]), nulls)


def _side(z: sparse.csr_array) -> Side:
    activations = as_activations(abs(z))
    return activations, moments(activations)


def _fired(side: Side) -> Array:
    return np.asarray(side[1].fired * side[1].kept)


def by_index(width: int, shared: tuple[sparse.csr_array, sparse.csr_array] | None, backend: Backend) -> Matching:
    """For one dictionary. In two models, a feature's score is its correlation with itself on their `shared` text."""
    index = np.arange(width)
    if shared is None:
        return Matching(Pairs(index, index, np.ones(width)), (np.ones(width),) * 2)
    left, right = map(_side, shared)
    score = correlations(left, right, index, index, backend)[0]
    return Matching(Pairs(index, index, score), (_fired(left), _fired(right)))


def by_correlation(a: sparse.csr_array, b: sparse.csr_array, ids: Array, backend: Backend, seed: int) -> Matching:
    """`ids` are the tokens of the rows."""
    left, right, anywhere = _side(a), _side(b), np.random.default_rng(seed).permutation(len(ids))
    by_token = np.empty(len(ids), int)
    by_token[ids.argsort(kind="stable")] = anywhere[ids[anywhere].argsort(kind="stable")]
    null, token_null = (one_to_one(left, _side(b[rows]), backend) for rows in (anywhere, by_token))
    return Matching(one_to_one(left, right, backend), (_fired(left), _fired(right)), (null, token_null))


def one_to_one(left: Side, right: Side, backend: Backend) -> Pairs:
    """The most correlated pair is taken first, and so on, so no feature gives up its match to improve a sum."""
    partners, scores = backend.best_partners(left, right, _CANDIDATES, no_progress)
    index, place = np.nonzero(scores > 0)
    found = Pairs(index, partners[index, place], scores[index, place].round(10).clip(max=1))
    order = np.lexsort((found.other_index, found.index, -found.score))
    taken = np.sort(order[_first_come(found.index[order], found.other_index[order], left[0].width, right[0].width)])
    return Pairs(*(column[taken] for column in found))


@kernel
def _first_come(first: Array, second: Array, first_width: int, second_width: int) -> Array:
    free, others_free = np.ones(first_width, np.bool_), np.ones(second_width, np.bool_)
    taken = np.zeros(len(first), np.bool_)
    for pair in range(len(first)):
        if free[first[pair]] and others_free[second[pair]]:
            taken[pair], free[first[pair]], others_free[second[pair]] = True, False, False
    return taken


class Firing(NamedTuple):
    """A layer's features on their own run's text."""

    kept: Array
    count: Array  # type: ignore[assignment]
    """NaN for a feature that was not kept, where the folder lacks its activations."""
    tokens: int

    @staticmethod
    def of(run: RunFolder, layer: int) -> Firing:
        count = run.fired(layer)
        kept, count = count > 0, np.where(count > 0, count, np.nan)
        if has_activations(run) and not kept.all():
            count = moments(read_activations(run, "ingested", layer, read_windows(run, "ingested"))[0]).fired
        return Firing(kept, count, run.manifest.tokens)


def feature_table(matching: Matching, own: Firing, other: Firing) -> pd.DataFrame:
    """A row for each feature that the run kept, or whose match the other run kept."""
    partner, score = np.full(len(own.kept), -1), np.full(len(own.kept), np.nan)
    partner[matching.pairs.index], score[matching.pairs.index] = matching.pairs[1:]
    is_match, kept_there = score >= MIN_SCORE, other.kept[partner]
    there = np.where(is_match, other.count[partner], np.nan)
    statuses = {
        SHARED: is_match & own.kept & kept_there,
        "too rare to compare": matching.fired[0] == 0,
        "no match": ~is_match,
        "never fires there": there == 0,
        "never fires here": own.count == 0,
        "not kept there": np.isnan(there),
        "not kept here": np.isnan(own.count),
        "too rare there": ~kept_there,
    }
    table = pd.DataFrame({"index": np.arange(len(score)), "other_index": pd.array(partner, "Int64"), "score": score})
    table["other_index"] = table["other_index"].mask(partner < 0)
    table["count"], table["other_count"] = pd.array(own.count, "Int64"), pd.array(there, "Int64")
    # Two matched features can differ in rate on the very same text. That part is not due to the corpus.
    ratio = (there + 1) / (own.count + 1) * (matching.fired[0] + 1) / (matching.fired[1][partner] + 1)
    table["change"] = np.log2(ratio * own.tokens / other.tokens).round(10)
    table["status"] = np.select(list(statuses.values()), list(statuses), "too rare here")
    return table[own.kept | (is_match & kept_there)]


def feature_figures(matching: Matching, own: Firing) -> dict[str, float]:
    compared = own.kept & (matching.fired[0] > 0)
    found: dict[str, float] = {"features": own.kept.sum(), "compared": int(compared.sum())}
    for suffix, pairs in zip(("", "_null", "_by_token"), (matching.pairs, *(matching.nulls or ())), strict=False):
        scores = pd.Series(np.bincount(pairs.index, pairs.score, len(compared))[compared])
        found |= {f"matched{suffix}": (scores >= MIN_SCORE).mean(), f"score{suffix}": scores.mean()}
    return found
