"""Power law against lognormal, for whole numbers (Clauset, Shalizi and Newman 2009).

The `powerlaw` package is only a test oracle here: by default it passes over every x_min whose α is
above 3, and it finds no lognormal fit for narrow distributions such as the nulls'.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured

_MIN_TAIL, _MIN_DISTINCT = 10, 3
_MAX_ALPHA = 60
_NAMES = (
    *("power_law_alpha", "power_law_xmin", "power_law_tail", "power_law_ks"),
    *("lognormal_mu", "lognormal_sigma", "power_law_ratio", "power_law_p"),
)


class _PowerLaw(NamedTuple):
    ks: float
    start: int
    alpha: float


def degree_fits(degrees: ArrayLike) -> Measured:
    """Fit both above the x_min of least Kolmogorov–Smirnov distance.

    `power_law_ratio` is the log-likelihood ratio over its standard error. Above 0 it favours the power
    law, and `power_law_p` is the two-sided p-value of its sign.
    """
    x = np.asarray(degrees)
    values, counts = np.unique(x[x > 0].astype(float), return_counts=True)
    return _fits(tuple(values), tuple(counts)).model_copy(deep=True)


@lru_cache(8)
def _fits(distinct: tuple[float, ...], nodes: tuple[int, ...]) -> Measured:
    """It is remembered, since a graph's configuration nulls have its degrees."""
    values, counts = np.array(distinct), np.array(nodes)
    starts = [i for i in range(len(values) - _MIN_DISTINCT + 1) if counts[i:].sum() >= _MIN_TAIL]
    fits = [fit for start in starts if (fit := _power_law(values, counts, start)).alpha < _MAX_ALPHA - 0.01]
    if not fits:
        return Measured().lacks(
            _NAMES, f"A fit needs a tail of {_MIN_TAIL} nodes with {_MIN_DISTINCT} different degrees."
        )
    ks, start, alpha = min(fits)
    values, counts = values[start:], counts[start:]
    tail = counts.sum()
    mean = np.average(np.log(values), weights=counts)
    spread = np.sqrt(np.average((np.log(values) - mean) ** 2, weights=counts))
    lognormal = optimize.minimize(
        lambda p: -counts @ _lognormal(values, p[0], np.exp(p[1])),
        [mean, np.log(spread)],
        method="Nelder-Mead",
        bounds=[(-1000, 30), (-6, 4)],
        options={"xatol": 1e-6, "fatol": 1e-9, "maxiter": 2000},
    ).x
    mu, sigma = lognormal[0], np.exp(lognormal[1])
    gain = -alpha * np.log(values) - np.log(special.zeta(alpha, values[0])) - _lognormal(values, mu, sigma)
    ratio = counts @ gain / np.sqrt(counts @ (gain - counts @ gain / tail) ** 2)
    found = alpha, int(values[0]), tail, ks, mu, sigma, ratio, special.erfc(abs(ratio) / np.sqrt(2))
    return Measured().put(**dict(zip(_NAMES, found, strict=True)))


def _power_law(values: Array, counts: Array, start: int) -> _PowerLaw:
    values, counts = values[start:], counts[start:]
    mean_log = np.average(np.log(values), weights=counts)
    # Beyond this α, x_min^−α underflows.
    bounds = 1.0001, min(_MAX_ALPHA, 700 / np.log(values[0] + 1))
    alpha = optimize.minimize_scalar(lambda a: a * mean_log + np.log(special.zeta(a, values[0])), bounds=bounds).x
    below, up_to = (1 - special.zeta(alpha, values + step) / special.zeta(alpha, values[0]) for step in (0, 1))
    seen = counts.cumsum() / counts.sum()
    return _PowerLaw(max(abs(seen - up_to).max(), abs(seen - counts / counts.sum() - below).max()), start, alpha)


def _lognormal(values: Array, mu: float, sigma: float) -> Array:
    """The log-probabilities of a lognormal that is rounded to whole numbers and cut below values[0]."""
    low, high = (special.log_ndtr((mu - np.log(values + step)) / sigma) for step in (-0.5, 0.5))
    return np.asarray(low + np.log(np.maximum(-np.expm1(high - low), 1e-300)) - low[0])
