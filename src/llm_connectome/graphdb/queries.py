"""The questions that the API asks.

A list is ordered by a `position`, a list of values that is unique to each row. A page is the rows
after a given position, so paging happens inside Cypher and never repeats or skips a row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from llm_connectome.graphdb.connection import Reader, Row
from llm_connectome.graphdb.runs import check_complete
from llm_connectome.schema.networks import NETWORKS, Label, Network

Position = list[float | str]
Listing = Callable[..., list[tuple[Position, Row]]]


@dataclass(frozen=True)
class Relation:
    """Rows that hang on a node `a`. The pattern binds their node `b`, and their relationship `e`."""

    owner: str
    """The pattern of `a`, from its `key`."""
    pattern: str
    position: str
    where: str = "true"
    row: str = "e {.*, node: properties(b)}"


_OWNERS = {label: f"{label} {{run: key[0], layer: key[1], index: key[2]}}" for label in get_args(Label)}
_FEATURE, _SUPERNODE = _OWNERS["Feature"], _OWNERS["Supernode"]

EXAMPLES = Relation(
    _FEATURE,
    "(a)-[:FIRES_ON]->(b)",
    "[coalesce(b.number, -b.activation), b.before, b.token, b.after]",
    row="b {.*, layer: a.layer, feature: a.index}",
)
SUPERNODE = Relation(_FEATURE, "(a)-[:IN_SUPERNODE]->(b)", "[b.index]", row="properties(b)")
MATCHES = {
    label: Relation(owner, "(a)-[:MATCHES]->(b)", "[b.run]", row="properties(b)") for label, owner in _OWNERS.items()
}
MEMBERS = Relation(_SUPERNODE, "(a)<-[:IN_SUPERNODE]-(b)", "[-b.degree, b.index]", row="properties(b)")
LAYER_HUBS = Relation(
    "Layer {run: key[0], index: key[1]}",
    "(b:Hub {run: a.run, layer: a.index})",
    "[-b.degree, b.index]",
    row="properties(b)",
)

_WITH_ENDS = "e {.*, source: properties(startNode(e)), target: properties(endNode(e))}"
_TESTS = {
    "at_least": "e.{column} >= ${name}",
    "at_most": "e.{column} <= ${name}",
    "magnitude_at_least": "abs(e.{column}) >= ${name}",
    "is_zero": "e.{column} = 0",
    "is_known": "e.{column} IS NOT NULL",
}
Choices = Mapping[str, Any]
"""The values of a network's filters, `sign` as 1 or -1, and for a network with several orders, `order`."""


def narrowed(network: Network, choices: Choices) -> str:
    used = (f for f in network.filters if choices.get(f.name) is not None and choices[f.name] is not False)
    tests = [_TESTS[f.test].format(**f._asdict()) for f in used]
    return " AND ".join(tests + [f"e.{network.sign} * $sign > 0"] * bool(choices.get("sign"))) or "true"


def ranked_by(network: Network, choices: Choices) -> str:
    return next((order for order in network.orders if order == choices.get("order")), network.strength)


def weakness(network: Network, choices: Choices) -> str:
    return f"e.{network.rank}" if network.rank else f"-abs(e.{ranked_by(network, choices)})"


def strongest_first(network: Network, choices: Choices, *ends: str) -> str:
    return f"[{weakness(network, choices)}, {', '.join(f'{end}.layer, {end}.index' for end in ends)}]"


def edges_of(network: Network, incoming: bool, choices: Choices) -> Relation:
    """A node's edges, strongest first."""
    tail, head = ("-", "-") if not network.directed else ("<-", "-") if incoming else ("-", "->")
    pattern, position = f"(a){tail}[e:{network.relationship}]{head}(b)", strongest_first(network, choices, "b")
    row = _WITH_ENDS if network.nodes == "Supernode" else Relation.row
    return Relation(_OWNERS[network.nodes], pattern, position, narrowed(network, choices), row)


def one_edge(network: Network) -> Relation:
    """Its key ends with the target's layer and index."""
    pattern = f"(a)-[e:{network.relationship}]->(b)"
    return Relation(_OWNERS[network.nodes], pattern, "[0]", "b.layer = key[3] AND b.index = key[4]", _WITH_ENDS)


def pairs_behind(network: Network) -> Relation:
    """The feature edges that one edge between supernodes sums. The key is as for `one_edge`."""
    summed = NETWORKS[network.summarises or ""]
    pattern = f"(a)<-[:IN_SUPERNODE]-(f)-[e:{summed.relationship}]->(b)"
    where = "b.layer = key[3] AND b.supernode = key[4]"
    return Relation(_SUPERNODE, pattern, strongest_first(summed, {}, "f", "b"), where, _WITH_ENDS)


def _page(relation: Relation) -> str:
    return f"""MATCH {relation.pattern} WHERE {relation.where}
        WITH *, {relation.position} AS position WHERE $after IS NULL OR position > $after
        WITH * ORDER BY position LIMIT $limit
        RETURN collect([position, {relation.row}]) AS rows"""


def related(
    database: Reader, relation: Relation, keys: Sequence[tuple[Any, ...]], **parameters: Any
) -> list[list[tuple[Position, Row]]]:
    """A page for each key, all in one query. It needs `after` and `limit`."""
    query = f"""UNWIND range(0, size($keys) - 1) AS i WITH i, $keys[i] AS key
        OPTIONAL MATCH (a:{relation.owner})
        CALL (a, key) {{ {_page(relation)} }}
        RETURN rows ORDER BY i"""
    return [row["rows"] for row in database.rows(query, keys=[list(key) for key in keys], **parameters)]


def _listing(label: str, then: str, position: str, where: str = "true", row: str = "properties(a)") -> Listing:
    """A function that reads a page of a run's rows. It needs `run`, `layers`, `after` and `limit`."""
    query = _page(Relation("", f"(a:{label} {{run: $run}}){then}", position, f"a.layer IN $layers AND {where}", row))
    return lambda database, **parameters: database.rows(query, **parameters)[0]["rows"]


HUBS = _listing("Hub", "", "[a.layer, -a.degree, a.index]")
FEATURES = _listing("Feature", "", "[a.layer, a.index]")
SUPERNODES = _listing("Supernode", "", "[a.layer, a.index]")


def strongest_edges(network: Network, choices: Choices) -> Listing:
    then, position = f"-[e:{network.relationship}]->(b)", strongest_first(network, choices, "a", "b")
    return _listing(network.nodes, then, position, narrowed(network, choices), _WITH_ENDS)


def strongest_among(network: Network, choices: Choices) -> Listing:
    """As `strongest_edges`, of only `ends`: lists of a source's layer and index, and its target's."""
    a, b = (f"{network.nodes} {{run: $run, layer: own[{n}], index: own[{n + 1}]}}" for n in (0, 2))
    position, where = strongest_first(network, choices, "a", "b"), narrowed(network, choices)
    page = _page(Relation("", f"(a)-[e:{network.relationship}]->(b)", position, where, _WITH_ENDS))
    query = f"UNWIND $ends AS own MATCH (a:{a}) MATCH (b:{b}) WITH DISTINCT a, b {page}"
    return lambda database, **parameters: database.rows(query, **parameters)[0]["rows"]


def nodes(database: Reader, label: Label, run: str, keys: Sequence[tuple[int, int]]) -> tuple[Row, list[Row | None]]:
    """A complete run, and its nodes by (layer, index), with None for one that it does not have."""
    query = f"""OPTIONAL MATCH (r:Run {{name: $run}})
        RETURN properties(r) AS run, COLLECT {{
          UNWIND $keys AS key MATCH (n:{label} {{run: $run, layer: key[0], index: key[1]}}) RETURN properties(n)
        }} AS nodes"""
    (row,) = database.rows(query, run=run, keys=[list(key) for key in keys])
    found = {(node["layer"], node["index"]): node for node in row["nodes"]}
    return check_complete(database, run, row["run"]), [found.get(key) for key in keys]


def layers(database: Reader, runs: Sequence[str]) -> list[Row]:
    query = "MATCH (l:Layer) WHERE l.run IN $runs RETURN properties(l) AS layer ORDER BY l.run, l.index"
    return [row["layer"] for row in database.rows(query, runs=list(runs))]


# What `connectome demo` shows, written to be read and pasted.
TOP_HUBS = """MATCH (h:Hub {run: $run})
WITH h ORDER BY h.degree DESC, h.index
WITH h.layer AS layer, collect(h)[..3] AS hubs
UNWIND hubs AS h
RETURN layer, h.index AS feature, h.degree AS degree, h.label AS label
ORDER BY layer, degree DESC, feature"""

STRONGEST_PROJECTIONS = """MATCH (a:Supernode {run: $run})-[p:PROJECTS_TO]->(b:Supernode)
WHERE p.edges >= 20
RETURN a.layer AS layer, a.label AS source, b.layer AS `to layer`, b.label AS target, round(p.share, 2) AS share
ORDER BY abs(p.share) DESC LIMIT 12"""

STRONGEST_RELAYS = """MATCH (a:Feature {run: $run})-[r:RELAYS_TO]->(b:Feature)
WHERE r.count >= 100
RETURN a.layer AS layer, a.label AS source, b.label AS `target, on a later token`, r.head AS head,
       round(r.share, 2) AS share
ORDER BY r.share DESC LIMIT 8"""
