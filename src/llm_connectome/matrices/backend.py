"""What a device must be able to do. `cpu.py` and `gpu.py` each provide it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from llm_connectome.console import Advance
from llm_connectome.matrices.best_partners import BestPartners
from llm_connectome.matrices.measures import Moments
from llm_connectome.matrices.top_pairs import Pairs, TopPairs
from llm_connectome.schema.activations import Activations, Array
from llm_connectome.schema.settings import Measure

Side = tuple[Activations, Moments]


Scale = Callable[[int, int], Array]
"""A factor for each token of a range."""


class Wiring(NamedTuple):
    """A pair's score is |reads[j] · writes[i] × Σ scale × z_i|, summed over the tokens where both fire."""

    reads: Array
    """A row in float32 for each target j. One of zeros has no edges."""
    writes: Array
    """The same for each source i."""
    scale: Scale
    min_count: int
    """A pair that fires together on fewer tokens has no score."""


class Backend(Protocol):
    """Memory is bounded whatever the width and the number of tokens. `advance` gets 1 in all from each call."""

    tile: tuple[int, int]
    """Rows and columns of a product of weights that are made at once."""

    def offer_pairs(self, side: Side, measure: Measure, top: TopPairs, advance: Advance) -> None:
        """Offer each pair i < j of kept features that could get in, with Σ z_i z_j and its co-firing count.

        "pearson" is ranked by magnitude, and all others by value.
        """

    def sums_of(self, left: Side, right: Side | None, source: Array, target: Array, advance: Advance) -> Array:
        """pairs × 2: the same two sums for given pairs of kept features.

        Within a layer, `right` is None and source < target.
        """

    def best_partners(self, left: Side, right: Side, count: int, advance: Advance) -> tuple[Array, Array]:
        """For each feature of `left`, the columns and values of its `count` largest correlations with `right`.

        They fall, with ties to the lower column. Neither side has negative values. One not above 0 is given as 0.
        """

    def offer_wired(
        self, targets: Side, sources: Side, wiring: Wiring, best: tuple[BestPartners, BestPartners], advance: Advance
    ) -> None:
        """Offer each scored pair to its target in best[0], and to its source in best[1].

        Its sums are Σ z_i z_j, the co-firing count, and Σ scale × z_i.
        """

    def put(self, array: Array) -> Any:
        """Copy an array to the device."""

    def large_products(self, left: Any, right: Any, diagonal: int, floor: float, count: int) -> Pairs:
        """The cells of |left @ right.T|, in full float32, that are above `floor` and have column − row > diagonal.

        It may leave out those that are clearly below the `count` largest.
        """
