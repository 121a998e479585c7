"""Commands that ask: cypher and serve."""

import json
import socket
import sys
from contextlib import closing
from enum import StrEnum
from importlib import import_module
from itertools import chain
from typing import Annotated, Any

import typer

from llm_connectome.cli.output import print_csv, print_json_rows, print_table
from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.lazy import importing

TABLE_ROWS = 1000


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ConnectomeError(f"--param {text}: write it as name=value.")
    try:
        return name.strip(), json.loads(value, parse_constant=int)  # "NaN" and "Infinity" stay words.
    except ValueError:
        return name.strip(), value


def _import_driver_alone() -> None:
    """Neo4j's driver imports these if it can, to accept their values. That would be half of this command's time."""
    absent = [name for name in ("numpy", "pandas", "pyarrow") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        import_module("neo4j")
    finally:
        for name in absent:
            del sys.modules[name]


def cypher(
    query: Annotated[str, typer.Argument(help="The query, or - to read it from stdin.", show_default=False)],
    param: Annotated[
        list[str] | None, typer.Option(help="name=value for $name. A value is JSON where it can be, and else text.")
    ] = None,
    format_: Annotated[Format, typer.Option("--format", help="json is a list of row objects.")] = Format.table,
    timeout: Annotated[float, typer.Option(min=0.001, max=1e6, help="Seconds that the query may take.")] = 120,
) -> None:
    """Run a read-only Cypher query."""
    with importing("neo4j"):
        _import_driver_alone()
        from llm_connectome.graphdb.connection import Database
        from llm_connectome.graphdb.long_results import in_batches
        from llm_connectome.graphdb.runs import all_runs
        from llm_connectome.graphdb.values import plain_rows

    parameters = dict(map(_parameter, param or []))
    query = (sys.stdin.read() if query == "-" else query).removeprefix("\ufeff")
    if not query.strip():
        raise ConnectomeError("The query is empty.")
    with Database() as database:
        columns, batches = in_batches(database, query, parameters, timeout)
        with closing(batches):
            first = next(batches)  # A query that fails at once prints nothing.
            for run in all_runs(database):
                if run["status"] != "complete":
                    say(f"Run {run['name']} is not completely loaded, so what this shows of it is partial.")
            parts = (plain_rows(rows, for_json=True) for rows in chain([first], batches))
            if format_ != Format.table:
                (print_csv if format_ == Format.csv else print_json_rows)(columns, parts)
                return
            print_table(columns, next(parts)[:TABLE_ROWS])
            if len(first) > TABLE_ROWS:
                say(f"These are the first {TABLE_ROWS:,} rows. --format csv gives them all.")


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs CONNECTOME_API_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    open_browser: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Serve the explorer, with read-only GraphQL at /graphql. It changes no run."""
    import threading
    import webbrowser

    from llm_connectome.graphdb.connection import Database
    from llm_connectome.web.app import create_app
    from llm_connectome.web.server import server_for

    with Database() as database:
        app = create_app(database, host)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise ConnectomeError(
                f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if database.server:
            database.check()
        database.restart = False  # After `db stop`, requests fail at once until the database is back.
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        say(f"The explorer is at {address}/\nGraphQL is at {address}/graphql")
        if open_browser:  # The socket listens already, and a browser in the terminal would never return.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server_for(app).run([listener])
