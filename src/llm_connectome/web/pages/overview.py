"""The runs, a run's map, a layer, and search."""

from collections import Counter
from pathlib import PurePath

from llm_connectome.api.metrics import scoreboard
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import listings
from llm_connectome.graphdb.comparisons import comparisons_of
from llm_connectome.graphdb.connection import DatabaseDownError, Row
from llm_connectome.graphdb.inventory import Entry, inventory
from llm_connectome.graphdb.runs import networks_in
from llm_connectome.graphdb.search import reason
from llm_connectome.schema.networks import DRIVES, PROJECTIONS, Label
from llm_connectome.store.home import Home
from llm_connectome.web.pages.shared import Values, lacking, node_address, to_ends, to_nodes
from llm_connectome.web.pictures import Arrow, Box, layered
from llm_connectome.web.view import View, address, call

LARGEST, _LINES_IN = 8, 2


def _score(view: View, run: str) -> object | None:
    """Of DRIVES, over all layers."""
    try:
        return next((row for row in scoreboard(view.api, run) if row.network == DRIVES.relationship), None)
    except DatabaseDownError:
        raise
    except ConnectomeError:
        return None


def _to_be_ready(entry: Entry) -> str:
    if entry.folder == "complete" and entry.database != "another's run":
        return f"connectome load {entry.name}"
    return "repeat its ingest command" if entry.folder == "unfinished" else "connectome runs"


def runs(view: View) -> Values:
    entries = {entry.name: entry for entry in inventory(Home(view.api.home), view.api.database)}

    def state(row: Row) -> str:
        entry = entries[row["name"]]
        return (
            "its folder has news"
            if entry.database == "outdated"
            else "ready" + ", with no folder here" * (entry.folder == "not here")
        )

    def next_step(row: Row) -> str:
        run = view.api.run(name := row["name"])
        if entries[name].database == "outdated":
            return f"connectome load {name}"
        if DRIVES.name not in networks_in(run):
            return (
                "open its map"
                if run.get(f"no_{DRIVES.name}")
                else "repeat its ingest command, for the effective network"
            )
        return "open its map" if _score(view, name) else f"connectome lesion {name} --only edges"

    links, derived = {"name": lambda row: address(row["name"])}, {"state": state, "next step": next_step}
    waiting = [(own, _to_be_ready(own)) for own in entries.values() if own.database not in ("complete", "outdated")]
    return {"runs": view.listed("runs", "Runs", listings.runs(), "db.runs()", links, derived, 25), "waiting": waiting}


def run_map(view: View, run: str) -> Values:
    layers, lacks, arrows, edges = view.api.layers(run, None), lacking(view, run, PROJECTIONS), [], None
    if not lacks:
        listing, drawn = listings.among_largest(PROJECTIONS, run, LARGEST), Counter[str]()
        python = f'{call("db.projections", run)}.query("source < {LARGEST} and target < {LARGEST}")'
        edges = view.listed("edges", "The strongest edges among them", listing, python, to_ends(run, PROJECTIONS))
        for row in listing.all_rows(view.api):
            drawn[target := f"{row['target_layer']}/{row['target']}"] += 1
            arrows += [Arrow(f"{row['layer']}/{row['source']}", target, row["share"])] * (drawn[target] <= _LINES_IN)
    boxes = [
        Box(
            id_,
            row["layer"],
            row["label"],
            f"s{id_}, {row['size']:,} features",
            node_address(run, "Supernode", row["layer"], row["index"]),
        )
        for row in listings.supernodes(run, layers, LARGEST).all_rows(view.api)
        for id_ in [f"{row['layer']}/{row['index']}"]
    ]
    to_layer = {"layer": lambda row: address(run, "layers", row["layer"])}
    return {
        "map": view.picture("map", layered(f"The largest supernodes of {run}", boxes, arrows)),
        "edges": edges,
        "layers": view.listed("layers", "Layers", listings.layers(run), call("db.layers", run), to_layer, size=50),
        "score": _score(view, run),
        "lacks": lacks,
        "compared": [row["other"] for row in comparisons_of(view.api, run)],
        "corpus": PurePath(view.api.run(run)["corpus"]).name,
    }


def layer(view: View, run: str, layer: int) -> Values:
    groups, python = listings.supernodes(run, view.api.layers(run, [layer])), call("db.supernodes", run, layer)
    hubs = listings.hubs(run, layer), call("db.hubs", run, layer), to_nodes(run, "Feature")
    return {
        "layer": layer,
        "supernodes": view.listed("supernodes", "Supernodes", groups, python, to_nodes(run, "Supernode"), size=20),
        "hubs": view.listed("hubs", "Hubs", *hubs, size=20),
    }


def search(view: View, run: str) -> Values:
    values: Values = {"text": (text := view.query.get("q", "").strip())}
    label: Label
    for label in ("Feature", "Supernode") if text else ():
        listing = listings.found(label, view.api.run(run), view.api.layers(run, None), text)
        python = call("db.search", run, text, limit=None, **({"supernodes": True} if label == "Supernode" else {}))
        values[f"{label.lower()}s"] = view.listed(
            f"{label.lower()}s", f"{label}s", listing, python, to_nodes(run, label), {"reason": reason}, 15
        )
    return values
