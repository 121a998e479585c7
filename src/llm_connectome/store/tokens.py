"""The token ids of a run, in windows, and the text that they spell."""

import codecs
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llm_connectome.schema.activations import Array
from llm_connectome.store.run import RunFolder

Part = Literal["ingested", "held_out"]
PARTS: tuple[Part, ...] = ("ingested", "held_out")
VOCABULARY = "tokens/vocabulary.parquet"

SHARD_TOKENS = 1 << 15
"""The most work that an interruption can lose. It decides where shards end, so it is part of the format."""


def counted(window: Array) -> int:
    """How many of a window's tokens count."""
    return int(np.count_nonzero(window >= 0))


def token_ids(window: Array) -> Array:
    """All that the model sees, whether it counts or not."""
    return np.where(window < 0, ~window, window)


@dataclass(frozen=True)
class Windows:
    """What the model is given after BOS. Window w is fed[bounds[w]:bounds[w + 1]].

    A token that is only context, such as a chat template's, is stored as ~id, which is negative. It does not count.
    """

    fed: Array
    bounds: Array
    documents: Array
    """For each window, the number of the document that it was cut from."""

    @staticmethod
    def of(windows: list[Array], documents: list[int]) -> Windows:
        bounds = np.cumsum([0, *map(len, windows)])
        return Windows(np.concatenate([np.empty(0, np.int32), *windows]), bounds, np.array(documents, np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, window: int) -> Array:
        return self.fed[self.bounds[window] : self.bounds[window + 1]]

    @cached_property
    def ids(self) -> Array:
        """The counted tokens. Each has a row in the activations."""
        return self.fed[self.fed >= 0] if self.fed.min(initial=0) < 0 else self.fed

    @cached_property
    def starts(self) -> Array:
        """As `bounds`, among the counted tokens."""
        return (
            self.bounds
            if self.ids is self.fed
            else self.bounds - np.searchsorted(np.flatnonzero(self.fed < 0), self.bounds)
        )

    @property
    def tokens(self) -> int:
        return len(self.ids)

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256(self.fed.astype("<i4", copy=False).data)
        digest.update(self.bounds.astype("<i8").data)
        return digest.hexdigest()

    @cached_property
    def shards(self) -> list[range]:
        """The windows of each shard: whole ones, about SHARD_TOKENS tokens in all."""
        cuts = np.searchsorted(self.starts, np.arange(0, self.tokens, SHARD_TOKENS))
        return [range(a, b) for a, b in pairwise(sorted({*cuts.tolist(), len(self)}))]


def tokens_path(part: Part) -> str:
    return f"tokens/{part}.parquet"


def write_windows(run: RunFolder, part: Part, windows: Windows) -> None:
    ids = pa.LargeListArray.from_arrays(windows.bounds, windows.fed)
    with run.writing(tokens_path(part), windows.sha256) as scratch:
        pq.write_table(pa.table({"document": windows.documents, "ids": ids}), scratch, compression="zstd")


def read_windows(run: RunFolder, part: Part) -> Windows:
    table = pq.ParquetFile(run.reading(tokens_path(part))).read()
    ids = table["ids"].combine_chunks()
    return Windows(ids.values.to_numpy(), ids.offsets.to_numpy(), table["document"].to_numpy())


def write_vocabulary(run: RunFolder, inputs: str, vocabulary: dict[int, bytes]) -> None:
    table = pa.table({"id": list(vocabulary), "bytes": list(vocabulary.values())})
    with run.writing(VOCABULARY, inputs) as scratch:
        pq.write_table(table, scratch, compression="zstd")


def read_vocabulary(run: RunFolder) -> dict[int, bytes]:
    """The UTF-8 bytes of each token that occurs in the run. A token can be part of a character."""
    columns = pq.ParquetFile(run.reading(VOCABULARY)).read().to_pydict()
    return dict(zip(columns["id"], columns["bytes"], strict=True))


def as_text(raw: bytes) -> str:
    """Part of a character is spelled as its bytes, such as \\xe2\\x80."""
    return raw.decode(errors="backslashreplace")


def as_texts(pieces: Iterable[bytes]) -> list[str]:
    """Consecutive tokens. A character of several tokens is shown on its last."""
    return list(map(codecs.getincrementaldecoder("utf-8")("ignore").decode, pieces))


def token_table(run: RunFolder, part: Part) -> pd.DataFrame:
    """A row a counted token. `position` counts from its document's start, and the model saw a `window` at once."""
    windows, vocabulary = read_windows(run, part), read_vocabulary(run)
    window = np.repeat(np.arange(len(windows)), np.diff(windows.starts))
    document, (used, place) = windows.documents[window], np.unique(windows.ids, return_inverse=True)
    texts = pd.array([as_text(vocabulary[id_]) for id_ in used.tolist()], "str").take(place)
    position = pd.Series(document).groupby(document).cumcount().to_numpy()
    return pd.DataFrame(
        {"document": document, "position": position, "id": windows.ids, "text": texts, "window": window}
    )
