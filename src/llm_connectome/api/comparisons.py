"""Comparisons of runs in GraphQL."""

from typing import Any

import strawberry

from llm_connectome.api.context import Request
from llm_connectome.api.edges import edge_class
from llm_connectome.api.fields import Table, about, build
from llm_connectome.errors import not_compared
from llm_connectome.graphdb import listings
from llm_connectome.graphdb.comparisons import comparisons_of
from llm_connectome.graphdb.tables import TablePage
from llm_connectome.schema.comparison import SUMMARY
from llm_connectome.schema.networks import Label

ComparedLayer: Any = strawberry.type(
    edge_class("ComparedLayer", SUMMARY, {}), description="What a layer shares with the other run's."
)


@strawberry.type(description="What a run shares with another, from `connectome compare`.")
class Comparison:
    request: strawberry.Private[Request]
    run: str
    other: str
    basis: str = about("How features were matched, in words.")

    @strawberry.field(description="Ascending.")
    def layers(self) -> list[ComparedLayer]:
        self.request.spend(len(rows := listings.compared_layers(self.run, self.other).all_rows(self.request)))
        return [build(ComparedLayer, row) for row in rows]

    def _table(self, label: Label, layer: int) -> Table:
        (layer,) = self.request.layers(self.run, [layer])
        listing = listings.matches(label, self.run, other=self.other, layer=layer)
        rows = listing.all_rows(self.request)
        return Table(page=TablePage({name: [row[name] for row in rows] for name in listing.columns}, None))

    @strawberry.field(description="Each feature of a layer, with its match, or its `status` where it has none.")
    def features(self, layer: int) -> Table:
        return self._table("Feature", layer)

    @strawberry.field(description="Each supernode of a layer, with its match and its `fate`.")
    def supernodes(self, layer: int) -> Table:
        return self._table("Supernode", layer)


def comparisons(request: Request, run: str) -> list[Comparison]:
    request.run(run)
    return [build(Comparison, row, request=request, run=run) for row in comparisons_of(request, run)]


def comparison(request: Request, run: str, other: str) -> Comparison:
    request.run(other)
    if found := next((own for own in comparisons(request, run) if own.other == other), None):
        return found
    raise not_compared(run, other)
