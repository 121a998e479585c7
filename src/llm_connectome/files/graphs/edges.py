"""What every graph format is read into."""

from pathlib import Path
from typing import NamedTuple

from llm_connectome.errors import TooLargeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import MAX_EDGES

MAX_BYTES = 1 << 30


class Choice(NamedTuple):
    """The user's options."""

    source: str | None = None
    target: str | None = None
    weight: str | None = None
    table: str | None = None
    encoding: str = "utf-8"

    @property
    def names_ends(self) -> bool:
        return self.source is not None or self.target is not None

    @property
    def unweighted(self) -> bool:
        return (self.weight or "").lower() == "none"


class Edges(NamedTuple):
    """As the file has them, with repeats, self-loops and missing weights."""

    names: list[str]
    source: Array
    target: Array
    """Places in `names`."""
    weight: Array | None
    columns: dict[str, str | None]
    """What the source, target and weight were taken from."""
    description: str
    summed: bool = False
    """Whether repeated rows are parts of one connection, whose weights add up."""
    lists_nodes: bool = False
    """Whether `names` holds just the nodes that were measured."""


def too_large(file: Path, reason: str = "") -> TooLargeError:
    return TooLargeError(
        f"A graph file may have {MAX_EDGES:,} edges and {MAX_BYTES >> 30} GiB unpacked, and {file} is over the limit. "
        f"{reason} Keep only its heaviest edges.".replace("  ", " ")
    )
