"""The figures of metrics by depth."""

import numpy as np
import pandas as pd

from llm_connectome.analysis.mantel import TOP_SHARES
from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.curves import coupling_curves, degree_curves
from llm_connectome.report.depth import ByDepth, metric_panel, titled
from llm_connectome.report.panels import COLOURS, MARKERS, HeatMap, Lines, Series
from llm_connectome.report.runs import OWN, RunResults

_DENSITIES = {"½ ×": f"{OWN}_half", "1 ×": OWN, "2 ×": f"{OWN}_twice"}
_FVUS = {"fvu": "all", "fvu_typical": "typical", "fvu_without_features": "without features"}
_CHECKS = {"5 ×": f"{OWN}_five_times", "|r| ≥ 0.15": f"{OWN}_threshold", "token-only": f"{OWN}_token_only"}


def over_null(run: RunResults, name: str, network: str = OWN) -> dict[int, float]:
    values = run.values(name, network)
    return {n: values[n] / null.mean for n, null in run.nulls(name, "shuffled", network).items() if null.mean}


@chart("How far to trust the rest")
def trust(runs: list[RunResults]) -> Parts:
    """L0 is the number of features that fire on a token. FVU is the share of its target's variance that the
    dictionary misses, and so the connectome too. Reliability is the share of edges that both halves of the
    text agree on: a low one calls for more tokens. FVU flatters where a few huge tokens hold most of the variance, so
    “typical” leaves out the largest 1%. The graph describes only the gap between “without features” and “all”."""
    for run in runs:
        if silent := [str(layer) for layer in run.layers if not run.folder.layer(layer).edges]:
            yield f"{run.name} has no edges in layer {', '.join(silent)}."
    yield from metric_panel(runs, "l0", "Sparsity", "L0, features a token", reference=0)
    for run in runs:
        panel = ByDepth([run], titled(runs, run, "Dictionary error"), "FVU", reference=0)
        for look, (name, label) in enumerate(_FVUS.items()):
            panel.add(run, label, run.values(name), look)
        yield from panel.parts()
    yield from metric_panel(runs, "reliability", "Split-half reliability", "share of edges in both", reference=1)


@chart("Topology by depth", "Figure 1")
def topology(runs: list[RunResults]) -> Parts:
    """Each layer's co-activation graph, on its largest component. Dashed lines are rewired graphs with the
    same degrees, shaded to ±2 standard deviations. The shading of a solid line is its 95% interval from resampling the
    documents. ω near 0 is a small world, near 1 a random graph, and
    near −1 a lattice."""
    yield from metric_panel(runs, "clustering", "Clustering", "C", "configuration")
    yield from metric_panel(runs, "path_length", "Path length", "L, steps", "configuration")
    yield from metric_panel(runs, "omega", "Small-world index", "ω", "configuration", reference=0)
    yield from metric_panel(runs, "modularity", "Modularity", "Q at γ = 1", "configuration")
    yield from metric_panel(runs, "assortativity", "Degree assortativity", "r", "configuration")
    yield from metric_panel(runs, "rich_club_normalised", "Rich club", "density over the rewired one", reference=1)


@chart("Degrees", "Figure 9a")
def degrees(runs: list[RunResults]) -> Parts:
    """Dashed lines are random graphs with as many nodes and edges. A heavy tail lies far above them."""
    yield from metric_panel(runs, "degree_skew", "Degree skewness", "skewness", "erdos_renyi")
    yield from metric_panel(runs, "max_degree", "Largest degree", "edges", "erdos_renyi")
    yield from degree_curves(runs)


@chart("Box-covering exponents", "Figure 3")
def box_exponents(runs: list[RunResults]) -> Parts:
    """The slope of one line through all box counts is the primary estimate. The local exponent is that of the
    first of two lines, and is drawn whether or not two lines are accepted. Shading is a 95% interval."""
    yield from metric_panel(runs, "box_dimension", "Fractal dimension, one line", "dimension")
    yield from metric_panel(runs, "box_local_dimension", "Local exponent, two lines", "dimension below the crossover")
    panel = ByDepth(runs, "Crossover length", "steps", reference=0)
    for look, run in enumerate(runs):
        panel.metric(run, "box_crossover", run.name, look)
        panel.add(run, f"{run.name}, community diameter", run.values("community_diameter"), look, style="null")
    yield from panel.parts()


@chart("Heat-capacity peaks", "Figure 4")
def heat_peaks(runs: list[RunResults]) -> Parts:
    """The highest peak of each layer's curve, and the number of peaks. Dashed lines are one rewired graph."""
    yield from metric_panel(runs, "heat_peak_tau", "Peak position", "τ", "configuration", log="y")
    yield from metric_panel(runs, "heat_peak_height", "Peak height", "C(τ)", "configuration")
    yield from metric_panel(runs, "heat_peak_fwhm", "Peak width", "FWHM, decades of τ", "configuration")
    yield from metric_panel(runs, "heat_peaks", "Number of peaks", "peaks", "configuration", reference=0)


@chart("Supernodes by depth", "Figure 10b")
def supernode_counts(runs: list[RunResults]) -> Parts:
    """Compression is the features of the largest component over its supernodes. The paper seems to have capped
    its graphs at 8,000 nodes, so compare its compression of 10 to 62, and not its counts."""
    yield from metric_panel(runs, "supernodes", "Supernodes", "count", reference=0)
    yield from metric_panel(runs, "compression", "Compression", "features a supernode", reference=0)


@chart("Structure and function", "Figure 5")
def structure_function(runs: list[RunResults]) -> Parts:
    """Structure is |decoder cosine| within a layer, and the virtual weight across two. Function is |Pearson|.
    Enrichment is the mean function of the structurally strongest pairs over that of all, so chance is 1. It is
    the mean over layers, shaded from the lowest to the highest."""
    yield from metric_panel(runs, "mantel", "Over all pairs", "Mantel r", "permutation", reference=0)
    for name, title in ("enrichment", "Enrichment within a layer"), ("cross_enrichment", "Enrichment across layers"):
        panel = Lines(title, "strongest pairs, %", "enrichment", log="xy", reference=1)
        for look, run in enumerate(runs):
            found = {100 * share: list(run.values(f"{name}_{key}").values()) for key, share in TOP_SHARES.items()}
            if found := {share: values for share, values in found.items() if values}:
                mean, low, high = ([f(values) for values in found.values()] for f in (np.mean, np.min, np.max))
                panel.series.append(
                    Series(run.name, list(found), mean, COLOURS[look], "values", low, high, MARKERS[look])
                )
            else:
                yield f"{run.name} has no {name}: {run.why_no(f'{name}_10')}"
        yield from [panel] if panel.series else []


@chart("Coupling across layers", "Figure 6")
def coupling(runs: list[RunResults]) -> Parts:
    """concentration_80 is the share of the next layer's supernodes that hold 80% of a supernode's virtual weight:
    low is focused, and high is broadcast. It moves with the supernodes' sizes, so read it beside the dashed null,
    which shuffles their members."""
    yield from metric_panel(
        runs, "concentration_80", "Coupling trajectory", "concentration_80", "shuffled", between=True
    )
    panel = ByDepth(runs, "The same, over its null", "ratio", between=True, reference=1)
    for look, run in enumerate(runs):
        panel.add(run, run.name, over_null(run, "concentration_80"), look)
    yield from panel.parts()
    yield from coupling_curves(runs)


@chart("Robustness to density", "Figure 8a")
def robustness(runs: list[RunResults]) -> Parts:
    """The graph at multiples of the run's density, and at a fixed threshold. The token-only graph keeps what the
    token alone explains: what the run's own (1 ×) has beyond it is due to context."""
    for run in runs:
        for name, title, y_label in ("modularity", "Modularity", "Q"), ("omega", "Small-world index", "ω"):
            panel = ByDepth([run], titled(runs, run, title), y_label)
            for look, (label, network) in enumerate((_DENSITIES | _CHECKS).items()):
                panel.add(run, label, run.values(name, network), look)
            yield from panel.parts()
        for label, network in (_DENSITIES | _CHECKS).items():
            if not run.values("modularity", network):
                yield f"{run.name} has no {label} graph: {run.why_no('overlap', network)}"


@chart("Threshold-free spectrum", "Figure 8b")
def spectrum(runs: list[RunResults]) -> Parts:
    """Of the normalised Laplacian of the whole |Pearson| matrix. A low λ₂ means that it splits easily."""
    yield from metric_panel(runs, "fiedler", "Fiedler value", "λ₂")
    yield from metric_panel(runs, "spectral_gap", "Spectral gap", "λ₂ / largest λ")


@chart("Significance against rewired graphs", "Figure 9b")
def z_scores(runs: list[RunResults]) -> Parts:
    """Clustering (C) and modularity (Q) in standard deviations above graphs with the same degrees. Features that
    share a token form cliques, so large values are to be expected. A white cell is not defined."""
    for run in runs:
        rows = {
            f"{letter}, {label}": {layer: null.z for layer, null in run.nulls(name, "configuration", network).items()}
            for letter, name in (("C", "clustering"), ("Q", "modularity"))
            for label, network in _DENSITIES.items()
        }
        table = pd.DataFrame(list(rows.values()), list(rows), run.layers, float)
        if table.notna().any(axis=None):
            yield HeatMap(titled(runs, run, "z-scores"), table)
        else:
            yield f"{run.name} has no z-scores: they need a topology with two nulls or more."
