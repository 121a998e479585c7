"""Tables as Cypher that a person can read and paste. The explorer runs exactly what it shows.

Their patterns and their order are those of the API's own lists, and their columns are named as the client's are.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llm_connectome.graphdb import queries, search
from llm_connectome.graphdb.connection import Reader, Row
from llm_connectome.schema.comparison import FEATURE_VALUES, SUMMARY, SUPERNODE_VALUES
from llm_connectome.schema.networks import NETWORKS, Filter, Label, Network, PathSign


class Listing(NamedTuple):
    match: str
    columns: dict[str, str]
    """Each one's expression."""
    order: str
    parameters: Mapping[str, Any]

    def only(self, *columns: str) -> Listing:
        return self._replace(columns={name: self.columns[name] for name in columns})

    def query(self, sort: str | None = None, falling: bool = False) -> str:
        """It needs $skip and $limit too. `sort` is a column, whose ties keep the usual order."""
        return f"{self._ordered(sort, falling)}\nSKIP $skip LIMIT $limit"

    def _ordered(self, sort: str | None = None, falling: bool = False) -> str:
        values = ", ".join(name if value == name else f"{value} AS {name}" for name, value in self.columns.items())
        first = f"{sort} IS NULL, {sort}{' DESC' * falling}, " if sort in self.columns else ""
        return f"{self.match}\nRETURN {values}\nORDER BY {first}{self.order}"

    def all_rows(self, database: Reader) -> list[Row]:
        """In one record, which is many times faster to read while other threads work."""
        query = f"CALL () {{ {self._ordered()} }} RETURN collect([{', '.join(self.columns)}]) AS rows"
        (found,) = database.rows(query, **self.parameters)
        return [dict(zip(self.columns, row, strict=True)) for row in found["rows"]]

    def spelled(self, skip: int, limit: int, sort: str | None = None, falling: bool = False) -> str:
        """With its values written in. JSON's strings, numbers and lists are Cypher's too."""
        values = {**self.parameters, "skip": skip, "limit": limit}
        query = self.query(sort, falling).replace("SKIP $skip ", "" if skip == 0 else "SKIP $skip ")
        return re.sub(r"\$(\w+)", lambda name: json.dumps(values[name[1]], ensure_ascii=False), query)


def _of(variable: str, names: str | Sequence[str]) -> dict[str, str]:
    return {name: f"{variable}.{name}" for name in (names.split() if isinstance(names, str) else names)}


def _end(variable: str, end: str) -> dict[str, str]:
    layer = "layer" if end == "source" else "target_layer"
    return {layer: f"{variable}.layer", end: f"{variable}.index", f"{end}_label": f"{variable}.label"}


def _related(relation: queries.Relation, key: Sequence[Any], columns: dict[str, str], **more: Any) -> Listing:
    names = "run", "layer", "index", "target_layer", "target"
    where = "" if relation.where == "true" else f"\nWHERE {relation.where}"
    match = f"MATCH {relation.pattern.replace('(a)', f'(a:{relation.owner})', 1)}{where}"
    match = re.sub(r"key\[(\d)\]", lambda place: f"${names[int(place[1])]}", match)
    return Listing(match, columns, relation.position[1:-1], dict(zip(names, key, strict=False)) | more)


def default_filters(network: Network) -> list[Filter]:
    """Those that leave out some edges unless the user says otherwise. Each is a least value."""
    return [own for own in network.filters if (own.default or 0) > 1]


def edges(network: Network, key: tuple[str, int, int], incoming: bool, order: str | None = None) -> Listing:
    """Of one node, under the API's default filters."""
    defaults = {own.name: own.default for own in default_filters(network)}
    relation = queries.edges_of(network, incoming, defaults | {"order": order or next(iter(network.orders), None)})
    other = (
        _of("b", "layer index label") if network.nodes == "Feature" else _end("b", "source" if incoming else "target")
    )
    return _related(relation, key, other | _of("e", network.column_names), **defaults)


def pairs(network: Network, key: tuple[str, int, int, int, int]) -> Listing:
    values = _of("e", NETWORKS[network.summarises or ""].column_names)
    return _related(queries.pairs_behind(network), key, _end("f", "source") | _end("b", "target") | values)


def members(key: tuple[str, int, int]) -> Listing:
    return _related(queries.MEMBERS, key, _of("b", "layer index label label_coverage count degree"))


def hubs(run: str, layer: int) -> Listing:
    columns = _of("h", "layer index label count degree participation")
    return Listing(
        "MATCH (h:Hub {run: $run, layer: $layer})", columns, "-h.degree, h.index", {"run": run, "layer": layer}
    )


def supernodes(run: str, layers: list[int], largest: int | None = None) -> Listing:
    match = "MATCH (s:Supernode {run: $run}) WHERE s.layer IN $layers" + " AND s.index < $largest" * bool(largest)
    given = {"run": run, "layers": layers, "largest": largest}
    return Listing(match, _of("s", "layer index label size"), "s.layer, s.index", given)


def among_largest(network: Network, run: str, largest: int) -> Listing:
    """The edges between each layer's largest supernodes."""
    match = f"MATCH (a:Supernode {{run: $run}})-[e:{network.relationship}]->(b)\n"
    match += "WHERE a.index < $largest AND b.index < $largest"
    columns = _end("a", "source") | _end("b", "target") | _of("e", network.column_names)
    return Listing(
        match, columns, queries.strongest_first(network, {}, "a", "b")[1:-1], {"run": run, "largest": largest}
    )


def runs() -> Listing:
    return Listing("MATCH (r:Run {status: 'complete'})", _of("r", "name model corpus tokens"), "r.name", {})


def layers(run: str) -> Listing:
    columns = {"layer": "l.index"} | _of("l", "features supernodes l0 fvu fvu_without_features reliability")
    return Listing("MATCH (l:Layer {run: $run})", columns, "l.index", {"run": run})


def compared_layers(run: str, other: str) -> Listing:
    match = "MATCH (a:Layer {run: $run})-[c:COMPARED_WITH]->(b:Layer {run: $other})"
    columns = {"layer": "a.index", "other_layer": "b.index"} | _of("c", [column.name for column in SUMMARY[2:]])
    return Listing(match, columns, "a.index", {"run": run, "other": other})


def matches(
    label: Label, run: str, *, other: str | None = None, layer: int | None = None, index: int | None = None
) -> Listing:
    """What became of a run's nodes in other runs. Features come by falling |change|, and supernodes in their order."""
    given = {"run": run, "layer": layer, "index": index}
    own = ", ".join(f"{name}: ${name}" for name, value in given.items() if value is not None)
    match = f"MATCH (a:{label} {{{own}}})-[m:MATCHES|MISSING_FROM]->(b{' {run: $other}' if other else ''})"
    columns = _of("a", "layer index label") | {"other": "b.run", "other_layer": "coalesce(b.layer, b.index)"}
    columns |= {"other_index": f"CASE WHEN b:{label} THEN b.index END", "other_label": "b.label"}
    columns |= _of("m", FEATURE_VALUES if label == "Feature" else SUPERNODE_VALUES)
    order = "-coalesce(abs(m.change), -1), " * (label == "Feature" and index is None) + "a.layer, a.index, b.run"
    return Listing(match, columns, order, given | {"other": other})


def found(label: Label, run: Row, layers: list[int], text: str) -> Listing:
    match, parameters = search.matching(label, text, bool(run.get("searchable")))
    columns = _of("n", ["layer", "index", "label", "count" if label == "Feature" else "size"])
    return Listing(
        match,
        columns | {"score": "score", "why": "why"},
        search.ORDER,
        parameters | {"run": run["name"], "layers": layers},
    )


def paths(
    network: Network, run: str, start: tuple[int, int | None], end: tuple[int, int | None], sign: PathSign, most: int
) -> Listing:
    """What dynamic programming finds, by trying every path. That is too slow over more than about four layers."""
    (low, high), given = sorted([start, end], key=lambda node: node[0]), {"run": run}
    first, last = (f"layer: {layer}" + ("" if index is None else f", index: {index}") for layer, index in (low, high))
    steps = f"[e IN relationships(p) WHERE e.{network.sign} < 0]"
    tests = {"positive": f"size({steps}) = 0", "negative": f"size({steps}) % 2 = 1", "any": "true"}
    match = (
        f"MATCH p = (:{network.nodes} {{run: $run, {first}}})"
        f"-[:{network.relationship}*1..{high[0] - low[0]}]->({{{last}}})\nWHERE {tests[sign]}\n"
        f"WITH p, reduce(s = 1.0, e IN relationships(p) | s * abs(e.{network.strength})) AS score\n"
        f"ORDER BY score DESC LIMIT {most}"
    )
    columns = {"score": "score"} | {name: f"[n IN nodes(p) | n.{own}]" for name, own in _ALONG.items()}
    return Listing(match, columns, "-score", given)


_ALONG = {"layers": "layer", "indices": "index", "labels": "label"}
