"""`connectome lesion`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_connectome.cli.options import Device, NoLoad, RunName, given, with_settings
from llm_connectome.cli.output import print_json, print_table
from llm_connectome.console import say
from llm_connectome.schema.settings import LesionSettings

if TYPE_CHECKING:
    import pandas as pd

_DAMAGE = ("features", "loss", "control_loss", "kl", "control_kl", "kl_ratio", "matched_size")
_FIRING = ("firing_loss", "firing_kl", "control_firing_kl", "firing_kl_ratio")
_SHOWN = {
    "hubs": ("Do hubs matter more than features that fire as often and as strongly?", _DAMAGE),
    "effects": (
        "Do virtual weights predict the effects on the next layer?",
        ("edges", "zero_effects", "rank_signed", "rank_effective", "sign_signed", "sign_effective", "sign_chance"),
    ),
    "coupling": (
        "How widely do the largest supernodes reach into the next layer?",
        ("supernodes", "concentration_80", "weights_concentration_80"),
    ),
}


@with_settings(LesionSettings)
def lesion(
    run: RunName,
    features: Annotated[
        str | None, typer.Option(help="Lesion these instead: 3/17,3/20, or a table with layer and index.")
    ] = None,
    supernode: Annotated[str | None, typer.Option(help="Lesion this one instead: LAYER/INDEX.")] = None,
    name: Annotated[str | None, typer.Option(help="What to store a lesion of features or a supernode as.")] = None,
    device: Device = "auto",
    no_load: NoLoad = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every measure as JSON.")] = False,
    **settings: Any,
) -> None:
    """Take features out of the running model, and measure what changes. The same command again continues."""
    from llm_connectome.files.feature_rows import read_features
    from llm_connectome.graphdb.values import json_safe
    from llm_connectome.run import Run
    from llm_connectome.schema.scoreboard import BY_LAYER, OVER_ALL

    chosen = None if features is None else read_features(features, settings["encoding"] or "utf-8")
    target: dict[str, Any] = {"features": chosen, "supernode": supernode, "name": name}
    found = Run.open(run).lesion(**target, device=device, no_load=no_load, **given(settings))
    if as_json:
        print_json(json_safe(found.to_dict("records")))
        return
    if (pooled := found["study"] == OVER_ALL).any():
        _print_scoreboard(Run.open(run).scoreboard())
    for own, rows in found[~pooled & (found["study"] != BY_LAYER)].groupby("study", sort=False):
        title, names = _SHOWN.get(own, (f"Lesion {own}, against matched controls:", _DAMAGE))
        print(f"\n{title}")
        print_table(
            ["layer", *names], [(n, *(_cell(part, name) for name in names)) for n, part in rows.groupby("layer")]
        )
        if own not in _SHOWN:
            _print_where_they_fire(rows, Run.open(run).changed_predictions(own))
    say("\nBrackets hold 95% intervals. docs/lesions.md defines each measure, and --json has them all.")


def _print_where_they_fire(rows: "pd.DataFrame", changes: "pd.DataFrame") -> None:
    if not len(changes):
        print("\nThese features do not fire on the held-out text. Name other text with --corpus.")
        return
    print("\nOn the tokens where they fire, and the controls where those do:")
    print_table(_FIRING, [[_cell(rows, name) for name in _FIRING]])
    print("\nThe predictions there that changed most:")
    shown = changes.assign(token=changes["token"].map("“{}”".format))
    print_table(["token", "probability", "lesioned", "moved most after"], shown.to_numpy().tolist())


def _print_scoreboard(table: "pd.DataFrame") -> None:
    from llm_connectome.schema.scoreboard import scoreboard_text

    print("\nDo lesions of random features confirm each network's edges?")
    shown = scoreboard_text(table[table["distance"].isna()].drop(columns="distance"))
    print_table(list(shown), shown.to_numpy().tolist())


def _cell(rows: "pd.DataFrame", name: str) -> str:
    for row in rows[rows["name"] == name].dropna(subset="value").itertuples():
        interval = f" [{row.low:.3g}, {row.high:.3g}]" if row.low == row.low else ""
        null = f", null {row.null:.3g}" if "concentration" in name else ""
        return f"{row.value:,.0f}" if row.value >= 1000 else f"{row.value:.3g}{interval}{null}"
    return ""
