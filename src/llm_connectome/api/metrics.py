"""Metrics by depth in GraphQL."""

from collections.abc import Iterator
from typing import Any

import strawberry

from llm_connectome.api import limits
from llm_connectome.api.context import Request
from llm_connectome.api.edges import edge_class
from llm_connectome.api.fields import about, build
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import results
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.networks import Column
from llm_connectome.schema.results import LESION
from llm_connectome.schema.scoreboard import BY_LAYER, MEASURES, OVER_ALL, scoreboard_rows


@strawberry.type(description="A metric on graphs that lack the structure in question.")
class Null:
    kind: str = about("erdos_renyi, configuration, shuffled, permutation or matched.")
    mean: float
    sd: float | None = about("Null for a control, which is one graph.")
    z: float | None
    count: int = about("Graphs drawn. 0 where the null is exact.")


@strawberry.interface
class AtDepth:
    run: str
    layer: int
    depth: float = about("The layer's place in its model, from 0 to 1.")


@strawberry.type(description="One metric in one layer.")
class Metric(AtDepth):
    value: float | None = about("True is 1 and false is 0.")
    reason: str | None = about("Why `value` is null.")
    nulls: list[Null]


@strawberry.type(description="One curve in one layer.")
class Curve(AtDepth):
    null: str | None = about("The kind of null that it belongs to. Null for the run's own.")
    x: list[float]
    y: list[float]
    reason: str | None = about("Why it has no points.")


@strawberry.type(description="One measure of a lesion study in one layer.")
class LesionMeasure:
    study: str = about("edges, edges.all, hubs, effects, coupling, or the name of a lesion of your own.")
    layer: int = about("The lowest that was lesioned.")
    name: str
    value: float | None
    low: float | None = about("With `high`, its 95% bootstrap interval.")
    high: float | None
    reason: str | None = about("Why `value` is null.")
    nulls: list[Null]


def _score_columns() -> Iterator[Column]:
    yield Column("layer", int, "Of the sources. Null for all layers.", optional=True)
    yield Column("distance", int, "In layers. Null for all distances.", optional=True)
    yield Column("edges", int, "Those of the lesioned sources.")
    for name, description in MEASURES.items():
        yield Column(name, float, description, optional=True)
        yield Column(f"{name}_low", float, "With the next, its 95% interval over sources.", optional=True)
        yield Column(f"{name}_high", float, optional=True)


Score: Any = strawberry.type(
    edge_class("Score", _score_columns(), {"network": str}),
    description="A network against lesions of random features. `halves` is half of the text against the other half.",
)


def scoreboard(request: Request, run: str) -> list[Score]:
    figures = map(vars, lesion_measures(request, run, (BY_LAYER, OVER_ALL)))
    return [build(Score, row) for row in scoreboard_rows(figures, run)]


def _rows(request: Request, label: results.ResultLabel, runs: list[str], name: str, network: str) -> list[Row]:
    if not 1 <= len(runs) <= limits.RUNS:
        raise ConnectomeError(f"Name 1 to {limits.RUNS} runs.")
    last_layers = {run: max(request.run(run)["depth"] - 1, 1) for run in runs}
    rows = results.by_layer(request, label, list(last_layers), name, network)
    for run in last_layers.keys() - {row["run"] for row in rows}:
        reason = f"Run {run} has no {name} yet. `connectome analyze` or `connectome lesion` computes it."
        rows += [{"run": run, "layer": n, "reason": reason, "x": [], "y": []} for n in request.layers(run, None)]
    rows.sort(key=lambda row: runs.index(row["run"]))
    request.spend(sum(1 + len(row.get("x", ())) // 100 for row in rows))
    return [row | {"depth": row["layer"] / last_layers[row["run"]]} for row in rows]


def _nulls(row: Row) -> list[Null]:
    kinds = sorted(key.removesuffix("_mean") for key in row if key.endswith("_mean"))
    return [build(Null, {s: row.get(f"{kind}_{s}") for s in ("mean", "sd", "z", "count")}, kind=kind) for kind in kinds]


def metric_by_depth(request: Request, runs: list[str], name: str, network: str) -> list[Metric]:
    return [build(Metric, row, nulls=_nulls(row)) for row in _rows(request, "Metric", runs, name, network)]


def lesion_measures(request: Request, run: str, studies: tuple[str, ...] | None = None) -> list[LesionMeasure]:
    request.run(run)
    rows = {(row["network"], row["layer"], row["name"]): row for row in results.lesion_rows(request, run)}
    rows = {key: row for key, row in rows.items() if studies is None or key[0].removeprefix(LESION) in studies}
    request.spend(len(rows) // 4)  # Most are the ends of intervals, and a deep model's scoreboard has many.
    return [
        build(
            LesionMeasure,
            row | {end: rows.get((network, layer, f"{name}_{end}"), {}).get("value") for end in ("low", "high")},
            study=network.removeprefix(LESION),
            nulls=_nulls(row),
        )
        for (network, layer, name), row in rows.items()
        if not name.endswith(("_low", "_high"))
    ]


def curves_by_depth(request: Request, runs: list[str], name: str, network: str) -> list[Curve]:
    return [build(Curve, row) for row in _rows(request, "Curve", runs, name, network)]
