"""The effective network: what each feature supplies directly to those of later layers, on real text.

    S_ij = V_ij × Σ z_i(t) s(t), over the tokens where j fires        share = S_ij / Σ z_j(t)

V_ij is what a unit of i writes to the residual stream, times j's encoder row through its norm. s is that norm's scale.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from llm_connectome.console import Advance, no_progress
from llm_connectome.matrices.backend import Backend, Scale, Side, Wiring
from llm_connectome.matrices.best_partners import BestPartners, offer_all
from llm_connectome.matrices.measures import Moments, pearson
from llm_connectome.matrices.top_pairs import DECIMALS
from llm_connectome.matrices.weights import pair_dots
from llm_connectome.schema.activations import Array

MIN_TOGETHER = 5
"""Tokens on which the two ends of an edge must both fire."""
DRIVERS, DRIVEN = 16, 8
"""The edges that each target keeps, and that each source does."""
_SPARE = 3
"""A few more are found in float32, and then ranked in float64. So every device gives the same."""


class Wired(NamedTuple):
    """A layer, and the direction in the residual stream that each of its features writes or reads."""

    side: Side
    directions: Array


def per_activation(stats: Moments) -> Array:
    """1 / Σ z, and 0 for a feature that is not kept."""
    return np.asarray(1 / np.where(stats.kept & (stats.total != 0), stats.total, np.inf))


def direct_shares(
    sources: Wired, targets: Wired, scale: Scale, backend: Backend, advance: Advance = no_progress
) -> pd.DataFrame:
    """Between two layers, the pairs that can be among a target's or a source's strongest, with DRIVES' columns."""
    (z_i, a), (z_j, b) = sources.side, targets.side
    reads = np.multiply(targets.directions, per_activation(b)[:, None], dtype=np.float32)
    writes = np.multiply(sources.directions, a.kept[:, None], dtype=np.float32)
    best = BestPartners.empty(z_j.width, DRIVERS + _SPARE, 3), BestPartners.empty(z_i.width, DRIVEN + _SPARE, 3)
    backend.offer_wired(targets.side, sources.side, Wiring(reads, writes, scale, MIN_TOGETHER), best, advance)
    (own_j, their_i, sums), (own_i, their_j, more) = best[0].found(), best[1].found()
    keys, first = np.unique(np.append(their_i, own_i) * z_j.width + np.append(own_j, their_j), return_index=True)
    (i, j), (product, both, supplied) = np.divmod(keys, z_j.width), np.concatenate([sums, more])[first].T
    total = pair_dots(sources.directions, i, targets.directions, j) * supplied
    columns = {"share": total / b.total[j], "attribution": total / b.tokens}
    columns |= {"pearson": pearson(product, a, i, b, j).clip(-1, 1), "count": both.astype(np.int64)}
    return pd.DataFrame({"source": i, "target": j} | columns)


def among_strongest(edges: pd.DataFrame, end: str, count: int) -> Array:
    """Whether each edge is among the `count` of largest |share| at its "source" or "target".

    That end is in one layer for all edges. Ties go to the lower layer and index at the other.
    """
    other = ("target", "target_layer") if end == "source" else ("source", "layer")
    own, strength = edges[end].to_numpy(), edges["share"].abs().round(DECIMALS).to_numpy()
    partners = edges[other[0]].to_numpy() + (edges[other[1]].to_numpy() << 32)
    best, chosen = BestPartners.empty(own.max(initial=0) + 1, count, 1), np.zeros(len(edges), bool)
    offer_all(best, own, partners, strength + 1, np.arange(len(edges), dtype=float)[:, None])  # 0 would not get in.
    chosen[best.found()[2][:, 0].astype(int)] = True
    return chosen
