"""Reading back what a run stored."""

import neo4j
from scipy import sparse

from llm_connectome.store.shards import read_activations
from llm_connectome.store.tokens import read_windows


def activations(run, layer, part="ingested"):
    matrix, _ = read_activations(run, part, layer, read_windows(run, part))
    rows = matrix.read(0, matrix.tokens)
    return sparse.csr_array(rows[::-1], shape=(matrix.tokens, matrix.width)).toarray()


def checksums(run):
    assert all(map(run.is_whole, run.manifest.files))
    return {path: entry.sha256 for path, entry in run.manifest.files.items()}


def graph_dump(database, name):
    """Every node and relationship of a run, in a form that does not depend on its name."""

    def without_name(properties):
        return sorted((key, str(value)) for key, value in properties.items() if key != "run")

    nodes = database.rows("MATCH (n {run: $run}) RETURN labels(n) AS labels, properties(n) AS own", run=name)
    edges = database.rows(
        "MATCH (a {run: $run})-[e]->(b) RETURN type(e) AS type, [properties(a), properties(e), properties(b)] AS all",
        run=name,
    )
    assert nodes
    return (
        sorted((sorted(row["labels"]), without_name(row["own"])) for row in nodes),
        sorted((row["type"], *map(without_name, row["all"])) for row in edges),
    )


def dump_database(variables):
    """Return every node, relationship, index and constraint of the server that `variables` name, by element id."""
    queries = {
        "nodes": "MATCH (n) RETURN elementId(n) AS key, [labels(n), properties(n)] AS value",
        "relationships": """MATCH (a)-[e]->(b)
            RETURN elementId(e) AS key, [elementId(a), type(e), properties(e), elementId(b)] AS value""",
        "indexes": """SHOW INDEXES YIELD name, type, labelsOrTypes, properties, state
            RETURN name AS key, [type, labelsOrTypes, properties, state] AS value""",
        "constraints": """SHOW CONSTRAINTS YIELD name, labelsOrTypes, properties
            RETURN name AS key, [labelsOrTypes, properties] AS value""",
    }
    auth = "neo4j", variables["CONNECTOME_NEO4J_PASSWORD"]
    with neo4j.GraphDatabase.driver(variables["CONNECTOME_NEO4J_URI"], auth=auth, telemetry_disabled=True) as driver:
        return {name: dict(driver.execute_query(query).records) for name, query in queries.items()}
