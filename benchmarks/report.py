"""The report of a run of the paper's 1B size, from stored results."""

from benchmarks import large_run
from benchmarks.harness import command, scratch_home
from benchmarks.synthetic import heavy_tailed
from llm_connectome import analysis, coactivation_edges
from llm_connectome.analysis.graphs import from_edges
from llm_connectome.schema.results import StoredResult
from llm_connectome.store.home import Home
from llm_connectome.store.results import write_result
from llm_connectome.survey.stored_run import COACTIVATION_ROBUSTNESS, ROBUSTNESS


def add_results(run):
    """Every layer gets those of one small graph, which have as many points as any."""
    edges = coactivation_edges(heavy_tailed(20_000, 1000, 10), 0.004)
    graph = analysis.largest_component(from_edges(1000, edges["source"].to_numpy(), edges["target"].to_numpy()))
    found, dense = analysis.topology(graph, nulls=3), graph.get_adjacency_sparse().toarray()
    for method in analysis.percolation, analysis.box_covering, analysis.heat_capacity:
        found.merge(method(graph).controlled_by("configuration", method(analysis.configuration(graph))))
    found.merge(analysis.weighted_spectrum(dense)).merge(analysis.structure_function(dense, dense @ dense))
    found.merge(analysis.concentration_80(run.table(0, "feeds").to_pandas(), run.membership(0), run.membership(1)))
    for layer in run.manifest.layers:
        for check in "", *(f"_{name}" for name in ROBUSTNESS | COACTIVATION_ROBUSTNESS):
            where = {"layer": layer, "network": f"coactivation{check}", "method": "topology"}
            write_result(run, StoredResult(**where, settings={}, result=found))


def measure(folder):
    add_results(large_run.build(Home(), "large"))
    seconds, peak, _ = command("report", "large", "--stored", "-o", page := folder / "report.html")
    print(
        f"the report of 26 layers: {seconds:.0f} s, {page.stat().st_size / 1e6:.1f} MB, peak {peak:.2f} GB", flush=True
    )


def main():
    with scratch_home() as folder:
        measure(folder)
