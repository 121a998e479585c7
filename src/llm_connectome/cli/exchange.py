"""Commands that move data in and out: annotate and export."""

from pathlib import Path
from typing import Annotated

import typer

from llm_connectome.cli.options import RunName
from llm_connectome.console import printable
from llm_connectome.schema.networks import NETWORKS


def annotate(
    run: RunName,
    file: Annotated[
        Path,
        typer.Argument(help="A table with layer, index and note, a Neuronpedia export, or a folder or glob of them."),
    ],
    encoding: Annotated[str, typer.Option(help="The file's encoding.")] = "utf-8",
    column: Annotated[str | None, typer.Option(help="The column with the notes, where there could be several.")] = None,
    same_transcoders: Annotated[
        bool, typer.Option("--same-transcoders", help="Confirm that a Neuronpedia export is for this run's.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Set the run's present notes aside first.")] = False,
) -> None:
    """Add your notes to a run's features, and make them searchable."""
    from llm_connectome.run import Run

    count = Run.open(run).annotate(
        file, encoding=encoding, column=column, same_transcoders=same_transcoders, replace=replace
    )
    print(f"Run {run} has the file's {count:,} notes.")


def export(
    run: RunName,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .graphml, .parquet or .csv file, or a new folder for all tables.")
    ],
    format_: Annotated[str | None, typer.Option("--format", help="For a folder: parquet (the default) or csv.")] = None,
    table: Annotated[
        str | None,
        typer.Option(
            help=f"features, supernodes, examples, {', '.join(n.table for n in NETWORKS.values())} or metrics."
        ),
    ] = None,
    layers: Annotated[str | None, typer.Option(help="Layers, from 0: 2-3 or 0,4,7. Default: all.")] = None,
) -> None:
    """Write a run as Parquet, CSV or GraphML. One .parquet or .csv file holds coactivates, or the --table."""
    from llm_connectome.run import Run

    Run.open(run).export(output, format=format_, table=table, layers=layers)
    print(printable(f"Wrote {output}"))
