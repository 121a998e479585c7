"""The runs of a home folder set against those of a database."""

import os
from pathlib import Path
from typing import NamedTuple

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError, no_such_run
from llm_connectome.graphdb.additions import outdated_additions
from llm_connectome.graphdb.connection import Database, Row
from llm_connectome.graphdb.runs import all_runs, check_owner, find_run
from llm_connectome.schema.features import Origin, Scope
from llm_connectome.schema.settings import checked_layers
from llm_connectome.store.home import Home
from llm_connectome.store.run import RunFolder


class Entry(NamedTuple):
    name: str
    folder: str
    database: str
    model: str | None
    tokens: int | None
    layers: list[int] | None


def _readable(home: Home, name: str) -> RunFolder | None:
    try:
        return home.find(name)
    except ConnectomeError as error:
        say(str(error))
        return None


def _database_state(run: RunFolder | None, node: Row | None) -> str:
    if node is None:
        return "not loaded"
    if run and node["id"] != run.manifest.id:
        return "another's run"
    if run and run.manifest.status == "computed" and node["status"] == "complete":
        return "complete" if run.has_graph(node["graph_hash"]) and not outdated_additions(run, node) else "outdated"
    return str(node["status"])


def inventory(home: Home, database: Database) -> list[Entry]:
    nodes = {node["name"]: node for node in all_runs(database)} if database.exists else {}
    entries = []
    for name in sorted({*home.names(), *nodes}):
        run, node = _readable(home, name) if name in home.names() else None, nodes.get(name)
        facts = {**dict(run.manifest.settings), "tokens": run.manifest.tokens} if run else node or {}
        absent = "unreadable" if name in home.names() else "not here"
        folder = {"computed": "complete", "computing": "unfinished"}[run.manifest.status] if run else absent
        layers = list(facts["layers"]) if facts else None
        entries.append(Entry(name, folder, _database_state(run, node), facts.get("model"), facts.get("tokens"), layers))
    return entries


def plan_drop(home: Home, database: Database, name: str, database_only: bool) -> tuple[bool, Path | None]:
    """Whether to delete the database's run of this name, and which folder."""
    node = find_run(database, name)
    folder = None if database_only or not os.path.lexists(home.folder(name)) else home.folder(name)
    if node is None and folder is None:
        raise no_such_run(name, [e.name for e in inventory(home, database) if e.name != name])
    if node is None or database_only:
        return node is not None, folder
    run = _readable(home, name)
    if run is None and database.server:  # The local server is this home's alone.
        return True, folder
    if folder is None:
        check_owner(database, name, None)
    return run is not None and run.manifest.id == node["id"], folder


def scope_of(run: RunFolder, home: Home, database: Database | None = None) -> Scope:
    """For reading a selection of a run's features. Another run is looked up in the home, and then in `database`."""
    own = run.manifest

    def shares_features(origin: Origin) -> bool:
        if origin.dictionary == own.dictionary:
            return True
        other = _readable(home, origin.run) if origin.run in home.names() else None
        if other and origin.dictionary in (None, other.manifest.dictionary):
            theirs = other.manifest.transcoder_hashes
            same = [own.transcoder_hashes[layer] == theirs[layer] for layer in theirs.keys() & set(own.layers)]
            return bool(same) and all(same)
        node = find_run(database, origin.run) if database and origin.run and not origin.dictionary else None
        return (node or {}).get("dictionary") == own.dictionary

    def width(layer: int) -> int:
        return run.layer(checked_layers(run.name, own.layers, [layer])[0]).width

    return Scope(run.name, shares_features, width, lambda n: run.table(n, "features", ["index"])["index"].to_numpy())
