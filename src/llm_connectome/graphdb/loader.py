"""Copy a run folder into Neo4j.

Rows travel as one list a column, sorted by source, and find their ends by element id, so that no edge costs
an index lookup. CREATE is not safe to repeat, so an interrupted load starts again from nothing. Only labels, types
and column names from our own schema are ever written into a query's text.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llm_connectome.console import Advance, no_progress, progress, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.additions import load_additions
from llm_connectome.graphdb.comparisons import load_comparisons
from llm_connectome.graphdb.connection import CommitUnknownError, Database
from llm_connectome.graphdb.constraints import ensure_schema, refresh_statistics
from llm_connectome.graphdb.results import load_results
from llm_connectome.graphdb.runs import check_owner, clear_run, find_run
from llm_connectome.graphdb.search_terms import search_columns, token_terms
from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import Label
from llm_connectome.schema.tables import BY_TOKEN, NODE_TABLES
from llm_connectome.schema.version import FORMAT_VERSION
from llm_connectome.store.run import RunFolder

_BATCH = 8_000
"""Larger transactions outlive the JVM's young generation, and load more slowly."""
WRITERS = 2
_LOADS = 3
_EACH_ROW = "UNWIND range(0, $rows - 1) AS i"


def load_run(database: Database, run: RunFolder) -> bool:
    """Make the database hold exactly this run. Returns False where it did already."""
    for _ in range(_LOADS - 1):
        try:
            return _load(database, run) | load_comparisons(database, run)
        except CommitUnknownError:
            say("The connection to Neo4j broke during a commit. Loading the run again.")
    return _load(database, run) | load_comparisons(database, run)


def _load(database: Database, run: RunFolder) -> bool:
    run.require_computed()
    expected = _expected_counts(run)  # Reads every table, so damage shows before anything is deleted.
    ensure_schema(database)
    found, properties = find_run(database, run.name) or {}, _run_properties(run)
    same = (found.get("id"), found.get("status")) == (run.manifest.id, "complete")
    if same and run.has_graph(found["graph_hash"]) and _counts(database, run) == expected:
        if found["format_version"] < FORMAT_VERSION:  # The same files can give other figures now.
            load_results(database, run)
        database.write("MATCH (r:Run {name: $run.name}) SET r += $run", run=properties)
        return load_additions(database, run, found)
    database.write(
        "MERGE (r:Run {name: $run.name}) ON CREATE SET r.id = $run.id WITH r WHERE r.id = $run.id SET r = $run",
        run=properties | {"status": "loading"},
    )
    check_owner(database, run.name, run.manifest.id)
    clear_run(database, run.name)
    with progress("Loading into Neo4j", sum(expected.values())) as advance:
        _Loader(database, run, advance).load()
    refresh_statistics(database)
    if (counts := _counts(database, run)) != expected:
        wrong = ", ".join(f"{counts[k]:,} {k} for {n:,}" for k, n in expected.items() if counts[k] != n)
        raise ConnectomeError(f"Neo4j holds {wrong} in the folder. Run `connectome load {run.name}` again.")
    load_additions(database, run, {})
    database.write("MATCH (r:Run {name: $name}) SET r.status = 'complete', r.searchable = true", name=run.name)
    return True


def _run_properties(run: RunFolder) -> dict[str, Any]:
    manifest = run.manifest
    shown = {"model", "transcoders", "corpus", "context", "layers", "measure", "threshold", "virtual_weights"}
    densities = {run.layer(layer).density for layer in manifest.layers}
    return {
        **manifest.settings.model_dump(mode="json", include=shown | {"tau", "cut", "reach"}),
        **manifest.model_dump(mode="json", include={"name", "id", "tokens", "depth", "format_version", "created"}),
        "kind": manifest.kind,
        "density": densities.pop() if len(densities) == 1 else None,
        "graph_hash": run.graph_hash(),
        "dictionary": manifest.dictionary,
        "networks": [network.name for network in run.networks],
        **{f"no_{network}": reason for network, reason in manifest.cannot_have.items()},
    }


def _expected_counts(run: RunFolder) -> dict[str, int]:
    layers = run.manifest.layers
    tables = dict.fromkeys(NODE_TABLES, layers) | {n.table: tuple(n.source_layers(layers)) for n in run.networks}
    counts = {table: sum(run.row_count(layer, table) for layer in own) for table, own in tables.items()}
    counts["memberships"] = sum(
        run.layer(layer).largest_component for layer in run.manifest.layers if run.layer(layer).supernodes
    )
    return counts


def _counts(database: Database, run: RunFolder) -> dict[str, int]:
    def counted(label: Label, name: str, **kinds: str) -> str:
        kinds |= {network.table: network.relationship for network in run.networks if network.nodes == label}
        sums = "".join(f", sum(COUNT {{ (n)-[:{kind}]->() }}) AS {table}" for table, kind in kinds.items())
        return f"CALL () {{ MATCH (n:{label} {{run: $run}}) RETURN count(n) AS {name}{sums} }}"

    features = counted("Feature", "features", examples="FIRES_ON", memberships="IN_SUPERNODE")
    query = f"{features} {counted('Supernode', 'supernodes')} RETURN *"
    return dict(database.read(query, {"run": run.name}, timeout=900).records[0])


def _properties(columns: Iterable[str]) -> str:
    return ", ".join(f"{column}: ${column}[i]" for column in columns)


class _Column(list[Any]):
    def __repr__(self) -> str:
        """The driver formats every parameter for its log, even with that off. That takes longer than sending it."""
        return f"<{len(self)} values>"


def _batches(table: pa.Table, **ids: Array) -> Iterator[dict[str, Any]]:
    """Parameters: a list a column, and `rows`. A column named in `ids` is turned into those element ids."""

    def as_list(name: str, column: pa.Array) -> Any:
        if name in ids:
            return ids[name][column.to_numpy()].tolist()
        is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        # NumPy makes a list of numbers many times faster than Arrow does.
        return column.to_numpy().tolist() if is_number and not column.null_count else column.to_pylist()

    for part in table.to_batches(_BATCH):
        yield {"rows": len(part), **{name: _Column(as_list(name, part[name])) for name in part.column_names}}


def create_nodes(
    database: Database, label: str, run: str, layer: int, table: pa.Table, advance: Advance = no_progress
) -> Array:
    """Create a node a row, and return their element ids by the table's `index`."""
    indices = table["index"].to_numpy()
    ids = np.full(indices.max(initial=-1) + 1, None, object)
    query = f"""{_EACH_ROW} CREATE (n:{label} {{run: $run, layer: $layer, {_properties(table.column_names)}}})
        RETURN collect(n.index) AS indices, collect(elementId(n)) AS ids"""
    for batch in _batches(table):
        (created,) = database.write(query, run=run, layer=layer, **batch)
        ids[created["indices"]] = created["ids"]
        advance(batch["rows"])
    return ids


def create_edges(
    database: Database,
    kind: str,
    table: pa.Table,
    sources: Array,
    targets: Array,
    advance: Advance = no_progress,
    locks: Sequence[threading.Lock] = (),
) -> None:
    """Create a relationship a row. `sources` and `targets` give the ends' ids. Each transaction holds `locks`."""
    values = ", ".join(f"e.{column} = ${column}[i]" for column in table.column_names[2:])  # Faster than a map.
    query = f"""{_EACH_ROW} MATCH (a) WHERE elementId(a) = $source[i] MATCH (b) WHERE elementId(b) = $target[i]
        CREATE (a)-[e:{kind}]->(b) {f"SET {values}" if values else ""}"""
    ordered = table.sort_by([("source", "ascending"), ("target", "ascending")])
    for batch in _batches(ordered, source=sources, target=targets):
        with ExitStack() as held:
            for lock in locks:
                held.enter_context(lock)
            database.write(query, **batch)
        advance(batch["rows"])


def _searchable(nodes: pa.Table) -> pa.Table:
    terms = [token_terms(tokens) for tokens in nodes["top_tokens"].to_pylist()]
    return nodes.append_column("terms", pa.array(terms, pa.list_(pa.string())))


def _far_apart(layers: Sequence[int]) -> list[int]:
    """An order in which neighbours seldom lead to the same layer at the same time: 0, 3, 1, 4, 2, 5."""
    half = -(-len(layers) // 2)
    return [layers[place] for place in sorted(range(len(layers)), key=lambda place: place % half)]


class _Loader:
    def __init__(self, database: Database, run: RunFolder, advance: Advance) -> None:
        self._database, self._run, self._report = database, run, advance
        self._ids: dict[tuple[Label, int], Array] = {}
        """Element ids, by feature or supernode index."""
        self._busy = {layer: threading.Lock() for layer in run.manifest.layers}
        """Transactions that shared a layer could deadlock on its nodes."""
        self._stopped = threading.Event()

    def load(self) -> None:
        run = self._run
        self._database.write(
            """MATCH (r:Run {name: $run}) UNWIND $layers AS layer
            CREATE (r)-[:HAS_LAYER]->(:Layer {run: $run, index: layer})""",
            run=run.name,
            layers=list(run.manifest.layers),
        )
        self._side_by_side(self._layer, run.manifest.layers)
        self._side_by_side(partial(self._edges, within=False), _far_apart(run.manifest.layers))

    def _side_by_side[T](self, work: Callable[[T], None], items: Iterable[T]) -> None:
        with ThreadPoolExecutor(WRITERS) as pool:
            try:
                list(pool.map(work, items))
            except BaseException:
                self._stopped.set()
                raise

    def _advance(self, rows: float) -> None:
        if self._stopped.is_set():  # After Ctrl-C or a failure, the other writer ends with its batch.
            raise InterruptedError
        self._report(rows)

    def _layer(self, layer: int) -> None:
        database, name = self._database, self._run.name
        features, supernodes = (_searchable(self._run.table(layer, table)) for table in ("features", "supernodes"))
        for column in search_columns(self._run, layer).items():
            features = features.append_column(*column)
        feature_ids = create_nodes(database, "Feature", name, layer, features, self._advance)
        supernode_ids = create_nodes(database, "Supernode", name, layer, supernodes, self._advance)
        self._ids["Feature", layer], self._ids["Supernode", layer] = feature_ids, supernode_ids
        hubs = feature_ids[features.filter(pc.field("hub"))["index"].to_numpy()]
        database.write("UNWIND $ids AS id MATCH (f) WHERE elementId(f) = id SET f:Hub", ids=hubs.tolist())
        database.write(
            """MATCH (l:Layer {run: $run, index: $layer}), (s:Supernode {run: $run, layer: $layer})
            CREATE (l)-[:HAS_SUPERNODE]->(s)""",
            run=name,
            layer=layer,
        )
        members = features.select(["index", "supernode"]).drop_null().rename_columns(["source", "target"])
        create_edges(database, "IN_SUPERNODE", members, feature_ids, supernode_ids, self._advance)
        self._examples(layer)
        self._edges(layer, within=True)

    def _examples(self, layer: int) -> None:
        table = self._run.table(layer, "examples").drop_columns(BY_TOKEN)
        query = f"""{_EACH_ROW} MATCH (f) WHERE elementId(f) = $feature[i]
            CREATE (f)-[:FIRES_ON]->(:Example {{run: $run, {_properties(table.column_names[1:])}}})"""
        for batch in _batches(table, feature=self._ids["Feature", layer]):
            self._database.write(query, run=self._run.name, **batch)
            self._advance(batch["rows"])

    def _edges(self, layer: int, within: bool) -> None:
        """Those out of a layer: to itself, or else to later ones."""
        for network in (network for network in self._run.networks if (network.step == 0) == within):
            edges = self._run.edges(network, layer)
            for other in network.target_layers(layer, self._run.manifest.layers):
                table = edges.filter(pc.field("target_layer") == other).drop_columns(["layer", "target_layer"])
                ends = self._ids[network.nodes, layer], self._ids[network.nodes, other]
                locks = [] if within else [self._busy[layer], self._busy[other]]
                create_edges(self._database, network.relationship, table, *ends, self._advance, locks)
