"""What a feature's direct path to the output does to the model's predictions, where it fires.

    change_iv = the mean over i's firings of z_i(t) s(t) p_v(t) (w_iv − Σ_u p_u(t) w_iu)

w_iv is what i writes, through the final norm's gain, times token v's unembedding, and s is that norm's scale. It is the
first-order change of p_v. The sum over u is over the tokens that are stored for t, with their p scaled to add up to 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from llm_connectome.console import Advance, no_progress
from llm_connectome.jit import THREADS, dot, in_threads, kernel, pieces
from llm_connectome.schema.activations import Array
from llm_connectome.store.predictions import Predictions


class Changes(NamedTuple):
    """Both are features × 2 × count: the most raised, and then the most lowered. A size of 0 means no token."""

    tokens: Array
    """Rows of the unembedding."""
    sizes: Array


def prediction_changes(
    z: sparse.csr_array, writes: Array, predicted: Predictions, count: int, advance: Advance = no_progress
) -> Changes:
    """`z` is tokens × features, times every scale on the way."""
    tokens, likeliest = predicted.tokens.shape
    weights = (predicted.probabilities / predicted.probabilities.sum(1, keepdims=True)).ravel()
    mixing = sparse.csr_array(
        (weights, predicted.tokens.ravel(), likeliest * np.arange(tokens + 1)), (tokens, len(predicted.unembedding))
    )
    expected, by_feature, rows = mixing @ predicted.unembedding, z.tocsc(), writes.astype(np.float32)
    found = Changes(np.zeros((len(rows), 2, count), np.int64), np.zeros((len(rows), 2, count)))
    firings = by_feature.indptr, by_feature.indices, by_feature.data
    given = predicted.tokens, predicted.probabilities, predicted.unembedding, expected

    def work(span: tuple[int, int]) -> None:
        _largest_changes(*firings, rows, *given, *span, found)
        advance((span[1] - span[0]) / len(rows))

    in_threads(work, pieces(len(rows), 16 * THREADS))
    return found


@kernel
def _largest_changes(
    starts: Array,
    firings: Array,
    values: Array,
    writes: Array,
    likeliest: Array,
    probabilities: Array,
    unembedding: Array,
    expected: Array,
    first: int,
    stop: int,
    found: Changes,
) -> None:
    sums, met = np.zeros((len(unembedding), 3)), np.empty(len(unembedding) + 1, np.uint32)
    for i in range(first, stop):
        count, row = 0, writes[i]
        for entry in range(starts[i], starts[i + 1]):
            t = firings[entry]
            mean = dot(row, expected[t])
            for place in range(likeliest.shape[1]):
                v, weight = np.uint32(likeliest[t, place]), np.float64(values[entry]) * probabilities[t, place]
                met[np.uint64(count)] = v
                count += sums[v, 2] == 0
                sums[v, 0] += weight
                sums[v, 1] += weight * mean
                sums[v, 2] = 1.0
        for v in np.sort(met[:count]):
            change = (sums[v, 0] * dot(row, unembedding[v]) - sums[v, 1]) / (starts[i + 1] - starts[i])
            sums[v, 0] = sums[v, 1] = sums[v, 2] = 0.0
            side, place = int(change < 0), found.sizes.shape[2] - 1
            if abs(change) > found.sizes[i, side, place]:
                while place > 0 and found.sizes[i, side, place - 1] < abs(change):
                    found.sizes[i, side, place] = found.sizes[i, side, place - 1]
                    found.tokens[i, side, place] = found.tokens[i, side, place - 1]
                    place -= 1
                found.sizes[i, side, place], found.tokens[i, side, place] = abs(change), v
