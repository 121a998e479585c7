"""Constraints and indexes. An index on (run, layer) does not serve `{run: …}`, so each prefix has its own."""

from contextlib import suppress

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database

_UNIQUE = {
    "run_name": ("Run", "name"),
    "layer_key": ("Layer", "run", "index"),
    "feature_key": ("Feature", "run", "layer", "index"),
    "supernode_key": ("Supernode", "run", "layer", "index"),
}
_INDEXED = {
    "layer_run": ("Layer", "run"),
    "feature_run": ("Feature", "run"),
    "feature_layer": ("Feature", "run", "layer"),
    "hub_run": ("Hub", "run"),
    "hub_layer": ("Hub", "run", "layer"),
    "supernode_run": ("Supernode", "run"),
    "supernode_layer": ("Supernode", "run", "layer"),
    "metric_run": ("Metric", "run"),
    "curve_run": ("Curve", "run"),
    "example_run": ("Example", "run"),
}


_FULL_TEXT = {
    "feature_words": ("Feature", "terms"),
    "supernode_words": ("Supernode", "terms"),
    "feature_search": ("Feature", "search_terms"),
}
_WORDS = {
    name: f"CREATE FULLTEXT INDEX {name} IF NOT EXISTS FOR (n:{label}) "
    f"ON EACH [n.{terms}, n.note_terms] OPTIONS {{indexConfig: {{`fulltext.analyzer`: 'whitespace'}}}}"
    for name, (label, terms) in _FULL_TEXT.items()
}


def _statements() -> dict[str, str]:
    kinds = ("CONSTRAINT", _UNIQUE, "REQUIRE ({}) IS UNIQUE"), ("INDEX", _INDEXED, "ON ({})")
    return _WORDS | {
        name: f"CREATE {kind} {name} IF NOT EXISTS FOR (n:{label}) " + rule.format(", ".join(f"n.{k}" for k in keys))
        for kind, definitions, rule in kinds
        for name, (label, *keys) in definitions.items()
    }


def ensure_schema(database: Database) -> None:
    existing = {row["name"] for row in database.rows("SHOW INDEXES YIELD name")}
    for name, statement in _statements().items():
        if name not in existing:
            database.write(statement)
    database.write("CALL db.awaitIndexes(600)")


def refresh_statistics(database: Database) -> None:
    """Until Neo4j samples its indexes again, it can plan a lookup by key as a scan of a whole layer."""
    with suppress(ConnectomeError):  # On a shared server, only an administrator may.
        database.write("CALL db.prepareForReplanning()")
