"""The one shape that the results of every analysis have."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

Value = bool | int | float | None
LESION = "lesion_"
"""The results of a lesion study are stored as the network of this prefix and its name."""
MARGIN = "_margin"
"""A value of this suffix is half the width of another's 95% interval."""
NULL_SHUFFLES = 50
"""Of supernode membership, for the null of concentration_80."""
OMEGA_MIN_DEGREE = 4
NO_OMEGA = f"Below a mean degree of {OMEGA_MIN_DEGREE}, the lattice that ω compares with has too few triangles."
_DIGITS = 10
"""Significant digits kept. Those beyond can depend on how many threads a sum was split over."""


def _clean(value: Any) -> Value:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None
    return value  # type: ignore[no-any-return]


class Null(BaseModel):
    """A metric on graphs that are made to lack the structure in question."""

    mean: float
    sd: float | None
    """None for a control, which is one graph."""
    z: float | None
    """None where the deviation is 0."""
    count: int

    @staticmethod
    def of(observed: Value, samples: Iterable[Value]) -> Null | None:
        values = np.array([sample for sample in samples if sample is not None], float)
        if not len(values):
            return None
        if len(values) == 1:
            return Null(mean=values[0], sd=None, z=None, count=1)
        sd = values.std(ddof=1) if np.ptp(values) else 0.0
        z = (observed - values.mean()) / sd if sd and observed is not None else None
        return Null(mean=_clean(values.mean()), sd=_clean(sd), z=_clean(z), count=len(values))


class Curve(BaseModel):
    x: list[float]
    y: list[float]


class Measured(BaseModel):
    """Named numbers and curves. A number that a graph does not define is None, and has a reason."""

    values: dict[str, Value] = {}
    reasons: dict[str, str] = {}
    nulls: dict[str, dict[str, Null]] = {}
    """By the kind of null, then by metric."""
    curves: dict[str, Curve] = {}
    """A null's curve is named after both, as in "configuration/heat_capacity"."""

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def put(self, reason: str = "It is not defined for this graph.", /, **values: Any) -> Self:
        """Store values. One that is None or not finite gets the reason."""
        for name, value in values.items():
            self.values[name] = _clean(value)
            self.reasons.pop(name, None)
            if self.values[name] is None:
                self.reasons[name] = reason
        return self

    def lacks(self, names: Iterable[str], reason: str) -> Self:
        return self.put(reason, **dict.fromkeys(names))

    def draw(self, name: str, x: Iterable[float], y: Iterable[float]) -> Self:
        self.curves[name] = Curve(x=list(map(_clean, x)), y=list(map(_clean, y)))
        return self

    def compare(self, kind: str, samples: Iterable[Mapping[str, Value]]) -> Self:
        """Record the values that null graphs of a kind have."""
        samples = list(samples)
        nulls = {name: Null.of(value, (s.get(name) for s in samples)) for name, value in self.values.items()}
        self.nulls.setdefault(kind, {}).update({name: null for name, null in nulls.items() if null})
        return self

    def controlled_by(self, kind: str, control: Measured) -> Self:
        self.curves |= {f"{kind}/{name}": curve for name, curve in control.curves.items()}
        return self.compare(kind, [control.values])

    def with_intervals(self) -> Self:
        """Give each value that has a margin its `_low` and `_high`."""
        for name, value in list(self.values.items()):
            if value is not None and (margin := self.values.get(name + MARGIN)) is not None:
                self.put(**{f"{name}_low": value - margin, f"{name}_high": value + margin})
        return self

    def merge(self, other: Measured) -> Self:
        self.values |= other.values
        self.reasons |= other.reasons
        self.curves |= other.curves
        for kind, nulls in other.nulls.items():
            self.nulls.setdefault(kind, {}).update(nulls)
        return self


def estimates(result: Measured) -> list[dict[str, Any]]:
    """A row a value, with its `_low` and `_high` beside it, and the mean of its null."""
    nulls = {name: null.mean for kind in result.nulls.values() for name, null in kind.items()}
    return [
        {"name": name, "value": value}
        | {end: result.values.get(f"{name}_{end}") for end in ("low", "high")}
        | {"null": nulls.get(name), "reason": result.reasons.get(name)}
        for name, value in result.values.items()
        if not name.endswith(("_low", "_high"))
    ]


def lesion_figures(results: Mapping[tuple[int, str], Measured]) -> list[dict[str, Any]]:
    """The `estimates` of every lesion study among a run's results, each with its study and layer."""
    studies = ((layer, name, found) for (layer, name), found in results.items() if name.startswith(LESION))
    return [
        {"study": name.removeprefix(LESION), "layer": layer, **row}
        for layer, name, found in studies
        for row in estimates(found)
    ]


class StoredResult(BaseModel):
    """One method on one network of one layer, as the run folder keeps it."""

    layer: int
    network: str
    method: str
    settings: dict[str, Value]
    """Those that the result depends on, such as the seed and the number of nulls."""
    result: Measured
