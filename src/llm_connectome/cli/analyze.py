"""`connectome analyze`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_connectome.cli.options import NoLoad, Ray, WorkerCount, given, with_settings
from llm_connectome.cli.output import print_json, print_table
from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.settings import AnalysisSettings, validated

if TYPE_CHECKING:
    from llm_connectome.schema.results import Measured

_HEADLINES = (
    *("nodes", "edges", "overlap", "clustering", "path_length", "omega", "sigma", "modularity", "assortativity"),
    *("degree_skew", "rich_club_normalised", "percolation_random", "percolation_degree", "percolation_betweenness"),
    *("box_dimension", "fractal", "two_regimes", "heat_peaks", "heat_peak_tau", "fiedler", "mantel"),
    *("enrichment_01", "cross_enrichment_01", "concentration_80"),
    *("clustering_margin", "path_length_margin", "omega_margin", "modularity_margin"),
)


@with_settings(AnalysisSettings)
def analyze(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's name.")] = None,
    edges: Annotated[Path | None, typer.Option(help="A graph file to analyse, in place of a run.")] = None,
    source: Annotated[str | None, typer.Option(help="Its column of sources: a name, or a number from 1.")] = None,
    target: Annotated[str | None, typer.Option(help="Its column of targets.")] = None,
    weight: Annotated[str | None, typer.Option(help="Its column or attribute of weights, or none.")] = None,
    table: Annotated[str | None, typer.Option(help="Its sheet or variable, where it has several.")] = None,
    encoding: Annotated[str, typer.Option(help="Its encoding.")] = "utf-8",
    everything: Annotated[bool, typer.Option("--all", help="Run the robustness checks and error bands too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every value, null and curve as JSON.")] = False,
    workers: WorkerCount = None,
    ray: Ray = None,
    no_load: NoLoad = False,
    **settings: Any,
) -> None:
    """Compute the paper's network metrics, against nulls. The same command again continues."""
    if (run is None) == (edges is None):
        raise ConnectomeError("Name either a run or a graph file: `analyze RUN` or `analyze --edges FILE`.")
    choice = given({"source": source, "target": target, "weight": weight, "table": table})
    if edges:
        checked = validated(AnalysisSettings, given(settings))
        _analyze_edges(edges, choice | {"encoding": encoding}, checked, workers, ray, as_json)
        return
    if choice:
        raise ConnectomeError(f"--{next(iter(choice))} is for --edges, not for a run.")
    from llm_connectome.run import Run

    opened = Run.open(run or "")
    found = opened.analyze(all=everything, workers=workers, ray=ray, no_load=no_load, **given(settings))
    stored = opened.results()
    _print_run(opened.name, {key: stored[key] for key in zip(found["layer"], found["network"], strict=True)}, as_json)


def _as_json(result: "Measured") -> dict[str, Any]:
    boxes = result.curves.get("box_counts")
    counts = {"box_counts": dict(zip(map(int, boxes.x), boxes.y, strict=True))} if boxes else {}
    return {**result.values, **counts, **result.model_dump(exclude={"values"})}


def _analyze_edges(
    file: Path, choice: dict[str, Any], settings: AnalysisSettings, workers: int | None, ray: str | None, as_json: bool
) -> None:
    from llm_connectome.files.graphs import read_edges
    from llm_connectome.store.home import Home
    from llm_connectome.survey.one_graph import analyze_graph, check_needs_no_run
    from llm_connectome.workers import working_on

    check_needs_no_run(settings)
    graph, dropped = read_edges(file, settings.density, **choice)
    if left_out := [f"{count:,} {kind.replace('_', ' ')}" for kind, count in dropped.items() if count]:
        say(f"Dropped {', '.join(left_out)}.")
    with working_on(ray, workers) as pool:
        result = analyze_graph(graph, settings, pool, Home().path)
    if as_json:
        print_json(_as_json(result) | {"dropped": dropped, "columns": graph["columns"]})
        return
    rows = []
    for name, value in result.values.items():
        nulls = (result.nulls.get(kind, {}).get(name) for kind in ("erdos_renyi", "configuration"))
        rows.append((name, value, *(x for null in nulls for x in ((null.mean, null.z) if null else (None, None)))))
    print_table(["metric", "value", "Erdős–Rényi", "z", "configuration", "z"], rows)
    for reason in dict.fromkeys(result.reasons.values()):
        print(f"\nNo {', '.join(name for name, why in result.reasons.items() if why == reason)}: {reason}")


def _print_run(name: str, results: dict[tuple[int, str], "Measured"], as_json: bool) -> None:
    if as_json:
        print_json(
            [{"layer": layer, "network": network, **_as_json(found)} for (layer, network), found in results.items()]
        )
        return
    for network in dict.fromkeys(network for _, network in results):
        layers = {layer: found.values for (layer, own), found in results.items() if own == network}
        names = [name for name in _HEADLINES if any(name in values for values in layers.values())]
        print(f"\nRun {name}, {network}:")
        print_table(["layer", *map(str, layers)], [(n, *(values.get(n) for values in layers.values())) for n in names])
    say("\nEvery metric, with its nulls and the reason for any blank, is in --json and on the Metric nodes.")
