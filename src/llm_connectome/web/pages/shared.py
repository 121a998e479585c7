"""What several pages have: links to nodes and edges, and shaded text."""

import math
from collections.abc import Iterable
from typing import Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.networks import Label, Network
from llm_connectome.web.view import Links, View, address

Values = dict[str, Any]
Pieces = list[tuple[str, int, bool]]
"""Text, its shade from 0 to 6, and whether it is underlined."""


def node_address(run: str, label: Label, layer: int, index: int) -> str:
    return address(run, f"{label.lower()}s", layer, index)


def edge_address(run: str, network: Network, *ends: int) -> str:
    return address(run, "edges", network.name, *ends)


def to_nodes(run: str, label: Label) -> Links:
    return {"label": lambda row: node_address(run, label, row["layer"], row["index"])}


def to_ends(run: str, network: Network, known: Row | None = None) -> Links:
    """For rows of edges. `known` has the end that they leave out."""

    def ends(row: Row) -> list[int]:
        return [((known or {}) | row)[name] for name in ("layer", "source", "target_layer", "target")]

    return {
        "source_label": lambda row: node_address(run, network.nodes, *ends(row)[:2]),
        "target_label": lambda row: node_address(run, network.nodes, *ends(row)[2:]),
        network.strength: lambda row: edge_address(run, network, *ends(row)),
    }


def lacking(view: View, run: str, network: Network) -> str | None:
    """Why the run has no such edges, if so."""
    try:
        view.api.having(run, network)
    except ConnectomeError as error:
        return str(error)
    return None


def shaded(texts: Iterable[str], values: Iterable[float], top: float, lines: Iterable[float] | None = None) -> Pieces:
    pairs = [(text, min(6, math.ceil(6 * abs(value) / (top or 1)))) for text, value in zip(texts, values, strict=True)]
    return [(*pair, bool(line)) for pair, line in zip(pairs, lines or [0] * len(pairs), strict=True)]
