"""Panels with depth along x: the layer for one run, and the relative depth for several."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from llm_connectome.report.panels import COLOURS, MARKERS, Lines, Panel, Series
from llm_connectome.report.runs import OWN, RunResults

_NULL_NAMES = {"configuration": "rewired", "erdos_renyi": "random"}


class ByDepth:
    """`between` puts each value halfway to the next layer."""

    def __init__(self, runs: list[RunResults], title: str, y_label: str, between: bool = False, **options: Any) -> None:
        self._runs, self._shift, self._gaps = runs, 0.5 * between, list[str]()
        if len(runs) == 1:
            ends = runs[0].layers[0] - 0.4, runs[0].layers[-1] + 0.4
            self._lines = Lines(title, "layer (to the next)" if between else "layer", y_label, x_range=ends, **options)
        else:
            self._lines = Lines(title, "relative depth", y_label, x_range=(-0.04, 1.04), **options)

    def add(self, run: RunResults, label: str, values: Mapping[int, float], look: int, **more: Any) -> None:
        if values:
            x = [layer + self._shift for layer in values]
            x = x if len(self._runs) == 1 else list(map(run.depth, x))
            y = np.array(list(values.values()), float)
            self._lines.series.append(Series(label, x, y, COLOURS[look], marker=MARKERS[look], **more))

    def metric(
        self, run: RunResults, name: str, label: str, look: int, network: str = OWN, null: str | None = None
    ) -> None:
        """With its interval where it has one, and its null's mean ± 2 standard deviations."""
        if not (values := run.values(name, network)):
            self._gaps.append(f"{run.name} has no {name}: {run.why_no(name, network)}")
            return
        low, high = ([run.values(f"{name}_{end}", network).get(n, np.nan) for n in values] for end in ("low", "high"))
        self.add(run, label, values, look, **({"low": low, "high": high} if np.isfinite(low).any() else {}))
        if null and (nulls := run.nulls(name, null, network)):
            mean, sd = np.array([(own.mean, own.sd or 0) for own in nulls.values()]).T
            label = f"{label}, {_NULL_NAMES.get(null, null)}"
            self.add(
                run,
                label,
                dict(zip(nulls, mean, strict=True)),
                look,
                style="null",
                low=mean - 2 * sd,
                high=mean + 2 * sd,
            )

    def parts(self) -> Iterator[Panel | str]:
        if self._lines.series:
            yield self._lines
        yield from self._gaps


def titled(runs: list[RunResults], run: RunResults, title: str) -> str:
    """For a panel that shows one of the runs."""
    return title if len(runs) == 1 else f"{title}\n{run.name}"


def metric_panel(
    runs: list[RunResults],
    name: str,
    title: str,
    y_label: str,
    null: str | None = None,
    network: str = OWN,
    **options: Any,
) -> Iterator[Panel | str]:
    """One metric, with a line a run."""
    panel = ByDepth(runs, title, y_label, **options)
    for look, run in enumerate(runs):
        panel.metric(run, name, run.name, look, network, null)
    return panel.parts()
