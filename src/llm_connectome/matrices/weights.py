"""The structural networks: decoder cosines within a layer, and virtual weights to the next."""

import numpy as np
import pandas as pd
from scipy import special

from llm_connectome.console import Advance, no_progress
from llm_connectome.jit import THREADS, in_threads, kernel, pieces
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.coactivation import pairs_at
from llm_connectome.matrices.top_pairs import DECIMALS, TopPairs, best_first, check_edge_count
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import VirtualWeights
from llm_connectome.store.weights import Norm


def unit_rows(matrix: Array) -> Array:
    """In float64. A row of zeros stays as it is."""
    rows = matrix.astype(np.float64)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.where(norms > 0, norms, 1)
    return rows


def decoder_cosines(
    decoder: Array, kept: Array, density: float, backend: Backend, advance: Advance = no_progress
) -> pd.DataFrame:
    """The pairs of `kept` features (indices) whose decoder rows have the largest |cosine|."""
    rows = unit_rows(decoder[kept])
    source, target = _largest_products(rows, None, pairs_at(density, len(kept)), backend, advance)
    cosine = pair_dots(rows, source, rows, target).clip(-1, 1)
    return pd.DataFrame({"source": kept[source], "target": kept[target], "cosine": cosine})


def random_cosine_cutoff(dimensions: int, density: float) -> float:
    """The |cosine| that a share `density` of random directions exceed. Its square is Beta(1/2, (d−1)/2)."""
    return float(np.sqrt(special.betainccinv(0.5, (dimensions - 1) / 2, density)))


def virtual_weights(
    decoder: Array,
    sources: Array,
    encoder: Array,
    targets: Array,
    norm: Norm,
    density: float,
    rank_by: VirtualWeights,
    backend: Backend,
    advance: Advance = no_progress,
) -> pd.DataFrame:
    """The largest products of one layer's decoder rows with the next layer's encoder rows, both F × d."""
    writes, reads = decoder[sources], encoder[targets]
    through_norm = norm.through(reads)
    count = round(density * (len(sources) * len(targets)))
    ranked = through_norm if rank_by == "effective" else reads
    source, target = _largest_products(writes, ranked, count, backend, advance)
    signed, effective = (pair_dots(writes, source, side, target) for side in (reads, through_norm))
    weight = np.abs(effective if rank_by == "effective" else signed)
    ends = {"source": sources[source], "target": targets[target]}
    return pd.DataFrame({**ends, "weight": weight, "signed": signed, "effective": effective})


def _largest_products(
    left: Array, right: Array | None, count: int, backend: Backend, advance: Advance
) -> tuple[Array, Array]:
    """Rows of `left` and `right` with the largest |dot product|. None means pairs i < j of `left`.

    A few more than `count` are found in float32, and then ranked in float64. So every device gives the same.
    """
    upper, (height, width) = right is None, backend.tile
    a = backend.put(left.astype(np.float32, copy=False))
    b = a if right is None else backend.put(right.astype(np.float32, copy=False))
    top = TopPairs(check_edge_count(count) + count // 100 + 100)
    for row in range(0, len(a), height):
        for column in range(row if upper else 0, len(b), width):
            tile = a[row : row + height], b[column : column + width], row - column if upper else -len(a)
            floor = np.nextafter(np.float32(top.floor_from(row)), np.float32(-np.inf))  # Ties must get through.
            found = backend.large_products(*tile, float(floor), top.count)
            top.offer(found._replace(source=found.source + row, target=found.target + column))
        stop = min(row + height, len(a))
        advance((stop - row) / len(a) * (2 - (row + stop) / len(a) if upper else 1))
    source, target, *_ = top.unordered()
    exact = np.abs(pair_dots(left, source, left if right is None else right, target)).round(DECIMALS)
    best = best_first(source, target, exact)[:count]
    return source[best], target[best]


def pair_dots(left: Array, i: Array, right: Array, j: Array) -> Array:
    """left[i] · right[j] pair by pair, in float64, so that stored values do not depend on the device."""
    out = np.empty(len(i))
    in_threads(lambda span: _fill_dots(left, i, right, j, *span, out), pieces(len(i), THREADS))
    return out


@kernel
def _fill_dots(left: Array, i: Array, right: Array, j: Array, start: int, stop: int, out: Array) -> None:
    for pair in range(start, stop):
        a, b, total = left[i[pair]], right[j[pair]], 0.0
        for dimension in range(len(a)):
            total += np.float64(a[dimension]) * b[dimension]
        out[pair] = total
