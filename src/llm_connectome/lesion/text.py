"""The held-out text of a lesion study."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
from scipy import sparse

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.hub import absolute, parse_hub_id
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import LesionSettings
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_activations, read_matrix, shard_path
from llm_connectome.store.tokens import Windows, read_windows
from llm_connectome.text.corpus import Corpus
from llm_connectome.text.windows import WindowCutter

MIN_FIRINGS = 30
_DOCUMENTS = 4096
_POOL = 32
"""The scoreboard finds a source's windows in this many times --tokens."""


class HeldOut:
    """A sample of whole documents, drawn at random from the run's held-out text or from another corpus."""

    def __init__(self, run: RunFolder, settings: LesionSettings, source: RunModel) -> None:
        self._run, self._own = run, settings.corpus is None
        self._pool_tokens, self._pooled = _POOL * settings.tokens, dict[int, sparse.csr_array]()
        self.windows = read_windows(run, "held_out") if self._own else _read(run, settings, source)
        lengths, documents = np.diff(self.windows.starts), np.unique(self.windows.documents, return_inverse=True)[1]
        if not (lengths > 1).any():
            whose = f"Run {run.name} has no held-out text" if self._own else f"{settings.corpus} has no text"
            raise ConnectomeError(f"{whose} to lesion on. Name some with --corpus.")
        turn = np.random.default_rng(settings.seed).permutation(documents.max() + 1)[documents]
        self._order = np.argsort(turn, kind="stable")
        last = min(int(np.searchsorted(lengths[self._order].cumsum(), settings.tokens)), len(lengths) - 1)
        self.sample: list[int] = self._order[turn[self._order] <= turn[self._order[last]]].tolist()
        self.tokens = int(lengths[self.sample].sum())
        if self.tokens < settings.tokens:
            say(f"The held-out text has only {self.tokens:,} tokens, fewer than the {settings.tokens:,} asked for.")

    def _is_indexed(self, layer: int) -> bool:
        """Whether the run has stored where the layer's features fire in this text."""
        paths = (shard_path("held_out", layer, number) for number in range(len(self.windows.shards)))
        return self._own and all(map(self._run.is_whole, paths))

    def activations(self, layers: Sequence[int], source: RunModel) -> tuple[Windows, dict[int, sparse.csr_array]]:
        """A part of the text that is large enough for rare features to fire in, and some layers' activations on it."""
        count = np.searchsorted(np.diff(self.windows.starts)[self._order].cumsum(), self._pool_tokens) + 1
        numbers = np.sort(self._order[:count])
        pool = Windows.of([self.windows[n] for n in numbers], self.windows.documents[numbers].tolist())
        missing = [n for n in layers if n not in self._pooled and not self._is_indexed(n)]
        for group in source.groups_beside(missing[0], missing) if missing else []:
            found = source.capture(group, [pool[n] for n in range(len(pool))])
            self._pooled |= {n: own.rows.as_matrix(self._run.layer(n).width) for n, own in found.items()}
        rows = np.concatenate([np.arange(*self.windows.starts[n : n + 2]) for n in numbers])
        for layer in set(layers) - self._pooled.keys():
            self._pooled[layer] = read_matrix(self._run, "held_out", layer, self._run.layer(layer).width, None)[rows]
        return pool, {layer: self._pooled[layer] for layer in layers}

    def windows_for(self, layer: int, features: Array) -> list[list[int]]:
        """For each feature, the sample's windows where it fires, and further ones until it has fired 30 times."""
        if not self._is_indexed(layer):
            return [self.sample] * len(features)
        z, _ = read_activations(self._run, "held_out", layer, self.windows)
        counts = np.zeros((len(features), len(self.windows)), np.int64)
        for start, stop in z.spans():
            token, feature = z.read(start, stop).as_matrix(z.width)[:, features].nonzero()
            np.add.at(counts, (feature, np.searchsorted(self.windows.starts, start + token, side="right") - 1), 1)
        counts = counts[:, self._order]
        wanted = (np.arange(len(self._order)) < len(self.sample)) | (counts.cumsum(axis=1) - counts < MIN_FIRINGS)
        return [self._order[row].tolist() for row in wanted & (counts > 0)]


def _read(run: RunFolder, settings: LesionSettings, source: RunModel) -> Windows:
    own = run.manifest.settings
    spec, seed = absolute(settings.corpus or ""), None if parse_hub_id(settings.corpus or "") else settings.seed
    corpus = Corpus(spec, settings.corpus_config, settings.split, settings.column, settings.encoding, seed)
    ingested = Corpus.ingested(own)
    if (corpus.spec, corpus.config, corpus.split or "train") == (
        ingested.spec,
        ingested.config,
        ingested.split or "train",
    ):
        raise ConnectomeError(f"Run {run.name} was made from {settings.corpus}, so that is not held out.")
    with closing(corpus.documents()) as documents:
        cutter = WindowCutter(source.files[0].tokenizer, documents, own.context or 0)
        return cutter.take_openings(max(_DOCUMENTS, settings.tokens // 16), read_windows(run, "ingested"))
