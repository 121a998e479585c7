"""A first batch through the model, which tells how to read the dictionaries, whether they fit, and the run's cost."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from llm_connectome.console import Advance, say
from llm_connectome.ingest import preflight
from llm_connectome.model.capture import default_batch_tokens
from llm_connectome.model.devices import free_memory
from llm_connectome.model.run_model import MEMORY_SHARE, RunModel
from llm_connectome.schema.dictionaries import READINGS, Reading
from llm_connectome.schema.manifest import Manifest
from llm_connectome.schema.settings import MAX_FVU, IngestOptions
from llm_connectome.store.shards import Fit
from llm_connectome.store.tokens import Windows, counted
from llm_connectome.store.weights import written_paths
from llm_connectome.workers import Workers

_TOKENS = 1024


class Trial(NamedTuple):
    groups: list[list[int]]
    """Layers whose dictionaries fit in memory together. The text goes through the model once for each group."""
    fits: dict[int, Fit]
    widths: dict[int, int]
    dictionary_bytes: int
    seconds_per_token: float

    def disk(self, manifest: Manifest, tokens: Mapping[int, int]) -> float:
        """The bytes that a run needs, for so many more tokens in each layer."""
        shards = sum(count * (8 * self.fits[layer].l0 + 40) for layer, count in tokens.items())
        written = sum(
            4 * w * len(self.fits[n].target) * len(written_paths(manifest, n)) for n, w in self.widths.items()
        )
        return shards + self.dictionary_bytes + written + preflight.graph_bytes(manifest.settings, self.widths)


def _on_a_worker[T](workers: Workers, task: Callable[[Advance], T]) -> T:
    ((_, result),) = workers.run_large({"trial": task}, lambda *_: None)
    return result


def best_reading(
    source: RunModel, readings: tuple[Reading, ...], layer: int, text: Windows, workers: Workers
) -> Reading:
    """The one under which a layer's dictionary fits best. Where none fits, the first, which is the likeliest."""
    fvus = _on_a_worker(workers, partial(_fvu_by_reading, source, readings, layer, text))
    best, *others = sorted(readings, key=fvus.__getitem__)
    if not fvus[best] <= MAX_FVU:
        return readings[0]
    figures = f"FVU {fvus[best]:.3g} in layer {layer}, against {' and '.join(f'{fvus[own]:.3g}' for own in others)}"
    say(f"The dictionary's files can be read in {len(readings)} ways. It fits best {READINGS[best]}: {figures}.")
    return best


def _fvu_by_reading(
    source: RunModel, readings: tuple[Reading, ...], layer: int, text: Windows, _: Advance
) -> dict[Reading, float]:
    fvus = {}
    for reading in readings:
        source.read_as(reading)
        preflight.check_shapes(source.model, layer, source.dictionaries([layer])[layer])
        fvus[reading] = source.capture([layer], preflight.trial_windows(text, 4 * _TOKENS))[layer].fit.fvu
    return fvus


def run_trial(
    source: RunModel, manifest: Manifest, layers: list[int], text: Windows, workers: Workers, options: IngestOptions
) -> Trial:
    return _on_a_worker(workers, partial(_try_out, source, manifest, layers, text, options))


def _try_out(
    source: RunModel, manifest: Manifest, layers: list[int], text: Windows, options: IngestOptions, _: Advance
) -> Trial:
    model, fits, widths, seconds = source.model, dict[int, Fit](), dict[int, int](), 0.0
    room, sizes, groups = MEMORY_SHARE * free_memory(model.device), dict[int, int](), list[list[int]]()
    size = options.batch_tokens or default_batch_tokens(model.device)
    windows, takes_turns = preflight.trial_windows(text, max(_TOKENS, size)), manifest.kind != "cross_layer_transcoder"
    while waiting := layers[len(widths) :]:
        group: list[int] = []
        for layer in waiting:
            # A dictionary's size is known only once it is loaded, so the next is taken to be like the last.
            if group and takes_turns and sum(map(sizes.__getitem__, group)) + sizes[group[-1]] > room:
                break
            group.append(layer)
            dictionary = source.dictionaries(group)[layer]
            preflight.check_shapes(model, layer, dictionary)
            preflight.check_site(model, layer, dictionary)
            widths[layer], sizes[layer] = dictionary.width, dictionary.bytes
            if layer == layers[0] and any(home.bytes_to_download(name) for home, name in source.files[1].files):
                preflight.check_fit({layer: source.capture([layer], windows, size)[layer].fit}, options.max_fvu)
        groups.append(group)
        preflight.check_density(manifest.settings, widths)
        source.capture(group, windows, size)  # Each new shape of batch is slow the first time.
        started = time.monotonic()
        fits |= {n: result.fit for n, result in source.capture(group, windows, size).items()}
        seconds += (time.monotonic() - started) / sum(map(counted, windows))
    return Trial(groups, fits, widths, sum(sizes.values()), seconds)
