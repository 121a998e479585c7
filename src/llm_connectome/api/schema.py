"""The root of the GraphQL schema."""

from functools import partial
from typing import Annotated

import strawberry

from llm_connectome.api import limits
from llm_connectome.api.comparisons import Comparison, comparison, comparisons
from llm_connectome.api.context import Batch, Page, Request
from llm_connectome.api.edges import EDGES, NetworkName
from llm_connectome.api.evidence import Evidence, evidence_for
from llm_connectome.api.fields import After, First, Info, Table, with_fields
from llm_connectome.api.metrics import (
    Curve,
    LesionMeasure,
    Metric,
    Score,
    curves_by_depth,
    lesion_measures,
    metric_by_depth,
    scoreboard,
)
from llm_connectome.api.nodes import Feature, Supernode
from llm_connectome.api.paths import Path, PathSign, find_paths
from llm_connectome.api.runs import Run
from llm_connectome.api.subgraph import FeatureKey, Subgraph, neighbourhood, subgraph
from llm_connectome.graphdb import queries, tables
from llm_connectome.graphdb.runs import all_runs, networks_in
from llm_connectome.graphdb.search import search
from llm_connectome.schema.networks import NETWORKS, Label, Network, summary_of, usual_networks

InLayer = Annotated[int | None, strawberry.argument(description="Default: all layers.")]
Indices = Annotated[list[int] | None, strawberry.argument(description="Feature indices. Default: all.")]
ToIndex = Annotated[int | None, strawberry.argument(description="Default: any node of that layer.")]
Words = Annotated[str, strawberry.argument(description="In a word, ? is any character and a last * any ending.")]
Of = Annotated[str, strawberry.argument(description="The network analysed, such as decoder or coactivation_half.")]
Networks = Annotated[list[NetworkName] | None, strawberry.argument(description="Default: co-activation and virtual.")]
Summed = Annotated[NetworkName, strawberry.argument(description="The edges between features that are summed.")]
Following = Annotated[PathSign | None, strawberry.argument(description="Default: POSITIVE, but ANY for VIRTUAL.")]
AfterFeature = Annotated[int, strawberry.argument(description="The `last` of the table before.")]


def _in_layer(request: Request, run: str, layer: int) -> Request:
    request.layers(run, [layer])
    return request


def _declared(request: Request, run: str, names: list[NetworkName] | None) -> list[Network]:
    return [NETWORKS[name.value] for name in names] if names else usual_networks(networks_in(request.run(run)))


def _search(request: Request, run: str, label: Label, text: str) -> queries.Listing:
    return partial(search, label=label, text=text, is_searchable=bool(request.run(run).get("searchable")))


class Query:
    @strawberry.field(description="The runs that are completely loaded, by name.")
    def runs(self, info: Info) -> list[Run]:
        batch = Batch(info.context)
        return [Run.of(row, batch) for row in all_runs(info.context) if row["status"] == "complete"]

    @strawberry.field(description="One run.")
    def run(self, info: Info, name: str) -> Run:
        return Run.of(info.context.run(name), Batch(info.context))

    @strawberry.field(description="One feature.")
    def feature(self, info: Info, run: str, layer: int, index: int) -> Feature:
        return Feature.of(info.context.nodes("Feature", run, [(layer, index)])[0], Batch(info.context))

    @strawberry.field(description="One supernode.")
    def supernode(self, info: Info, run: str, layer: int, index: int) -> Supernode:
        return Supernode.of(info.context.nodes("Supernode", run, [(layer, index)])[0], Batch(info.context))

    @strawberry.field(description="By layer, then by falling degree.")
    def hubs(
        self, info: Info, run: str, layer: InLayer = None, first: First = 20, after: After = None
    ) -> Page[Feature]:
        return info.context.listed(queries.HUBS, Feature.of, run, layer, first, after)

    @strawberry.field(description="By index.")
    def features(self, info: Info, run: str, layer: int, first: First = 20, after: After = None) -> Page[Feature]:
        return info.context.listed(queries.FEATURES, Feature.of, run, layer, first, after)

    @strawberry.field(description="By layer, then by falling size.")
    def supernodes(
        self, info: Info, run: str, layer: InLayer = None, first: First = 20, after: After = None
    ) -> Page[Supernode]:
        return info.context.listed(queries.SUPERNODES, Supernode.of, run, layer, first, after)

    @strawberry.field(description="Features by what they fire on or promote, their examples, notes or id. Best first.")
    def search_features(
        self, info: Info, run: str, text: Words, layer: InLayer = None, first: First = 20, after: After = None
    ) -> Page[Feature]:
        return info.context.listed(_search(info.context, run, "Feature", text), Feature.of, run, layer, first, after)

    @strawberry.field(description="Supernodes by all their members, or by id. Best first.")
    def search_supernodes(
        self, info: Info, run: str, text: Words, layer: InLayer = None, first: First = 20, after: After = None
    ) -> Page[Supernode]:
        return info.context.listed(
            _search(info.context, run, "Supernode", text), Supernode.of, run, layer, first, after
        )

    @strawberry.field(description="The strongest paths from a feature to a later or earlier layer, exactly.")
    def feature_paths(
        self,
        info: Info,
        run: str,
        layer: int,
        to_layer: int,
        index: ToIndex = None,
        to_index: ToIndex = None,
        first: int = 10,
        network: NetworkName = NetworkName.DRIVES,
        sign: Following = None,
    ) -> list[Path[Feature]]:
        return find_paths(info.context, NETWORKS[network.value], run, (layer, index), (to_layer, to_index), first, sign)

    @strawberry.field(description="The strongest paths from a supernode to a later or earlier layer, exactly.")
    def supernode_paths(
        self,
        info: Info,
        run: str,
        layer: int,
        to_layer: int,
        index: ToIndex = None,
        to_index: ToIndex = None,
        first: int = 10,
        network: Summed = NetworkName.DRIVES,
        sign: Following = None,
    ) -> list[Path[Supernode]]:
        return find_paths(
            info.context, summary_of(network.value), run, (layer, index), (to_layer, to_index), first, sign
        )

    @strawberry.field(description="The texts on which a DRIVES or RELAYS_TO edge carries most.")
    def evidence(
        self,
        info: Info,
        run: str,
        layer: int,
        index: int,
        to_layer: int,
        to_index: int,
        first: int = 10,
        network: NetworkName = NetworkName.DRIVES,
    ) -> list[Evidence]:
        return evidence_for(info.context, NETWORKS[network.value], run, (layer, index), (to_layer, to_index), first)

    @strawberry.field(description="How well lesions confirm each network: over all layers first, and then by layer.")
    def scoreboard(self, info: Info, run: str) -> list[Score]:
        return scoreboard(info.context, run)

    @strawberry.field(description="Those of a run with the other runs that are loaded, by name.")
    def comparisons(self, info: Info, run: str) -> list[Comparison]:
        return comparisons(info.context, run)

    @strawberry.field(description="What a run shares with another.")
    def comparison(self, info: Info, run: str, other: str) -> Comparison:
        return comparison(info.context, run, other)

    @strawberry.field(description="A metric such as `clustering` or `fvu`, by run and then by layer.")
    def metric(self, info: Info, runs: list[str], name: str, of: Of = "coactivation") -> list[Metric]:
        return metric_by_depth(info.context, runs, name, of)

    @strawberry.field(description="A curve such as `heat_capacity`, by run and then by layer, with its controls.")
    def curves(self, info: Info, runs: list[str], name: str, of: Of = "coactivation") -> list[Curve]:
        return curves_by_depth(info.context, runs, name, of)

    @strawberry.field(description="All that `connectome lesion` measured, by study, layer and name.")
    def lesions(self, info: Info, run: str) -> list[LesionMeasure]:
        return lesion_measures(info.context, run)

    @strawberry.field(description="Up to 1,000 features within `hops` edges of some, and the edges among them.")
    def subgraph(
        self, info: Info, run: str, around: list[FeatureKey], hops: int = 1, networks: Networks = None
    ) -> Subgraph:
        return subgraph(info.context, run, around, hops, _declared(info.context, run, networks))

    @strawberry.field(description="The layer and index of up to 50,000 features within `hops` edges of some.")
    def neighbourhood(
        self, info: Info, run: str, around: list[FeatureKey], hops: int = 1, networks: Networks = None
    ) -> Table:
        keys = neighbourhood(
            info.context, run, around, hops, _declared(info.context, run, networks), limits.NEIGHBOURHOOD
        )
        return Table(
            page=tables.TablePage({"layer": [key[0] for key in keys], "index": [key[1] for key in keys]}, None)
        )

    @strawberry.field(description="Every edge out of a layer's supernodes.")
    def coupling_table(self, info: Info, run: str, layer: int, network: Summed = NetworkName.VIRTUAL) -> Table:
        request = _in_layer(info.context, run, layer).having(run, declared := summary_of(network.value))
        return Table(page=tables.TablePage(tables.all_edges(request, run, layer, declared).to_dict("list"), None))

    @strawberry.field(description="Up to 20,000 features of a layer, by index. `supernode` is -1 for none.")
    def feature_table(
        self, info: Info, run: str, layer: int, features: Indices = None, after_feature: AfterFeature = -1
    ) -> Table:
        return Table(page=tables.feature_page(_in_layer(info.context, run, layer), run, layer, features, after_feature))

    @strawberry.field(description="Up to about 200,000 edges. Within a layer, the source is the lower index.")
    def edge_table(
        self,
        info: Info,
        run: str,
        layer: int,
        network: NetworkName = NetworkName.COACTIVATION,
        sources: Indices = None,
        targets: Indices = None,
        after_feature: AfterFeature = -1,
        target_layer: InLayer = None,
    ) -> Table:
        request = _in_layer(info.context, run, layer).having(run, declared := NETWORKS[network.value])
        page = tables.edge_page(request, run, layer, declared, sources, targets, after_feature, target_layer)
        return Table(page=page)


for _types in EDGES.values():
    with_fields(Query, _types.root_fields())
strawberry.type(Query, description="Read-only questions about the loaded runs.")
