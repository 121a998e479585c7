"""The list of commands."""

from importlib import import_module
from typing import Annotated

import typer

_COMMANDS = {
    "build": ["demo", "ingest", "train"],
    **{name: [name] for name in ("analyze", "lesion", "trace", "report")},
    "compare": ["compare", "control"],
    "query": ["cypher", "serve"],
    "exchange": ["export", "annotate"],
    "housekeeping": ["runs", "load", "drop"],
    "database": ["db"],
}
"""By module, in the order of --help."""


def app_for(first_word: str) -> typer.Typer:
    """Where that names a command, the others are left out, with their imports."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(connectome)
    modules = {name: module for module, names in _COMMANDS.items() for name in names}
    for name in [first_word] if first_word in modules else modules:
        command = getattr(import_module(f"llm_connectome.cli.{modules[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command()(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("llm-connectome"))
        raise typer.Exit


def connectome(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn a language model into a connectome. Start with `connectome demo`."""
