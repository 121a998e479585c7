"""A graph as a still image."""

from dataclasses import dataclass

import igraph as ig
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase

from llm_connectome.analysis.graphs import seeded_igraph
from llm_connectome.report.charts import picture
from llm_connectome.report.panels import drawable

_CAPTIONS = 60
"""More would cover each other. They go to the nodes of highest degree."""


@dataclass
class _Drawing:
    graph: ig.Graph
    nodes: list[tuple[str, str, int]]
    edge_colours: list[str]
    title: str = ""
    size: tuple[float, float] = (11, 8)

    def draw(self, figure: FigureBase) -> None:
        graph, axes = self.graph, figure.add_subplot()
        with seeded_igraph(0):
            layout = graph.layout_kamada_kawai() if graph.vcount() <= 300 else graph.layout_fruchterman_reingold()
        places = np.array(layout.coords).reshape(-1, 2)
        lines = [places[list(edge)] for edge in graph.get_edgelist()]
        axes.add_collection(LineCollection(lines, colors=self.edge_colours, linewidths=0.7, alpha=0.7, zorder=1))
        scale = min(1, _CAPTIONS / max(len(places), 1)) ** 0.5 / 5
        axes.scatter(
            places[:, 0],
            places[:, 1],
            s=[scale * size**2 for *_, size in self.nodes],
            c=[colour for _, colour, _ in self.nodes],
        )
        backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
        for node in np.argsort(-np.array(graph.degree()), kind="stable")[:_CAPTIONS]:
            caption = drawable(self.nodes[node][0], 22)
            axes.annotate(caption, places[node], (0, 8), textcoords="offset points", ha="center", size=7, bbox=backing)
        axes.set_axis_off()

    def data(self) -> pd.DataFrame:
        return self.graph.get_edge_dataframe()


def still_picture(graph: ig.Graph, nodes: list[tuple[str, str, int]], edge_colours: list[str], format_: str) -> bytes:
    """`nodes` has each one's caption, colour and size."""
    return picture([_Drawing(graph, nodes, edge_colours)], format_)
