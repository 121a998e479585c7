"""The stages that build whichever tables a run lacks, in order. Each has one task a layer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from llm_connectome.console import Advance
from llm_connectome.ingest.capture_stage import layer_inputs
from llm_connectome.ingest.effective import (
    candidates_path,
    write_candidates,
    write_drives,
    write_projections,
    write_relays,
)
from llm_connectome.ingest.examples import write_examples
from llm_connectome.ingest.layer_graph import write_layer
from llm_connectome.ingest.profiles import write_profiles
from llm_connectome.ingest.stage import Task, run_stage
from llm_connectome.ingest.transitions import write_transition
from llm_connectome.ingest.typical_fit import write_fit
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.choice import backend_for
from llm_connectome.schema.networks import COACTIVATION, COUPLING, DECODER, DRIVES, PROJECTIONS, RELAYS, VIRTUAL
from llm_connectome.schema.tables import OUTPUTS, PROFILES
from llm_connectome.store.details import read_write_norm
from llm_connectome.store.files import value_hash
from llm_connectome.store.paths import (
    fit_summary_path,
    layer_summary_path,
    projection_summary_path,
    table_path,
    transition_summary_path,
)
from llm_connectome.store.run import RunFolder
from llm_connectome.workers import Workers

_GRAPH_SETTINGS = {"density", "measure", "threshold", "tau", "cut", "seed"}
_METHODS_VERSION = 1
"""Raise it with any change that alters the tables, so that older ones are not reused."""
Write = Callable[[RunFolder, int, str, Backend, Advance], None]
"""Computes a layer's files, and stores them under the given hash of their inputs."""


class Stage(NamedTuple):
    name: str
    description: str
    write: Write
    inputs: dict[int, str]
    """By layer."""
    tables: list[str]
    other_file: Callable[[int], str] | None = None
    first: Stage | None = None
    """A stage whose files only this one needs. They are deleted at the end."""

    def paths(self, layer: int) -> list[str]:
        return [
            *(table_path(layer, table) for table in self.tables),
            *([self.other_file(layer)] if self.other_file else []),
        ]


def stages(run: RunFolder, relay_readers: dict[int, int]) -> list[Stage]:
    manifest, settings, pins = run.manifest, run.manifest.settings, run.manifest.inputs
    rule = settings.model_dump(include=_GRAPH_SETTINGS)
    layers, examples = (
        {
            layer: layer_inputs(run, layer, _METHODS_VERSION, texts, rule, *_write_gain(run, layer))
            for layer in manifest.layers
        }
        for texts in ([pins.corpus.sha256], [pins.corpus.sha256, pins.examples.sha256])
    )
    examples = {n: value_hash(inputs, "by quarter") for n, inputs in examples.items()}
    profiles = {n: value_hash(inputs, run.has_table(n, OUTPUTS)) for n, inputs in layers.items()}
    pairs = {n: value_hash(layers[n], layers[n + 1], settings.virtual_weights) for n in manifest.transitions}
    within, onward = ["features", "supernodes", COACTIVATION.table, DECODER.table], [VIRTUAL.table, COUPLING.table]
    captured, drives = _captured(run), drives_stage(run)
    projections = {n: value_hash(inputs, layers) for n, inputs in drives.inputs.items()}
    relays = {n: value_hash(captured[n], captured.get(relay_readers.get(n, -1))) for n in drives.inputs}
    found = [
        Stage("layers", "Building each layer's graphs", write_layer, layers, within, layer_summary_path),
        Stage("profiles", "Labelling", write_profiles, profiles, list(PROFILES.values())),
        Stage("fit", "Measuring the fit", write_fit, captured, [], fit_summary_path),
        Stage("examples", "Finding examples", write_examples, examples, ["examples"]),
        Stage("transitions", "Linking the layers", write_transition, pairs, onward, transition_summary_path),
        drives,
        Stage(
            PROJECTIONS.name,
            "Summing by supernode",
            write_projections,
            projections,
            [PROJECTIONS.table],
            projection_summary_path,
        ),
        Stage(RELAYS.name, "Following attention", partial(write_relays, relay_readers), relays, [RELAYS.table]),
    ]
    return [stage for stage in found if stage.name not in manifest.cannot_have]


def _write_gain(run: RunFolder, layer: int) -> list[bool]:
    """Sets apart the tables whose decoder rows pass through a norm or a multiplier, which format 1 left out."""
    norm = read_write_norm(run, layer)
    return [] if norm is None or norm.changes_nothing else [True]


def _captured(run: RunFolder) -> dict[int, str]:
    """For what depends on a layer's activations, and on no setting of its graph."""
    return {n: layer_inputs(run, n, _METHODS_VERSION, run.manifest.inputs.corpus.sha256) for n in run.manifest.layers}


def drives_stage(run: RunFolder) -> Stage:
    captured, driving = _captured(run), run.manifest.layers_driving
    into = {n: value_hash(captured[n], [captured[m] for m in driving(n)]) for n in captured if driving(n)}
    out_of = {
        n: value_hash(captured[n], [into[m] for m in into if n in driving(m)]) for n in DRIVES.source_layers(captured)
    }
    candidates = Stage(DRIVES.name, "Finding what drives what", write_candidates, into, [], candidates_path)
    return Stage(DRIVES.name, "Choosing the strongest", write_drives, out_of, [DRIVES.table], first=candidates)


def build_graphs(
    run: RunFolder, donors: list[RunFolder], workers: Workers, device: str, relay_readers: dict[int, int]
) -> None:
    def complete(stage: Stage) -> None:
        todo = {n: inputs for n, inputs in stage.inputs.items() if not run.obtain(stage.paths(n), inputs, donors)}
        if todo and stage.first:
            complete(stage.first)
        tasks = [Task(partial(_build, stage.write, layer, inputs, device)) for layer, inputs in todo.items()]
        run_stage(run, workers, stage.name, stage.description, tasks)

    for stage in stages(run, relay_readers):
        complete(stage)


def _build(write: Write, layer: int, inputs: str, device: str, run: RunFolder, advance: Advance) -> None:
    write(run, layer, inputs, backend_for(device), advance)
