"""A corpus as a stream of documents, from local files or a hub data set."""

import hashlib
import heapq
import random
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

import huggingface_hub as hub

from llm_connectome.console import Advance, no_progress, progress, quietly
from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.files.hub import HubId, ask_hub, hub_errors, parse_hub_id
from llm_connectome.files.hub_timeout import limit_hub_requests
from llm_connectome.schema.settings import RunSettings, TextSettings
from llm_connectome.text.documents import Document, documents_of
from llm_connectome.text.text_files import find_files, is_text_file, read_file

_SHUFFLE_CHARACTERS = 500_000_000
_FILES_CHECKED, _FILES_ANNOUNCED = 20, 3
_HUB_SHUFFLE_BUFFER = 10_000


Numbered = tuple[int, Document]
"""A document, and its place among the corpus's."""


def _on_hub(spec: str) -> HubId | None:
    return None if is_text_file(Path(spec)) else parse_hub_id(spec)


def _seed(settings: TextSettings, spec: str) -> int | None:
    """A local corpus is sampled by default, and a stream is read from its start."""
    if settings.shuffle is not None or settings.in_order or _on_hub(spec):
        return settings.shuffle
    return settings.seed


@dataclass
class Tally:
    """Of the documents that have been read."""

    documents: int = 0
    characters: int = 0
    duplicates: int = 0
    complete: bool = False
    """Whether that is all of the corpus."""


@dataclass(frozen=True)
class Corpus:
    spec: str
    config: str | None = None
    split: str | None = None
    column: str | None = None
    encoding: str = "utf-8"
    shuffle: int | None = None
    """The seed of a random order. None reads from the start."""
    options: tuple[str, str, str] = ("--corpus-config", "--split", "--column")
    """What messages call the config, the split and the column."""

    @staticmethod
    def ingested(s: TextSettings) -> Corpus:
        return Corpus(s.corpus, s.corpus_config, s.split, s.column, s.encoding, _seed(s, s.corpus))

    @staticmethod
    def held_out(s: RunSettings) -> Corpus | None:
        """None where examples come from other documents of the ingested corpus."""
        same = (s.examples_corpus, s.examples_config, s.examples_split) == (s.corpus, s.corpus_config, s.split)
        if s.examples_corpus is None or (same and s.examples_column in (None, s.column)):
            return None
        options = "--examples-config", "--examples-split", "--examples-column"
        seed = None if _on_hub(s.examples_corpus) else _seed(s, s.examples_corpus)
        return Corpus(
            s.examples_corpus, s.examples_config, s.examples_split, s.examples_column, s.encoding, seed, options
        )

    @cached_property
    def hub_id(self) -> HubId | None:
        return _on_hub(self.spec)

    @cached_property
    def revision(self) -> str | None:
        if not self.hub_id:
            return None
        repo, _, revision = self.hub_id
        return ask_hub(repo, lambda: hub.dataset_info(repo, revision=revision).sha, "dataset")

    @cached_property
    def files(self) -> list[Path]:
        """The local files. Asking for them refuses a wrong path or an oversized file."""
        if self.hub_id:
            return []
        if self.config:
            raise ConnectomeError(f"{self.options[0]} is for hub data sets, and {self.spec} is a local path.")
        return find_files(self.spec, self.split, self.options[1])

    def check(self) -> None:
        """Read the start of some of the local files, so that a wrong one is refused at once."""
        with quietly():
            for file in self.files[:: max(1, len(self.files) // _FILES_CHECKED)]:
                next(read_file(file, self.column, self.encoding, self.options[2]), None)

    def documents(self, tally: Tally | None = None) -> Generator[Numbered]:
        """Each distinct document once. `tally` is kept up to date."""
        tally = tally or Tally()
        if self.hub_id:
            yield from _distinct(self._hub_documents(self.hub_id), tally)
        elif self.shuffle is None:
            yield from _distinct(self._local_documents(no_progress), tally)
        else:
            yield from shuffled(partial(self._whole_pass, tally), self.shuffle)

    def _whole_pass(self, tally: Tally) -> Iterator[Numbered]:
        total = sum(file.stat().st_size for file in self.files)
        with progress("Sampling the corpus", total) as advance:
            yield from _distinct(self._local_documents(advance), tally)

    def _local_documents(self, advance: Advance) -> Iterator[Document]:
        """`advance` gets each file's bytes, taking a character for one."""
        for number, file in enumerate(self.files):
            left = file.stat().st_size
            with quietly() if number >= _FILES_ANNOUNCED else nullcontext():  # Each says which column it takes.
                documents = read_file(file, self.column, self.encoding, self.options[2])
                first = list(islice(documents, 1))
            for document in chain(first, documents):
                advance(step := min(left, len(document)))
                left -= step
                yield document
            advance(left)

    def _hub_documents(self, hub_id: HubId) -> Iterator[Document]:
        import datasets

        repo, options = hub_id.repo, {"data_dir": hub_id.folder or None, "revision": self.revision, "streaming": True}
        ask_hub(repo, partial(hub.auth_check, repo, repo_type="dataset"), "dataset")
        # Once it streams, `datasets` tries again by itself.
        with hub_errors(repo, "dataset"), limit_hub_requests(retry_connections=True):
            try:
                splits = ask_hub(repo, partial(datasets.load_dataset, repo, self.config, **options), "dataset")
            except (ValueError, RuntimeError, FileNotFoundError) as error:
                reason = " ".join(str(error).splitlines()[:2])[:400]
                raise ConnectomeError(
                    f"Cannot open {self.spec}: {reason} ({self.options[0]} sets the config.)"
                ) from None
            split = self.split or (next(iter(splits)) if len(splits) == 1 else "train")
            if split not in splits:
                raise ConnectomeError(
                    f"{self.spec} has no split {split!r}. Choose with {self.options[1]}: {', '.join(splits)}."
                )
            rows = splits[split]
            if self.shuffle is not None:
                rows = rows.shuffle(seed=self.shuffle, buffer_size=_HUB_SHUFFLE_BUFFER)
            try:
                yield from documents_of(rows, self.column, self.spec, self.options[2])
            except (ValueError, EOFError) as error:
                raise ConnectomeError(f"Cannot read {self.spec}: {first_line(error)}") from None


def _distinct(documents: Iterator[Document], tally: Tally) -> Iterator[Numbered]:
    seen: set[bytes] = set()
    tally.documents = tally.characters = tally.duplicates = 0
    for number, document in enumerate(documents):
        spelled = document if isinstance(document, str) else repr(document)
        if (key := hashlib.sha256(spelled.encode()).digest()[:12]) in seen:
            tally.duplicates += 1
            continue
        seen.add(key)
        tally.documents += 1
        tally.characters += len(document)
        yield number, document
    tally.complete = True


def shuffled(
    documents: Callable[[], Iterator[Numbered]], seed: int, room: int = _SHUFFLE_CHARACTERS
) -> Iterator[Numbered]:
    """Every document in a uniformly random order, with about `room` characters in memory.

    Each document gets a random key. A pass over the corpus yields the lowest keys not yet used.
    """
    used = -1.0
    while True:
        rng = random.Random(seed)
        held: list[tuple[float, int, Document]] = []
        size, ceiling = 0, 1.0
        for number, document in documents():
            if used < (key := rng.random()) < ceiling:
                heapq.heappush(held, (-key, number, document))
                size += len(document)
                while size > room and len(held) > 1:
                    dropped = heapq.heappop(held)
                    size, ceiling = size - len(dropped[2]), -dropped[0]
        for _, number, document in sorted(held, reverse=True):
            yield number, document
        if ceiling == 1.0:
            return
        used = -held[0][0]
