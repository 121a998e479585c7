"""Commands that manage runs: runs, load and drop."""

import sys
from typing import Annotated

import typer

from llm_connectome.cli.options import RunName
from llm_connectome.cli.output import print_json, print_table
from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError


def runs(as_json: Annotated[bool, typer.Option("--json", help="Print a list of objects.")] = False) -> None:
    """List the runs in the home folder and in the database."""
    from llm_connectome.graphdb.connection import Database
    from llm_connectome.graphdb.inventory import inventory
    from llm_connectome.store.home import Home

    with Database() as database:
        entries = inventory(Home(), database)
    if as_json:
        print_json([entry._asdict() for entry in entries])
    elif entries:
        print_table(entries[0]._fields, entries)
    else:
        say("There are no runs yet. Try `connectome demo`.")


def load(
    source: Annotated[str, typer.Argument(metavar="RUN_OR_FOLDER", help="A run's name, or a copy of its folder.")],
    name: Annotated[str | None, typer.Option(help="Bring the run in under another name.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a different run of the same name.")] = False,
) -> None:
    """Load a run into Neo4j. A folder from elsewhere is first copied into the home folder."""
    from llm_connectome.run import Run
    from llm_connectome.store.home import Home

    run = Run.from_folder(Home().locate(source), name, replace=replace, load=False)
    print(f"Run {run} is loaded." if run.load() else f"Run {run} was loaded already.")


def drop(
    run: RunName,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    database_only: Annotated[
        bool, typer.Option("--database-only", help="Keep the folder, and delete the database's run whoever loaded it.")
    ] = False,
) -> None:
    """Delete a run from Neo4j, and its folder."""
    from llm_connectome.graphdb.connection import Database
    from llm_connectome.graphdb.inventory import plan_drop
    from llm_connectome.graphdb.runs import drop_run
    from llm_connectome.store.home import Home

    home = Home()
    with home.lock(run, "drop"), Database() as database:
        from_database, folder = plan_drop(home, database, run, database_only)
        what = " and ".join(["from Neo4j"] * from_database + [f"its folder {folder}"] * bool(folder))
        if not yes:
            say(f"Delete run {run}: {what}? [y/N]")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise ConnectomeError("Nothing was deleted. Answer y, or pass --yes.")
        if from_database:
            drop_run(database, run)
        if folder:
            home.delete(run)
    print(f"Deleted run {run}.")
