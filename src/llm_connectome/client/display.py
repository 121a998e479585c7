"""HTML for notebooks."""

import json
import math
from html import escape
from pathlib import Path
from typing import Any

import igraph as ig
import pandas as pd

from llm_connectome.console import printable
from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.networks import NETWORKS
from llm_connectome.store.files import atomic, write_text

MAX_DRAWN_NODES = 2_000
_BARS = "·▁▂▃▄▅▆▇█"
_FOR_SEARCH = "terms", "note_terms", "search_terms", "search_scores"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_LAYERS = ("#56B4E9", "#E69F00", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2", "#999999")
_POSITIVE, _NEGATIVE, _WITHIN = "#0072B2", "#D55E00", "#BBBBBB"


class Html:
    _SUFFIXES = ".html"

    def __init__(self, html: str, text: str) -> None:
        self.html, self._text = html, text

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self._text

    def save(self, path: str | Path) -> None:
        """As a page that opens offline."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ConnectomeError(f"This is saved as a web page, so its name must end in {self._SUFFIXES}.")
        write_text(Path(path).expanduser(), f'<!doctype html><meta charset="utf-8">{self.html}')


def _shown(text: str) -> str:
    return escape(printable(text.replace("\n", "⏎")))


def _title(feature: pd.Series) -> str:
    return f"{feature['layer']}/{feature['index']}: {feature['label']}"


def _marked(text: str, shaded: float, underlined: float = 0) -> str:
    """Both are shares of the strongest activation."""
    shade = f"rgba(230,159,0,{0.2 + 0.7 * shaded:.2f})" if shaded else "none"
    line = f";border-bottom:3px solid rgba(0,114,178,{0.3 + 0.7 * underlined:.2f})" if underlined else ""
    return (
        f'<mark style="background:{shade};color:inherit{line}">{_shown(text)}</mark>'
        if shaded or underlined
        else _shown(text)
    )


def _texts(heading: str, plain_heading: str, rows: list[tuple[float, str, str]]) -> Html:
    """A row is a number, and a text as HTML and plain."""
    cells = (
        f'<tr><td>{n:.2f}</td><td style="text-align:left;white-space:pre-wrap">{html}</td></tr>' for n, html, _ in rows
    )
    # These classes keep a notebook from typesetting the text between two dollar signs.
    html = f'<div class="tex2jax_ignore mathjax_ignore"><b>{heading}</b><table>{"".join(cells)}</table></div>'
    return Html(html, "\n".join(map(printable, [plain_heading, *(f"{n:.2f}  {text}" for n, _, text in rows)])))


def _bars(counts: list[int]) -> str:
    """On a logarithmic scale, so that the few strong firings show."""
    return "".join(_BARS[math.ceil(8 * math.log1p(count) / math.log1p(max(counts)))] for count in counts)


def _facts(feature: pd.Series) -> list[str]:
    facts = [f"Fires on {feature['count']:,} tokens."]
    if isinstance(counts := feature["histogram"], list):
        facts[0] += f" Its label covers {feature['label_coverage']:.0%} of its activation."
        facts.append(f"0 {_bars(counts)} {feature['max_activation']:.3g}  (firings by strength, on a log scale)")
    for name in "promotes", "suppresses":
        if isinstance(tokens := feature[name], list) and tokens:
            facts.append(f"{name.capitalize()}: {' '.join(json.dumps(token, ensure_ascii=False) for token in tokens)}")
    return [*facts, *["These two go by its direct path, which tells little in early layers."] * (len(facts) > 2)]


def highlighted(feature: pd.Series, examples: pd.DataFrame) -> Html:
    strongest, parts = examples["activation"].abs().max(), []
    for quarter, own in examples.groupby(examples["quarter"].fillna(0), sort=False):
        rows = []
        for e in own.itertuples():
            pieces = [(e.before, 0), (e.token, e.activation), (e.after, 0)]
            pieces = list(zip(e.tokens, e.activations, strict=True)) if isinstance(e.tokens, list) else pieces
            html = "".join(_marked(text, abs(z) / strongest) for text, z in pieces)
            rows.append((e.activation, html, f"{e.before}[{e.token}]{e.after}"))
        heading = f"From {25 * (quarter - 1)}% to {25 * quarter}% of its range" if quarter else "Strongest"
        parts.append(_texts(heading, heading, rows))
    facts = _facts(feature)
    html = f"<h4>{_shown(_title(feature))}</h4><p>{'<br>'.join(map(_shown, facts))}</p>"
    html = f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>{"".join(part.html for part in parts)}'
    return Html(html, "\n".join([*map(printable, [_title(feature), *facts]), *map(repr, parts)]))


def edge_highlighted(source: pd.Series, target: pd.Series, evidence: pd.DataFrame) -> Html:
    """In plain text, the source's token is in braces and the target's in brackets."""
    tops, rows = {end: evidence[end].explode().abs().max() for end in ("source", "target")}, []
    for row in evidence.itertuples():
        tokens = zip(row.tokens, row.target, row.source, strict=True)
        html = "".join(_marked(text, abs(z_j) / tops["target"], abs(z_i) / tops["source"]) for text, z_j, z_i in tokens)
        plain = list(row.tokens)
        plain[row.source_position] = f"{{{plain[row.source_position]}}}"
        plain[row.target_position] = f"[{plain[row.target_position]}]"
        rows.append((row.contribution, html, "".join(plain)))
    heading = f"{_marked(_title(source), 0, 1)} → {_marked(_title(target), 1)}"
    return _texts(heading, f"{{{_title(source)}}} → [{_title(target)}]", rows)


class Picture(Html):
    """A graph: interactive in a notebook or a page, and still as an image. Nodes have the colour of their layer."""

    _SUFFIXES = ".html, or for a still image .png, .svg or .pdf"

    def __init__(self, graph: ig.Graph, height: int) -> None:
        if graph.vcount() > MAX_DRAWN_NODES:
            raise ConnectomeError(
                f"That graph has {graph.vcount():,} nodes, and {MAX_DRAWN_NODES:,} can be drawn. Take a part."
            )
        self._graph = graph.copy()
        text = f"A picture of {graph.vcount()} nodes and {graph.ecount()} edges. Use .save(PATH) outside a notebook."
        super().__init__(_interactive(graph, height), text)

    def save(self, path: str | Path) -> None:
        """As a page that opens offline, or as .png, .svg or .pdf."""
        if (format_ := Path(path).suffix.lower().lstrip(".")) not in ("png", "svg", "pdf"):
            super().save(path)
            return
        from llm_connectome.client.still import still_picture

        graph = self._graph
        nodes, edges = [_node_look(vertex) for vertex in graph.vs], [_edge_colour(edge) for edge in graph.es]
        with atomic(Path(path).expanduser()) as file:
            file.write_bytes(still_picture(graph, nodes, edges, format_))


def _known(item: Any) -> dict[str, Any]:
    return {name: value for name, value in item.attributes().items() if value is not None and name not in _FOR_SEARCH}


def _node_look(vertex: ig.Vertex) -> tuple[str, str, int]:
    """Its caption, colour and size."""
    own = _known(vertex)
    caption = own.get("label") or own.get("token") or own.get("name") or vertex.index
    return printable(str(caption)), _LAYERS[own.get("layer", 0) % len(_LAYERS)], 40 if own.get("hub") else 28


def _edge_colour(edge: ig.Edge) -> str:
    own = _known(edge)
    signs = (own.get(n.sign) for n in NETWORKS.values() if n.directed and n.relationship == own.get("type"))
    sign = next(signs, None)
    return _WITHIN if sign is None else _NEGATIVE if sign < 0 else _POSITIVE


def _interactive(graph: ig.Graph, height: int) -> str:
    from neo4j_viz import Node, Relationship, VisualizationGraph

    def node(vertex: ig.Vertex) -> Node:
        caption, colour, size = _node_look(vertex)
        return Node(id=vertex.index, caption=caption, color=colour, size=size, properties=_known(vertex))

    def edge(own: ig.Edge) -> Relationship:
        colour = _edge_colour(own)
        width = 1 if colour == _WITHIN else 2
        return Relationship(source=own.source, target=own.target, color=colour, width=width, properties=_known(own))

    drawing = VisualizationGraph(list(map(node, graph.vs)), list(map(edge, graph.es)))
    page = drawing.render(height=f"{height - 20}px", theme="light").data
    # The frame keeps the page's scripts and styles away from the notebook, and the policy keeps it offline.
    policy = "default-src 'unsafe-inline' 'unsafe-eval' data: blob:"
    storage = "Object.defineProperty(window,'localStorage',{value:{getItem:()=>null,setItem(){},removeItem(){}}})"
    head = f'<head><meta http-equiv="Content-Security-Policy" content="{policy}"><script>{storage}</script>'
    page = page.replace("<head>", head, 1)  # The page reads localStorage, which a sandboxed frame lacks.
    style = f"width:100%;height:{height}px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'
