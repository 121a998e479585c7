"""The stage that runs the model: it fills in whichever shards and weights a run lacks."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch

from llm_connectome.console import Advance, duration, say
from llm_connectome.ingest import preflight
from llm_connectome.ingest.disk import check_disk, size
from llm_connectome.ingest.stage import Task, run_stage
from llm_connectome.ingest.trial import run_trial
from llm_connectome.jit import in_threads
from llm_connectome.model.capture import Captured
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import IngestOptions
from llm_connectome.store.details import details_path, write_details
from llm_connectome.store.files import value_hash
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import shard_path, write_shard
from llm_connectome.store.tokens import Part, Windows, counted
from llm_connectome.store.weights import weights_path, write_weights, write_written, written_paths
from llm_connectome.workers import Workers

_WRITTEN_AT_ONCE = 1 << 30
"""Bytes of dictionaries. Writing one takes a few copies of it."""


class Shard(NamedTuple):
    part: Part
    number: int
    windows: list[Array]
    missing: dict[int, dict[str, str]]
    """For each layer that lacks any of its files, their paths and inputs."""

    @property
    def tokens(self) -> int:
        return sum(map(counted, self.windows))


def layer_inputs(run: RunFolder, layer: int, *more: object) -> str:
    """The hash of the model and a layer's dictionary, with whatever else a file is made from."""
    manifest = run.manifest
    return value_hash(manifest.model_key, manifest.settings.dtype, layer, manifest.transcoder_hashes[layer], *more)


def shard_inputs(run: RunFolder, layer: int, windows: Windows, number: int) -> str:
    span = windows.shards[number]
    return layer_inputs(run, layer, windows.sha256, span.start, span.stop)


def shard_files(part: Part, layer: int, number: int) -> list[str]:
    return [shard_path(part, layer, number), *[details_path(layer, number)] * (part == "ingested")]


def _weight_files(run: RunFolder, layer: int) -> list[str]:
    return [weights_path(layer), *written_paths(run.manifest, layer).values()]


def needed_files(run: RunFolder, texts: Mapping[Part, Windows]) -> dict[str, str]:
    """The path of every file of this stage, and the hash of its inputs."""
    files = {path: layer_inputs(run, layer) for layer in run.manifest.layers for path in _weight_files(run, layer)}
    for part, windows in texts.items():
        for number in range(len(windows.shards)):
            for layer in run.manifest.layers:
                files |= dict.fromkeys(shard_files(part, layer, number), shard_inputs(run, layer, windows, number))
    return files


def share_missing(run: RunFolder, texts: Mapping[Part, Windows], missing: Mapping[str, str]) -> float:
    """Of the activations, by their tokens."""
    layers = run.manifest.layers
    lacking = sum(
        windows.starts[span.stop] - windows.starts[span.start]
        for part, windows in texts.items()
        for number, span in enumerate(windows.shards)
        for layer in layers
        if shard_path(part, layer, number) in missing
    )
    return float(lacking / (len(layers) * sum(windows.tokens for windows in texts.values())))


def store_weights(source: RunModel, layers: list[int], run: RunFolder, advance: Advance) -> None:
    dictionaries = source.dictionaries(layers)
    norms = {layer: source.model.input_norm(layer, own.reads) for layer, own in dictionaries.items()}

    def store(layer: int) -> None:
        dictionary = dictionaries[layer]
        with run.writing(weights_path(layer), layer_inputs(run, layer)) as file:
            write_weights(file, dictionary.encoder.cpu().numpy(), dictionary.decoder.cpu().numpy(), norms[layer])
        written, paths = torch.zeros(()), written_paths(run.manifest, layer)
        for later in range(layer + 1, max(paths, default=0) + 1):
            written = written + dictionary.rows(later - layer - 1)
            if later in paths:
                with run.writing(paths[later], layer_inputs(run, layer)) as file:
                    write_written(file, written.numpy())

    step = max(1, _WRITTEN_AT_ONCE // max(own.bytes for own in dictionaries.values()))
    for start in range(0, len(layers), step):
        in_threads(store, layers[start : start + step])
    advance(1)


def capture_shards(
    source: RunModel, group: list[int], shards: list[Shard], batch_tokens: int | None, run: RunFolder, advance: Advance
) -> None:
    dictionaries, total = source.dictionaries(group), sum(shard.tokens for shard in shards)

    def store(shard: Shard, result: tuple[int, Captured]) -> None:
        layer, (rows, fit, details) = result
        for path, inputs in shard.missing[layer].items():
            with run.writing(path, inputs) as file:
                if path == details_path(layer, shard.number):
                    write_details(file, details)
                else:
                    write_shard(file, rows, dictionaries[layer].width, fit)

    with ThreadPoolExecutor(1) as writer:  # A shard is written while the next one runs.
        writing = writer.submit(list[None])
        for shard in shards:
            wanted = [layer for layer in group if layer in shard.missing]
            found = source.capture(wanted, shard.windows, batch_tokens, lambda tokens: advance(tokens / total))
            writing.result()
            writing = writer.submit(in_threads, partial(store, shard), found.items())
        writing.result()


class CaptureStage:
    """Making one tries the model on a batch, and writes nothing. `run` does the long work."""

    def __init__(
        self,
        run: RunFolder,
        texts: Mapping[Part, Windows],
        missing: Mapping[str, str],
        source: RunModel,
        workers: Workers,
        options: IngestOptions,
    ) -> None:
        """`missing` is a part of `needed_files`."""
        self._run, self._source, self._workers, self._options = run, source, workers, options
        self.missing, self._shards, layers = missing, list[Shard](), run.manifest.layers
        for part, windows in texts.items():
            for number, span in enumerate(windows.shards):
                files = {n: {p: missing[p] for p in shard_files(part, n, number) if p in missing} for n in layers}
                if files := {layer: own for layer, own in files.items() if own}:
                    self._shards.append(Shard(part, number, [windows[window] for window in span], files))
        needed = {n for n in layers if missing.keys() & _weight_files(run, n)}.union(*(s.missing for s in self._shards))
        self._trial = run_trial(source, run.manifest, sorted(needed), texts["ingested"], workers, options)

    def check(self, device: str) -> None:
        manifest, (groups, fits, widths, _, seconds_per_token) = self._run.manifest, self._trial
        preflight.check_fit(fits, self._options.max_fvu)
        tokens, machines = sum(shard.tokens for shard in self._shards), self._workers.machines
        disk = self._trial.disk(manifest, {n: sum(s.tokens for s in self._shards if n in s.missing) for n in fits})
        check_disk(self._run.path, disk)
        l0, fvu = [fit.l0 for fit in fits.values()], [fit.fvu for fit in fits.values()]
        say(f"The dictionaries fit: L0 {min(l0):.0f} to {max(l0):.0f}, FVU {min(fvu):.2f} to {max(fvu):.2f}.")
        if len(groups) > 1:
            say(f"They are too large to hold at once, so the text goes through the model {len(groups)} times.")
        say(
            f"Expect about {duration(tokens * seconds_per_token / machines)} to run {tokens:,} tokens on {device}, "
            f"about {duration(preflight.graph_seconds(manifest.tokens, widths))} more for the graphs on 2 cores, "
            f"and {size(disk)} of disk."
        )

    @property
    def sizes(self) -> tuple[float, float]:
        """The mean L0 and width of the layers that were tried."""
        return fmean(fit.l0 for fit in self._trial.fits.values()), fmean(self._trial.widths.values())

    def run(self) -> None:
        run_stage(self._run, self._workers, "capture", "Running the model", list(self._tasks()))

    def _tasks(self) -> Iterator[Task]:
        for group in reversed(self._trial.groups):  # The trial left the last one loaded.
            yield Task(partial(store_weights, self._source, group))
            shards = [shard for shard in self._shards if shard.missing.keys() & set(group)]
            step = self._workers.batch(len(shards))
            for batch in (shards[start : start + step] for start in range(0, len(shards), step)):
                work = partial(capture_shards, self._source, group, batch, self._options.batch_tokens)
                yield Task(work, sum(shard.tokens for shard in batch) * (group[-1] + 1))
