"""The notebook client: `connect()`, and whole graphs, matrices and pictures."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.client.edges import EdgeQuestions, onward_layer
from llm_connectome.client.transport import InProcess, OverHttp
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import READ_SECONDS, Database
from llm_connectome.schema.environment import Environment
from llm_connectome.schema.features import Features, feature_indices, feature_keys
from llm_connectome.schema.networks import Network, network_named, summary_of, usual_networks
from llm_connectome.schema.settings import checked_layers
from llm_connectome.schema.tables import with_layers

if TYPE_CHECKING:  # igraph imports Matplotlib, which would double the time to a first answer.
    import igraph as ig

    from llm_connectome.client.display import Html, Picture


def connect(url: str | None = None, *, token: str | None = None, timeout: float = READ_SECONDS) -> "Client":
    """A client for the local database or CONNECTOME_NEO4J_URI, or with `url` for a `connectome serve`.

    `token` is the server's bearer token, by default CONNECTOME_API_TOKEN. `timeout` is the seconds that a
    query may take without a server.
    """
    environment = Environment()
    if url is None:
        database = Database(environment, timeout)
        return Client(InProcess(database), database)
    return Client(OverHttp(url, token or (environment.api_token.get_secret_value() if environment.api_token else None)))


class Client(EdgeQuestions):
    def to_igraph(
        self,
        run: str,
        layer: int | None = None,
        *,
        layers: Iterable[int] | None = None,
        supernode: int | None = None,
        features: Features | None = None,
        hops: int = 0,
        network: str | Sequence[str] | None = None,
    ) -> "ig.Graph":
        """Features and the edges among them, with all their properties. Vertices are named "LAYER/INDEX".

            db.to_igraph("demo", layer=3)                        a layer
            db.to_igraph("demo", layer=3, supernode=0)           a supernode
            db.to_igraph("demo", features=[(3, 17)], hops=2)     a neighbourhood
            db.to_igraph("demo", layers=range(2, 5))             a span of layers; by default all
            db.to_igraph("demo", layer=3, network="virtual")     layers 3 and 4, directed
            db.to_igraph("demo", network="drives")               the whole effective network, directed

        The edges are co-activation and virtual weights unless `network` names others, and their `type`
        tells them apart. A graph of edges between layers alone is directed.
        """
        import igraph as ig

        from llm_connectome.client.to_igraph import build_graph

        networks = [
            network_named(name) for name in dict.fromkeys([network] if isinstance(network, str) else network or [])
        ]
        networks = networks or usual_networks(self._ask([("run", {"name": run})], "networks")["networks"])
        directed = all(own.directed for own in networks)
        if layers is not None and not (layer is None and features is None):
            raise ConnectomeError("Name one of layer, layers and features.")
        if supernode is not None:
            if layer is None or features is not None:
                raise ConnectomeError("A supernode needs its layer, and no features.")
            features = self.members(run, layer, supernode)
        chosen: dict[int, list[int] | None]
        if features is not None:
            around = [{"layer": key[0], "index": key[1]} for key in feature_keys(features, self._scope(run), layer)]
            arguments = {"run": run, "around": around, "hops": hops, "networks": [n.name.upper() for n in networks]}
            keys = pd.DataFrame(self._ask([("neighbourhood", arguments)], "columns")["columns"])
            origins = chosen = {number: group["index"].tolist() for number, group in keys.groupby("layer")}
        else:
            present = self.layers(run)["layer"].tolist()
            origins = chosen = dict.fromkeys(checked_layers(run, present, layers if layer is None else [layer]))
            if layer is not None and directed:
                reached = [number for own in networks for number in own.target_layers(layer, present)]
                chosen = dict.fromkeys(checked_layers(run, present, [layer, *(reached or [layer + 1])]))
        if not chosen:
            return ig.Graph(directed=directed)
        nodes = pd.concat([self.features(run, *part) for part in chosen.items()], ignore_index=True)
        edges = [
            self._edges_among(run, number, own, chosen).assign(type=own.relationship)
            for number in origins
            for own in networks
            if own.target_layers(number, chosen)
        ]
        return build_graph(nodes, edges, directed)

    def _edges_among(self, run: str, layer: int, network: Network, chosen: dict[int, list[int] | None]) -> pd.DataFrame:
        """Out of a layer, in one request for all the layers that they reach. None stands for all of a layer."""
        reached = {number: chosen[number] for number in network.target_layers(layer, chosen)}
        targets = None if None in reached.values() else sorted({n for own in reached.values() for n in own or ()})
        edges = self._edge_table(run, layer, network, sources=chosen[layer], targets=targets)
        parts = ((edges[edges["target_layer"] == number], own) for number, own in reached.items())
        return pd.concat(part if own is None else part[part["target"].isin(own)] for part, own in parts)

    def cypher_graph(self, query: str, /, **parameters: Any) -> "ig.Graph":
        """The nodes, relationships and paths that a Cypher query returns, as a directed graph.

        This gives a feature with its drivers:

            db.cypher_graph("MATCH p = (:Feature {run: 'demo', layer: 3, index: 1661})<-[:DRIVES]-() RETURN p")
        """
        from llm_connectome.client.to_igraph import result_graph

        return result_graph(self._read(query, parameters))

    def adjacency(
        self,
        run: str,
        layer: int,
        network: str = "coactivation",
        sources: Features | None = None,
        targets: Features | None = None,
        value: str | None = None,
        *,
        to_layer: int | None = None,
    ) -> sparse.csr_array:
        """A sparse matrix of an edge property: by default pearson, the decoders' cosine, effective, or share.

        Rows and columns are feature indices over the whole width, or the places in `sources` and `targets`
        where those are given. Within a layer it is symmetric. Otherwise the columns are the next layer's
        features, or for edges that can skip layers those of `to_layer`.

        db.adjacency("demo", 3) is 2,048 × 2,048, with two values for each of the layer's co-activation edges.
        """
        declared, scope = network_named(network), self._scope(run)
        onward, value = onward_layer(declared, layer, to_layer), value or declared.sign
        if value not in declared.column_names:
            raise ConnectomeError(f"These edges have no {value!r}; they have: {', '.join(declared.column_names)}.")
        shape = scope.width(layer), scope.width(onward)
        rows, columns = feature_indices(sources, scope, layer), feature_indices(targets, scope, onward)
        edges = self._edge_table(run, layer, declared, sources=rows, targets=columns, target_layer=to_layer)
        if not declared.directed:
            whole = rows is None and columns is None
            back = edges if whole else self._edge_table(run, layer, declared, sources=columns, targets=rows)
            edges = pd.concat([edges, back.rename(columns={"source": "target", "target": "source"})])
        matrix = sparse.csr_array((edges[value], (edges["source"], edges["target"])), shape)
        return matrix[slice(None) if rows is None else rows][:, slice(None) if columns is None else columns]

    def coupling_matrix(
        self, run: str, layer: int, value: str | None = None, *, network: str = "virtual", to_layer: int | None = None
    ) -> pd.DataFrame:
        """The supernodes of a layer by those of the next: mass, signed_mass, lift, share or edges. 0 for no edge.

        With network="drives", the columns are those of `to_layer`, and the default value is `share`.

        db.coupling_matrix("demo", 2, "lift") gives, in part:

            target     0     1     2
            source
            0       0.86  0.93  0.79
            1       0.81  0.76  1.78
        """
        declared = summary_of(network)
        value = value or declared.column_names[0]
        if value not in declared.column_names:
            raise ConnectomeError(f"These edges have no {value!r}; they have: {', '.join(declared.column_names)}.")
        onward = onward_layer(declared, layer, to_layer)
        rows, columns = (self.supernodes(run, number)["index"] for number in (layer, onward))
        call = "couplingTable", {"run": run, "layer": layer, "network": network.upper()}
        table = with_layers(pd.DataFrame(self._ask([call], "columns")["columns"]), declared, layer)
        table = table[table["target_layer"] == onward]
        matrix = np.zeros((len(rows), len(columns)))
        matrix[table["source"].astype(int), table["target"].astype(int)] = table[value]
        return pd.DataFrame(matrix, rows.rename("source"), columns.rename("target"))

    def show_examples(self, run: str, layer: int, index: int) -> "Html":
        """What a feature fires on and promotes, with its examples as highlighted text, for a notebook."""
        from llm_connectome.client.display import highlighted

        return highlighted(self.feature(run, layer, index), self.examples(run, layer, index))

    def show_evidence(self, run: str, layer: int, index: int, to_layer: int, to_index: int, **options: Any) -> "Html":
        """An edge's `evidence` as text, for a notebook. The source is underlined, and the target shaded."""
        from llm_connectome.client.display import edge_highlighted

        rows = self.evidence(run, layer, index, to_layer, to_index, **options)
        return edge_highlighted(self.feature(run, layer, index), self.feature(run, to_layer, to_index), rows)

    @staticmethod
    def draw(graph: "ig.Graph", height: int = 600) -> "Picture":
        """An interactive picture of a graph from `to_igraph` or `cypher_graph`, for a notebook.

        `.save(PATH)` writes it as .html, or as a still .png, .svg or .pdf.
        """
        from llm_connectome.client.display import Picture

        return Picture(graph, height)
