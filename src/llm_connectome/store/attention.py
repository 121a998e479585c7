"""A layer's attention on a sample of the ingested text, and its heads' weights."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save

from llm_connectome.schema.activations import Array
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import SHARD_TOKENS, Windows

MAX_TOKENS = 131_072


class Links(NamedTuple):
    """Each time that a head attends enough from a counted token to an earlier one. Tokens are rows of activations."""

    later: Array
    earlier: Array
    head: Array
    distance: Array
    """In the model's positions, which include a chat template's."""
    attention: Array
    scale: Array
    """Of the norm before attention on the earlier token, times that of any norm after it on the later one."""

    @staticmethod
    def joined(parts: list[Links]) -> Links:
        return Links._make(map(np.concatenate, zip(*parts, strict=True)))

    def select(self, which: Array) -> Links:
        return Links._make(column[which] for column in self)


class Heads(NamedTuple):
    """Both are heads × head size × d, with the gains of the norms around them. A head writes x @ value.T @ output."""

    value: Array
    output: Array


def sampled_windows(windows: Windows) -> list[Array]:
    """The numbers of windows from all over the text, with up to MAX_TOKENS tokens, in parts the size of a shard."""
    lengths, count = np.diff(windows.starts), min(len(windows), MAX_TOKENS * len(windows) // windows.tokens)
    chosen = np.linspace(0, len(windows) - 1, max(count, 1)).round().astype(int)
    chosen = chosen[: max(1, int(np.searchsorted(lengths[chosen].cumsum(), MAX_TOKENS, side="right")))]
    part = (lengths[chosen].cumsum() - 1) // SHARD_TOKENS
    return [chosen[part == number] for number in np.unique(part)]


def tokens_of(windows: Windows, chosen: Array) -> Array:
    """The numbers in the text of these windows' counted tokens."""
    return np.concatenate([np.arange(*windows.starts[n : n + 2]) for n in chosen])


def sampled_tokens(windows: Windows) -> Array:
    return tokens_of(windows, np.concatenate(sampled_windows(windows)))


def links_path(layer: int, part: int) -> str:
    return f"activations/attention/layer-{layer:02}/{part}.parquet"


def heads_path(layer: int) -> str:
    return f"weights/attention-{layer:02}.safetensors"


def write_links(file: Path, links: Links) -> None:
    ordered = links.select(np.lexsort((links.head, links.earlier, links.later)))
    pq.write_table(pa.table(ordered._asdict()), file, compression="zstd", use_dictionary=["head", "distance"])


def read_links(run: RunFolder, layer: int, windows: Windows) -> Links:
    """By later token, then by earlier token."""
    parts = range(len(sampled_windows(windows)))
    tables = (pq.ParquetFile(run.reading(links_path(layer, part))).read() for part in parts)
    return Links.joined([Links._make(column.to_numpy() for column in table.columns) for table in tables])


def write_heads(file: Path, heads: Heads) -> None:
    file.write_bytes(save({name: np.ascontiguousarray(maps, np.float32) for name, maps in heads._asdict().items()}))


def read_heads(run: RunFolder, layer: int) -> Heads:
    return Heads(**load_file(run.reading(heads_path(layer))))
