"""Edges through attention: what a feature supplies to those of a later layer on later tokens.

    S_ij = Σ_h OV^h_ij × Σ s(t) A^h(t, u) s_a(u) z_i(u), over t where j fires and u < t        share = S_ij / Σ z_j(t)

OV^h_ij is what i writes, through head h, times what j reads.
s_a and s are the scales of the norms before the head and before j.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.console import Advance, no_progress
from llm_connectome.jit import THREADS, in_threads, kernel, pieces, reordering
from llm_connectome.matrices.attribution import MIN_TOGETHER
from llm_connectome.matrices.best_partners import BestPartners, offer
from llm_connectome.schema.activations import Array, SparseRows
from llm_connectome.store.attention import Heads, Links

RELAY_SOURCES = 4
"""The edges that each target keeps."""
_COUNT, _ATTENTION, _DISTANCE, _HEADS = range(4)
"""The places of a pair's sums. That of each head comes last."""


class Attending(NamedTuple):
    """Token t attends in the links starts[t]:starts[t + 1]."""

    starts: Array
    links: Links


def through_heads(directions: Array, maps: Array) -> Array:
    """features × heads × head size: what features write, into `Heads.value`, or read, out of `Heads.output`."""
    return np.asarray(directions.astype(np.float32) @ maps.reshape(-1, maps.shape[2]).T).reshape(-1, *maps.shape[:2])


def relayed_shares(
    sources: sparse.csr_array,
    targets: sparse.csr_array,
    writes: Array,
    reads: Array,
    heads: Heads,
    links: Links,
    advance: Advance = no_progress,
) -> pd.DataFrame:
    """Each target's strongest edges, with RELAYS_TO's columns.

    Both activations are tokens × features. A link's `scale` is that of all the norms on its way. A row of zeros in
    `writes` or `reads` has no edges.
    """
    values, queries = through_heads(writes, heads.value), through_heads(reads, heads.output)
    attending = Attending(np.searchsorted(links.later, np.arange(sources.shape[0] + 1)), links)
    by_target, best = targets.tocsc(), BestPartners.empty(targets.shape[1], RELAY_SOURCES, sums=4)
    rows, firings = SparseRows(sources.indptr, sources.indices, sources.data), (by_target.indptr, by_target.indices)
    total = targets.astype(np.float64).sum(axis=0)

    def work(span: tuple[int, int]) -> None:
        _best_sources(*firings, attending, rows, values, queries, *span, best)
        advance((span[1] - span[0]) / len(total))

    in_threads(work, pieces(len(total), 16 * THREADS))
    target, source, sums = best.found()
    columns = dict(zip(("share", "head", "distance", "count"), sums.T, strict=True))
    edges = pd.DataFrame({"source": source, "target": target} | columns).astype({"head": int, "count": int})
    return edges.assign(share=edges["share"] / total[target])[total[target] != 0].reset_index(drop=True)


@kernel
def _best_sources(
    starts: Array,
    tokens: Array,
    attending: Attending,
    z: SparseRows,
    values: Array,
    queries: Array,
    first: int,
    stop: int,
    best: BestPartners,
) -> None:
    """Target j fires on tokens[starts[j]:starts[j + 1]]. Only the sources that it meets are ever looked at."""
    width, heads, _ = values.shape
    sums, met = np.zeros((width, _HEADS + heads)), np.empty(width + 1, np.uint32)
    for j in range(first, stop):
        count = _add_tokens(tokens[starts[j] : starts[j + 1]], attending, z, sums, met)
        _offer_met(j, met[:count], sums, values, queries[j], best)


@reordering
def _offer_met(j: int, met: Array, sums: Array, values: Array, query: Array, best: BestPartners) -> None:
    """It leaves `sums` all 0 again. The loops take no slices, whose reference counts the threads would fight over."""
    (heads, size), found = query.shape, np.empty(4)
    for i in np.sort(met):
        total, most = 0.0, 0.0
        for head in range(heads if sums[i, _COUNT] >= MIN_TOGETHER else 0):
            carried = np.float32(0)
            for place in range(size):
                carried += values[i, head, place] * query[head, place]
            part = sums[i, _HEADS + head] * carried
            total += part
            if abs(part) > most:
                most, found[1] = abs(part), head
        if total and abs(total) >= best.floor[j]:
            found[0], found[2], found[3] = total, sums[i, _DISTANCE] / sums[i, _ATTENTION], sums[i, _COUNT]
            offer(best, j, i, abs(total), found)
        for place in range(_HEADS + heads):
            sums[i, place] = 0.0


@kernel
def _add_tokens(tokens: Array, attending: Attending, z: SparseRows, sums: Array, met: Array) -> int:
    """Add up what some tokens attend to. Lists the sources that they meet in `met`, and returns their number."""
    (starts, (_, earlier, head, distance, attention, scale)), (indptr, features, values), count = attending, z, 0
    for token in tokens:
        link, stop = starts[token], starts[token + 1]
        while link < stop:
            u, total, apart = earlier[link], 0.0, distance[link]
            first, end = np.uint64(indptr[u]), np.uint64(indptr[u + 1])
            while link < stop and earlier[link] == u:
                place, weight = np.uint64(_HEADS + head[link]), np.float64(attention[link]) * scale[link]
                for entry in range(first, end):
                    sums[np.uint32(features[entry]), place] += weight * values[entry]
                total += attention[link]
                link += 1
            for entry in range(first, end):
                i = np.uint32(features[entry])
                met[np.uint64(count)] = i
                count += sums[i, _COUNT] == 0
                sums[i, _COUNT] += 1.0
                sums[i, _ATTENTION] += total
                sums[i, _DISTANCE] += total * apart
    return count
