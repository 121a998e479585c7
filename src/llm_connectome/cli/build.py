"""Commands that compute: demo, ingest and train."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llm_connectome.cli.options import Device, RunName, given, with_settings
from llm_connectome.cli.output import print_frame, print_table
from llm_connectome.console import printable, say
from llm_connectome.extras import require_models_extra
from llm_connectome.files.presets import preset_names, with_preset
from llm_connectome.schema.settings import MAX_FVU, IngestOptions, RunSettings, TrainSettings, validated

if TYPE_CHECKING:
    from llm_connectome.run import Run

DEMO = "demo"
_DEMO_MODEL = "EleutherAI/pythia-70m"
Replace = Annotated[bool, typer.Option("--replace", help="Replace a run of this name, once the new one is computed.")]


@with_settings(RunSettings, IngestOptions)
def ingest(
    run: RunName,
    preset: Annotated[str | None, typer.Option(help=f"{', '.join(preset_names())} or a .toml file of options.")] = None,
    **settings: str | None,
) -> None:
    """Build a model's connectome and load it into Neo4j. The same command again resumes."""
    from llm_connectome.run import Run

    options = with_preset(preset, given(settings)) if preset else given(settings)
    _print_layers(Run.ingest(run, **options))
    if options.get("no_load"):
        say(f"\nLoad it here with `connectome load {run}`, or copy the folder and run `connectome load FOLDER` there.")
    else:
        _suggest(run)


def _print_layers(run: "Run") -> None:
    print(printable(f"Run {run.name}: {run.token_count:,} tokens, in {run.path}"))
    table = run.summary().round({"l0": 1, "fvu": 3, "reliability": 3}).rename(columns={"l0": "L0", "fvu": "FVU"})
    print_frame(table)


def _suggest(run: str) -> None:
    say(
        "\nTry next:\n"
        f"  connectome cypher \"MATCH (h:Hub {{run: '{run}'}}) RETURN h.layer, h.index, h.label LIMIT 20\"\n"
        f'  connectome trace {run} "The capital of France is"    (what happens on a text of your own)\n'
        f"  connectome report {run}    (the paper's figures and findings, as one page)\n\n"
        f"Or browse it. Choose {run}, and search for a word of your own to see its features and their circuit:\n"
        "  connectome serve --open"
    )


@with_settings(TrainSettings)
def train(
    out: Annotated[Path, typer.Argument(help="A new folder for the dictionaries.", show_default=False)],
    device: Device = "auto",
    **settings: str | None,
) -> None:
    """Train skip transcoders, or autoencoders, for a model that has none. The same command again resumes."""
    require_models_extra("train")
    from llm_connectome.model.train_plan import TrainingPlan

    plan = TrainingPlan.checked(out, validated(TrainSettings, given(settings)))
    from llm_connectome.model import train as training

    report = training.train(plan, device)
    text = "held-out" if report.held_out else "training"
    print(f"Trained on {report.tokens:,} tokens. Measured on {report.checked_tokens:,} {text} tokens:")
    print_table(
        ["layer", "FVU", "L0", "dead features"],
        [(n, round(fvu, 3), round(l0, 1), dead) for n, fvu, l0, dead in report.layers],
    )
    if any(layer.fvu > MAX_FVU for layer in report.layers):
        say(f"Ingest refuses a layer whose FVU is above {MAX_FVU}. Train on more --tokens, or leave it out.")


def demo(device: Device = "auto", replace: Replace = False) -> None:
    """Run the whole job on pythia-70m, and show what it found. It needs no token, data set or Docker."""
    require_models_extra("demo")
    from filelock import FileLock

    from llm_connectome.graphdb import queries
    from llm_connectome.graphdb.connection import Database
    from llm_connectome.run import Run
    from llm_connectome.store.files import write_text
    from llm_connectome.store.home import Home
    from llm_connectome.text.demo_text import demo_documents

    home = Home()
    corpus, transcoders = home.path / DEMO / "python-docs.jsonl", home.path / DEMO / "transcoders"
    shared: dict[str, Any] = {"model": _DEMO_MODEL, "corpus": str(corpus), "context": "256", "in_order": True}
    with Database() as database:
        database.check()
        with FileLock(home.path / "locks" / ".demo.lock"):
            if not corpus.exists():
                write_text(corpus, "".join(json.dumps({"text": text}) + "\n" for text in demo_documents()))
            if not transcoders.exists():
                say("Training small transcoders on the prose of Python's documentation.")
                train(transcoders, device=device, **shared, tokens="100k", width="2048", k="16")
        sizes: dict[str, Any] = {"tokens": "100k", "samples": 128}
        _print_layers(Run.ingest(DEMO, **shared, **sizes, transcoders=transcoders, device=device, replace=replace))
        questions = {
            "The hubs of each layer": queries.TOP_HUBS,
            "Which groups of features drive which": queries.STRONGEST_PROJECTIONS,
            "What attention carries": queries.STRONGEST_RELAYS,
        }
        for title, query in questions.items():
            query = query.replace("$run", f"'{DEMO}'")
            print(f"\n{title}:\n\n{query}\n")
            print_table(*database.read(query, {}))
    _suggest(DEMO)
