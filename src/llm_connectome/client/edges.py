"""The client's questions about edges. The general ones work for every declared network.

Filters are keywords: `sign` is "positive" or "negative", and `schema/networks.py` declares the others.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from llm_connectome.client.questions import Questions, node, same
from llm_connectome.errors import ConnectomeError
from llm_connectome.matrices.evidence import Evidence
from llm_connectome.schema.features import Features, feature_indices
from llm_connectome.schema.networks import (
    COACTIVATION,
    COUPLING,
    DECODER,
    DRIVES,
    NETWORKS,
    PROJECTIONS,
    RELAYS,
    VIRTUAL,
    Network,
    PathSign,
    network_named,
    summary_of,
)
from llm_connectome.schema.tables import with_layers

_MOST_PAGED = 5_000
_ENDS = {"layer": "source.layer"} | {
    end + suffix: f"{end}.{field}"
    for end in ("source", "target")
    for suffix, field in (("", "index"), ("_label", "label"))
}


def _values(network: Network) -> dict[str, str]:
    return same(" ".join(network.column_names))


def _with_ends(network: Network, *more: str) -> dict[str, str]:
    return _ENDS | _values(network) | same(" ".join(more)) | {"target_layer": "target.layer"}


def _arguments(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value.upper() if isinstance(value, str) else value for name, value in filters.items()}


def _filters_of[F](network: Network) -> Callable[[F], F]:
    """Add a network's filters to a method's docstring."""

    def document(method: F) -> F:
        lines = [f"order: {' or '.join(map(repr, network.orders))}."] * bool(network.orders)
        for own in network.filters:
            lines.append(f"{own.name}={False if own.is_switch else own.default}. {own.description or ''}".strip())
        lines.append(f"sign: 'positive' or 'negative', of `{network.sign}`.")
        method.__doc__ = "\n            ".join([f"{method.__doc__}\n\n        Filters:", *lines])
        return method

    return document


class EdgeQuestions(Questions):
    def linked(
        self,
        run: str,
        layer: int,
        index: int,
        network: str,
        *,
        incoming: bool = False,
        limit: int | None = None,
        **filters: Any,
    ) -> pd.DataFrame:
        """The features at the other end of a feature's edges in any network, strongest first.

        db.linked("demo", 3, 1661, "drives") gives, in part:

               layer  index                                 label  share
            0      5    716  exception · - · non · error · return  0.004
            1      4   1757            Error · exception · errors -0.004
        """
        declared = network_named(network)
        field = declared.api.incoming if incoming and declared.api.incoming else declared.api.outgoing
        columns = same("layer index label", "feature.") | _values(declared)
        found = self._pages([node("feature", run, layer, index), (field, _arguments(filters))], columns, limit)
        return self._marked(found, run, "Feature")

    def strongest(self, run: str, layer: int, network: str, *, limit: int | None = 100, **filters: Any) -> pd.DataFrame:
        """The strongest edges out of a layer in any network, with labels. `limit=None` gives all.

        db.strongest("demo", 3, "drives") gives, in part:

               source  target_layer  target  share
            0     370             4     787  0.129
            1     370             4     902  0.108
        """
        return self._strongest(network_named(network), run, layer, limit, filters)

    def _strongest(
        self, network: Network, run: str, layer: int | None, limit: int | None, filters: dict[str, Any], *more: str
    ) -> pd.DataFrame:
        """Each page of a ranked list reads all the edges again, so a long list is read as tables and sorted here."""
        columns, given = _with_ends(network, *more), {"run": run} | _arguments(filters)
        if limit is not None and limit <= _MOST_PAGED:
            return self._pages([(network.api.listing, given | {"layer": layer})], columns, limit)
        parts = [
            with_layers(self._table(f"all_{network.api.listing}", layer=own, **given), network, own)
            for own in (self.layers(run)["layer"] if layer is None else [layer])
        ]
        found = pd.concat([part for part in parts if len(part)] or parts[:1])
        found = found.sort_values(["weakness", "layer", "source", "target_layer", "target"], ignore_index=True)
        return found[list(columns)][:limit]

    def edges(
        self,
        run: str,
        layer: int,
        network: str = "coactivation",
        sources: Features | None = None,
        targets: Features | None = None,
        *,
        to_layer: int | None = None,
    ) -> pd.DataFrame:
        """A network's edges out of a layer, by source and target. Within a layer, the source is the lower index.

        `to_layer` keeps those into one layer.

        db.edges("demo", 3) gives, in part:

               source  target  pearson  count
            0       0     105    0.245     31
            1       0     188    0.138     62
        """
        declared, scope = network_named(network), self._scope(run)
        ends = {"sources": feature_indices(sources, scope, layer)}
        if targets is not None:
            ends["targets"] = feature_indices(targets, scope, onward_layer(declared, layer, to_layer))
        return self._edge_table(run, layer, declared, target_layer=to_layer, **ends)

    def _edge_table(self, run: str, layer: int, network: Network, **ends: Any) -> pd.DataFrame:
        table = self._table("edgeTable", run=run, layer=layer, network=network.name.upper(), **ends)
        optional = {column.name: float for column in network.columns if column.optional}
        return with_layers(table.astype(optional), network, layer)

    @_filters_of(COACTIVATION)
    def neighbours(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """Features that fire with this one, strongest first. `limit` keeps the first few.

        db.neighbours("demo", 3, 1661) gives, in part:

               layer  index                               label  pearson
            0      3    918  exception · error · call · context    0.727
            1      3   1241   exception · message · error · RFC    0.558
        """
        return self.linked(run, layer, index, COACTIVATION.name, **options)

    @_filters_of(DECODER)
    def aligned(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """Features whose decoder rows lie along this one's. `limit` keeps the first few.

        db.aligned("demo", 3, 370) gives, in part:

               layer  index          label  cosine
            0      3   1382   an (→ error)   0.708
            1      3   1819  an (→ object)   0.679
        """
        return self.linked(run, layer, index, DECODER.name, **options)

    @_filters_of(DRIVES)
    def drivers(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """What drives this feature, from any earlier layer, by falling |share|. `limit` keeps the first few.

        db.drivers("demo", 3, 1661) gives, in part:

               layer  index                   label  share
            0      2   1253           exception · O  0.017
            1      2   1554  exception · The · This -0.014
        """
        return self.linked(run, layer, index, DRIVES.name, incoming=True, **options)

    @_filters_of(DRIVES)
    def driven(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """What this feature drives, in any later layer, by falling |share|. `limit` keeps the first few.

        db.driven("demo", 3, 1661) gives, in part:

               layer  index                                 label  share
            0      5    716  exception · - · non · error · return  0.004
            1      4   1757            Error · exception · errors -0.004
        """
        return self.linked(run, layer, index, DRIVES.name, **options)

    @_filters_of(RELAYS)
    def relays(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """What attention carries this feature to on later tokens or, with `incoming=True`, what it brings to it.

        db.relays("demo", 3, 1661, incoming=True) gives, in part:

               layer  index                    label  share  head
            0      1   1706  If · When · A (after .)  0.003     0
            1      1    522               If · given  0.002     0
        """
        return self.linked(run, layer, index, RELAYS.name, **options)

    def evidence(
        self,
        run: str,
        layer: int,
        index: int,
        to_layer: int,
        to_index: int,
        *,
        network: str = "drives",
        limit: int = 10,
    ) -> pd.DataFrame:
        """The places in the ingested text where an edge carries most, with both features' activations on each token.

        db.evidence("demo", 2, 1253, 3, 1661) gives, in part:

               contribution       token                 after
            0         0.187   exception   information. If the
            1         0.185   exception  . The detected cycle
        """
        ends = {"run": run, "layer": layer, "index": index, "to_layer": to_layer, "to_index": to_index}
        call = "evidence", ends | {"first": limit, "network": network_named(network).name.upper()}
        return self._list([call], same(" ".join(Evidence._fields)))

    @_filters_of(VIRTUAL)
    def targets(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """What this feature feeds in the next layer, by falling weight. `limit` keeps the first few.

        db.targets("demo", 3, 1661) gives, in part:

               layer  index                                            label  effective
            0      4   1783                                          . (→ I)      0.020
            1      4    300  names · name · bytes · example · mode · details     -0.018
        """
        return self.linked(run, layer, index, VIRTUAL.name, **options)

    @_filters_of(VIRTUAL)
    def sources(self, run: str, layer: int, index: int, **options: Any) -> pd.DataFrame:
        """What feeds this feature from the layer before, by falling weight. `limit` keeps the first few.

        db.sources("demo", 3, 1661) gives, in part:

               layer  index        label  effective
            0      2     40        empty      0.013
            1      2    855  called · as      0.013
        """
        return self.linked(run, layer, index, VIRTUAL.name, incoming=True, **options)

    @_filters_of(VIRTUAL)
    def virtual_weights(self, run: str, layer: int, **options: Any) -> pd.DataFrame:
        """The `limit` (100) strongest virtual weights out of a layer, with labels.

        db.virtual_weights("demo", 3) gives, in part:

                source_label  target_label  weight
            0  an (after is)  an (→ error)   0.042
            1  an (after is)  an (→ array)   0.040
        """
        return self.strongest(run, layer, VIRTUAL.name, **options)

    def effects(self, run: str, layer: int, network: str = "virtual") -> pd.DataFrame:
        """The "virtual" or "drives" edges out of a layer whose `effect` a lesion measured, strongest first.

        db.effects("demo", 3, "drives") gives, in part:

               source  target  share  effect
            0     904    1899  0.017   0.022
            1    1013     394  0.016   0.007
        """
        return self._strongest(network_named(network), run, layer, None, {"lesioned": True}, "effect")

    def _between_supernodes(
        self,
        network: Network,
        run: str,
        layer: int | None,
        supernode: int | None,
        upstream: bool = False,
        limit: int | None = None,
        **filters: Any,
    ) -> pd.DataFrame:
        if supernode is None and not upstream:
            return self._strongest(network, run, layer, limit, filters)
        if layer is None or supernode is None:
            raise ConnectomeError("Name both a layer and a supernode.")
        edges = network.api.outgoing, _arguments(filters) | {"upstream": upstream}
        return self._pages([node("supernode", run, layer, supernode), edges], _with_ends(network), limit)

    @_filters_of(COUPLING)
    def couplings(
        self, run: str, layer: int | None = None, supernode: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """Couplings out of a run, a layer or one supernode, or with `upstream=True` into it, strongest first.

        db.couplings("demo", 3) gives, in part:

               source  target     lift  edges
            0      27      45  101.113      5
            1      64      28   19.900     11
        """
        return self._between_supernodes(COUPLING, run, layer, supernode, **options)

    @_filters_of(PROJECTIONS)
    def projections(
        self, run: str, layer: int | None = None, supernode: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """What a run's, a layer's or one supernode drives or, with `upstream=True`, what drives it. Strongest first.

        db.projections("demo", 3) gives, in part:

                            source_label      target_label  share
            0  , · and · or · that · but  and · or · , · (  0.120
            1  , · and · or · that · but             , · (  0.107
        """
        return self._between_supernodes(PROJECTIONS, run, layer, supernode, **options)

    def pairs(
        self, run: str, layer: int, source: int, target: int, *, to_layer: int | None = None, network: str | None = None
    ) -> pd.DataFrame:
        """The feature pairs behind a coupling to the next layer or, with `to_layer`, behind a projection.

        db.pairs("demo", 3, 3, 9, to_layer=4) gives, in part:

               source  target  share
            0     454     242  0.085
            1     454     408  0.070
        """
        network = network or (VIRTUAL if to_layer is None else DRIVES).name
        ends = {"run": run, "layer": layer, "index": source, "target": target, "target_layer": to_layer}
        return self._pages([(summary_of(network).name, ends), ("pairs", {})], _with_ends(NETWORKS[network]), None)

    def paths(
        self,
        run: str,
        layer: int,
        index: int | None,
        to_layer: int,
        to_index: int | None = None,
        *,
        supernodes: bool = False,
        network: str = "drives",
        sign: PathSign | None = None,
        limit: int = 10,
    ) -> pd.DataFrame:
        """The strongest paths from a feature, or a supernode, to a later or earlier layer. Lists go by layer.

        An index of None is any node of its layer. A path may skip layers,
        and its score is the product of |share|. `sign` is "positive" (the default) for paths on
        which every edge excites, "negative" for those that inhibit on balance, or "any".
        network="virtual" follows the paper's edges, of any sign by default, and multiplies `weight` between features.

        db.paths("demo", 1, None, 3, 1661) gives, in part:

               score  layers       indices
            0  0.008  [1, 3]  [1773, 1661]
            1  0.005  [1, 3]  [1241, 1661]
        """
        arguments = {"run": run, "layer": layer, "index": index, "to_layer": to_layer, "to_index": to_index}
        arguments |= {"first": limit} | _arguments({"network": network_named(network).name, "sign": sign})
        field = "supernodePaths" if supernodes else "featurePaths"
        found = self._ask([(field, arguments)], "score sign strengths signs nodes { layer index label }")
        lists = {"layers": "layer", "indices": "index", "labels": "label"}
        rows = [path | {name: [own[key] for own in path["nodes"]] for name, key in lists.items()} for path in found]
        return pd.DataFrame(rows, columns=["score", "sign", *lists, "strengths", "signs"])


def onward_layer(network: Network, layer: int, to_layer: int | None) -> int:
    """The one layer that a call's targets are in."""
    if to_layer is None and network.step is not None:
        return layer + network.step
    if to_layer is None or not network.target_layers(layer, [to_layer]):
        raise ConnectomeError(f"Name a `to_layer` that {network.relationship} edges out of layer {layer} can reach.")
    return to_layer
