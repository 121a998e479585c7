"""The explorer's pictures, as SVG that links to its pages and stands alone as a file."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from llm_connectome.web.templates import render

_WIDTH, _HEIGHT, _RISE, _MARGIN, _ROOM = 128, 44, 88, 62, 1120
_LEAST_GAP, _MOST_GAP, _LANE = 12, 72, 5
_LINE_CHARACTERS, _BARS_HEIGHT = 19, 60


class Box(NamedTuple):
    id: str
    row: int
    label: str
    caption: str
    href: str | None = None
    look: str = ""
    """Any of "chosen", "plain" and "off"."""


class Arrow(NamedTuple):
    source: str
    target: str
    weight: float
    is_dashed: bool = False


def layered(
    title: str, boxes: Sequence[Box], arrows: Sequence[Arrow], row_names: dict[int, str] | None = None
) -> Markup:
    """Earlier layers are above. Within a row, a box goes under those that lead to it, and otherwise keeps its order."""
    rows: dict[int, list[Box]] = defaultdict(list)
    for box in sorted(boxes, key=lambda box: box.row):
        rows[box.row].append(box)
    into: dict[str, list[Arrow]] = defaultdict(list)
    for arrow in arrows:
        into[arrow.target].append(arrow)
    columns, places = max(map(len, rows.values()), default=1), dict[str, tuple[float, float]]()
    gap = min(max(_ROOM // columns - _WIDTH, _LEAST_GAP), _MOST_GAP)
    width, lanes = _MARGIN + gap + columns * (_WIDTH + gap), _Lanes(gap)

    def pull(box: Box) -> float:
        above = [(places[own.source][0], abs(own.weight) + 1e-9) for own in into[box.id] if own.source in places]
        return sum(x * weight for x, weight in above) / sum(weight for _, weight in above) if above else width / 2

    for level, row in enumerate(rows.values()):
        left, y = _MARGIN + gap + (columns - len(row)) * (_WIDTH + gap) / 2, 6 + level * _RISE
        lanes.rows[y] = left, len(row)
        places |= {box.id: (left + n * (_WIDTH + gap), y) for n, box in enumerate(sorted(row, key=pull))}
    top = max((abs(arrow.weight) for arrow in arrows), default=1) or 1
    return render(
        "layered.svg",
        title=title,
        size=(width, 12 + _HEIGHT + _RISE * max(len(rows) - 1, 0)),
        box_size=(_WIDTH, _HEIGHT),
        rows=[((row_names or {}).get(row, f"layer {row}"), 6 + level * _RISE) for level, row in enumerate(rows)],
        boxes=[(box, *places[box.id], _lines(box.label)) for row in rows.values() for box in sorted(row, key=pull)],
        arrows=[
            (own, lanes.curve(places[own.source], places[own.target]), 0.8 + 3.2 * abs(own.weight) / top)
            for own in arrows
        ],
    )


def _lines(label: str) -> list[str]:
    return textwrap.wrap(label.replace(" · ", "\N{NO-BREAK SPACE}· "), _LINE_CHARACTERS, max_lines=2, placeholder="…")


class _Lanes:
    """An edge that skips a row passes between that row's boxes, so that it does not seem to touch one."""

    def __init__(self, gap: int) -> None:
        self.rows: dict[float, tuple[float, int]] = {}
        """By its top: where a row starts, and how many boxes it has."""
        self._gap, self._taken = gap, Counter[tuple[float, int]]()

    def _through(self, y: float, wanted: float) -> float:
        (left, boxes), step = self.rows[y], _WIDTH + self._gap
        first = left - self._gap / 2
        if not first <= wanted <= first + boxes * step:
            return wanted
        number = round((wanted - first) / step)
        self._taken[y, number] += 1
        lane = self._taken[y, number] % max(self._gap // _LANE - 1, 1)
        return first + number * step + _LANE * ((lane + 1) // 2) * (-1 if lane % 2 else 1)

    def curve(self, start: tuple[float, float], end: tuple[float, float]) -> str:
        (x, y), last = (start[0] + _WIDTH / 2, start[1]), end[0] + _WIDTH / 2
        path, bend = f"M{x:.0f} {y + _HEIGHT}", (_RISE - _HEIGHT) // 2
        for top in (top for top in self.rows if start[1] < top <= end[1]):
            to = last if top == end[1] else self._through(top, x + (last - x) * _RISE / (end[1] - y))
            path += f"V{y + _HEIGHT}C{x:.0f} {top - bend} {to:.0f} {top - bend} {to:.0f} {top}"
            x, y = to, top
        return path


def histogram(counts: list[int], highest: float) -> Markup:
    heights = [_BARS_HEIGHT * math.log1p(count) / math.log1p(max(counts)) for count in counts]
    return render("histogram.svg", bars=list(zip(counts, heights, strict=True)), base=_BARS_HEIGHT + 4, highest=highest)
