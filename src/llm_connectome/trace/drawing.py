"""A trace's strongest groups as a picture: the text along the bottom, layers upwards, and predictions on top."""

import textwrap
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from llm_connectome.report.panels import COLOURS, GREY, drawable

GROUPS = 14
_SIDE_BY_SIDE, _LOGITS = 2, 2
_BOX = 1.35
"""Inches from one box to the next."""


def shown_part(groups: pd.DataFrame, edges: pd.DataFrame, routes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The routes and the most influential other groups of features, each with its strongest edges in and out."""
    on_routes = {pair for route in routes["groups"] for pair in pairwise(route)}
    features = groups[groups["kind"] == "feature"]
    features = features.assign(aside=~features["id"].isin({id_ for pair in on_routes for id_ in pair}))
    features = features.sort_values("aside", kind="stable")
    features = features[~features["aside"] | (features.groupby(["layer", "position"]).cumcount() < _SIDE_BY_SIDE)]
    chosen = features["id"][: max(GROUPS, (~features["aside"]).sum())]
    logits = groups["id"][groups["kind"] == "logit"].head(_LOGITS)
    groups = groups[groups["id"].isin([*chosen, *logits]) | (groups["kind"] == "embedding")]
    edges = edges[edges["source"].isin(groups["id"]) & edges["target"].isin(groups["id"])]
    is_route = np.array([pair in on_routes for pair in zip(edges["source"], edges["target"], strict=True)], bool)
    from_features = edges["source"].isin(chosen)
    strongest = edges.groupby(["target", from_features]).cumcount() < 1
    strongest |= from_features & (edges.groupby("source").cumcount() < 1)
    return groups, edges.assign(on_route=is_route)[strongest | is_route]


@dataclass
class TraceDrawing:
    groups: pd.DataFrame
    edges: pd.DataFrame
    title: str = ""

    def __post_init__(self) -> None:
        """Each position gets a column that is as wide as its fullest layer needs. Layers with nothing get no row."""
        groups = self.groups.sort_values(["layer", "position"], kind="stable")
        cell = groups.groupby(["layer", "position"])
        count, is_token = cell["id"].transform("size"), groups["kind"] == "embedding"
        needs = (count * _BOX).where(~is_token, 0.25 + 0.085 * groups["label"].str.len().clip(upper=14))
        widths = needs.groupby(groups["position"]).max()
        middle = widths.cumsum() - widths / 2
        x = middle[groups["position"]].to_numpy() + _BOX * (cell.cumcount() - (count - 1) / 2)
        self._placed = groups.assign(x=x, y=groups["layer"].rank(method="dense") - 1).set_index("id")
        self._width = float(widths.sum())

    @property
    def size(self) -> tuple[float, float]:
        return max(6.5, self._width + 0.9), 1.5 + 0.85 * self._placed["y"].max()

    def draw(self, figure: FigureBase) -> None:
        axes, placed, boxes = figure.add_subplot(), self._placed, {}
        for node in placed.itertuples():
            text = drawable(node.label, 48 if node.kind == "feature" else 14)
            if node.kind == "feature":
                name = node.Index.partition("@")[0]
                text = textwrap.fill(text.replace("→ ", "→"), 21, max_lines=2, placeholder="…")
                text += f"\n{name}, {len(node.members)} firing"
            elif node.kind == "logit":
                text = f"“{text}”\np = {node.influence:.2g}"
            colour = {"feature": "#FFFFFF", "logit": "#FDF0D5"}.get(node.kind, "#EEEEEE")
            look = {"boxstyle": "round,pad=0.3", "facecolor": colour, "edgecolor": GREY, "linewidth": 0.6}
            size = 7 if node.kind == "feature" else 8.5
            boxes[node.Index] = axes.text(
                node.x, node.y, text, ha="center", va="center", size=size, bbox=look, zorder=3
            )
        top = max(self.edges["influence"].max(), 1e-30)
        for edge in self.edges.itertuples():
            (x0, y0), (x1, y1) = (placed.loc[end, ["x", "y"]] for end in (edge.source, edge.target))
            bend = 0.12 * (y1 - y0 > 1) * (-1 if x1 >= x0 else 1)
            arrow = FancyArrowPatch(
                (x0, y0 + (0.12 if y0 == 0 else 0.24)),
                (x1, y1 - 0.25),
                arrowstyle="-|>",
                mutation_scale=7,
                connectionstyle=f"arc3,rad={bend}",
                color=COLOURS[int(edge.weight < 0)],
                linestyle="--" if edge.routine < 0.5 else "-",
                linewidth=0.6 + 2.4 * (edge.influence / top) ** 0.5,
                alpha=0.9 if edge.on_route else 0.3,
            )
            axes.add_patch(arrow)
        rows = placed.drop_duplicates("y")
        names = [
            {"embedding": "text", "logit": "next"}.get(row.kind, f"layer {row.layer}") for row in rows.itertuples()
        ]
        axes.set(xlim=(-0.05, self._width + 0.05), ylim=(-0.35, rows["y"].max() + 0.4), xticks=[])
        axes.set_yticks(rows["y"], names)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        legend: dict[str, Any] = {
            "excites": (COLOURS[0], "-"),
            "inhibits": (COLOURS[1], "-"),
            "not in the connectome": (GREY, "--"),
        }
        handles = [
            Line2D([], [], color=colour, linestyle=style, label=name) for name, (colour, style) in legend.items()
        ]
        figure.legend(handles=handles, loc="outside lower center", ncols=3)

    def data(self) -> pd.DataFrame:
        return self.edges
