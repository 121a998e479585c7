"""The figures of the effective network."""

import numpy as np
import pandas as pd

from llm_connectome.report.by_depth import over_null
from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.depth import ByDepth, titled
from llm_connectome.report.panels import HeatMap
from llm_connectome.report.runs import OWN, RunResults
from llm_connectome.schema.networks import DRIVES, VIRTUAL
from llm_connectome.schema.results import LESION
from llm_connectome.schema.scoreboard import BY_LAYER, HALVES, SCORED, figure_name

_SCORES = {
    "confirmed": ("Edges that lesions confirm", "share of edges"),
    "top10": ("Largest effects that are edges", "share of a source's 10 largest"),
    "correlation": ("Strength against effect", "rank correlation"),
}


def _supplied(run: RunResults, sign: int) -> pd.DataFrame:
    """Source layers by target layers: the summed share of one sign, as a mean over the targets' firings."""
    table = pd.DataFrame(np.nan, run.layers[:-1], run.layers[1:])
    fired = {layer: run.folder.fired(layer) for layer in run.layers}
    for layer in run.layers[:-1]:
        for later, edges in run.folder.edges(DRIVES, layer).to_pandas().groupby("target_layer"):
            table.loc[layer, later] = (
                (sign * edges["share"]).clip(lower=0) @ fired[later][edges["target"]] / fired[later].sum()
            )
    return table


@chart("Where each layer's input comes from")
def layer_inputs(runs: list[RunResults]) -> Parts:
    """A cell is the share of a typical firing's activation that the features of an earlier layer supply directly, over
    the DRIVES edges. Shares need not add up to 1: the token itself, attention, the skip and the error supply the rest,
    and a feature must first overcome its bias."""
    for run in runs:
        if gap := run.lacks(DRIVES):
            yield gap
            continue
        tables = {"Excitation": _supplied(run, 1), "Inhibition": _supplied(run, -1)}
        if tables["Excitation"].isna().all(axis=None):
            yield f"{run.name} has no DRIVES edge."
            continue
        top, labels = max(table.max(axis=None) for table in tables.values()), ("to layer", "from layer", "share")
        yield from (HeatMap(titled(runs, run, title), table, "share", labels, top) for title, table in tables.items())


@chart("Coupling on the effective network")
def effective_coupling(runs: list[RunResults]) -> Parts:
    """The paper's concentration_80, of the virtual weights (FEEDS), beside the same of what a supernode really supplies
    to the next layer (DRIVES). Low is focused. Dashed lines shuffle the supernodes' members."""
    for run in runs:
        if gap := run.lacks(DRIVES):
            yield gap
            continue
        raw = ByDepth([run], titled(runs, run, "Coupling trajectory"), "concentration_80", between=True, reference=0)
        ratio = ByDepth([run], titled(runs, run, "The same, over its null"), "ratio", between=True, reference=1)
        for look, (label, network) in enumerate({"FEEDS": OWN, "DRIVES": DRIVES.name}.items()):
            raw.metric(run, "concentration_80", label, look, network, "shuffled")
            ratio.add(run, label, over_null(run, "concentration_80", network), look)
        yield from (*raw.parts(), *ratio.parts())


@chart("How far to trust the edges")
def scoreboard(runs: list[RunResults]) -> Parts:
    """Features drawn at random are lesioned one at a time, on held-out text. An edge is confirmed when its target moves
    the way that it says. “halves” scores one half of the text against the other, so it shows what noise alone costs.
    Shading is a 95% interval over the lesioned features."""
    study, lines = LESION + BY_LAYER, {network.table: network.relationship for network in SCORED} | {HALVES: HALVES}
    for run in runs:
        if not run.values("sources", study):
            remedy = f"“connectome lesion {run.name} --only edges” makes it."
            yield f"{run.name} has no scoreboard. {run.manifest.cannot_have.get(VIRTUAL.name, remedy)}"
            continue
        for measure, (title, y_label) in _SCORES.items():
            panel = ByDepth([run], titled(runs, run, title), y_label, reference=0)
            for look, (network, label) in enumerate(lines.items()):
                if run.values(name := figure_name(network, measure), study):
                    panel.metric(run, name, label, look, study)
            yield from panel.parts()
