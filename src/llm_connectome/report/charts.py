"""A figure: panels with a caption, drawn together for print and one by one for the page."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from llm_connectome.errors import ConnectomeError
from llm_connectome.report.panels import Panel
from llm_connectome.report.runs import RunChoice, RunResults, opened

FORMATS = ("pdf", "svg", "png")
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#EBEBEB",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.5,
    "text.parse_math": False,  # A token such as $x^$ is text.
    "pdf.fonttype": 42,
    "svg.hashsalt": "",
}
_DRAWING = threading.RLock()


@contextmanager
def _styled() -> Iterator[None]:
    """Matplotlib's style belongs to the whole process."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]):
        yield


def _compose(panels: Sequence[Panel]) -> Figure:
    width, height = (max(sizes) for sizes in zip(*(panel.size for panel in panels), strict=True))
    columns = 1 if width > 5 else 2 if len(panels) == 4 else min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((columns * width, rows * height), layout="constrained")
    for panel, part in zip(panels, figure.subfigures(rows, columns, squeeze=False).flat, strict=False):
        panel.draw(part)
    return figure


def picture(panels: Sequence[Panel], format_: str) -> bytes:
    with _styled(), io.BytesIO() as out:
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format_)
        _compose(panels).savefig(out, format=format_, dpi=200, metadata=undated)
        return out.getvalue()


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    in_paper: str
    caption: str
    panels: list[Panel]
    gaps: list[str]
    """What could not be drawn, and why."""

    def _require_panels(self) -> list[Panel]:
        if not self.panels:
            raise ConnectomeError(f"There is nothing to draw. {' '.join(self.gaps[:1])}")
        return self.panels

    @property
    def figure(self) -> Figure:
        """A new Matplotlib figure, for you to change."""
        with _styled():
            return _compose(self._require_panels())

    @property
    def data(self) -> pd.DataFrame:
        """All that is drawn."""
        table = pd.concat(
            [panel.data().assign(panel=panel.title) for panel in self._require_panels()], ignore_index=True
        )
        return table[["panel", *table.columns.drop("panel")]]

    def save(self, path: str | Path) -> None:
        """As .pdf, .svg or .png."""
        if (format_ := Path(path).suffix.lower().lstrip(".")) not in FORMATS:
            raise ConnectomeError("A figure's file must end in .pdf, .svg or .png.")
        Path(path).expanduser().write_bytes(picture(self._require_panels(), format_))

    def _repr_png_(self) -> bytes | None:
        return picture(self.panels, "png") if self.panels else None

    def __repr__(self) -> str:
        return " ".join([f"{self.title}.", *self.gaps])


class ChartOf(Protocol):
    def __call__(self, *runs: RunChoice) -> Chart: ...


Parts = Iterable[Panel | str]
"""A panel, or a sentence on what is missing."""


def chart(title: str, in_paper: str = "") -> Callable[[Callable[[list[RunResults]], Parts]], ChartOf]:
    """Make a function of run names from one that yields the parts. Its docstring is the caption."""

    def decorate(parts_of: Callable[[list[RunResults]], Parts]) -> ChartOf:
        def make(*runs: RunChoice) -> Chart:
            parts, caption = list(parts_of(opened(runs))), " ".join((parts_of.__doc__ or "").split())
            gaps = list(dict.fromkeys(part for part in parts if isinstance(part, str)))
            return Chart(make.__name__, title, in_paper, caption, [p for p in parts if not isinstance(p, str)], gaps)

        make.__name__, make.__qualname__, make.__doc__ = parts_of.__name__, parts_of.__name__, parts_of.__doc__
        return make

    return decorate
