"""Commands that set runs side by side: compare and control."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_connectome.cli.options import NoLoad, RunName, WorkerCount, given, with_settings
from llm_connectome.cli.output import print_frame, print_json
from llm_connectome.console import say
from llm_connectome.schema.networks import networks_of
from llm_connectome.schema.settings import CompareSettings, ControlSettings

if TYPE_CHECKING:
    from llm_connectome.compare.result import Comparison


@with_settings(CompareSettings)
def compare(
    run: RunName,
    other: Annotated[str, typer.Argument(metavar="OTHER", help="The run to compare it with.", show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary and every match as JSON.")] = False,
    no_load: NoLoad = False,
    **settings: Any,
) -> None:
    """Match two runs' features and supernodes, and say what they share."""
    from llm_connectome.run import Run

    found = Run.open(run).compare(Run.open(other), no_load=no_load, **given(settings))
    if as_json:
        print_json(found.as_json())
    else:
        _print_comparison(found)
        say(f"\nEvery match is in --json, and in the explorer at /runs/{run}/compare/{other}")


def _print_comparison(found: "Comparison") -> None:
    import pandas as pd

    from llm_connectome.schema.comparison import FATES

    summary = found.summary.dropna(axis=1, how="all").round(2)
    place = ["layer"] + ["other_layer"] * bool((summary["layer"] != summary["other_layer"]).any())
    statuses = pd.concat([found.features, found.unmatched]).groupby("layer")["status"].value_counts()
    print(found.basis)
    if "matched_null" in summary or (found.summary["matched"] < 1).any():
        print(f"\nThe share of the features of {found.run} that have a match in {found.other}:")
        print_frame(summary.filter([*place, "features", "compared", "matched", "matched_null", "matched_by_token"]))
    print(f"\nFeatures by status, where “here” is {found.run} and “there” is {found.other}:")
    print_frame(statuses.unstack(fill_value=0).reset_index())
    print("\nThe share of its edges that both runs have, and in brackets that among the edges of shared features:")
    edges = {
        own.relationship: ["" if pd.isna(a) else f"{a:.2f}" + f" ({b:.2f})" * pd.notna(b) for a, b in both.to_numpy()]
        for own in networks_of("Feature")
        if (both := found.summary[[f"{own.name}_kept", f"{own.name}_kept_matched"]]).notna().any(axis=None)
    }
    print_frame(summary[["layer"]].assign(**edges))
    print("\nWhat becomes of its supernodes:")
    print_frame(summary.filter(["layer", *FATES, "appears", "overlap", "overlap_null"]))
    if not found.same_text and len(changed := found.changed(10)):
        print("\nThe features whose rate of firing changes most, as log₂ of the ratio:")
        changed = changed.assign(label=changed["label"].fillna(changed["other_label"]))
        labels = ["label", *["other_label"] * ("matched_null" in summary)]  # A match can mean something else there.
        print_frame(changed[["layer", "index", *labels, "count", "other_count", "change", "status"]].round(1))


@with_settings(ControlSettings)
def control(run: RunName, workers: WorkerCount = None, no_load: NoLoad = False, **settings: Any) -> None:
    """Make the twins RUN-reseeded and RUN-untrained, to tell which findings the model has learned."""
    from llm_connectome.run import Run

    findings = Run.open(run).control(workers=workers, no_load=no_load, **given(settings))
    if not settings["dry_run"]:
        print_frame(findings[["claim", "verdict", "reseeded", "untrained", "control"]].rename(columns={"verdict": run}))
        say(f"\nThe evidence, and each supernode's stability, are in `connectome report {run}`.")
