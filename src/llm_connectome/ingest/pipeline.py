"""`connectome ingest`: the stages in order. Each does only what the run's folder lacks."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from statistics import fmean

import numpy as np

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError, memory_errors
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.loader import load_run
from llm_connectome.graphdb.runs import check_owner
from llm_connectome.ingest import preflight
from llm_connectome.ingest.capture_stage import CaptureStage, needed_files, share_missing
from llm_connectome.ingest.disk import check_disk
from llm_connectome.ingest.graph_stage import build_graphs, drives_stage
from llm_connectome.ingest.output_stage import OutputStage
from llm_connectome.ingest.plan import Plan
from llm_connectome.ingest.ruled_out import networks_ruled_out
from llm_connectome.ingest.sample_stage import relay_readers, run_sample
from llm_connectome.ingest.texts import Text
from llm_connectome.ingest.trial import best_reading, run_trial
from llm_connectome.model.devices import resolve_device
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.dictionaries import kind_under
from llm_connectome.schema.manifest import Inputs, Manifest, Pin
from llm_connectome.schema.networks import NETWORKS, RELAYS
from llm_connectome.schema.settings import IngestOptions
from llm_connectome.store.details import details_path
from llm_connectome.store.files import value_hash
from llm_connectome.store.home import Home
from llm_connectome.store.inheritance import set_stale_results_aside
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_activations
from llm_connectome.store.tokens import VOCABULARY, Part, Windows, tokens_path, write_vocabulary, write_windows
from llm_connectome.text.windows import token_bytes
from llm_connectome.workers import Workers, working_on

_LIBRARIES = (
    "llm-connectome",
    "torch",
    "transformers",
    "tokenizers",
    "datasets",
    "numpy",
    "numba",
    "igraph",
    "leidenalg",
)
_LONG_TEXT = 5_000_000
"""Tokens. Up to here, making them all takes seconds."""
_OWN_FOLDERS = ("tokens", "weights", "activations", "tables")


@memory_errors("Finished work is kept. Lower --batch-tokens, pass --dtype bfloat16 or fewer --layers")
def ingest(plan: Plan, database: Database | None) -> RunFolder:
    """Compute a run, or finish it, and load it into `database` if there is one."""
    name, options, home = plan.name, plan.options, plan.home
    device = options.device if options.ray else resolve_device(options.device)
    with working_on(options.ray, device=device) as workers, home.lock(name, "ingest"):
        existing, donors = home.find(name), home.readable_runs()
        if plan.settings.tokens > _LONG_TEXT and not any(_reads_alike(plan, donor) for donor in donors):
            _foresee(plan, donors, workers)
        texts = plan.reader.read(plan.resumed(existing), donors)
        manifest, source = _manifest_and_model(plan, texts, donors, workers)
        run = _folder_for(manifest, existing, home, options.replace)
        job = _Job(run, donors, {part: text.windows for part, text in texts.items()}, source, workers, options)
        job.check()
        if database:
            check_owner(database, name, run.manifest.id)
        job.capture()
        job.finish()
        set_stale_results_aside(run, home.path)
        home.swap_in(run)
        if database:
            with run.timed("load"):
                load_run(database, run)
    return run


def _manifest_and_model(
    plan: Plan, texts: Mapping[Part, Text], donors: list[RunFolder], workers: Workers
) -> tuple[Manifest, RunModel]:
    dictionaries = plan.dictionaries
    manifest = Manifest(
        name=plan.name,
        settings=plan.settings,
        inputs=Inputs(
            model=plan.model.pin,
            transcoders=Pin(revision=dictionaries.source.revision, sha256=value_hash(dictionaries.hashes)),
            corpus=texts["ingested"].pin,
            examples=texts["held_out"].pin,
        ),
        depth=plan.model.depth,
        family=plan.model.family,
        tokens=texts["ingested"].windows.tokens,
        held_out_tokens=texts["held_out"].windows.tokens,
        corpus_use=texts["ingested"].use,
        kept_defaults=plan.kept_defaults,
        transcoder_hashes=dictionaries.hashes,
        dictionary=dictionaries.fingerprint,
        versions=_versions(),
        device=workers.device,
    )
    source, readings = RunModel(manifest, workers.device, (plan.model, dictionaries)), plan.readings
    alike = (run.manifest for run in donors if run.manifest.inputs.model.sha256 == manifest.inputs.model.sha256)
    decided = (m.reading for m in alike if m.dictionary == manifest.dictionary and m.status == "computed")
    reading = readings[0] if len(readings) == 1 else next((own for own in decided if own in readings), None)
    reading = reading or best_reading(source, readings, manifest.layers[0], texts["ingested"].windows, workers)
    manifest.reading, manifest.kind = reading, kind_under(reading, dictionaries.about.kind)
    source.read_as(reading)
    return manifest, source


def _reads_alike(plan: Plan, run: RunFolder) -> bool:
    """Then much of the work may be stored already, which only the real tokens can tell."""
    names = {"model", "transcoders", "corpus", "tokens", "context"}
    return plan.settings.model_dump(include=names) == run.manifest.settings.model_dump(include=names)


def _foresee(plan: Plan, donors: list[RunFolder], workers: Workers) -> None:
    """Check the fit and the disk from the corpus's first tokens, before all of them are made."""
    windows, expected_tokens = plan.reader.sample()
    texts: dict[Part, Text] = {"ingested": Text(windows, None), "held_out": Text(Windows.of([], []), None)}
    manifest, source = _manifest_and_model(plan, texts, donors, workers)
    trial = run_trial(source, manifest, list(manifest.layers), windows, workers, plan.options)
    preflight.check_fit(trial.fits, plan.options.max_fvu)
    tokens = expected_tokens()
    check_disk(plan.home.runs, trial.disk(manifest, dict.fromkeys(manifest.layers, tokens)))
    say(f"The dictionaries fit, and there is room for about {tokens:,} tokens.")


def _versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def _folder_for(manifest: Manifest, existing: RunFolder | None, home: Home, replace: bool) -> RunFolder:
    if existing is None:
        return RunFolder(home.folder(manifest.name), manifest)
    changed = manifest.inputs.changed_from(existing.manifest.inputs)
    if not changed and existing.manifest.settings == manifest.settings:
        if existing.manifest.model_key == manifest.model_key:
            for name in "dictionary", "family", "reading":  # Format 1 knew only the run's own layers, or nothing.
                setattr(existing.manifest, name, getattr(manifest, name))
            return existing
        say(f"Run {existing.name} read this model or dictionary otherwise than is right, so it is computed anew.")
    elif not replace:
        what = " and ".join("examples corpus" if name == "examples" else name for name in changed[:2])
        raise ConnectomeError(
            f"The {what} changed since run {existing.name} read them. Choose another name, or pass --replace."
        )
    manifest.id = existing.manifest.id
    return RunFolder(home.replacement(manifest.name), manifest)


@dataclass
class _Job:
    run: RunFolder
    donors: list[RunFolder]
    texts: Mapping[Part, Windows]
    source: RunModel
    workers: Workers
    options: IngestOptions
    _stage: CaptureStage | None = None

    @cached_property
    def _needed(self) -> dict[str, str]:
        return needed_files(self.run, self.texts)

    def check(self) -> None:
        """Refuse what cannot work, before anything is written."""
        sources, missing = [self.run, *self.donors], {}
        with progress("Checking stored work", len(self._needed)) as advance:
            for path, inputs in self._needed.items():
                if not any(source.is_whole(path, inputs) for source in sources):
                    missing[path] = inputs
                advance(1)
        if reused := 1 - share_missing(self.run, self.texts, missing):
            say(f"Reusing {max(1, int(100 * reused))}% of the activations from stored work.")
        if reused == 1 and any(details_path(layer, 0) in missing for layer in self.run.manifest.layers):
            say("The model runs once more, for what the effective network needs and format 1 did not store.")
        self._prepare(missing)
        if self._stage:
            self._show_effective_cost(*self._stage.sizes)

    def _show_effective_cost(self, l0: float, width: float) -> None:
        stage, sources = drives_stage(self.run), [self.run, *self.donors]
        if not all(
            any(own.is_whole(stage.paths(n)[0], inputs) for own in sources) for n, inputs in stage.inputs.items()
        ):
            say(preflight.effective_cost(self.run.manifest, l0, width, self.workers.machines))

    def _prepare(self, missing: dict[str, str]) -> None:
        if missing:
            arguments = self.source, self.workers, self.options
            self._stage = CaptureStage(self.run, self.texts, missing, *arguments)
            self._stage.check(self.workers.device)

    def capture(self) -> None:
        run = self.run
        missing = {path: inputs for path, inputs in self._needed.items() if not run.obtain([path], inputs, self.donors)}
        self._store_tokens()
        run.save()
        if not (self._stage and missing.keys() <= self._stage.missing.keys()):  # A donor was dropped meanwhile.
            self._prepare(missing)
        if self._stage:
            self._stage.run()

    def finish(self) -> None:
        run = self.run
        read = {n: read_activations(run, "ingested", n, self.texts["ingested"]) for n in run.manifest.layers}
        preflight.check_fit({layer: fit for layer, (_, fit) in read.items()}, self.options.max_fvu)
        preflight.check_density(run.manifest.settings, {layer: z.width for layer, (z, _) in read.items()})
        if not self._stage:
            self._show_effective_cost(
                fmean(fit.l0 for _, fit in read.values()), fmean(z.width for z, _ in read.values())
            )
        ruled_out = run.manifest.cannot_have = networks_ruled_out(run)
        for reason in dict.fromkeys(ruled_out.values()):
            names = ", ".join(NETWORKS[name].relationship for name, own in ruled_out.items() if own == reason)
            say(f"Run {run.name} has no {names} edges. {reason}")
        readers = {} if RELAYS.name in ruled_out else relay_readers(run, self.source.files[0])
        attending = list(map(run.manifest.attention_after, readers))
        outputs = OutputStage(run, self.donors)
        attention = run_sample(run, attending, bool(outputs.missing), self.source, self.donors, self.workers)
        self.source.unload()
        outputs.run(self.workers)
        build_graphs(run, self.donors, self.workers, self.workers.device, readers)
        run.manifest.status = "computed"
        tokens = VOCABULARY, *map(tokens_path, self.texts)
        run.keep_only(_OWN_FOLDERS, {*self._needed, *attention, *outputs.paths, *tokens, *run.graph_paths()})

    def _store_tokens(self) -> None:
        run = self.run
        for part, windows in self.texts.items():
            if not run.obtain([tokens_path(part)], windows.sha256):
                write_windows(run, part, windows)
        inputs = value_hash(run.manifest.inputs.model.sha256, [windows.sha256 for windows in self.texts.values()])
        if not run.obtain([VOCABULARY], inputs, self.donors):
            used = np.unique(np.concatenate([np.unique(windows.ids) for windows in self.texts.values()]))
            write_vocabulary(run, inputs, token_bytes(self.source.files[0].tokenizer, used.tolist()))
