"""From stored activations and dictionary weights to a layer's features, supernodes and the networks within it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from llm_connectome import analysis
from llm_connectome.analysis.graphs import from_edges, largest_component_members
from llm_connectome.analysis.renormalization import route_for
from llm_connectome.console import Advance, scaled
from llm_connectome.errors import ConnectomeError
from llm_connectome.ingest import labels
from llm_connectome.matrices import coactivation, weights
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.matrices.token_affinity import top_tokens
from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import COACTIVATION, DECODER
from llm_connectome.schema.settings import MIN_COUNT, RunSettings
from llm_connectome.schema.tables import LayerSummary
from llm_connectome.store.paths import layer_summary_path
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import read_vocabulary

HUBS = 20
REPRESENTED_SUPERNODES, REPRESENTATIVES = 50, 5


def edges_within(layer: StoredLayer, advance: Advance) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Co-activation edges and decoder edges."""
    if len(layer.kept) < 2:
        raise ConnectomeError(
            f"In layer {layer.index}, {len(layer.kept)} features fire on {MIN_COUNT} or more of the "
            f"{layer.activations.tokens:,} tokens, which makes no graph. Use more text."
        )
    settings, third = layer.run.manifest.settings, scaled(advance, 1 / 3)
    edges = layer.coactivation(layer.density, settings.measure, settings.threshold, third)
    aligned = layer.correlated(layer.decoder_cosines(layer.density, third), None, third)
    return edges.assign(rank=np.arange(1, len(edges) + 1)), aligned


def write_layer(run: RunFolder, layer: int, inputs: str, backend: Backend, advance: Advance) -> None:
    settings, stored, vocabulary = run.manifest.settings, StoredLayer(run, layer, backend), read_vocabulary(run)
    edges, aligned = edges_within(stored, scaled(advance, 0.3))
    (activations, stats), fit, kept, density = stored.side, stored.fit, stored.kept, stored.density
    reliability = coactivation.reliability(activations, backend, len(edges), settings.measure, scaled(advance, 0.1))
    features = _place_in_graph(kept, edges, settings, scaled(advance, 0.4))
    features["count"] = stats.fired[kept].astype(np.int64)
    features["frequency"] = stats.fired[kept] / stats.tokens
    features["mean_activation"] = stats.total[kept] / stats.fired[kept]
    ids, scores = top_tokens(activations, stored.windows.ids, labels.TOP_TOKENS, backend, scaled(advance, 0.15))
    tokens = pd.Series([labels.feature_tokens(ids[f], scores[f], vocabulary) for f in kept])
    features["top_tokens"] = _texts(tokens)
    groups = tokens.groupby(features["supernode"])
    supernodes = pd.DataFrame({"index": np.arange(groups.ngroups), "size": groups.size().to_numpy()})
    supernodes["top_tokens"] = _texts(labels.pooled(group, [1] * len(group)) for _, group in groups)
    advance(0.05)

    component = int(supernodes["size"].sum())
    ranked = edges[settings.measure].abs() if settings.measure == "pearson" else edges[settings.measure]
    summary = LayerSummary(
        index=layer,
        width=activations.width,
        density=density,
        l0=fit.l0,
        fvu=fit.fvu,
        reliability=reliability,
        features=len(kept),
        edges=len(edges),
        cutoff=ranked.min() if len(edges) else None,
        decoder_cutoff=aligned["cosine"].abs().min() if len(aligned) else None,
        random_decoder_cutoff=weights.random_cosine_cutoff(len(fit.target), density),
        largest_component=component,
        communities=features["community"].nunique(),
        supernodes=len(supernodes),
        compression=component / len(supernodes) if component else None,
        supernode_route=route_for(component),
    )
    tables = {"features": features, "supernodes": supernodes, COACTIVATION.table: edges, DECODER.table: aligned}
    for table, rows in tables.items():
        run.write_table(layer, table, inputs, rows)
    run.write_record(layer_summary_path(layer), inputs, summary)


def _place_in_graph(kept: Array, edges: pd.DataFrame, settings: RunSettings, advance: Advance) -> pd.DataFrame:
    """One row a kept feature: its degree, community and supernode, and whether it is singled out."""
    source, target = (np.searchsorted(kept, edges[end]) for end in ("source", "target"))
    order = np.lexsort((target, source))  # Leiden's result then depends on the edges, not on their ranks.
    graph = from_edges(len(kept), source[order], target[order])
    community = analysis.communities(graph, settings.seed)
    supernode = np.full(len(kept), -1)
    if len(edges):
        component = analysis.largest_component(graph)
        found = analysis.supernodes(component, settings.tau, settings.cut, seed=settings.seed, advance=advance)
        supernode[largest_component_members(graph)] = found
    degree = np.array(graph.degree())
    hubs = np.argsort(-degree, kind="stable")[:HUBS]
    inside = edges["pearson"].abs().to_numpy() * (supernode[source] == supernode[target])
    strength = np.bincount(source, inside, len(kept)) + np.bincount(target, inside, len(kept))
    return pd.DataFrame(
        {
            "index": kept,
            "degree": degree,
            "community": community,
            "participation": analysis.participation(graph, community),
            "supernode": pd.Series(supernode, dtype="Int64").mask(supernode < 0),
            "hub": np.isin(np.arange(len(kept)), hubs) & (degree > 0),
            "representative": _representatives(supernode, strength),
        }
    )


def _texts(scored: Iterable[labels.Scored]) -> list[list[str]]:
    return [[token for token, _ in tokens] for tokens in scored]


def _representatives(supernode: Array, strength: Array) -> Array:
    chosen = np.zeros(len(supernode), bool)
    for index in range(REPRESENTED_SUPERNODES):  # Supernodes are numbered by falling size.
        members = np.flatnonzero(supernode == index)
        if len(members) >= REPRESENTATIVES:
            chosen[members[np.argsort(-strength[members].round(9), kind="stable")[:REPRESENTATIVES]]] = True
    return chosen
