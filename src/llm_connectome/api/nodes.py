"""Features and supernodes in GraphQL. `edges.py` gives them a field for each network, and makes them types."""

from functools import cached_property

import strawberry

from llm_connectome.api.context import Batch, Page
from llm_connectome.api.fields import After, First, about, build
from llm_connectome.api.folders import by_token
from llm_connectome.graphdb import queries
from llm_connectome.graphdb.connection import Row

_FROM_FOLDER = "It comes from the run's folder, and is null without that."
_SINCE_2 = "Null for a run of format 1, until its ingest is repeated."
_SCORE = "In the results of a search: how well it matches."
_REASON = "In the results of a search: why."


@strawberry.type(description="A place in the text where a feature fires.")
class Example:
    batch: strawberry.Private[Batch]
    row: strawberry.Private[Row]
    before: str
    token: str
    after: str
    activation: float
    held_out: bool = about("False where it comes from the ingested text.")
    quarter: int | None = about("Null for the strongest. Otherwise it is drawn from this quarter of the range, 1 to 4.")

    @staticmethod
    def of(row: Row, batch: Batch) -> "Example":
        return build(Example, row, batch=batch, row=row)

    @cached_property
    def _by_token(self) -> Row:
        return by_token(self.batch.request, self.row)

    @strawberry.field(description=f"The same text, token by token. {_FROM_FOLDER}")
    def tokens(self) -> list[str] | None:
        return self._by_token.get("tokens")

    @strawberry.field(description="The feature's activation on each of `tokens`.")
    def activations(self) -> list[float] | None:
        return self._by_token.get("activations")

    @strawberry.field(description="The place of `token` in `tokens`.")
    def position(self) -> int | None:
        return self._by_token.get("position")


class Feature:
    """A feature that was kept."""

    batch: strawberry.Private[Batch]
    run: str
    layer: int
    index: int
    label: str = about("The words that it fires on most. It is computed, and is nobody's judgement.")
    label_coverage: float | None = about(f"The share of its summed activation that falls on those words. {_SINCE_2}")
    top_tokens: list[str] = about("The tokens that correlate best with it.")
    promotes: list[str] | None = about("The predictions that its direct path raises most. It is weak in early layers.")
    suppresses: list[str] | None = about("Those that it lowers most.")
    max_activation: float | None
    histogram: list[int] | None = about("Its firings in 20 equal bins, from 0 to `maxActivation`.")
    score: float | None = about(_SCORE)
    reason: str | None = about(_REASON)
    notes: list[str] = about("The user's own, from `connectome annotate`.")
    count: int = about("Tokens on which it fires.")
    frequency: float = about("`count` over the run's tokens.")
    mean_activation: float = about("Over the tokens on which it fires.")
    degree: int = about("Its number of co-activation edges.")
    hub: bool = about("Whether it is among the 20 of highest degree in its layer.")
    community: int = about("Its Leiden community, numbered by falling size.")
    participation: float = about("0 where its edges stay in one community, and near 1 where they spread.")

    @staticmethod
    def of(row: Row, batch: Batch) -> "Feature":
        batch.add("feature", (row["run"], row["layer"], row["index"]))
        return build(Feature, row, batch=batch, notes=row.get("notes", []))

    @strawberry.field(description="Null outside the largest component of its layer.")
    def supernode(self) -> "Supernode | None":
        key = self.run, self.layer, self.index
        return next(iter(self.batch.related("feature", key, queries.SUPERNODE, Supernode.of, 1).items), None)

    @strawberry.field(description="The same feature in the runs that this one was compared with, by run.")
    def matches(self, first: First = 10) -> "list[Feature]":
        key = self.run, self.layer, self.index
        return self.batch.related("feature", key, queries.MATCHES["Feature"], Feature.of, first).items

    @strawberry.field(description="First the strongest, and then some from each quarter of its range, falling.")
    def examples(self, first: First = 10) -> list[Example]:
        key = self.run, self.layer, self.index
        return self.batch.related("feature", key, queries.EXAMPLES, Example.of, first).items


class Supernode:
    """Features that diffusion on the co-activation graph does not tell apart."""

    batch: strawberry.Private[Batch]
    run: str
    layer: int
    index: int = about("Numbered by falling size.")
    size: int
    label: str = about("Its leading tokens. It is computed, and is nobody's judgement.")
    top_tokens: list[str]
    promotes: list[str] | None = about("Over all its members.")
    suppresses: list[str] | None
    score: float | None = about(_SCORE)
    reason: str | None = about(_REASON)

    @staticmethod
    def of(row: Row, batch: Batch) -> "Supernode":
        batch.add("supernode", (row["run"], row["layer"], row["index"]))
        return build(Supernode, row, batch=batch)

    @strawberry.field(description="Its best match in the runs that this one was compared with, by run.")
    def matches(self, first: First = 10) -> "list[Supernode]":
        key = self.run, self.layer, self.index
        return self.batch.related("supernode", key, queries.MATCHES["Supernode"], Supernode.of, first).items

    @strawberry.field(description="By falling degree.")
    def members(self, first: First = 20, after: After = None) -> Page[Feature]:
        return self.batch.related(
            "supernode", (self.run, self.layer, self.index), queries.MEMBERS, Feature.of, first, after
        )
