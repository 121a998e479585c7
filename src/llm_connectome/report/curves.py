"""The figures of whole curves, with a panel a run."""

from collections.abc import Mapping

import numpy as np

from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.depth import titled
from llm_connectome.report.panels import COLOURS, GREY, Lines, Series, Style, layer_colour
from llm_connectome.report.runs import RunResults, spread
from llm_connectome.schema.results import Curve

_ATTACKS = {"random": COLOURS[2], "degree": COLOURS[0], "betweenness": COLOURS[1]}


def _by_layer(run: RunResults, curves: Mapping[int, Curve]) -> list[Series]:
    depth = run.manifest.depth
    return [Series(f"layer {n}", c.x, c.y, layer_colour(n, depth), "curve", in_legend=False) for n, c in curves.items()]


@chart("Percolation", "Figure 2")
def percolation(runs: list[RunResults]) -> Parts:
    """The largest component as nodes are removed at random or by importance: the mean over layers, shaded to
    ±1 standard deviation. The rewired graphs have the same degrees, so they show what degrees alone explain."""
    for run in runs:
        for prefix, title in ("", "The run's graphs"), ("configuration/", "Rewired graphs"):
            panel = Lines(titled(runs, run, title), "share of nodes removed", "largest component, share", reference=0)
            for attack, colour in _ATTACKS.items():
                if curves := list(run.curves(f"{prefix}percolation_{attack}").values()):
                    mean, sd = (f([curve.y for curve in curves], axis=0) for f in (np.mean, np.std))
                    style: Style = "null" if attack == "random" else "curve"
                    panel.series.append(
                        Series(attack, curves[0].x, mean, colour, style, (mean - sd).clip(0), mean + sd)
                    )
            yield panel if panel.series else f"{run.name} has no percolation: {run.why_no('percolation_random')}"


@chart("Box covering", "Figure 10a")
def box_curves(runs: list[RunResults]) -> Parts:
    """The boxes needed to cover a graph, for up to three layers. A fractal gives a straight line. Solid lines are
    the two-line fit, the shading is its crossover, and the dashed curve is a rewired graph."""
    for run in runs:
        if not (curves := run.curves("box_counts")):
            yield f"{run.name} has no box counts: {run.why_no('box_dimension')}"
        for layer in spread(curves, 3):
            x, y, found = np.array(curves[layer].x), np.array(curves[layer].y), run.result(layer).values
            panel = Lines(titled(runs, run, f"Layer {layer}"), "box size", "boxes", log="xy")
            panel.series.append(Series("counts", x, y, COLOURS[0], "points"))
            if control := run.curves("configuration/box_counts").get(layer):
                panel.series.append(Series("rewired", control.x, control.y, GREY, "null"))
            if crossover := found.get("box_crossover"):
                panel.band = crossover, x[x > crossover][0]
                for side, name, colour in (x <= crossover, "local", COLOURS[1]), (x > crossover, "global", COLOURS[2]):
                    dimension = found[f"box_{name}_dimension"] or 0
                    fitted = np.exp(np.log(y[side] * x[side] ** dimension).mean()) * x[side] ** -dimension
                    panel.series.append(Series(f"{name}, {dimension:.2f}", x[side], fitted, colour, "curve"))
            yield panel


@chart("Heat capacity", "Figure 11")
def heat_curves(runs: list[RunResults]) -> Parts:
    """A peak marks a scale at which the graph has structure, and a plateau would mean scale invariance. Dots are
    the peaks that were counted. A rewired graph has a peak too."""
    for run in runs:
        for prefix, title in ("", "The run's graphs"), ("configuration/", "Rewired graphs"):
            if not (series := _by_layer(run, run.curves(f"{prefix}heat_capacity"))):
                yield f"{run.name} has no heat capacity: {run.why_no('heat_peaks')}"
                continue
            for peaks in _by_layer(run, run.curves(f"{prefix}heat_peaks")):
                peaks.style, peaks.label = "points", f"{peaks.label}, peaks"
                series.append(peaks)
            yield Lines(titled(runs, run, title), "diffusion time τ", "C(τ)", series, "x", depth=run.manifest.depth)


def degree_curves(runs: list[RunResults]) -> Parts:
    for run in runs:
        tails = {n: Curve(x=c.x, y=np.cumsum(c.y[::-1])[::-1] / sum(c.y)) for n, c in run.curves("degrees").items()}
        if tails:
            labels = titled(runs, run, "Degree distribution"), "degree", "share with this degree or more"
            yield Lines(*labels, _by_layer(run, tails), "xy", depth=run.manifest.depth)


def coupling_curves(runs: list[RunResults]) -> Parts:
    for run in runs:
        curves = run.curves("coupling")
        if series := _by_layer(run, {layer: curves[layer] for layer in spread(curves, 6)}):
            labels = titled(runs, run, "Cumulative coupling"), "share of next supernodes", "share of the mass"
            yield Lines(*labels, series, "x", reference=0.8, depth=run.manifest.depth)
