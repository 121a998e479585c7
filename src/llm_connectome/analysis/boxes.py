"""Box covering (Song, Gallos, Havlin and Makse 2007), and the fits that ask whether a graph is fractal."""

from typing import NamedTuple

import igraph as ig
import numpy as np
from numpy.typing import ArrayLike

from llm_connectome.analysis.distances import distance_rows, length_and_diameter
from llm_connectome.analysis.graphs import AnyGraph, adjacency, connected, largest_component
from llm_connectome.analysis.leiden import communities
from llm_connectome.jit import kernel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured

ORDERS = 5
MAX_SIZES = 128
RESAMPLES = 1000
_SINGLE = ("box_dimension", "box_dimension_low", "box_dimension_high", "box_r2")
_RIVALS = ("box_aic_power_law", "box_aic_exponential", "fractal")
_PIECEWISE = (
    *("box_crossover", "box_local_dimension", "box_local_dimension_low", "box_local_dimension_high"),
    *("box_global_dimension", "box_delta_aic", "box_aic_piecewise", "box_aic_truncated", "two_regimes"),
)


def box_covering(graph: AnyGraph, seed: int = 0) -> Measured:
    """Box counts of the largest component, their fits, and the median diameter of its communities."""
    graph = largest_component(graph)
    counts = box_counts(graph, seed)
    result = box_fits(list(counts), list(counts.values()), seed).draw("box_counts", counts, counts.values())
    groups = ig.VertexClustering(graph, communities(graph, seed).tolist()).subgraphs()
    diameters = [length_and_diameter(adjacency(group))[1] for group in groups if group.ecount()]
    return result.put("No community has an edge.", community_diameter=np.median(diameters) if diameters else None)


def box_counts(graph: AnyGraph, seed: int = 0) -> dict[int, float]:
    """For l_B from 2 to the diameter, how many boxes cover the largest component.

    All distances within a box are below l_B. Each count is the mean over 5 random orders of greedy
    colouring. Past a diameter of 129, l_B takes up to 128 log-spaced values.

    >>> box_counts(ig.Graph.Star(6))
    {2: 5.0}
    """
    matrix = connected(adjacency(graph))
    n = matrix.shape[0]
    if n < 2 or (diameter := length_and_diameter(matrix)[1]) < 2:
        return {}
    sizes = np.arange(2, diameter + 1)
    if len(sizes) > MAX_SIZES:
        sizes = np.unique(np.geomspace(2, diameter, MAX_SIZES).round().astype(np.int64))
    rng, total = np.random.default_rng(seed), np.zeros(len(sizes))
    for _ in range(ORDERS):
        order = rng.permutation(n)
        boxes = np.zeros(len(sizes), np.int64)
        newest, older = np.full((2, len(sizes), n), -1, np.int32)
        for first, rows in distance_rows(matrix[order][:, order]):
            _colour(first, rows, sizes, boxes, newest, older)
        total += boxes
    return dict(zip(sizes.tolist(), (total / ORDERS).tolist(), strict=True))


@kernel
def _colour(first: int, rows: Array, sizes: Array, boxes: Array, newest: Array, older: Array) -> None:
    """Put each node into the first box whose members are all near it. A box is a linked list."""
    for row in range(len(rows)):
        distance = rows[row]
        for s, size in enumerate(sizes):
            box = 0
            while box < boxes[s]:
                member = newest[s, box]
                while member >= 0 and distance[np.uint32(member)] < size:
                    member = older[s, np.uint32(member)]
                if member < 0:
                    break
                box += 1
            boxes[s] = max(boxes[s], box + 1)
            older[s, first + row], newest[s, box] = newest[s, box], first + row


class _Fit(NamedTuple):
    dimension: float
    residual: float


def _fit(y: Array, *terms: Array) -> _Fit:
    design = np.column_stack([*terms, np.ones(len(y))])
    coefficients = np.linalg.lstsq(design, y)[0]
    return _Fit(-coefficients[0], float(((y - design @ coefficients) ** 2).sum()))


def _aic(residual: float, points: int, parameters: int) -> float:
    return float(points * np.log(max(residual / points, 1e-18)) + 2 * parameters)  # An exact fit stays finite.


def _interval(x: Array, y: Array, rng: np.random.Generator) -> Array:
    """The middle 95% of the dimension, from resampling the points."""
    picks = rng.integers(0, len(x), (RESAMPLES, len(x)))
    picks = picks[np.ptp(picks, axis=1) > 0]
    spread = x[picks] - x[picks].mean(axis=1, keepdims=True)
    return np.quantile(-(spread * y[picks]).sum(axis=1) / (spread**2).sum(axis=1), [0.025, 0.975])


def box_fits(sizes: ArrayLike, counts: ArrayLike, seed: int = 0) -> Measured:
    """Fit log N_B on log l_B with one line and with two.

    `fractal` means that a power law beats an exponential by AIC. `two_regimes` means that two lines beat
    one by more than 10, and beat an exponential and a truncated power law too.
    """
    size, y = np.asarray(sizes, float), np.log(np.asarray(counts, float))
    x, n, rng, result = np.log(size), len(size), np.random.default_rng(seed), Measured()

    def too_few(needed: int) -> str:
        return f"It needs {needed} box sizes with differing counts, so a diameter of {needed + 1}. There are {n}."

    if n < 3 or not np.ptp(y):
        return result.lacks((*_SINGLE, *_RIVALS, *_PIECEWISE), too_few(3))
    single = _fit(y, x)
    found = single.dimension, *_interval(x, y, rng), 1 - single.residual / (n * y.var())
    result.put(**dict(zip(_SINGLE, found, strict=True)))
    if n < 4:
        return result.lacks((*_RIVALS, *_PIECEWISE), too_few(4))
    power, exponential = _aic(single.residual, n, 2), _aic(_fit(y, size).residual, n, 2)
    result.put(box_aic_power_law=power, box_aic_exponential=exponential, fractal=power < exponential)
    if n < 6:
        return result.lacks(_PIECEWISE, too_few(6))
    splits = {cut: (_fit(y[:cut], x[:cut]), _fit(y[cut:], x[cut:])) for cut in range(3, n - 2)}
    cut = min(splits, key=lambda cut: round(splits[cut][0].residual + splits[cut][1].residual, 12))
    near, far = splits[cut]
    piecewise, truncated = _aic(near.residual + far.residual, n, 5), _aic(_fit(y, x, size).residual, n, 3)
    accepted = power - piecewise > 10 and piecewise < min(exponential, truncated)
    local = int(size[cut - 1]), near.dimension, *_interval(x[:cut], y[:cut], rng)
    rest = far.dimension, power - piecewise, piecewise, truncated, accepted
    return result.put(**dict(zip(_PIECEWISE, (*local, *rest), strict=True)))
