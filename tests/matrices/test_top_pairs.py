from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_connectome.matrices.top_pairs import Pairs, TopPairs


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 3000), st.sampled_from([3, 1000]))
def test_threads_that_offer_at_once_lose_no_pair(seed, count, levels):
    scores, top = np.random.default_rng(seed).integers(0, levels, (200, 300)) / levels, TopPairs(count)

    def offer(row):
        columns = np.flatnonzero(scores[row] > top.floor_from(row))
        top.offer(Pairs(np.full(len(columns), row), columns, scores[row, columns], np.empty((len(columns), 0))))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(offer, np.random.default_rng(seed).permutation(200)))
    found = top.result()
    assert (300 * found.source + found.target).tolist() == np.argsort(-scores.ravel(), kind="stable")[:count].tolist()
