"""Bootstrap intervals."""

import numpy as np
from numpy.typing import ArrayLike

from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured

RESAMPLES = 1000


def resamples(units: int, rng: np.random.Generator) -> Array:
    """How often each unit is drawn in each resample. The first row is the sample itself."""
    return np.vstack([np.ones(units, np.int64), rng.multinomial(units, np.full(units, 1 / units), RESAMPLES)])


def estimate(result: Measured, name: str, values: ArrayLike, units: int) -> None:
    """Store a statistic, the first of `values`, and the middle 95% of its resamples as `_low` and `_high`."""
    value, *rest = np.asarray(values, float)
    defined = np.array(rest)[np.isfinite(rest)]
    known = units > 1 and np.isfinite(value) and len(defined) > len(rest) / 2
    low, high = np.quantile(defined, [0.025, 0.975]) if known else (None, None)
    result.put("The lesions changed too little to define it.", **{name: value})
    result.put("There is too little to resample.", **{f"{name}_low": low, f"{name}_high": high})
