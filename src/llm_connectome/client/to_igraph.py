"""Tables of features and edges, or a Cypher result, as an igraph graph."""

from collections.abc import Iterator
from typing import Any

import igraph as ig
import numpy as np
import pandas as pd
from neo4j.graph import Node, Path, Relationship

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Result
from llm_connectome.schema.frames import with_none


def build_graph(features: pd.DataFrame, edge_tables: list[pd.DataFrame], directed: bool) -> ig.Graph:
    """Every column becomes an attribute, with None where a value is missing.

    `features` has `layer` and `index`. Edges have `layer` and `source`, `target_layer` and `target`, and a `type`.
    """
    ends = ["layer", "source", "target_layer", "target"]
    edges = pd.concat(edge_tables or [pd.DataFrame(columns=[*ends, "type"])], ignore_index=True)
    position = pd.Index(_keys(features["layer"], features["index"]))
    source = position.get_indexer(_keys(edges["layer"], edges["source"]))
    target = position.get_indexer(_keys(edges["target_layer"], edges["target"]))
    graph = ig.Graph(len(features), zip(source.tolist(), target.tolist(), strict=True), directed)
    graph.vs["name"] = [f"{layer}/{index}" for layer, index in features[["layer", "index"]].to_numpy().tolist()]
    for sequence, table in (graph.vs, features), (graph.es, edges.drop(columns=ends)):
        for name, column in table.items():
            sequence[name] = (with_none(column) if column.hasnans else column).tolist()
    return graph


def _keys(layer: pd.Series, index: pd.Series) -> np.ndarray:
    return np.asarray(layer.to_numpy(np.int64) << 32 | index.to_numpy(np.int64))


def _entities(value: Any) -> Iterator[object]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, Relationship):
        yield from (*filter(lambda end: end is not None, value.nodes), value)
    elif isinstance(value, Path):
        yield from (*value.nodes, *value.relationships)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _entities(item)


def result_graph(result: Result) -> ig.Graph:
    """Vertices have a `kind`, their label in Neo4j, and edges a `type`."""
    entities = list(_entities(result.records))
    if result.records and not entities:
        raise ConnectomeError("The query returns no nodes, relationships or paths. Return those, as in RETURN a, e, b.")
    nodes = {node.element_id: node for node in entities if isinstance(node, Node)}
    edges = {edge.element_id: edge for edge in entities if isinstance(edge, Relationship)}.values()
    position = {id_: number for number, id_ in enumerate(nodes)}
    ends = [[position[end.element_id] for end in edge.nodes if end is not None] for edge in edges]
    graph = ig.Graph(len(nodes), ends, directed=True)
    vertices = [
        {"name": f"{node['layer']}/{node['index']}" if {"layer", "index"} <= node.keys() else id_}
        | {"kind": min(node.labels, default=None), **node}
        for id_, node in nodes.items()
    ]
    for sequence, rows in (graph.vs, vertices), (graph.es, [{"type": edge.type, **edge} for edge in edges]):
        for name in dict.fromkeys(name for row in rows for name in row):
            sequence[name] = [row.get(name) for row in rows]
    return graph
