"""The subgraph around some features in GraphQL."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import strawberry

from llm_connectome.api import limits
from llm_connectome.api.context import Batch, Request
from llm_connectome.api.edges import edge_class
from llm_connectome.api.fields import build
from llm_connectome.api.nodes import Feature
from llm_connectome.graphdb.neighbourhood import around, edges_among
from llm_connectome.schema.features import Key
from llm_connectome.schema.networks import Column, Network, networks_of


@strawberry.input
class FeatureKey:
    layer: int
    index: int


def _link_columns() -> list[Column]:
    """Those of all networks. One that some network lacks is null there."""
    networks = networks_of("Feature")
    columns = [column for network in networks for column in network.properties]
    certain = Counter(column.name for column in columns if not column.optional)
    kinds = {c.name: [n.relationship for n in networks if c.name in (p.name for p in n.properties)] for c in columns}
    return [
        Column(name, kind, f"For {', '.join(kinds[name])}.", optional=certain[name] < len(networks))
        for name, kind in {column.name: column.type for column in columns}.items()
    ]


Link: Any = strawberry.type(
    edge_class("Link", _link_columns(), {"type": str, "source": Feature, "target": Feature}),
    description="An edge of any network. `type` is its relationship in Neo4j, such as COACTIVATES.",
)


@strawberry.type(description="Features, and every edge among them.")
class Subgraph:
    features: list[Feature]
    edges: list[Link]


def neighbourhood(
    request: Request, run: str, seeds: list[FeatureKey], hops: int, networks: Sequence[Network], most: int
) -> list[Key]:
    keys = [(seed.layer, seed.index) for seed in seeds]
    request.nodes("Feature", run, keys)
    return around(request.having(run, *networks), run, keys, hops, networks, most)


def subgraph(request: Request, run: str, seeds: list[FeatureKey], hops: int, networks: Sequence[Network]) -> Subgraph:
    keys, batch = neighbourhood(request, run, seeds, hops, networks, limits.PAGE_ROWS), Batch(request)
    features = {key: Feature.of(row, batch) for key, row in zip(keys, request.nodes("Feature", run, keys), strict=True)}
    edges = edges_among(request, run, keys, networks, limits.REQUEST_ROWS + 1)
    request.spend(len(edges))
    links = [build(Link, row, **{end: features[tuple(row[end])] for end in ("source", "target")}) for row in edges]
    return Subgraph(features=list(features.values()), edges=links)
