"""The scoreboard: how well lesions confirm each network's edges. Its figures are stored as any study's are, by name."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.networks import DRIVES, RELAYS, VIRTUAL

SCORED = VIRTUAL, DRIVES, RELAYS
HALVES = "halves"
"""Scored like a network: what half of the windows measure, against the other half."""
BY_LAYER, OVER_ALL = "edges", "edges.all"
"""The names of the two studies. The second pools the layers, and no lesion of a user's can have its name."""
MEASURES = {
    "confirmed": "The share of the edges whose target the lesion moves the way that the edge says.",
    "unmoved": "The share whose target it does not move.",
    "correlation": "The rank correlation of an edge's signed strength with the measured effect.",
    "top10": "Of a source's 10 largest measured effects, the share that are edges.",
    "paths": "Of the strongest paths over three layers, the share whose two ends have a pearson above 0.1.",
}
COLUMNS = ["network", "layer", "distance", "edges", *(m + end for m in MEASURES for end in ("", "_low", "_high"))]
_NAME = re.compile(rf"([a-z_]+)_(edges|{'|'.join(MEASURES)})(?:_at_(\d+))?")


def figure_name(network: str, measure: str, distance: int | None = None) -> str:
    """`network` is a table's name, or HALVES."""
    return f"{network}_{measure}" + ("" if distance is None else f"_at_{distance}")


def scoreboard_rows(figures: Iterable[Mapping[str, Any]], run: str) -> list[dict[str, Any]]:
    """From figures with study, layer, name, value, low and high, a row for each network, layer and distance.

    A layer or a distance of None stands for all, and comes first.
    """
    order, rows = [*(network.table for network in SCORED), HALVES], dict[tuple[int, int, int], dict[str, Any]]()
    for figure in figures:
        if figure["study"] in (BY_LAYER, OVER_ALL) and (found := _NAME.fullmatch(figure["name"])):
            network, measure, distance = found[1], found[2], int(found[3] or 0)
            layer = figure["layer"] if figure["study"] == BY_LAYER else None
            place = {"network": network if network == HALVES else network.upper(), "layer": layer}
            key = -1 if layer is None else layer, distance, order.index(network)
            row = rows.setdefault(key, place | {"distance": distance or None})
            if measure == "edges":
                row["edges"] = int(figure["value"])
            else:
                row |= {measure: figure["value"], f"{measure}_low": figure["low"], f"{measure}_high": figure["high"]}
    if not rows:
        raise ConnectomeError(f"Run {run} has no scoreboard yet. `connectome lesion {run} --only edges` makes it.")
    return [dict.fromkeys(COLUMNS) | rows[key] for key in sorted(rows)]


def scoreboard_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    types = dict.fromkeys(COLUMNS[1:], "float") | dict.fromkeys(["layer", "distance", "edges"], "Int64")
    return pd.DataFrame(rows, columns=COLUMNS).astype(types)


def scoreboard_text(table: pd.DataFrame) -> pd.DataFrame:
    """For reading: each measure with its interval in one cell."""

    def cell(value: float, low: float, high: float) -> str:
        return "" if pd.isna(value) else f"{value:.2f}" + ("" if pd.isna(low) else f" [{low:.2f}, {high:.2f}]")

    places = table.filter(COLUMNS[:4]).astype(object).fillna("all")
    return places.assign(
        **{m: list(map(cell, table[m], table[f"{m}_low"], table[f"{m}_high"], strict=True)) for m in MEASURES}
    )
