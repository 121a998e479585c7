"""The kinds of panel that figures are made of. Each draws itself, and gives its data."""

import textwrap
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from matplotlib import colormaps, font_manager, ticker
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike

from llm_connectome.console import printable

# Okabe and Ito's, which colour-blind readers can tell apart. Markers tell them apart in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = ("o", "s", "^", "D", "v", "P")
GREY = "#666666"
SIZE = (3.7, 3.1)
"""Of a panel, in inches. It fits a phone at full size."""
FONT = font_manager.findfont("DejaVu Sans")
_BY_LAYER = ListedColormap(colormaps["viridis"](np.linspace(0, 0.85, 64)))  # Without the faint yellow.
Style = Literal["values", "null", "curve", "points"]


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(FONT).get_charmap())


def drawable(text: str, most: int = 200) -> str:
    """Characters that the font lacks are spelled out, where they would be empty boxes."""
    text = "".join(c if ord(c) in _glyphs() else c.encode("unicode_escape").decode() for c in printable(text))
    return text if len(text) <= most else text[: most - 1] + "…"


def wrapped(text: str, width: int) -> str:
    """A run's name is never cut short, since two may differ only at the end."""
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def layer_colour(layer: int, depth: int) -> str:
    return to_hex(_BY_LAYER(layer / max(depth - 1, 1)))


class Panel(Protocol):
    title: str

    @property
    def size(self) -> tuple[float, float]: ...

    def draw(self, figure: FigureBase) -> None: ...

    def data(self) -> pd.DataFrame: ...


@dataclass
class Series:
    label: str
    x: ArrayLike
    y: ArrayLike
    colour: str
    style: Style = "values"
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    marker: str = "o"
    in_legend: bool = True


@dataclass
class Lines:
    title: str
    x_label: str
    y_label: str
    series: list[Series] = field(default_factory=list)
    log: Literal["", "x", "y", "xy"] = ""
    reference: float | None = None
    """A level to compare with, such as chance."""
    band: tuple[float, float] | None = None
    """A range of x to shade."""
    x_range: tuple[float, float] | None = None
    depth: int | None = None
    """With it, colours are layers of a model this deep, and get a colour bar."""

    def _legend(self) -> tuple[list[str], int]:
        """Its labels, and how many fit side by side."""
        labels = [wrapped(own.label, 40) for own in self.series if own.in_legend]
        return labels, max(1, min(3, 46 // (max(map(len, labels), default=0) + 4)))

    @property
    def size(self) -> tuple[float, float]:
        """A long legend makes the panel taller, and not its axes flatter."""
        labels, columns = self._legend()
        lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
        return SIZE[0], SIZE[1] + 0.17 * max(0, lines - 2)

    def draw(self, figure: FigureBase) -> None:
        axes: Any = figure.add_subplot()
        axes.set(title=wrapped(self.title, 32), xlabel=self.x_label, ylabel=self.y_label)
        for own in self.series:
            alone = np.size(own.x) == 1
            looks: dict[Style, dict[str, Any]] = {
                # Hollow markers let a line that lies on another show.
                "values": {"marker": own.marker} | ({"markersize": 4} if own.marker == "o" else {"fillstyle": "none"}),
                "null": {"linestyle": "--", "linewidth": 1, "marker": "_" if alone else "", "markersize": 14},
                "curve": {"linewidth": 1.3},
                "points": {"marker": own.marker, "markersize": 3.5, "linestyle": ""},
            }
            axes.plot(own.x, own.y, color=own.colour, label=own.label if own.in_legend else None, **looks[own.style])
            if own.low is not None:
                shade = axes.vlines if alone else axes.fill_between
                shade(own.x, own.low, own.high, color=own.colour, alpha=0.18, linewidth=8 * alone)
        if self.reference is not None:
            axes.axhline(self.reference, color=GREY, linewidth=0.7, zorder=1)
        if self.band:
            axes.axvspan(*self.band, color=GREY, alpha=0.12, linewidth=0)
        for name in self.log:
            axes.set(**{f"{name}scale": "log"})
            axis, (low, high) = getattr(axes, f"{name}axis"), getattr(axes, f"get_{name}lim")()
            steps = (1,) if high > 100 * low else (1, 2, 5)
            axis.set_major_locator(ticker.LogLocator(subs=steps) if high > 8 * low else ticker.MaxNLocator(5))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())
        if self.x_range:
            axes.set_xlim(self.x_range)
        if self.x_label.startswith("layer"):
            axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, min_n_ticks=1))
        if self.depth:
            scale = ScalarMappable(Normalize(0, max(self.depth - 1, 1)), _BY_LAYER)
            figure.colorbar(scale, ax=axes, label="layer", ticks=ticker.MaxNLocator(6, integer=True), aspect=30)
        labels, columns = self._legend()
        if labels:
            figure.legend(axes.get_legend_handles_labels()[0], labels, loc="outside lower center", ncols=columns)

    def data(self) -> pd.DataFrame:
        names = {"x_label": self.x_label, "y_label": self.y_label}
        return pd.concat(
            pd.DataFrame({"series": own.label, "x": own.x, "y": own.y, "low": own.low, "high": own.high, **names})
            for own in self.series
        )


@dataclass
class HeatMap:
    title: str
    table: pd.DataFrame
    """With a column a layer."""
    value: str = "z"
    """What the cells are called in its data."""
    labels: tuple[str, str, str] = ("layer", "metric, at a multiple of the density", "z-score")
    """Of x, y and the colours."""
    top: float = 10
    """The colours reach at least this far."""
    size: tuple[float, float] = SIZE

    def draw(self, figure: FigureBase) -> None:
        axes, values = figure.add_subplot(), self.table.to_numpy(float)
        top = max(self.top, float(np.nanmax(np.abs(values))))
        colours = colormaps["cividis"].with_extremes(bad="white")
        image = axes.pcolormesh(values, cmap=colours, vmin=min(0, np.nanmin(values)), vmax=top)
        for axis, names in (axes.xaxis, self.table.columns), (axes.yaxis, self.table.index):
            shown = np.arange(0, len(names), -(-len(names) // 7))
            axis.set_ticks(shown + 0.5, names[shown])
        axes.set(title=wrapped(self.title, 28), xlabel=self.labels[0], ylabel=self.labels[1])
        axes.invert_yaxis()
        axes.grid(False)
        figure.colorbar(image, ax=axes, label=self.labels[2], format="{x:g}", aspect=30)

    def data(self) -> pd.DataFrame:
        return self.table.rename_axis("series").reset_index().melt("series", var_name="layer", value_name=self.value)
