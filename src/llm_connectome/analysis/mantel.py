"""Do pairs that are wired alike also act alike? The Mantel test, and enrichment at the strongest pairs."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from llm_connectome.errors import ConnectomeError
from llm_connectome.jit import kernel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured, Null

TOP_SHARES = {"01": 0.001, "05": 0.005, "1": 0.01, "5": 0.05, "10": 0.1}
_DROPPED_BITS = 10
"""Pairs are ranked by the leading bits of their structure as float32, so to 1 part in 8,000."""


def structure_function(structure: ArrayLike, function: ArrayLike) -> Measured:
    """Compare two symmetric node × node matrices over all pairs. The diagonal is ignored.

    `mantel` is their Pearson correlation. Its null is exact over all permutations of the nodes (Mantel
    1967), and `mantel_p` is two-sided, from the normal approximation. `enrichment_01` to `enrichment_10`
    are the mean function among the top 0.1% to 10% of pairs by structure, over the mean of all pairs.
    """
    a, b = np.asarray(structure, float), np.asarray(function, float)
    if a.ndim != 2 or not a.shape == b.shape == a.T.shape or not all(np.allclose(m, m.T) for m in (a, b)):
        raise ConnectomeError("Structure and function must be symmetric matrices of one size, with no NaN.")
    tally = PairTally(len(a), len(a), upper=True)
    tally.add(0, 0, a, b)
    return tally.mantel().merge(tally.enrichment("enrichment"))


class PairTally:
    """Sums over the pairs of two matrices that arrive in strips. A function of -inf marks no pair."""

    def __init__(self, rows: int, columns: int, upper: bool) -> None:
        self._upper = upper
        self._by_node = np.zeros((max(rows, columns), 3))  # Pairs, Σ structure, Σ function.
        self._products = np.zeros(3)  # Σ structure², Σ function², Σ structure · function.
        self._by_rank = np.zeros((1 << (32 - _DROPPED_BITS), 2))  # Pairs, Σ function.

    def add(self, row: int, column: int, structure: Array, function: Array) -> None:
        bits = np.ascontiguousarray(structure, np.float32).view(np.uint32)
        _tally(row, column, self._upper, structure, bits, function, self._by_node, self._products, self._by_rank)

    def enrichment(self, name: str) -> Measured:
        """Pairs that tie at the edge of a share count in proportion."""
        used = self._by_rank[self._by_rank[:, 0] > 0][::-1]
        pairs, function = (np.append(0, column.cumsum()) for column in used.T)
        result = Measured()
        for suffix, share in TOP_SHARES.items():
            top = round(share * pairs[-1])
            ratio = (
                np.interp(top, pairs, function) / top / (function[-1] / pairs[-1]) if top and function[-1] > 0 else None
            )
            result.put("There are too few pairs, or their mean function is not above 0.", **{f"{name}_{suffix}": ratio})
        return result

    def mantel(self) -> Measured:
        nodes = self._by_node[self._by_node[:, 0] > 0, 1:]
        n = len(nodes)
        ordered = n * (n - 1)
        mean = nodes.sum(axis=0) / max(ordered, 1)
        squares = 2 * self._products[:2] - ordered * mean**2
        if n < 4 or (squares <= 1e-12 * self._products[:2]).any():
            return Measured().lacks(("mantel", "mantel_p"), "It needs four nodes, and two matrices that both vary.")
        r = (2 * self._products[2] - ordered * mean.prod()) / np.sqrt(squares.prod())
        # With both matrices centred and scaled to unit norm, the variance needs only their row sums.
        rows = ((nodes - (n - 1) * mean) ** 2).sum(axis=0) / squares
        variance = (2 + 4 * (rows - 1).prod() / (n - 2) + (2 - 4 * rows).prod() / ((n - 2) * (n - 3))) / ordered
        sd = float(np.sqrt(variance)) if variance > 1e-18 else 0.0
        z = r / sd if sd else None
        result = Measured().put(mantel=r, mantel_p=None if z is None else special.erfc(abs(z) / np.sqrt(2)))
        result.nulls["permutation"] = {"mantel": Null(mean=0, sd=sd, z=z, count=0)}
        return result


@kernel
def _tally(
    first_row: int,
    first_column: int,
    upper: bool,
    structure: Array,
    bits: Array,
    function: Array,
    by_node: Array,
    products: Array,
    by_rank: Array,
) -> None:
    for row in range(len(function)):
        i = first_row + row
        pairs = a_sum = b_sum = aa = bb = ab = 0.0
        for column in range(max(0, i + 1 - first_column) if upper else 0, function.shape[1]):
            a, b = np.float64(structure[row, column]), function[row, column]
            if b == -np.inf:
                continue
            pairs, a_sum, b_sum, aa, bb, ab = pairs + 1, a_sum + a, b_sum + b, aa + a * a, bb + b * b, ab + a * b
            by_node[first_column + column, 0] += 1
            by_node[first_column + column, 1] += a
            by_node[first_column + column, 2] += b
            # Flipping these bits makes floats of either sign sort as whole numbers do.
            rank = (bits[row, column] ^ 0xFFFFFFFF if a < 0 else bits[row, column] | 0x80000000) >> _DROPPED_BITS
            by_rank[rank, 0] += 1
            by_rank[rank, 1] += b
        by_node[i] += np.array([pairs, a_sum, b_sum])
        products += np.array([aa, bb, ab])
