"""Run nodes: which runs the database holds, whose they are, and deleting one."""

from llm_connectome.console import progress
from llm_connectome.errors import ConnectomeError, no_such_run
from llm_connectome.graphdb.connection import Database, Reader, Row
from llm_connectome.schema.networks import PAPER_NETWORKS, Network, lacks_network
from llm_connectome.schema.version import FORMAT_VERSION

_DELETE_BATCH = 10_000
_OWNERS = ("Feature", "Example", "Supernode", "Metric", "Curve", "Layer")


def all_runs(database: Reader) -> list[Row]:
    return [row["run"] for row in database.rows("MATCH (r:Run) RETURN properties(r) AS run ORDER BY r.name")]


def find_run(database: Reader, name: str) -> Row | None:
    rows = database.rows("MATCH (r:Run {name: $name}) RETURN properties(r) AS run", name=name)
    return rows[0]["run"] if rows else None


def complete_run(database: Reader, name: str) -> Row:
    """The run's properties. Everything that serves a run asks here first, so none serves half of one."""
    return check_complete(database, name, find_run(database, name))


def check_complete(database: Reader, name: str, run: Row | None) -> Row:
    if run is None:
        raise no_such_run(name, [run["name"] for run in all_runs(database) if run["status"] == "complete"])
    if run["status"] != "complete":
        raise ConnectomeError(
            f"Run {name} is not completely loaded. Wait for its command to end, or run `connectome load {name}`."
        )
    if run["format_version"] > FORMAT_VERSION:
        raise ConnectomeError(
            f"Run {name} has format version {run['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade llm-connectome to open it."
        )
    return run


def check_owner(database: Reader, name: str, run_id: str | None) -> None:
    """Refuse to go on where the name belongs to another run than the one with `run_id`."""
    if (run := find_run(database, name)) and run["id"] != run_id:
        raise ConnectomeError(
            f"The database has a run named {name} that came from another folder, perhaps someone else's. "
            f"Choose another name or, if it is yours, `connectome drop {name} --database-only`."
        )


def clear_comparisons(database: Database, name: str, other: str | None = None) -> None:
    """Those with one other run, or with all. A Layer can have too many of their relationships for one transaction."""
    wanted = "($other IS NULL OR coalesce(b.run, b.name) = $other)"
    database.write(f"MATCH (:Run {{name: $run}})-[e:COMPARED_WITH]-(b) WHERE {wanted} DELETE e", run=name, other=other)
    compared = "MATCH (a:Layer {run: $run})-[:COMPARED_WITH]-(b) WHERE " + wanted
    if not database.rows(f"{compared} RETURN 1 LIMIT 1", run=name, other=other):  # These are the first to be written.
        return
    owners = {"Feature": "MATCHES|MISSING_FROM", "Supernode": "MATCHES|MISSING_FROM", "Layer": "MISSING_FROM"}
    for label, kinds in (*owners.items(), ("Layer", "COMPARED_WITH")):
        query = f"""MATCH (a:{label} {{run: $run}})-[e:{kinds}]-(b) WHERE {wanted}
            WITH DISTINCT e LIMIT {5 * _DELETE_BATCH} DELETE e RETURN count(*) AS deleted"""
        while database.write(query, run=name, other=other)[0]["deleted"]:
            pass


def clear_run(database: Database, name: str) -> None:
    """Delete all of a run but its Run node, in transactions of bounded size."""
    clear_comparisons(database, name)
    # A hub can have more relationships than fit in a transaction, so these go first, a bounded number at a time.
    nodes = {}
    for label in _OWNERS:
        query = (
            f"MATCH (n:{label} {{run: $run}}) RETURN collect(elementId(n)) AS ids, collect(COUNT {{ (n)-->() }}) AS out"
        )
        nodes[label] = database.read(query, {"run": name}, timeout=900).records[0]
    total = sum(len(ids) + sum(degrees) for ids, degrees in nodes.values())
    with progress(f"Deleting run {name} from Neo4j", total) as advance:
        for action, counts_edges in ("MATCH (n)-[e]->() DELETE e", True), ("DETACH DELETE n", False):
            query = f"UNWIND $ids AS id MATCH (n) WHERE elementId(n) = id AND n.run = $run {action}"
            for ids, degrees in nodes.values():
                for batch, size in _batches(ids, degrees if counts_edges else [1] * len(ids)):
                    database.write(query, ids=batch, run=name)
                    advance(size)


def _batches(ids: list[str], sizes: list[int]) -> list[tuple[list[str], int]]:
    batches: list[tuple[list[str], int]] = []
    batch: list[str] = []
    total = 0
    for id_, size in zip(ids, sizes, strict=True):
        if size:
            batch.append(id_)
            total += size
        if total >= _DELETE_BATCH:
            batches.append((batch, total))
            batch, total = [], 0
    return [*batches, (batch, total)] if batch else batches


def drop_run(database: Database, name: str) -> None:
    database.write("MATCH (r:Run {name: $name}) SET r.status = 'dropping'", name=name)
    clear_run(database, name)
    database.write("MATCH (r:Run {name: $name}) DETACH DELETE r", name=name)


def networks_in(run: Row) -> list[str]:
    """Format 1 did not list them."""
    return list(run.get("networks", [network.name for network in PAPER_NETWORKS]))


def check_network(run: Row, network: Network) -> None:
    if network.name not in networks_in(run):
        raise lacks_network(run["name"], network, run.get(f"no_{network.name}"))
