"""How the supernodes of one layer feed those of later ones.

Memberships are arrays by feature index, with -1 for a feature that is in no supernode.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import NULL_SHUFFLES, Measured


def supernode_coupling(feeds: pd.DataFrame, upstream: Array, downstream: Array) -> pd.DataFrame:
    """Sum cross-layer edges (source, target, weight, effective) by the supernodes of their ends.

    `mass` sums `weight`, and `signed_mass` gives each term the sign of `effective`. `share` is of the
    source's mass. `lift` is the mass over what the two supernodes' totals would lead one to expect.
    """
    ends = {"source": upstream[feeds["source"]], "target": downstream[feeds["target"]]}
    edges = feeds.assign(**ends, signed_mass=feeds["weight"] * np.sign(feeds["effective"]))
    pairs = (
        edges[(edges["source"] >= 0) & (edges["target"] >= 0)]
        .groupby(["source", "target"], as_index=False)
        .agg(mass=("weight", "sum"), signed_mass=("signed_mass", "sum"), edges=("weight", "size"))
    )
    pairs = pairs[pairs["mass"] > 0].reset_index(drop=True)
    outgoing, incoming = (pairs.groupby(end)["mass"].transform("sum") for end in ("source", "target"))
    return pairs.assign(
        lift=pairs["mass"] * pairs["mass"].sum() / (outgoing * incoming), share=pairs["mass"] / outgoing
    )


def concentration_80(
    feeds: pd.DataFrame, upstream: Array, downstream: Array, seed: int = 0, shuffles: int = NULL_SHUFFLES
) -> Measured:
    """The share of downstream supernodes that hold 80% of a supernode's mass, averaged over supernodes.

    Low means focused, high means broadcast. The null shuffles downstream membership and keeps the
    sizes. The curve `coupling` is the mean share of a supernode's mass that its strongest targets hold,
    against their share of the downstream supernodes.
    """
    source, target, weight = upstream[feeds["source"]], feeds["target"].to_numpy(), feeds["weight"].to_numpy()
    inside = (source >= 0) & (downstream[target] >= 0) & (weight > 0)
    if not inside.any():
        return Measured().lacks(["concentration_80"], "No edge joins two supernodes.")
    source, target, weight = source[inside], target[inside], weight[inside]
    members = np.flatnonzero(downstream >= 0)
    shape = upstream.max() + 1, downstream.max() + 1
    rng = np.random.default_rng(seed)
    membership, results = downstream.copy(), []
    for _ in range(1 + shuffles):
        results.append(concentration_of(sparse.csr_array((weight, (source, membership[target])), shape)))
        membership[members] = rng.permutation(downstream[members])
    values, curves = (np.array(column) for column in zip(*results, strict=True))
    shares = np.arange(1, shape[1] + 1) / shape[1]
    result = Measured().put(concentration_80=values[0]).draw("coupling", shares, curves[0])
    result.draw("shuffled/coupling", shares, curves[1:].mean(axis=0))
    return result.compare("shuffled", ({"concentration_80": value} for value in values[1:]))


def concentration_of(mass: sparse.csr_array) -> tuple[float, Array]:
    """concentration_80 and its cumulative curve, for upstream × downstream masses that are above 0."""
    lengths = np.diff(mass.indptr)
    row = np.repeat(np.arange(len(lengths)), lengths)
    share = mass.data / np.bincount(row, mass.data)[row]
    share = share[np.lexsort((-share, row))]
    before = np.cumsum(share) - share
    before -= before[mass.indptr[row]]
    sources, targets = np.count_nonzero(lengths), mass.shape[1]
    needed = np.count_nonzero(before < 0.8 - 1e-9)
    curve = np.bincount(np.arange(len(row)) - mass.indptr[row], share, targets).cumsum() / sources
    return float(needed / sources / targets), curve


def supernode_projection(drives: pd.DataFrame, upstream: Array, downstream: Array, fired: Array) -> pd.DataFrame:
    """Sum the DRIVES edges (source, target, share) between two layers by the supernodes of their ends.

    A's `share` of B is the mean, over B's members, of the share that A's members supply. Each member counts by
    `fired`, the number of tokens on which it fires.
    """
    ends = {"source": upstream[drives["source"]], "target": downstream[drives["target"]]}
    part = drives["share"] * fired[drives["target"]] / np.bincount(downstream + 1, fired)[ends["target"] + 1]
    edges = pd.DataFrame(ends | {"excitation": part.clip(lower=0), "inhibition": part.clip(upper=0), "edges": 1})
    pairs = edges[(edges["source"] >= 0) & (edges["target"] >= 0)].groupby(["source", "target"], as_index=False).sum()
    return pairs.assign(share=pairs["excitation"] + pairs["inhibition"])
