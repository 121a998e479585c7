"""Comparisons in Neo4j: relationships between two runs, in both directions.

They go when either run is loaded anew, so none can point at a feature that is no longer the one that was matched. The
COMPARED_WITH between the two Run nodes is written last and deleted first, so it stands for a whole comparison.
"""

import pandas as pd

from llm_connectome.graphdb.connection import Database, Reader, Row
from llm_connectome.graphdb.runs import clear_comparisons, find_run
from llm_connectome.schema.comparison import FEATURE_VALUES, SHARED, SUPERNODE_VALUES, Side
from llm_connectome.schema.frames import with_none
from llm_connectome.store.comparisons import compared_with, comparison_hash, other_graph, read_comparison
from llm_connectome.store.run import RunFolder

_BATCH = 5_000
_OTHER_LAYER = "Layer {run: $other, index: row.other_layer}"


def comparisons_of(database: Reader, run: str) -> list[Row]:
    """The `other` run's name, the `basis` and the `hash` of each."""
    query = """MATCH (:Run {name: $run})-[c:COMPARED_WITH]->(o:Run {status: 'complete'})
        RETURN o.name AS other, c.basis AS basis, c.hash AS hash ORDER BY other"""
    return database.rows(query, run=run)


def load_comparisons(database: Database, run: RunFolder) -> bool:
    """Those whose other run is loaded. Returns False where the database had them already."""
    present, changed = {row["other"]: row["hash"] for row in comparisons_of(database, run.name)}, False
    for other in compared_with(run):
        node = find_run(database, other) or {}
        if (node.get("status"), node.get("graph_hash")) != ("complete", other_graph(run, other)):
            continue
        found = read_comparison(run, other)
        if present.get(other) != (key := comparison_hash(found)):
            clear_comparisons(database, run.name, other)
            for names, side in {(other, run.name): found.theirs, (run.name, other): found.own}.items():
                _load_side(database, *names, side)
            database.write(
                """MATCH (a:Run {name: $run}), (b:Run {name: $other})
                MERGE (a)-[c:COMPARED_WITH]->(b) MERGE (b)-[d:COMPARED_WITH]->(a) SET c = $values, d = $values""",
                run=run.name,
                other=other,
                values={"basis": found.basis, "hash": key},
            )
            changed = True
    return changed


def _load_side(database: Database, run: str, other: str, side: Side) -> None:
    def link(table: pd.DataFrame, start: str, kind: str, end: str, values: tuple[str, ...]) -> None:
        """MERGE, since the other run's command may be loading the same."""
        rows = with_none(table).to_dict("records")
        query = f"""UNWIND $rows AS row MATCH (a:{start}) MATCH (b:{end})
            MERGE (a)-[m:{kind}]->(b) SET m = row {{{", ".join(f".{name}" for name in values)}}}"""
        for first in range(0, len(rows), _BATCH):
            database.write(query, rows=rows[first : first + _BATCH], run=run, other=other)

    link(side.summary, "Layer {run: $run, index: row.layer}", "COMPARED_WITH", _OTHER_LAYER, tuple(side.summary)[2:])
    for label, table, has_match, values in (
        ("Feature", side.features, side.features["status"] == SHARED, FEATURE_VALUES),
        ("Supernode", side.supernodes, side.supernodes["other_index"].notna(), SUPERNODE_VALUES),
    ):
        start = f"{label} {{run: $run, layer: row.layer, index: row.index}}"
        end = f"{label} {{run: $other, layer: row.other_layer, index: row.other_index}}"
        link(table[has_match], start, "MATCHES", end, values)
        link(table[~has_match], start, "MISSING_FROM", _OTHER_LAYER, values)
