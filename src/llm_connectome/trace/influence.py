"""Which nodes and edges of a trace matter to its logits, after Ameisen et al. (2025).

A logit's influence is its probability. Each node passes its own on to its sources, in proportion to their |edges|.
"""

import numpy as np
import pandas as pd

from llm_connectome.schema.activations import Array
from llm_connectome.trace.attribution import Block

NODE_SHARE, EDGE_SHARE = 0.8, 0.98
"""Of all influence, what the pruned graph keeps."""


def influence(blocks: list[Block], probabilities: Array) -> Array:
    passed = np.append(np.zeros(blocks[-1].first), probabilities)
    for block in reversed(blocks):
        sizes = np.abs(block.weights)
        passed[: block.first] += (passed[block.targets] / sizes.sum(1).clip(1e-30)).astype(np.float32) @ sizes
    return passed


def running_share(scores: Array) -> Array:
    """For each, the share of the total that it and all larger ones hold."""
    order, shares = np.argsort(-scores, kind="stable"), np.empty(len(scores))
    shares[order] = scores[order].cumsum() / max(scores.sum(), 1e-300)
    return shares


def _largest(scores: Array, share: float) -> Array:
    """The fewest that hold that share."""
    return np.asarray(running_share(scores) - scores / max(scores.sum(), 1e-300) < share)


def edge_table(blocks: list[Block], among: Array | None = None) -> pd.DataFrame:
    """`source`, `target` and `weight` of the edges that are not 0, between nodes that are `among` some or all."""
    parts = []
    for block in blocks:
        sources, targets = np.arange(block.first, dtype=np.int32), np.arange(len(block.weights), dtype=np.int32)
        weights = block.weights
        if among is not None:
            sources, targets = sources[among[: block.first]], targets[among[block.targets]]
            weights = weights[np.ix_(targets, sources)]
        row, column = np.nonzero(weights)
        parts.append((sources[column], block.first + targets[row], weights[row, column]))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return pd.DataFrame(dict(zip(("source", "target", "weight"), columns, strict=True)), copy=False)


def pruned_edges(blocks: list[Block], nodes: pd.DataFrame) -> pd.DataFrame:
    """Each with its `influence`: its target's, times its share of the target's |edges|."""
    scores, kinds = nodes["influence"].to_numpy(), nodes["kind"]
    kept = _largest(scores * (kinds != "logit").to_numpy(), NODE_SHARE) | kinds.isin(["embedding", "logit"]).to_numpy()
    edges, totals = edge_table(blocks, kept), np.ones(len(nodes))
    for block in blocks:
        totals[block.targets] = np.abs(block.weights).sum(1)
    edges["influence"] = edges["weight"].abs() * (scores / totals.clip(1e-30))[edges["target"]]
    edges = edges[_largest(edges["influence"].to_numpy(), EDGE_SHARE)]
    while (dead_end := ~edges["target"].isin(edges["source"]) & (edges["target"] < blocks[-1].first)).any():
        edges = edges[~dead_end]
    return edges.reset_index(drop=True)
