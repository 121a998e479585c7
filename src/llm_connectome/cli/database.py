"""`connectome db`: the local Neo4j."""

import webbrowser
from typing import TYPE_CHECKING

import typer

from llm_connectome.console import printable
from llm_connectome.errors import ConnectomeError

if TYPE_CHECKING:
    from llm_connectome.graphdb.local.server import LocalServer

db = typer.Typer(no_args_is_help=True, help="Start, stop or open the local Neo4j.")


def _server() -> "LocalServer":
    from llm_connectome.graphdb.connection import Database

    if server := Database().server:
        return server
    raise ConnectomeError(
        "CONNECTOME_NEO4J_URI names a server that is not ours to manage. Unset it to use the local one."
    )


@db.command()
def start() -> None:
    """Start it now. Any command that needs it does so by itself."""
    _server().start()
    status()


@db.command()
def stop() -> None:
    """Stop it. The data stays."""
    print("Neo4j is stopped." if _server().stop() else "Neo4j was not running.")


@db.command()
def status() -> None:
    """Say whether it runs, and where."""
    from llm_connectome.graphdb.connection import Database

    with Database() as database:
        if (server := database.server) is None:
            database.check()
            print(printable(f"Neo4j at {database.environment.neo4j_uri} answers."))
        elif (process := server.process()) and (ports := server.ports):
            if (state := server.state()) not in ("running", "starting"):
                raise ConnectomeError(f"Neo4j has failed ({state}). Mend that, and run `connectome db start`.")
            print(f"Neo4j is {state} as process {process.pid}.\nBolt:    {ports.uri}\nBrowser: {ports.browser}")
            print(printable(f"Data:    {server.path}"))
        elif stranded := server.stranded():
            raise ConnectomeError(
                f"The home folder was moved while Neo4j ran, as process {stranded.pid}. Run `connectome db start`."
            )
        else:
            print("Neo4j is stopped.")


@db.command("open")
def open_browser() -> None:
    """Open Neo4j Browser, and show the password to sign in with."""
    server = _server()
    url = server.start().browser
    print(f"Neo4j Browser: {url}\nUsername: neo4j\nPassword: {server.password}", flush=True)
    webbrowser.open(url)
