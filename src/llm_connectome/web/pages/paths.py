"""Paths between two features, supernodes or layers."""

import re
from itertools import pairwise
from typing import Any

import pandas as pd

from llm_connectome.api.paths import PathSign, find_paths
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import listings
from llm_connectome.graphdb.connection import DatabaseDownError, Row
from llm_connectome.schema.networks import DRIVES, NETWORKS, VIRTUAL, summary_of
from llm_connectome.web.pages.shared import Values, lacking, node_address
from llm_connectome.web.pictures import Arrow, Box, layered
from llm_connectome.web.view import View, call

_PATHS = 50
_SELECTS = (
    ("sign", "Sign", {"positive": "every edge excites", "negative": "inhibits on balance", "any": "any"}),
    ("network", "Along", {DRIVES.name: "what drives what", VIRTUAL.name: "virtual weights"}),
    ("of", "Between layers, of", {"supernodes": "supernodes", "features": "features"}),
)


def _place(text: str) -> tuple[str | None, tuple[int, int | None]]:
    """What kind of node it names, if any, and its layer and index."""
    if not (match := re.fullmatch(r"\s*(s?)([0-9]{1,4})\s*(?:/\s*([0-9]{1,9})\s*)?", text)):
        raise ConnectomeError(f"Write a feature as 1/17, a supernode as s1/2, or a layer as 4, and not “{text[:40]}”.")
    return (match[3] and ("supernodes" if match[1] else "features")), (
        int(match[2]),
        int(match[3]) if match[3] else None,
    )


def paths(view: View, run: str) -> Values:
    layers, form = view.api.layers(run, None), {name: next(iter(choices)) for name, _, choices in _SELECTS}
    form |= {"network": VIRTUAL.name} if lacking(view, run, DRIVES) else {}
    form |= {name: view.query[name] for name, _, choices in _SELECTS if view.query.get(name) in choices}
    form["from"] = view.query.get("from") or str(layers[0])
    in_last = form["from"].strip().lstrip("s").partition("/")[0] == str(layers[-1])
    form["to"] = view.query.get("to") or str(layers[0 if in_last else -1])
    values: Values = {"form": form, "selects": _SELECTS, "error": None, "drawn": None, "paths": None}
    try:
        return values | (_found(view, run, form) if "from" in view.query else {})
    except DatabaseDownError:
        raise
    except ConnectomeError as error:
        return values | {
            "error": str(error).replace("`toLayer` must differ from `layer`", "the two ends must be in different ones")
        }


def _found(view: View, run: str, form: dict[str, Any]) -> Values:
    (first, start), (last, end) = _place(form["from"]), _place(form["to"])
    if first and last and first != last:
        raise ConnectomeError("A path joins two features or two supernodes, and not one of each.")
    of_supernodes = (first or last or form["of"]) == "supernodes"
    network = summary_of(form["network"]) if of_supernodes else NETWORKS[form["network"]]
    found, prefix = find_paths(view.api, network, run, start, end, _PATHS, PathSign(form["sign"])), "s" * of_supernodes

    def in_words(row: Row) -> str:
        return " ⟶ ".join(f"{prefix}{node.layer}/{node.index} [{node.label}]" for node in row["nodes"])

    frame = pd.DataFrame(
        [(path.score, path.nodes, path.strengths, path.signs) for path in found],
        columns=["score", "nodes", "strengths", "signs"],
    )
    options = {"supernodes": of_supernodes, "network": form["network"], "sign": form["sign"], "limit": _PATHS}
    table = view.framed(
        "paths", "The strongest paths", frame, call("db.paths", run, *start, *end, **options), {}, {"path": in_words}, 8
    )
    listing = listings.paths(network, run, start, end, form["sign"], _PATHS)
    table.cypher = listing.spelled(table.skip, table.size, table.sort, table.falling)
    boxes, arrows = {}, {}
    for row in table.rows:
        ids = [f"{prefix}{node.layer}/{node.index}" for node in row["nodes"]]
        for id_, node in zip(ids, row["nodes"], strict=True):
            boxes[id_] = Box(id_, node.layer, node.label, id_, node_address(run, network.nodes, node.layer, node.index))
        for ends, strength, sign in zip(pairwise(ids), row["strengths"], row["signs"], strict=True):
            arrows[ends] = Arrow(*ends, strength * sign)
    drawn = boxes and view.picture(
        "picture", layered("The strongest paths", list(boxes.values()), list(arrows.values()))
    )
    return {"paths": table, "drawn": drawn}
