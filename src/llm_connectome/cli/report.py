"""`connectome report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from llm_connectome.cli.options import Ray, WorkerCount
from llm_connectome.cli.output import print_table
from llm_connectome.console import say


class Format(StrEnum):
    pdf = "pdf"
    svg = "svg"
    png = "png"


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Up to six runs.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("report.html"),
    figures: Annotated[Path | None, typer.Option(help="A folder for each figure, and its data as CSV.")] = None,
    format_: Annotated[Format, typer.Option("--format", case_sensitive=False, help="Of the figures.")] = Format.pdf,
    stored: Annotated[bool, typer.Option("--stored", help="Compute nothing, and draw what there is.")] = False,
    nulls: Annotated[int, typer.Option(help="Random graphs of each kind, for what is still to compute.")] = 50,
    workers: WorkerCount = None,
    ray: Ray = None,
) -> None:
    """Write the paper's figures and findings for your runs as one page. It runs any analysis that is missing."""
    from llm_connectome.run import Run

    options: dict[str, Any] = {"stored": stored, "nulls": nulls, "workers": workers, "ray": ray}
    findings = Run.open(runs[0]).report(output, *runs[1:], figures=figures, format=format_.value, **options)
    unknown = findings["verdict"] == "not analysed"
    shown = findings[~unknown.groupby(findings["claim"]).transform("all")]
    controls = shown["control"].where(shown["control"].isin(["learned", "generic", "fragile"]))
    verdicts = (shown["verdict"] + (", " + controls).fillna("")).groupby(shown["claim"], sort=False)
    print_table(["the paper's claim", *findings["run"].unique()], [(claim, *own) for claim, own in verdicts])
    for name in findings["run"][unknown].unique():
        say(f"\nRun {name} is not analysed yet, so some claims are not judged. Run `connectome report {name}`.")
    for name in findings["run"][(findings["control"] == "not tested") & (findings["verdict"] == "holds")].unique():
        say(f"\nRun {name} has not been tested against an untrained model. `connectome control {name}` does that.")
    say(f"\nWrote {output}" + (f", and the figures in {figures}" if figures else ""))
