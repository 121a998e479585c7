"""A still picture of the model as supernodes, in columns by layer."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from scipy.optimize import linear_sum_assignment

from llm_connectome.report.atlas import ROWS, ranked
from llm_connectome.report.charts import Parts, chart
from llm_connectome.report.panels import COLOURS, drawable, wrapped
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.networks import COUPLING


@dataclass
class _StillMap:
    run: RunResults
    title: str
    size: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        self.size = max(5.5, 2.15 * len(self.run.layers)), 1.1 + 0.25 * ROWS

    def _labels(self, layer: int) -> list[str]:
        return list(self.run.folder.table(layer, "supernodes", ["label"])["label"][:ROWS].to_pylist())

    def _links(self, layer: int) -> pd.DataFrame:
        if layer not in self.run.manifest.transitions:
            return pd.DataFrame(columns=["source", "target", "lift", "signed_mass"])
        table = ranked(self.run.folder.edges(COUPLING, layer).to_pandas(), COUPLING, "lift")
        return table.query(f"source < {ROWS} and target < {ROWS} and lift > 1").groupby("source").head(2)

    def draw(self, figure: FigureBase) -> None:
        axes, half, step = figure.add_subplot(), 0.34, np.linspace(0, 1, 12)
        rows: dict[int, dict[int, float]] = {}
        for column, layer in enumerate(self.run.layers):
            labels, into = self._labels(layer), self._links(layer - 1)
            # The rows that make the links shortest, the strong ones above all.
            cost = 1e-3 * np.abs(np.arange(len(labels))[:, None] - np.arange(ROWS))
            for link in into.itertuples():
                cost[link.target] += link.lift * np.abs(np.arange(ROWS) - rows[layer - 1][link.source])
            rows[layer] = dict(zip(*linear_sum_assignment(cost), strict=True))
            axes.text(column, -1.1, f"layer {layer}", ha="center", va="center", weight="bold")
            for index, row in rows[layer].items():
                axes.barh(row, 2 * half, 0.84, column - half, color="#EEF2F6", zorder=2)
                axes.text(column, row, drawable(labels[index], 22), ha="center", va="center", fontsize=8)
            for link in into.itertuples():
                start, end, positive = rows[layer - 1][link.source], rows[layer][link.target], link.signed_mass >= 0
                axes.plot(
                    column - 1 + half + (1 - 2 * half) * step,
                    start + (end - start) * step**2 * (3 - 2 * step),
                    "-" if positive else "--",
                    color=COLOURS[not positive],
                    linewidth=np.clip(0.6 * np.log2(1 + link.lift), 0.4, 2.6),
                    alpha=0.75,
                )
        axes.set(
            xlim=(-0.4, len(rows) - 0.6), ylim=(ROWS - 0.4, -1.7), title=wrapped(self.title, int(10 * self.size[0]))
        )
        axes.set_axis_off()
        keys = [Line2D([], [], color=COLOURS[0]), Line2D([], [], color=COLOURS[1], linestyle="--")]
        figure.legend(keys, ["excites on balance", "inhibits on balance"], loc="outside lower center", ncols=2)

    def data(self) -> pd.DataFrame:
        tables = []
        for layer in self.run.layers:
            nodes = pd.DataFrame(enumerate(self._labels(layer)), columns=["source", "label"])
            links = self._links(layer)[["source", "target", "lift", "signed_mass"]]
            tables.append(nodes.merge(links, how="left").assign(layer=layer))
        return pd.concat(tables)


@chart("The model as supernodes")
def supernode_map(runs: list[RunResults]) -> Parts:
    """The 16 largest supernodes of each layer, each with up to two couplings among them of lift above 1."""
    return (_StillMap(run, f"{run.name}: the largest supernodes, and their strongest couplings") for run in runs)
