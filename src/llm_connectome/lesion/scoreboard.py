"""The scoreboard: lesion features at random, one at a time, and score each network's edges against what happens."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.analysis.paths import Hop, strongest_paths
from llm_connectome.console import Advance
from llm_connectome.lesion.later_layers import ELSEWHERE, HERE, LaterLayers
from llm_connectome.lesion.text import HeldOut
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import RELAYS, Network
from llm_connectome.schema.scoreboard import HALVES, SCORED
from llm_connectome.store.pieces import Pieces
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_matrix, shard_path

SOURCES, LARGEST = 32, 10
_HALF_EDGES = 16
"""The largest effects in one half that count as its edges. A source has about as many in DRIVES."""
_PATH_LAYERS, _PATH_PEARSON = 3, 0.1
_TRIALS = {"network": "str", "layer": int, "source": int, "target_layer": int, "target": int}
_TRIALS |= dict.fromkeys(["strength", "effect", "largest", "path_correlated"], float)
"""A row is an edge, which has a `strength`, or one of its source's `largest` effects, or both. Or it is a path."""


def layers_run(run: RunFolder, layer: int) -> tuple[int, ...]:
    """The layer, and the later ones within reach."""
    return layer, *run.manifest.layers_driven(layer)


def chosen_windows(firings: Array, lengths: Array, tokens: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """About `tokens` tokens of the windows where a source fires, and a weight for each.

    Priority sampling (Duffield, Lund and Thorup 2007) prefers those where it fires often, and the weights undo that.
    """
    density = firings / lengths.clip(1)
    priority = density / (1 - rng.random(len(density)))
    order = np.argsort(-priority, kind="stable")[: np.count_nonzero(firings)]
    count = int(np.searchsorted(lengths[order].cumsum(), tokens)) + 1
    threshold = priority[order[count]] if count < len(order) else 0
    return order[:count], np.maximum(1, threshold / density[order[:count]])


def lesion_trials(
    run: RunFolder,
    model: RunModel,
    text: HeldOut,
    layer: int,
    sources: int,
    tokens: int,
    seed: int,
    pieces: Pieces,
    advance: Advance,
) -> pd.DataFrame:
    """Lesion up to `sources` of a layer's kept features, among those that fire on the text. See `_TRIALS`."""
    layers, rng = layers_run(run, layer), np.random.default_rng([seed, layer])
    windows, intact = text.activations(layers, model)
    by_source, fired, lengths = intact[layer].tocsc(), run.fired(layer), np.diff(windows.starts)
    drawn = rng.permutation(np.flatnonzero(fired))
    drawn = drawn[np.diff(by_source.indptr)[drawn] > 0][:sources]
    firings = (np.diff(np.searchsorted(by_source[:, [source]].indices, windows.starts)) for source in drawn)
    chosen = {
        source: chosen_windows(own, lengths, tokens, rng) for source, own in zip(drawn.tolist(), firings, strict=True)
    }
    changes: dict[int, list[Array]] = {source: [] for source in chosen}
    for group in (groups := model.groups_beside(layer, layers[1:])):
        trials = LaterLayers(model.model, model.dictionaries([layer, *group]), windows, intact)
        for source, own in chosen.items():
            changes[source].append(pieces.array([source, group], partial(trials.change, source, *own)))
            advance(1 / len(chosen) / len(groups))
        del trials  # So that its dictionaries leave memory before the next are loaded.
    networks = {network: run.edges(network, layer).to_pandas() for network in SCORED if network in run.networks}
    targets, parts = _targets(run, layers[1:]), [pd.DataFrame(columns=list(_TRIALS))]
    for source, change in changes.items():
        effects = np.concatenate(change, axis=2) * fired[source] * targets["per_activation"].to_numpy()  # As `share`.
        own_edges = {network: edges[edges["source"] == source] for network, edges in networks.items()}
        parts += [part.assign(layer=layer, source=source) for part in _rows(own_edges, effects, targets.index)]
    parts += [_path_rows(run, network, layer, drawn) for network in networks if network is not RELAYS]
    return pd.concat(parts, ignore_index=True).astype(_TRIALS)


def _targets(run: RunFolder, layers: tuple[int, ...]) -> pd.DataFrame:
    """Every feature of these layers in order, with 1 / Σ z over the ingested text, or 0 where it is not kept."""
    parts = {}
    for layer in layers:
        features = run.table(layer, "features", ["index", "count", "mean_activation"]).to_pandas().set_index("index")
        inverse = (1 / (features["count"] * features["mean_activation"])).replace([np.inf, -np.inf], 0)
        parts[layer] = inverse.reindex(range(run.layer(layer).width), fill_value=0)
    return pd.concat(parts, names=["target_layer", "target"]).to_frame("per_activation")


def _largest(effect: Array, count: int) -> Array:
    moved = np.flatnonzero(effect)
    return np.asarray(moved[np.argsort(-np.abs(effect[moved]), kind="stable")[:count]])


def _rows(edges: Mapping[Network, pd.DataFrame], effects: Array, targets: pd.Index) -> Iterator[pd.DataFrame]:
    """Of one source, with `effects` as `LaterLayers.change` has them."""

    def scored(name: str, places: Array, strength: Array, effect: Array) -> pd.DataFrame:
        largest = _largest(effect, LARGEST)
        every = np.union1d(places, largest)
        columns = {"strength": pd.Series(strength, places).reindex(every).to_numpy(), "effect": effect[every]}
        return targets[every].to_frame(index=False).assign(network=name, **columns, largest=np.isin(every, largest))

    first, second, both = effects
    for network, own in edges.items():
        places = targets.get_indexer(pd.MultiIndex.from_frame(own[["target_layer", "target"]]))
        yield scored(
            network.table, places, own[network.sign].to_numpy(), both[ELSEWHERE if network is RELAYS else HERE]
        )
    if np.isfinite(effects).all():
        yield scored(HALVES, places := _largest(first[HERE], _HALF_EDGES), first[HERE][places], second[HERE])


def _path_rows(run: RunFolder, network: Network, layer: int, sources: Array) -> pd.DataFrame:
    """Whether each source's strongest path ends on a feature that fires with it. It needs the run's activations."""
    end, layers = layer + _PATH_LAYERS, run.manifest.layers
    if end not in layers or not all(run.is_whole(shard_path("ingested", n, 0)) for n in (layer, end)):
        return pd.DataFrame()
    stride, only_positive = max(run.layer(n).width for n in layers), network.paths_follow == "positive"
    between = (n for n in layers if layer <= n < end)
    hops = {n: Hop.from_table(run.edges(network, n).to_pandas(), network, stride, only_positive) for n in between}
    paths = (next(strongest_paths(hops, stride, (layer, source), (end, None)), None) for source in sources.tolist())
    starts, ends = np.array([(path.nodes[0][1], path.nodes[-1][1]) for path in paths if path], int).reshape(-1, 2).T
    a, b = (
        read_matrix(run, "ingested", n, run.layer(n).width, own).astype(float)
        for n, own in ((layer, starts), (end, ends))
    )
    correlated = _covariance(a, b) / np.sqrt(_covariance(a, a) * _covariance(b, b)) > _PATH_PEARSON
    columns = {"source": starts, "target": ends, "path_correlated": correlated}
    return pd.DataFrame(columns).assign(network=network.table, layer=layer, target_layer=end)


def _covariance(a: sparse.csr_array, b: sparse.csr_array) -> Array:
    return np.asarray((a * b).sum(axis=0) - a.sum(axis=0) * b.sum(axis=0) / a.shape[0])
