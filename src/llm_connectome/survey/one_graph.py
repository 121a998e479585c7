"""`connectome analyze --edges`: the methods on a graph that belongs to no run."""

from pathlib import Path

import igraph as ig

from llm_connectome.analysis.graphs import largest_component
from llm_connectome.console import duration, progress, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.results import Measured
from llm_connectome.schema.settings import GRAPH_METHODS, AnalysisSettings
from llm_connectome.survey import toolbox
from llm_connectome.survey.costs import Shape
from llm_connectome.workers import Workers


def check_needs_no_run(settings: AnalysisSettings) -> None:
    for_runs = [f"--{name}" for name in ("layers", "network") if name in settings.model_fields_set]
    if for_runs := for_runs + [name for name in settings.only or () if name not in GRAPH_METHODS]:
        raise ConnectomeError(f"{for_runs[0]} needs a run. A graph file has: {', '.join(GRAPH_METHODS)}.")


def analyze_graph(graph: ig.Graph, settings: AnalysisSettings, workers: Workers, home: Path) -> Measured:
    """Unfinished work is kept under `home`."""
    component = largest_component(graph)
    size = Shape.of(component)
    say(f"{graph.vcount():,} nodes and {graph.ecount():,} edges; {size[0]:,} and {size[1]:,} in the largest component.")
    methods = [method for method in GRAPH_METHODS if method in settings.methods]
    seconds = toolbox.expected_seconds(methods, size, settings)
    longest = max(sum(seconds) / workers.count, *seconds)  # A piece has one core.
    say(f"Expect about {duration(longest + 5)} on {workers.count} workers.")
    result = Measured().put(nodes=size[0], edges=size[1], total_nodes=graph.vcount(), total_edges=graph.ecount())
    with progress("Analysing", 1) as advance:
        work = toolbox.GraphWork(component, methods, settings, home, advance, lambda _, found: result.merge(found))
        toolbox.run_together([work], workers)
    return result
