"""How many of a run's edges another run has too."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import RELAYS, Network
from llm_connectome.store.run import RunFolder


def _keys(network: Network, source: Array, target: Array) -> Array:
    if not network.directed:
        source, target = np.minimum(source, target), np.maximum(source, target)
    return np.asarray(source << 32 | target)


def _joinable(run: RunFolder, network: Network, layer: int) -> list[int]:
    """The layers that a run's edges out of this one could reach, whether or not any does."""
    driven = run.manifest.layers_driven(layer)
    if network is not RELAYS:
        return network.target_layers(layer, [layer, *driven])
    for source in run.manifest.layers:  # All its relays span the same number of layers, which the model decides.
        if targets := run.edges(RELAYS, source)["target_layer"][:1].to_pylist():
            return [n for n in driven if n - layer == targets[0] - source]
    return driven


def edge_figures(
    runs: tuple[RunFolder, RunFolder], layers: Mapping[int, int], partners: Mapping[int, Array], layer: int, seed: int
) -> dict[str, float]:
    """Of the edges out of a layer. `partners` gives each shared feature's index in the other run, and otherwise -1.

    Only pairs of layers that both runs can join count, so a shorter reach is not taken for a difference.
    """
    rng, found = np.random.default_rng(seed), dict[str, float]()
    shuffled = {n: own.copy() for n, own in partners.items()}
    for own in shuffled.values():
        own[own >= 0] = rng.permutation(own[own >= 0])
    for network in (n for n in runs[0].networks if n.nodes == "Feature" and n in runs[1].networks):
        theirs = runs[1].edges(network, layers[layer]).to_pandas().groupby("target_layer")
        known = {n: _keys(network, *own[["source", "target"]].to_numpy().T) for n, own in theirs}
        rows, joinable = [], _joinable(runs[1], network, layers[layer])
        for onward, edges in runs[0].edges(network, layer).to_pandas().groupby("target_layer"):
            if layers.get(onward) in joinable:
                ends = [(own[layer][edges["source"]], own[onward][edges["target"]]) for own in (partners, shuffled)]
                there = [np.isin(_keys(network, *own), known.get(layers[onward], [])) for own in ends]
                rows.append(pd.DataFrame({"shared": np.minimum(*ends[0]) >= 0, "kept": there[0], "null": there[1]}))
        if rows:
            table = pd.concat(rows)
            shares = table["kept"].mean(), *table[table["shared"]][["kept", "null"]].mean()
            found |= zip((f"{network.name}_kept{end}" for end in ("", "_matched", "_null")), shares, strict=True)
    return found
