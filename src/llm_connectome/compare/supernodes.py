"""What becomes of each supernode in another run, judged by its members that both runs share."""

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.schema.activations import Array
from llm_connectome.schema.comparison import FATES
from llm_connectome.schema.results import NULL_SHUFFLES

_ENOUGH_MEMBERS = 3
_OVERLAPS = "overlap", "overlap_null"
_PART = 0.2
"""The least share of a supernode that counts as one of its parts."""


def _counts(own: Array, other: Array, shape: tuple[int, int]) -> sparse.coo_array:
    return sparse.csr_array((np.ones(len(own)), (own, other)), shape).tocoo()


def _best(counts: sparse.coo_array) -> tuple[Array, Array]:
    """For each row, the column of largest Jaccard overlap, or -1, and that overlap."""
    overlap = counts.data / (counts.sum(axis=1)[counts.row] + counts.sum(axis=0)[counts.col] - counts.data)
    order = np.lexsort((counts.col, -overlap, counts.row))
    rows, first = np.unique(counts.row[order], return_index=True)
    partner, best = np.full(counts.shape[0], -1), np.zeros(counts.shape[0])
    partner[rows], best[rows] = counts.col[order[first]], overlap[order[first]]
    return partner, best


def _parts(counts: sparse.coo_array) -> Array:
    """For each cell, whether its column is one of several parts of its row."""
    is_part = (counts.data > counts.sum(axis=0)[counts.col] / 2) & (counts.data >= 2)
    is_part &= counts.data >= _PART * counts.sum(axis=1)[counts.row]
    return np.asarray(is_part & (np.bincount(counts.row, is_part, counts.shape[0])[counts.row] >= 2))


def supernode_table(membership: Array, other_membership: Array, shared: tuple[Array, Array], seed: int) -> pd.DataFrame:
    """`shared` are the indices of the features that both runs have, on each side. -1 is no supernode."""
    shape = membership.max(initial=-1) + 1, other_membership.max(initial=-1) + 1
    own, other = membership[shared[0]], other_membership[shared[1]]
    own, other = (side[(own >= 0) & (other >= 0)] for side in (own, other))
    rng, counts = np.random.default_rng(seed), _counts(own, other, shape)
    size, members = np.bincount(membership[membership >= 0], minlength=shape[0]), np.bincount(own, minlength=shape[0])
    enough, (partner, overlap) = members >= np.minimum(size, _ENOUGH_MEMBERS), _best(counts)
    nulls = np.array([_best(_counts(own, rng.permutation(other), shape))[1] for _ in range(NULL_SHUFFLES)])
    index, beats_null = np.arange(shape[0]), (nulls >= overlap).mean(axis=0) < 0.05
    fates = {
        "vanishes": ~enough | ~(beats_null | (overlap == 1)),
        "splits": np.isin(index, counts.row[_parts(counts)]),
        "merges": np.isin(index, counts.row[_parts(counts.T)]),
        "stays": overlap >= 0.5,
    }
    fate = np.select(list(fates.values()), list(fates), "changes")
    table = pd.DataFrame({"index": index, "other_index": pd.array(partner, "Int64")})
    table["other_index"] = table["other_index"].mask(fate == "vanishes")
    figures = {"overlap": overlap * enough, "overlap_null": nulls.mean(axis=0) * enough}
    return table.assign(**figures, size=size, matched_members=members, fate=fate)


def supernode_figures(own: pd.DataFrame) -> dict[str, float]:
    found = {"supernodes": len(own)} | {fate: (own["fate"] == fate).sum() for fate in FATES}
    means = (np.average(own[name], weights=own["size"]) if len(own) else np.nan for name in _OVERLAPS)
    return found | dict(zip(_OVERLAPS, means, strict=True))
