"""A feature, a supernode, and an edge."""

from itertools import groupby
from typing import NamedTuple

from llm_connectome.api.evidence import evidence_for
from llm_connectome.api.folders import by_token, folder_of
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import listings, queries
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.networks import COACTIVATION, DRIVES, NETWORKS, PROJECTIONS, RELAYS, Network
from llm_connectome.web.pages.comparison import elsewhere
from llm_connectome.web.pages.shared import (
    Pieces,
    Values,
    edge_address,
    lacking,
    node_address,
    shaded,
    to_ends,
    to_nodes,
)
from llm_connectome.web.pictures import Arrow, Box, histogram, layered
from llm_connectome.web.view import Links, Table, View, call

_IN_CIRCUIT, _MEMBER_EXAMPLES, _EVIDENCE = 6, 8, 10
_SHARE = "“share” is the part of the target's activation that the source supplies. Choose it to see the evidence."


class Edges(NamedTuple):
    """A table of a node's edges."""

    name: str
    title: str
    network: Network
    incoming: bool
    method: str
    note: str = ""
    columns: int = 1
    """How many of the network's own are shown."""


_OF_FEATURE = (
    Edges("drivers", "What drives it", DRIVES, True, "db.drivers", _SHARE),
    Edges("driven", "What it drives", DRIVES, False, "db.driven", _SHARE),
    Edges("brought", "What attention brings to it", RELAYS, True, "db.relays", "From features on earlier tokens.", 3),
    Edges("carried", "Where attention carries it", RELAYS, False, "db.relays", "To features on later tokens.", 3),
    Edges("neighbours", "What fires with it", COACTIVATION, False, "db.neighbours", "In its own layer.", 2),
)
_OF_SUPERNODE = (
    Edges("drivers", "What drives it", PROJECTIONS, True, "db.projections", _SHARE),
    Edges("driven", "What it drives", PROJECTIONS, False, "db.projections", _SHARE),
)


def _links(node: Row, edges: Edges) -> Links:
    run, network, own = node["run"], edges.network, (node["layer"], node["index"])
    if network.nodes == "Supernode":
        return to_ends(
            run,
            network,
            dict(zip(("target_layer", "target") if edges.incoming else ("layer", "source"), own, strict=True)),
        )

    def edge(row: Row) -> str:
        other = row["layer"], row["index"]
        return edge_address(run, network, *((*other, *own) if edges.incoming else (*own, *other)))

    return {**to_nodes(run, "Feature"), **({network.strength: edge} if network.directed else {})}


def _edge_tables(view: View, node: Row, kinds: tuple[Edges, ...]) -> list[tuple[Table | str, str]]:
    key, tables = (node["run"], node["layer"], node["index"]), dict[str, tuple[Table | str, str]]()
    for edges in kinds:
        if reason := lacking(view, key[0], edges.network):
            tables[reason] = reason, ""
            continue
        listing = listings.edges(edges.network, key, edges.incoming)
        listing = listing.only(*list(listing.columns)[: 3 + edges.columns])
        way = {"db.relays": "incoming", "db.projections": "upstream"}.get(edges.method)
        python = call(edges.method, *key, **({way: True} if way and edges.incoming else {}))
        tables[edges.name] = (view.listed(edges.name, edges.title, listing, python, _links(node, edges)), edges.note)
    return list(tables.values())


def _circuit(view: View, node: Row, network: Network) -> tuple[str, object] | None:
    run, key = node["run"], (node["run"], node["layer"], node["index"])
    if lacking(view, run, network):
        return None
    prefix = "s" * (network.nodes == "Supernode")
    own = f"{prefix}{node['layer']}/{node['index']}"
    boxes, arrows = [Box(own, node["layer"], node["label"], own, look="chosen")], []
    for incoming in True, False:
        listing = listings.edges(network, key, incoming)
        for row in view.api.rows(listing.query(), **listing.parameters, skip=0, limit=_IN_CIRCUIT):
            layer, index, label, share, *_ = row.values()
            other = f"{prefix}{layer}/{index}"
            boxes.append(
                Box(other, layer, label, f"{other}, share {share:.2g}", node_address(run, network.nodes, layer, index))
            )
            arrows.append(Arrow(*((other, own) if incoming else (own, other)), share))
    return view.picture("circuit", layered(f"The circuit of {own}", boxes, arrows))


def _pieces(view: View, example: Row, top: float) -> Pieces:
    if own := by_token(view.api, example):
        return shaded(own["tokens"], own["activations"], top)
    return shaded([example[name] for name in ("before", "token", "after")], [0, example["activation"], 0], top)


def _examples(view: View, keys: list[tuple[str, int, int]], count: int) -> list[Row]:
    return [row for own in queries.related(view.api, queries.EXAMPLES, keys, after=None, limit=count) for _, row in own]


def feature(view: View, run: str, layer: int, index: int) -> Values:
    (node,), examples = view.api.nodes("Feature", run, [(layer, index)]), _examples(view, [(run, layer, index)], 100)
    top = max((abs(example["activation"]) for example in examples), default=1)
    return {
        "node": node,
        "examples": [
            (
                f"From {25 * quarter - 25}% to {25 * quarter}% of its range" if quarter else "Most strongly",
                [(example["activation"], _pieces(view, example, top)) for example in own],
            )
            for quarter, own in groupby(examples, lambda example: example.get("quarter"))
        ],
        "histogram": "histogram" in node
        and view.picture("histogram", histogram(node["histogram"], node["max_activation"])),
        "circuit": _circuit(view, node, DRIVES),
        "edges": _edge_tables(view, node, _OF_FEATURE),
        "elsewhere": elsewhere(view, "Feature", node),
    }


def supernode(view: View, run: str, layer: int, index: int) -> Values:
    (node,), members = view.api.nodes("Supernode", run, [(layer, index)]), listings.members(key := (run, layer, index))
    leaders = view.api.rows(members.query(), **members.parameters, skip=0, limit=_MEMBER_EXAMPLES)
    examples = _examples(view, [(run, layer, row["index"]) for row in leaders], 1)
    return {
        "node": node,
        "examples": [(own["feature"], _pieces(view, own, abs(own["activation"]))) for own in examples],
        "circuit": _circuit(view, node, PROJECTIONS),
        "edges": _edge_tables(view, node, _OF_SUPERNODE),
        "elsewhere": elsewhere(view, "Supernode", node),
        "members": view.listed(
            "members", "Its members", members, call("db.members", *key), to_nodes(run, "Feature"), size=20
        ),
    }


def edge(view: View, run: str, network: str, layer: int, index: int, to_layer: int, to_index: int) -> Values:
    if (declared := NETWORKS.get(network)) is None or not declared.directed:
        raise ConnectomeError(f"There are no edges between layers named {network!r}.")
    ends, key = [(layer, index), (to_layer, to_index)], (run, layer, index, to_layer, to_index)
    view.api.having(run, declared).nodes(declared.nodes, run, ends)
    if not (rows := queries.related(view.api, queries.one_edge(declared), [key], after=None, limit=1)[0]):
        raise ConnectomeError(f"No {declared.relationship} edge leads from {layer}/{index} to {to_layer}/{to_index}.")
    values: Values = {"network": declared, "edge": rows[0][1], "texts": None, "pairs": None}
    if declared.summarises:
        python = call("db.pairs", run, layer, index, to_index, to_layer=to_layer, network=declared.summarises)
        links = to_ends(run, NETWORKS[declared.summarises])
        values["pairs"] = view.listed(
            "pairs", "The feature pairs behind it", listings.pairs(declared, key), python, links, size=20
        )
    elif declared in (DRIVES, RELAYS):
        values["texts"] = _evidence(view, declared, run, ends)
    return values | {"ends": [node_address(run, declared.nodes, *end) for end in ends]}


def _evidence(view: View, network: Network, run: str, ends: list[tuple[int, int]]) -> list[tuple[float, Pieces]] | str:
    if not (folder := folder_of(view.api, run)) or not (folder.path / "activations").is_dir():
        return (
            "The texts behind an edge come from the run's folder and its activations, which this server does not have."
        )
    found = evidence_for(view.api, network, run, ends[0], ends[1], _EVIDENCE)
    top = max((abs(value) for own in found for value in own.target), default=1)
    return [(own.contribution, shaded(own.tokens, own.target, top, own.source)) for own in found]
