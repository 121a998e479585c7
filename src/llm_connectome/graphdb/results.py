"""What is known of each layer: its summary and scalar results on the Layer, and Metric and Curve nodes."""

from typing import Any, Literal

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database, Reader, Row
from llm_connectome.schema.networks import COACTIVATION, networks_of
from llm_connectome.schema.results import LESION, Measured
from llm_connectome.store.files import value_hash
from llm_connectome.store.results import all_results, held_results
from llm_connectome.store.run import RunFolder

ResultLabel = Literal["Metric", "Curve"]
_RENAMED = {"nodes": "component_nodes", "edges": "component_edges"}


def _summary(run: RunFolder, layer: int) -> dict[str, Any]:
    return {"run": run.name, **dict(run.layer(layer)), **dict(run.transition(layer) or {})}


def _metrics(result: Measured) -> list[dict[str, Any]]:
    rows = {
        name: {"name": name, "value": None if value is None else float(value), "reason": result.reasons.get(name)}
        for name, value in result.values.items()
    }
    for kind, nulls in result.nulls.items():
        for name, null in nulls.items():
            rows[name] |= {f"{kind}_{statistic}": value for statistic, value in null}
    return list(rows.values())


def _curves(result: Measured) -> list[dict[str, Any]]:
    names = ((name.rpartition("/"), curve) for name, curve in result.curves.items())
    return [{"name": name, "null": kind or None, **dict(curve)} for (kind, _, name), curve in names]


def results_hash(run: RunFolder) -> str:
    return value_hash({path: run.files[path].sha256 for path in held_results(run)})


def load_results(database: Database, run: RunFolder) -> None:
    """Each layer changes in one transaction."""
    results = all_results(run)
    for layer in run.manifest.layers:
        own = {network: result for (index, network), result in results.items() if index == layer}
        scalars = {
            ("" if network is COACTIVATION else f"{network.name}_") + _RENAMED.get(name, name): value
            for network in networks_of("Feature")
            for name, value in own.get(network.name, Measured()).values.items()
        }
        metrics, curves = (
            [
                {"run": run.name, "layer": layer, "network": network, **row}
                for network in own
                for row in rows(own[network])
            ]
            for rows in (_metrics, _curves)
        )
        database.write(
            """MATCH (l:Layer {run: $run, index: $layer}) SET l = $properties
            WITH l CALL (l) { MATCH (l)-[:HAS_METRIC|HAS_CURVE]->(old) DETACH DELETE old }
            FOREACH (row IN $metrics | CREATE (l)-[:HAS_METRIC]->(m:Metric) SET m = row)
            FOREACH (row IN $curves | CREATE (l)-[:HAS_CURVE]->(c:Curve) SET c = row)""",
            run=run.name,
            layer=layer,
            properties=scalars | _summary(run, layer),
            metrics=metrics,
            curves=curves,
        )


def lesion_rows(database: Reader, run: str) -> list[Row]:
    """The Metric nodes of every lesion study, by study, layer and name."""
    query = """MATCH (n:Metric {run: $run}) WHERE n.network STARTS WITH $prefix
        RETURN n {.*} ORDER BY n.network, n.layer, n.name"""
    return [row["n"] for row in database.rows(query, run=run, prefix=LESION)]


def by_layer(database: Reader, label: ResultLabel, runs: list[str], name: str, network: str) -> list[Row]:
    """By run as given, then by layer. Where there is none, the error says what there is."""
    match = f"UNWIND range(0, size($runs) - 1) AS i MATCH (n:{label} {{run: $runs[i]}})"
    query = f"{match} WHERE n.name = $name AND n.network = $network RETURN n {{.*}} ORDER BY i, n.layer, n.null DESC"
    if rows := database.rows(query, runs=runs, name=name, network=network):
        return [row["n"] for row in rows]
    query = f"{match} RETURN n.network AS network, collect(DISTINCT n.name) AS names"
    known = {row["network"]: row["names"] for row in database.rows(query, runs=runs)}
    kind, wanted, choices = (label.lower(), name, known[network]) if network in known else ("network", network, known)
    raise ConnectomeError(
        f"There is no {kind} {wanted[:60]!r} yet. `connectome analyze` adds more; "
        f"there are: {', '.join(sorted(choices)) or 'none'}."
    )
