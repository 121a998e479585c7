"""The paper's figures and findings for your own runs. docs/report.md lists them.

Each figure is a function of run names that reads stored results, and returns a `Chart`:

    from llm_connectome import report
    report.topology("pythia", "gpt2").save("topology.pdf")
"""

from llm_connectome.report.by_depth import (
    box_exponents,
    coupling,
    degrees,
    heat_peaks,
    robustness,
    spectrum,
    structure_function,
    supernode_counts,
    topology,
    trust,
    z_scores,
)
from llm_connectome.report.charts import Chart
from llm_connectome.report.clouds import hub_clouds, supernode_clouds, word_cloud
from llm_connectome.report.curves import box_curves, heat_curves, percolation
from llm_connectome.report.effective import effective_coupling, layer_inputs, scoreboard
from llm_connectome.report.lesion_figure import lesions
from llm_connectome.report.other_runs import shared, twins
from llm_connectome.report.still_map import supernode_map
from llm_connectome.report.tables import comparison, findings, ranges

__all__ = [
    "Chart",
    "box_curves",
    "box_exponents",
    "comparison",
    "coupling",
    "degrees",
    "effective_coupling",
    "findings",
    "heat_curves",
    "heat_peaks",
    "hub_clouds",
    "layer_inputs",
    "lesions",
    "percolation",
    "ranges",
    "robustness",
    "scoreboard",
    "shared",
    "spectrum",
    "structure_function",
    "supernode_clouds",
    "supernode_counts",
    "supernode_map",
    "topology",
    "trust",
    "twins",
    "word_cloud",
    "z_scores",
]
