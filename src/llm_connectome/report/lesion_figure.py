"""The figure of a lesion study."""

from llm_connectome.report.by_depth import over_null
from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.depth import ByDepth, titled
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.results import LESION

_RANKS = {"rank_signed": "signed", "rank_effective": "effective"}
_SIGNS = {"sign_signed": "signed", "sign_effective": "effective", "sign_chance": "chance"}
_REACH = {"concentration_80": "from effects", "weights_concentration_80": "from weights"}
# Each panel's study, title, y label, lines and reference level.
_PANELS: list[tuple[str, str, str, dict[str, str], float | None]] = [
    ("hubs", "Lesioning the hubs: loss", "rise, nats", {"loss": "hubs", "control_loss": "matched controls"}, 0),
    ("hubs", "Lesioning the hubs: KL", "KL divergence, nats", {"kl": "hubs", "control_kl": "matched controls"}, 0),
    ("hubs", "Hubs over their controls", "ratio of KL divergences", {"kl_ratio": "hubs / controls"}, 1),
    ("effects", "Effects against weights", "rank correlation", _RANKS, 0),
    ("effects", "Signs that agree", "share of edges", _SIGNS, None),
    ("effects", "Edges with no effect", "share of edges", {"zero_effects": "left out of the signs"}, 0),
    ("coupling", "Reach of the largest supernodes", "concentration_80", _REACH, 0),
]


@chart("Lesions")
def lesions(runs: list[RunResults]) -> Parts:
    """Measured by taking features out of the running model. Controls are features that fire as often and as
    strongly as the hubs. An effect is the change in a feature of the next layer. Shading is a 95% interval."""
    for run in runs:
        studied = {network.removeprefix(LESION) for _, network in run.results if network.startswith(LESION)}
        if not studied & {study for study, *_ in _PANELS}:
            yield f"{run.name} has no lesion study. “connectome lesion {run.name}” makes one."
        for study, title, y_label, lines, chance in _PANELS:
            panel = ByDepth([run], titled(runs, run, title), y_label, study != "hubs", reference=chance)
            for look, (name, label) in enumerate(lines.items() if study in studied else []):
                panel.metric(run, name, label, look, LESION + study)
            yield from panel.parts()
        panel = ByDepth([run], titled(runs, run, "Reach over its null"), "ratio", between=True, reference=1)
        for look, (name, label) in enumerate(_REACH.items()):
            panel.add(run, label, over_null(run, name, LESION + "coupling"), look)
        yield from panel.parts()
