"""The ingested and the held-out tokens of a run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from llm_connectome.console import progress, quietly, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.schema.manifest import CorpusUse, Pin
from llm_connectome.schema.settings import RunSettings
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import Part, Windows, read_windows, tokens_path
from llm_connectome.text.corpus import Corpus, Tally
from llm_connectome.text.windows import HELD_OUT_TOKENS, WindowCutter, check_enough

_SAMPLE_TOKENS = 16_384


class Text(NamedTuple):
    windows: Windows
    revision: str | None
    use: CorpusUse | None = None

    @property
    def pin(self) -> Pin:
        return Pin(revision=self.revision, sha256=self.windows.sha256)


class TextReader:
    """Making one checks the local paths and the start of their files, and needs no tokenizer yet."""

    def __init__(self, settings: RunSettings, model: ModelFiles) -> None:
        self._settings, self._model = settings, model
        self._corpus, self._examples = Corpus.ingested(settings), Corpus.held_out(settings)
        own = set(self._corpus.files)
        if self._examples and (shared := own.intersection(self._examples.files)):
            raise ConnectomeError(f"{min(shared)} is in both --corpus and --examples-corpus, so it is not held out.")
        for corpus in filter(None, [self._corpus, self._examples]):
            corpus.check()

    @contextmanager
    def _cutter(self, corpus: Corpus, tally: Tally | None = None) -> Iterator[WindowCutter]:
        with closing(corpus.documents(tally)) as documents:
            yield WindowCutter(self._model.tokenizer, documents, self._settings.context or 0)

    def sample(self) -> tuple[Windows, Callable[[], int]]:
        """The corpus's first tokens, and a way to estimate how many the run will have. Neither tokenizes much."""
        corpus, tally, wanted = replace(self._corpus, shuffle=None), Tally(), self._settings.tokens
        with quietly(), self._cutter(corpus) as cutter:
            windows = cutter.take_tokens(_SAMPLE_TOKENS)
            check_enough(windows.tokens, wanted, corpus.spec)

        def tokens() -> int:
            if corpus.hub_id:
                return wanted
            with quietly(), closing(corpus.documents(tally)) as documents:
                any(tally.characters >= wanted * cutter.characters_a_token for _ in documents)
            return min(wanted, round(tally.characters / cutter.characters_a_token))

        return windows, tokens

    def read(self, resumed: RunFolder | None, others: Iterable[RunFolder]) -> dict[Part, Text]:
        """Local text is read again, which is how a change to it is noticed.

        A hub stream is slow and not stable, so its tokens come from a stored run where there is one:
        from a run being `resumed`, or from one of the `others` that read the data set's present revision.
        """
        runs = [*([(resumed, True)] if resumed else []), *((run, False) for run in others)]
        ingested, held_out = self._stored("ingested", runs), self._stored("held_out", runs)
        if ingested is None or (held_out is None and self._examples is None):
            ingested, own = self._read_corpus()
            held_out = held_out if self._examples else own
        if held_out is None:
            assert self._examples
            with self._cutter(self._examples) as cutter:
                held_out = Text(self._openings(cutter, ingested.windows), self._examples.revision)
        if self._settings.samples and not held_out.windows.tokens:
            if self._examples:
                raise ConnectomeError(f"{self._examples.spec} has no text that is not in the corpus too.")
            say("No text is left to hold out, so examples come from the ingested text.")
        return {"ingested": ingested, "held_out": held_out}

    def _openings(self, cutter: WindowCutter, ingested: Windows) -> Windows:
        with progress("Reading held-out text", self._settings.samples) as advance:
            return cutter.take_openings(self._settings.samples, ingested, advance)

    def _read_corpus(self) -> tuple[Text, Text]:
        settings, tally, held_out = self._settings, Tally(), Windows.of([], [])
        with self._cutter(self._corpus, tally) as cutter:
            with progress("Reading text", settings.tokens) as advance:
                windows = cutter.take_tokens(settings.tokens, advance)
            is_short = windows.tokens < settings.tokens
            if self._examples is None and settings.samples and not (held_out := self._openings(cutter, windows)).tokens:
                windows, held_out = cutter.hold_back(settings.samples * HELD_OUT_TOKENS)
                if held_out.tokens:
                    say(f"The corpus is used up, so {held_out.tokens:,} of its tokens are kept back as held-out text.")
        if is_short and settings.shuffle is None:  # Nothing was chosen by chance, so nothing need be out of order.
            windows = cutter.cut(sorted(cutter.taken, key=itemgetter(0)))
        check_enough(windows.tokens, settings.tokens, settings.corpus)
        use = CorpusUse(documents=len(cutter.taken), duplicates=tally.duplicates)
        if tally.complete:
            use.corpus_documents = tally.documents
            use.share = min(1.0, windows.tokens * cutter.characters_a_token / tally.characters)
        say(str(use))
        return Text(windows, self._corpus.revision, use), Text(held_out, self._corpus.revision)

    def _recipe(self, part: Part, settings: RunSettings) -> tuple[object, ...]:
        ingested = Corpus.ingested(settings), settings.tokens, settings.context
        examples = Corpus.held_out(settings)
        return ingested if part == "ingested" else (examples or ingested, settings.samples, settings.context)

    def _stored(self, part: Part, runs: list[tuple[RunFolder, bool]]) -> Text | None:
        corpus = self._examples if part == "held_out" and self._examples else self._corpus
        for run, resumed in runs:
            manifest, inputs = run.manifest, run.manifest.inputs
            revision = (inputs.corpus if part == "ingested" else inputs.examples).revision
            # Format 1 had other rules for text, so reading it again could differ where the files do not.
            as_it_was = resumed and manifest.corpus_use is None and _unchanged_since(corpus, manifest.created)
            if (
                (as_it_was or (corpus.hub_id and (resumed or (manifest.corpus_use and revision == corpus.revision))))
                and inputs.model.sha256 == self._model.pin.sha256
                and self._recipe(part, manifest.settings) == self._recipe(part, self._settings)
                and run.is_whole(tokens_path(part))
            ):
                return Text(read_windows(run, part), revision, manifest.corpus_use)
        return None


def _unchanged_since(corpus: Corpus, time: datetime) -> bool:
    """A folder's own time shows that a file came or went."""
    places = {*corpus.files, *(() if Path(corpus.spec).is_file() else (file.parent for file in corpus.files))}
    return all(place.stat().st_mtime <= time.timestamp() for place in places)
