"""The report as one page that needs no network."""

import base64
import gzip
import hashlib
import json
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2

from llm_connectome import report
from llm_connectome.console import progress
from llm_connectome.report import tables
from llm_connectome.report.atlas import atlas_data
from llm_connectome.report.charts import Chart, ChartOf, picture
from llm_connectome.report.claims import CLAIMS
from llm_connectome.report.clouds import Cloud
from llm_connectome.report.controls import controlled
from llm_connectome.report.panels import Panel
from llm_connectome.report.rules import BY_LAYER, Finding
from llm_connectome.report.runs import NOT_ANALYSED, RunResults

SIGNATURE = '<meta name="generator" content="llm-connectome report">'
SECTIONS: dict[str, tuple[ChartOf, ...]] = {
    "Trust": (report.trust,),
    "Controls": (report.twins, report.shared),
    "Topology": (report.topology, report.degrees, report.percolation),
    "Scales": (report.box_curves, report.box_exponents, report.heat_curves, report.heat_peaks, report.supernode_counts),
    "Coupling": (report.structure_function, report.coupling),
    "Drive": (report.layer_inputs, report.effective_coupling),
    "Lesions": (report.scoreboard, report.lesions),
    "Meaning": (report.hub_clouds, report.supernode_clouds),
    "Robustness": (report.robustness, report.spectrum, report.z_scores),
}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _image(panel: Panel) -> str:
    """Each panel is an image of its own, so that they rearrange on a narrow screen instead of shrinking."""
    format_, kind = ("png", "png") if isinstance(panel, Cloud) else ("svg", "svg+xml")
    return f"data:image/{kind};base64,{_base64(picture([panel], format_))}"


def _summary(run: RunResults, findings: list[Finding], lacks_figures: bool) -> dict[str, Any]:
    tally, settings = Counter(found.verdict for found in findings), run.manifest.settings
    return {
        "run": run,
        "model": tables.place(settings.model),
        "text": tables.place(settings.corpus),
        "unjudged": tally.pop("not analysed", 0),
        "tally": tally,
        "lacks_figures": lacks_figures,
        "differences": tables.differences(run),
    }


def render(runs: list[RunResults]) -> str:
    assets = {file.name: file.read_text("utf-8") for file in (files(report) / "assets").iterdir()}
    sections: dict[str, list[tuple[Chart, list[str]]]] = {}
    lacking = set[str]()
    with progress("Drawing", sum(map(len, SECTIONS.values()))) as advance:
        for title, makers in SECTIONS.items():
            for chart in (make(*runs) for make in makers):
                gaps = [gap for gap in chart.gaps if not gap.endswith(NOT_ANALYSED)]  # The page says that once.
                lacking |= {gap.partition(" has no ")[0] for gap in chart.gaps if gap not in gaps}
                if chart.panels or gaps:
                    sections.setdefault(title, []).append((replace(chart, gaps=gaps), list(map(_image, chart.panels))))
                advance(1)
    findings = [(claim, [claim.judge(run) for run in runs]) for claim in CLAIMS]
    summaries = [_summary(run, [own[n] for _, own in findings], run.name in lacking) for n, run in enumerate(runs)]
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(assets["page.html"])
    return template.render(
        signature=SIGNATURE,
        runs=runs,
        findings=[(claim, own) for claim, own in findings if any(found.verdict != "not analysed" for found in own)],
        summaries=summaries,
        controlled=controlled,
        by_layer=BY_LAYER,
        sections=sections,
        departures=tables.departures(runs),
        comparison=tables.comparison(*runs),
        ranges=tables.ranges(*runs),
        own_lesions=tables.own_lesions(runs),
        scores=tables.scores(runs),
        atlas=_base64(gzip.compress(json.dumps(atlas_data(runs), separators=(",", ":")).encode(), 6, mtime=0)),
        style=assets["page.css"],
        script=assets["atlas.js"],
        script_hash=_base64(hashlib.sha256(assets["atlas.js"].encode()).digest()),
        version=version("llm-connectome"),
    )
