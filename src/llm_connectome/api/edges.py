"""The GraphQL types and fields of every network, made from its declaration."""

from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any

import strawberry
from strawberry.utils.str_converters import to_camel_case

from llm_connectome.api.context import Batch, Page, Request
from llm_connectome.api.fields import After, Argument, First, Table, about, build, resolved_by, with_fields
from llm_connectome.api.nodes import Feature, Supernode
from llm_connectome.api.strongest import strongest_edges
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import queries, tables
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.networks import NETWORKS, Column, Network, networks_of

NODES: dict[str, Any] = {"Feature": Feature, "Supernode": Supernode}


def _enum(name: str, values: Iterable[str], description: str) -> Any:
    members: Any = Enum(name, {value.upper(): value for value in values})  # type: ignore[misc]
    return strawberry.enum(members, description=description)


NetworkName: Any = _enum("Network", (n.name for n in networks_of("Feature")), "A kind of edge between features.")
_PAGING = {"first": Argument(First, 20), "after": Argument(After, None)}


@strawberry.enum(description="Keep only edges of one sign.")
class Sign(Enum):
    POSITIVE = 1
    NEGATIVE = -1


def edge_class(name: str, columns: Iterable[Column], own: Mapping[str, Any], bases: tuple[type, ...] = ()) -> type:
    """With a field for each column, after those of the types in `own`."""
    columns = list(columns)
    types = dict(own) | {column.name: column.type | None if column.optional else column.type for column in columns}
    return type(name, bases, {"__annotations__": types} | {c.name: about(c.description) for c in columns})


def _plain(choices: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.value if isinstance(value, Enum) else value for name, value in choices.items()}


class EdgeTypes:
    """One network's types, and the fields that lead to them."""

    def __init__(self, network: Network, declared: Mapping[str, EdgeTypes]) -> None:
        self.network, self._node, names = network, NODES[network.nodes], network.api
        columns, bases = network.properties, tuple[type, ...]()
        if names.interface:
            shared = edge_class(names.interface, columns, {})
            columns, bases = (), (strawberry.interface(shared, description=network.description),)
        ends = {"batch": strawberry.Private[Batch], "source": self._node, "target": self._node}
        edge = edge_class(names.edge, columns, ends, bases)
        if network.summarises:
            with_fields(edge, {"pairs": self._pairs_field(declared[network.summarises])})
        self.edge: Any = strawberry.type(edge, description=network.description)
        self.seen: Any = self.edge
        if network.nodes == "Feature":
            seen = edge_class(names.seen or f"{names.edge}End", columns, {"feature": Feature}, bases)
            self.seen = strawberry.type(seen, description=f"{network.description} It is seen from one end.")
        self._filtering = self._filters()
        self._choices = self._filtering | _PAGING

    def _filters(self) -> dict[str, Argument]:
        network, arguments = self.network, {}
        if network.orders:
            order = _enum(f"{network.api.edge}Order", network.orders, "What the edges are ranked by.")
            arguments["order"] = Argument(order, next(iter(order)))
        types = {column.name: column.type for column in network.properties}
        for own in network.filters:
            kind = bool if own.is_switch else types[own.column] | None if own.default is None else types[own.column]
            arguments[own.name] = Argument(kind, False if own.is_switch else own.default, own.description)
        return arguments | {"sign": Argument(Sign | None, None, f"That of `{network.sign}`.")}

    def of(self, row: Row, batch: Batch) -> Any:
        """An edge with both its ends."""
        edge = build(
            self.edge, row, batch=batch, **{end: self._node.of(row[end], batch) for end in ("source", "target")}
        )
        batch.add(self.network.name, _key(edge))
        return edge

    def _seen_from(self, row: Row, batch: Batch) -> Any:
        if self.seen is self.edge:
            return self.of(row, batch)
        return build(self.seen, row, feature=Feature.of(row["node"], batch))

    def _pairs_field(self, summed: EdgeTypes) -> Any:
        def pairs(edge: Any, _request: Request, first: int, after: str | None) -> Any:
            relation = queries.pairs_behind(self.network)
            return edge.batch.related(self.network.name, _key(edge), relation, summed.of, first, after)

        arguments = _PAGING | {"first": Argument(First, 10)}
        description = "The feature pairs that it runs through, strongest first."
        return resolved_by(pairs, arguments, _page_of(summed.edge), description)

    def node_fields(self) -> dict[str, Any]:
        network, names = self.network, self.network.api

        def edges(node: Any, request: Request, upstream: bool, first: int, after: str | None, **given: Any) -> Any:
            request.having(node.run, network)
            choices, key = _plain(given), (node.run, node.layer, node.index)
            relation = queries.edges_of(network, upstream, choices)
            return node.batch.related(network.nodes.lower(), key, relation, self._seen_from, first, after, **choices)

        kind, page = network.relationship, _page_of(self.seen)
        if network.nodes == "Supernode":
            description = f"Its {kind} edges to later layers or, with `upstream`, from earlier ones. Strongest first."
            arguments = {"upstream": Argument(bool, False)} | self._choices
            return {names.outgoing: resolved_by(edges, arguments, page, description)}
        ways = {names.outgoing: "outgoing " * network.directed} | (
            {names.incoming: "incoming "} if names.incoming else {}
        )
        return {
            name: resolved_by(
                partial(edges, upstream=name == names.incoming),
                self._choices,
                page,
                f"Its {way}{kind} edges, strongest first.",
            )
            for name, way in ways.items()
        }

    def root_fields(self) -> dict[str, Any]:
        network, run = self.network, {"run": Argument(str)}

        def strongest(
            _: None, request: Request, run: str, layer: int | None, first: int, after: Any, **given: Any
        ) -> Any:
            fetch = partial(strongest_edges, network, choices := _plain(given))
            return request.having(run, network).listed(fetch, self.of, run, layer, first, after, **choices)

        def every(_: None, request: Request, run: str, layer: int, after_feature: int, **given: Any) -> Table:
            request.having(run, network).layers(run, [layer])
            names, choices = [column.name for column in network.properties], _plain(given)
            return Table(
                page=tables.edge_page(
                    request, run, layer, network, after=after_feature, properties=names, choices=choices
                )
            )

        def one(_: None, request: Request, run: str, layer: int, index: int, target: int, target_layer: Any) -> Any:
            target_layer = layer + 1 if target_layer is None else target_layer
            request.having(run, network).nodes(network.nodes, run, [(layer, index), (target_layer, target)])
            key = run, layer, index, target_layer, target
            (rows,) = queries.related(request, queries.one_edge(network), [key], after=None, limit=1)
            if not rows:
                ends = f"{network.nodes.lower()} {layer}/{index} to {target_layer}/{target}"
                raise ConnectomeError(f"No {network.relationship} edge leads from {ends}.")
            return self.of(rows[0][1], Batch(request))

        any_layer = Argument(int | None, None, "Default: all layers.")
        arguments = run | {"layer": Argument(int) if network.nodes == "Feature" else any_layer} | self._choices
        description = f"The {network.relationship} edges out of a layer, strongest first."
        fields = {network.api.listing: resolved_by(strongest, arguments, _page_of(self.edge), description)}
        arguments = run | {"layer": Argument(int)} | self._filtering | {"after_feature": Argument(int, -1)}
        description = f"All of a layer's `{to_camel_case(network.api.listing)}` at once. Sort them by `weakness`."
        fields[f"all_{network.api.listing}"] = resolved_by(every, arguments, Table, description)
        if network.summarises:
            arguments = run | dict.fromkeys(["layer", "index", "target"], Argument(int))
            arguments["target_layer"] = Argument(int | None, None, "Default: the next.")
            description = f"The {network.relationship} edge from supernode `index` of a layer to supernode `target`."
            fields[network.name] = resolved_by(one, arguments, self.edge, description)
        return fields


def _key(edge: Any) -> tuple[str, int, int, int, int]:
    return edge.source.run, edge.source.layer, edge.source.index, edge.target.layer, edge.target.index


def _page_of(kind: Any) -> Any:
    return Page[kind]


EDGES: dict[str, EdgeTypes] = {}
for _network in NETWORKS.values():
    EDGES[_network.name] = EdgeTypes(_network, EDGES)
    with_fields(NODES[_network.nodes], EDGES[_network.name].node_fields())
for _kind in NODES.values():
    strawberry.type(_kind, description=_kind.__doc__)
