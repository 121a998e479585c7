"""A trace of the visitor's own text."""

import math
from collections.abc import Callable

from markupsafe import Markup

from llm_connectome.api.folders import folder_of
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.frames import with_none
from llm_connectome.trace.connectome import UNKEPT
from llm_connectome.trace.limits import MAX_TOKENS, check_text
from llm_connectome.web.pages.shared import Values, node_address
from llm_connectome.web.pictures import Arrow, Box, layered
from llm_connectome.web.trace_worker import Asked, Traced, TraceWorker
from llm_connectome.web.view import View, call

_MOST_OFF, _TOKENS_IN_A_ROW = 50, 8


def trace(worker: TraceWorker, view: View, run: str) -> Values:
    text, off = view.query.get("text", ""), tuple(sorted(set(filter(None, view.query.getlist("off")))))
    values: Values = {"text": text, "off": off, "limit": MAX_TOKENS, "error": None, "drawn": None}
    if not (folder := folder_of(view.api, run)):
        return values | {
            "error": "A trace needs the run's folder and its model, and this server does not have the folder."
        }
    if not text:
        return values
    try:
        check_text(text)
        if len(off) > _MOST_OFF:
            raise ConnectomeError(f"Switch off at most {_MOST_OFF} groups at a time.")
        asked = Asked(
            folder.path.parents[1], run, view.api.run(run)["graph_hash"], text, view.query.get("target") or None, off
        )
        found = worker.traced(asked)
    except ConnectomeError as error:
        return values | {"error": str(error)}
    return values | _shown(view, asked, found)


def _shown(view: View, asked: Asked, found: Traced) -> Values:
    run, opened = asked.run, view.query.get("node")
    python = (
        f"{call('Run.open', run)}{call('.trace', asked.text, **({'target': asked.target} if asked.target else {}))}"
    )

    def opening(id_: str) -> str:
        return view.url({f"{name}.page": None for name in ("members", "inputs", "outputs")}, node=id_) + "#node"

    def switch(id_: str) -> str:
        return view.url(off=sorted(set(asked.off) ^ {id_})) + "#off"

    groups = found.groups[found.groups["kind"] == "feature"][["id", "label", "layer", "position", "influence"]]
    links = {"label": lambda row: opening(row["id"]), "switch": lambda row: switch(row["id"])}
    state = {"switch": lambda row: "back on" if row["id"] in asked.off else "off"}
    explaining = {"token": lambda row: view.url(target=row["token"], node=None)}
    values: Values = {
        "tokens": found.tokens,
        "error_share": found.error_share,
        "switch": switch,
        "drawn": view.picture("graph", _picture(found, asked, opened, opening)),
        "predictions": view.framed(
            "predictions", "The next token", found.predictions, f"{python}.predictions", explaining
        ),
        "groups": view.framed(
            "groups", "Groups of features", groups, f"{python}.groups.query(\"kind == 'feature'\")", links, state
        ),
        "changed": None,
        "opened": None,
    }
    if found.changed is not None:
        source = f"{python}{call('.intervene', dict.fromkeys(asked.off, 0))}.predictions"
        values["changed"] = view.framed("changed", "The next token, before and after", found.changed, source, {})
        values["continuations"] = found.continuations
    if len(chosen := found.groups[found.groups["id"] == opened]):
        values["opened"] = with_none(chosen).to_dict("records")[0]
        values["around"] = _around(view, run, found, values["opened"], python, opening)
    return values


def _around(
    view: View, run: str, found: Traced, group: Row, python: str, opening: Callable[[str], str]
) -> list[tuple[object, str]]:
    labels, tables = found.groups.set_index("id")["label"], list[tuple[object, str]]()
    for name, title, own, other in (
        ("inputs", "What adds to it", "target", "source"),
        ("outputs", "What it adds to", "source", "target"),
    ):
        edges = found.group_edges[found.group_edges[own] == group["id"]][[other, "weight", "routine"]]
        source = f"{python}.group_edges" + call(".query", f"{own} == {group['id']!r}")
        links, derived = (
            {"label": lambda row, end=other: opening(row[end])},
            {"label": lambda row, end=other: labels[row[end]]},
        )
        note = "“routine” is the share of an edge between features that the connectome has too."
        tables.append((view.framed(name, title, edges, source, links, derived), note))
    if group["kind"] == "feature":
        members = found.nodes[found.nodes["group"] == group["id"]][
            ["layer", "index", "label", "activation", "influence"]
        ]
        source = f"{python}.nodes" + call(".query", f"kept and group == {group['id']!r}")
        to_feature = {
            "label": lambda row: (
                node_address(run, "Feature", row["layer"], row["index"]) if row["label"] != UNKEPT else None
            )
        }
        tables.append((view.framed("members", "Its features that fire here", members, source, to_feature), ""))
    return tables


def _picture(found: Traced, asked: Asked, opened: str | None, opening: Callable[[str], str]) -> Markup:
    """Only the tokens that lead somewhere are drawn."""
    groups, edges = found.shown
    tokens = edges["source"][edges["source"].str.startswith("embedding")].drop_duplicates()[:_TOKENS_IN_A_ROW]
    groups = groups[(groups["kind"] != "embedding") | groups["id"].isin(tokens)].sort_values("position", kind="stable")
    boxes = []
    for own in groups.itertuples():
        captions = {"embedding": f"token {own.position}", "logit": f"p = {own.influence:.2g}"}
        caption = captions.get(own.kind) or f"{own.id.partition('@')[0]} on “{found.tokens[own.position].strip()[:9]}”"
        look = " ".join(
            [*["plain"] * (own.kind != "feature"), *["chosen"] * (own.id == opened), *["off"] * (own.id in asked.off)]
        )
        label = own.label if own.kind == "feature" else f"“{own.label}”"
        boxes.append(
            Box(own.id, own.layer, label.replace("\n", "⏎"), caption.replace("\n", "⏎"), opening(own.id), look)
        )
    edges = edges[edges["source"].isin(groups["id"])]
    arrows = [
        Arrow(own.source, own.target, math.copysign(own.influence**0.5, own.weight), own.routine < 0.5)
        for own in edges.itertuples()
    ]
    return layered("What leads to the next token", boxes, arrows, {-1: "text", groups["layer"].max(): "next"})
