import math
from itertools import combinations, islice, pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.analysis.paths import Hop, strongest_paths

ends = st.none() | st.integers(0, 4)


def hops_of(matrix, stride):
    """`matrix` joins the nodes of all layers."""
    target, source = np.nonzero(matrix.T)
    columns = source, target, abs(matrix[source, target]), matrix[source, target]
    return {n: Hop.of(*(column[source // stride == n] for column in columns)) for n in range(len(matrix) // stride)}


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 3), ends, ends, st.booleans(), st.booleans())
def test_all_paths_come_in_the_order_of_brute_force(seed, last, reach, start, end, ties, inhibiting):
    rng, layer = np.random.default_rng(seed), np.arange(20) // 4
    values = rng.integers(-2, 3, (20, 20)) if ties else rng.normal(size=(20, 20))
    matrix = values * (rng.random(values.shape) < 0.6) * np.isin(layer - layer[:, None], range(1, reach + 1))
    routes = [(0, *between, last) for count in range(last) for between in combinations(range(1, last), count)]
    every = {
        nodes: gain
        for route in routes
        for nodes in product(*([(n, index) for index in range(4)] for n in route))
        if start in (None, nodes[0][1]) and end in (None, nodes[-1][1])
        if (gain := math.prod(matrix[4 * a + i, 4 * b + j] for (a, i), (b, j) in pairwise(nodes)))
        if gain < 0 or not inhibiting
    }
    found = list(strongest_paths(hops_of(matrix, 4), 4, (0, start), (last, end), inhibiting))
    assert [math.prod(path.strengths) for path in found] == pytest.approx(
        sorted(map(abs, every.values()), reverse=True)
    )
    gains = {tuple(path.nodes): math.prod(path.strengths) * math.prod(path.signs) for path in found}
    assert gains == pytest.approx(every)


def test_a_vast_number_of_tied_paths_costs_nothing():
    hops = hops_of(np.kron(np.eye(26, k=1), np.full((50, 50), 0.3)), 50)
    paths = islice(strongest_paths(hops, 50, (0, 7), (25, None)), 2)
    assert [[index for _, index in path.nodes] for path in paths] == [[7, *[0] * 24, last] for last in (0, 1)]
