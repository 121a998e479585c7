"""The GraphQL types of runs and layers."""

import strawberry

from llm_connectome.api.context import Batch
from llm_connectome.api.fields import about, build
from llm_connectome.api.nodes import Feature
from llm_connectome.graphdb import queries
from llm_connectome.graphdb.connection import Row
from llm_connectome.graphdb.runs import networks_in


@strawberry.type(description="One layer of a run.")
class Layer:
    batch: strawberry.Private[Batch]
    run: str
    index: int
    width: int = about("Features in its dictionary.")
    features: int = about("Features kept.")
    edges: int = about("Co-activation edges.")
    supernodes: int
    density: float
    l0: float = about("The mean number of features that fire on a token.")
    fvu: float = about("The fraction of variance that the dictionary leaves unexplained.")
    fvu_typical: float | None = about("The same without the 1% of tokens whose target is largest.")
    fvu_without_features: float | None = about("The same with the features' contribution replaced by its mean.")
    reliability: float | None = about("The share of edges that both halves of the text give.")
    concentration_80: float | None = strawberry.field(
        name="concentration80", description="Of its coupling to the next layer. Low means focused."
    )
    concentration_80_null: float | None = strawberry.field(
        name="concentration80Null", description="The same with the next layer's membership shuffled."
    )

    @strawberry.field(description="Its 20 features of highest degree, highest first.")
    def hubs(self) -> list[Feature]:
        key = self.run, self.index
        return self.batch.related("layer", key, queries.LAYER_HUBS, Feature.of, 20).items


@strawberry.type(description="A model, its dictionary and a text, as a graph.")
class Run:
    batch: strawberry.Private[Batch]
    name: str
    id: str
    status: str = about("Only a run that is `complete` is served.")
    model: str
    transcoders: str
    kind: str = about("Of its dictionary, such as transcoder, cross_layer_transcoder or residual_autoencoder.")
    dictionary: str | None = about(
        "Equal in two runs where a feature index means the same. Null until a run of format 1 is loaded again."
    )
    networks: list[str] = about("The kinds of edge that it has.")
    corpus: str
    tokens: int
    depth: int = about("Layers in the model.")
    density: float | None = about("Null where it differs between layers.")
    measure: str
    threshold: float | None
    format_version: int

    @staticmethod
    def of(row: Row, batch: Batch) -> Run:
        batch.add("run", row["name"])
        return build(Run, {"kind": "transcoder"} | row | {"networks": networks_in(row)}, batch=batch)

    @strawberry.field(description="Ascending.")
    def layers(self) -> list[Layer]:
        request = self.batch.request

        def fetch(names: list[str]) -> list[list[Layer]]:
            batch, rows = Batch(request), queries.layers(request, names)
            for row in rows:
                batch.add("layer", (row["run"], row["index"]))
            return [[build(Layer, row, batch=batch) for row in rows if row["run"] == name] for name in names]

        layers = self.batch.shared("run", "layers", fetch, self.name)
        request.spend(len(layers))
        return layers
