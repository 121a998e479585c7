"""Paths across layers in GraphQL, over cached edge arrays."""

import math
import threading
from enum import Enum
from itertools import islice
from typing import Any

import strawberry
from cachetools import LRUCache

from llm_connectome.analysis.paths import Hop, strongest_paths
from llm_connectome.api import limits
from llm_connectome.api.context import Batch, Request
from llm_connectome.api.edges import NODES
from llm_connectome.api.fields import about
from llm_connectome.api.folders import stored_edges
from llm_connectome.api.nodes import Feature, Supernode
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import queries, tables
from llm_connectome.graphdb.connection import Row
from llm_connectome.graphdb.runs import complete_run
from llm_connectome.schema.networks import Network
from llm_connectome.schema.tables import with_layers

# Keyed by the hash of a run's graph, so an entry can never be stale, whichever database it came from.
_HOPS: LRUCache[tuple[str, str, int, bool], Hop] = LRUCache(1 << 30, lambda hop: 1 + sum(array.nbytes for array in hop))
_HOPS_LOCK = threading.Lock()


@strawberry.enum(description="Paths on which every edge excites, those that inhibit on balance, or all.")
class PathSign(Enum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    ANY = "any"


@strawberry.type(description="Nodes in the order of their layers.")
class Path[N: (Feature, Supernode)]:
    nodes: list[N]
    score: float = about("The product of `strengths`.")
    sign: int = about("The product of `signs`: 1 where the path excites on balance, -1 where it inhibits.")
    strengths: list[float] = about("Of each step: the magnitude of its edge's `weight` or `share`.")
    signs: list[int] = about("Of each step: 1 where it excites, and -1 where it inhibits.")


def _hop(request: Request, network: Network, run: Row, layer: int, stride: int, only_positive: bool) -> Hop:
    key = run["graph_hash"], network.name, layer, only_positive
    with _HOPS_LOCK:
        hop = _HOPS.get(key)
    if hop is None:
        with request.off_the_clock() as database:
            if (edges := stored_edges(request, run["name"], network, layer)) is None:
                edges = tables.all_edges(database, run["name"], layer, network, [network.strength, network.sign])
                if complete_run(database, run["name"])["graph_hash"] != run["graph_hash"]:
                    raise ConnectomeError(f"Run {run['name']} was replaced just now. Ask again.")
        hop = Hop.from_table(with_layers(edges, network, layer), network, stride, only_positive)
        with _HOPS_LOCK:
            _HOPS[key] = hop
    return hop


def find_paths(
    request: Request,
    network: Network,
    run: str,
    start: tuple[int, int | None],
    end: tuple[int, int | None],
    first: int,
    sign: PathSign | None,
) -> list[Path[Any]]:
    """`start` and `end` are a layer and an index, or None for any. The end may lie before the start."""
    if not 1 <= first <= limits.PATHS:
        raise ConnectomeError(f"`first` must be from 1 to {limits.PATHS} for paths.")
    if start[0] == end[0]:
        raise ConnectomeError("A path leads to another layer, so `toLayer` must differ from `layer`.")
    if not network.directed:
        raise ConnectomeError(f"A path leads to another layer, and {network.relationship} edges stay within one.")
    low, high = sorted([start, end], key=lambda node: node[0])
    request.having(run, network).layers(run, [low[0], high[0]])
    between = range(low[0], high[0] + 1)
    layers = request.layers(run, between if network.step else set(between) & set(request.layers(run, None)))
    request.nodes(network.nodes, run, [(layer, index) for layer, index in (start, end) if index is not None])
    request.spend(first * len(layers))
    stride = max(row["width" if network.nodes == "Feature" else "supernodes"] for row in queries.layers(request, [run]))
    follow = sign.value if sign else network.paths_follow
    hops = {
        layer: _hop(request, network, request.run(run), layer, stride, follow == "positive") for layer in layers[:-1]
    }
    found = list(islice(strongest_paths(hops, stride, low, high, follow == "negative"), first))
    keys, batch = sorted({key for path in found for key in path.nodes}), Batch(request)
    rows = request.nodes(network.nodes, run, keys)
    nodes = {key: NODES[network.nodes].of(row, batch) for key, row in zip(keys, rows, strict=True)}
    return [
        Path(
            nodes=[nodes[key] for key in path.nodes],
            score=math.prod(path.strengths),
            sign=math.prod(path.signs),
            strengths=path.strengths,
            signs=path.signs,
        )
        for path in found
    ]
