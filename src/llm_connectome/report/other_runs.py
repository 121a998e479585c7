"""The figures of a run beside its twins, and beside the runs that it was compared with."""

from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.depth import ByDepth, titled
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.networks import networks_of

_BESIDE_TWINS = {
    "omega": ("Small-world index", "ω"),
    "clustering": ("Clustering", "C"),
    "modularity": ("Modularity", "Q at γ = 1"),
    "degree_skew": ("Degree skewness", "skewness"),
    "enrichment_01": ("Enrichment of the top 0.1%", "enrichment"),
    "fvu": ("Dictionary error", "FVU"),
}
_SHARED = {
    "Features with a match": {
        "matched": "matched",
        "matched_by_token": "by the token alone",
        "matched_null": "by chance",
    },
    "Overlap of supernodes": {"overlap": "overlap", "overlap_null": "shuffled"},
    "Edges that both runs have": {f"{own.name}_kept": own.relationship for own in networks_of("Feature")},
}


@chart("The run beside its twins")
def twins(runs: list[RunResults]) -> Parts:
    """The reseeded twin has the same model, and a dictionary from another seed. The untrained twin has random
    weights. A figure reflects what the model has learned only where the first stays near the run and the second does
    not."""
    for run in (run for run in runs if run.twins):
        for name, (title, y_label) in _BESIDE_TWINS.items():
            panel = ByDepth([run], titled(runs, run, title), y_label)
            for look, own in enumerate([run, *run.twins.values()]):
                panel.metric(own, name, own.name, look)
            yield from panel.parts()


@chart("What other runs share")
def shared(runs: list[RunResults]) -> Parts:
    """A feature has a match where one of the other run's correlates with it at 0.5 or more. “By the token alone” is
    what remains when the other run's activations are shuffled among the occurrences of each token. A supernode's
    overlap is the Jaccard index of its shared members with those of its best match."""
    for run in runs:
        for other, found in run.comparisons.items():
            summary = found.own.summary.set_index("layer")
            for title, series in _SHARED.items():
                panel = ByDepth([run], f"{title}\n{run.name} in {other}", "share", reference=0)
                for look, (name, label) in enumerate(series.items()):
                    panel.add(run, label, summary[name].dropna().to_dict(), look)
                yield from panel.parts()
