"""`connectome compare`: what two runs share, and what they do not."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from llm_connectome.compare import features, supernodes
from llm_connectome.compare.edges import edge_figures
from llm_connectome.compare.features import Firing, Matching
from llm_connectome.compare.shared_text import shared_text
from llm_connectome.console import progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.schema.comparison import SHARED, SUMMARY, Side
from llm_connectome.schema.settings import CompareSettings
from llm_connectome.store.comparisons import write_comparison
from llm_connectome.store.run import RunFolder

Runs = tuple[RunFolder, RunFolder]
Firings = Mapping[tuple[str, int], Firing]
"""By run and layer. Each can take a pass over the activations, and both sides need it."""


def paired_layers(runs: Runs) -> dict[int, int]:
    """Each layer of the shallower model, with the layer of the other at the nearest relative depth."""
    few, many = sorted((run.manifest for run in runs), key=lambda own: own.depth)
    pairs = [(n, round(n * (many.depth - 1) / max(few.depth - 1, 1))) for n in few.layers]
    if not (pairs := [pair for pair in pairs if pair[1] in many.layers]):
        raise ConnectomeError(f"Runs {few.name} and {many.name} have no layers at the same depth to compare.")
    return dict(pairs) if few is runs[0].manifest else {own: other for other, own in pairs}


def _matchings(runs: Runs, layers: Mapping[int, int], settings: CompareSettings) -> tuple[str, dict[int, Matching]]:
    (a, b), backend, found = (run.manifest for run in runs), NumbaBackend(), {}
    same = {n for n, other in layers.items() if a.transcoder_hashes[n] == b.transcoder_hashes[other]}
    if len(same) == len(layers) and a.model_key == b.model_key:
        basis = "The runs have the same model and dictionary, so features match by index."
        return basis, {n: features.by_index(runs[0].layer(n).width, None, backend) for n in layers}
    text = shared_text(runs, layers, settings)
    with progress("Matching features", len(layers)) as advance:
        for layer, other in layers.items():
            z = text.readers[0](layer), text.readers[1](other)
            found[layer] = (
                features.by_index(z[0].shape[1], z, backend)
                if layer in same
                else features.by_correlation(*z, text.ids, backend, settings.seed)
            )
            advance(1)
    how = "by index, and are scored by" if len(same) == len(layers) else "one to one, by"
    return f"Features match {how} their correlation on {len(text.ids):,} tokens {text.source}.", found


def _placed(tables: Mapping[int, pd.DataFrame], layers: Mapping[int, int]) -> pd.DataFrame:
    found = pd.concat(tables, names=["layer"]).reset_index("layer").reset_index(drop=True)
    return found.assign(other_layer=found["layer"].map(layers))


def _side(
    runs: Runs, firings: Firings, layers: Mapping[int, int], matchings: Mapping[int, Matching], seed: int
) -> Side:
    """Its summary lacks `appears`, which needs the other side."""
    nodes, groups, partners, rows = {}, {}, {}, []
    for layer, other in layers.items():
        own = firings[runs[0].name, layer]
        nodes[layer] = table = features.feature_table(matchings[layer], own, firings[runs[1].name, other])
        index, other_index = table[table["status"] == SHARED][["index", "other_index"]].to_numpy(int).T
        partners[layer] = np.full(len(own.kept), -1)
        partners[layer][index] = other_index
        members = runs[0].membership(layer), runs[1].membership(other)
        groups[layer] = supernodes.supernode_table(*members, (index, other_index), seed)
        rows.append({"layer": layer, "other_layer": other} | features.feature_figures(matchings[layer], own))
        rows[-1] |= supernodes.supernode_figures(groups[layer])
    rows = [row | edge_figures(runs, layers, partners, layer, seed) for layer, row in zip(layers, rows, strict=True)]
    summary = pd.DataFrame(rows, columns=[column.name for column in SUMMARY])
    return Side(summary, _placed(nodes, layers), _placed(groups, layers))


def compare_runs(first: RunFolder, second: RunFolder, settings: CompareSettings) -> None:
    """Stores the comparison in both folders, whose locks the caller holds. Their order does not change it."""
    a, b = sorted((first, second), key=lambda run: run.name)
    layers = paired_layers((a, b))
    basis, matchings = _matchings((a, b), layers, settings)
    back = {other: n for n, other in layers.items()}, {layers[n]: own.mirrored() for n, own in matchings.items()}
    needed = {a: layers, b: back[0]}  # One entry, where a run is compared with itself.
    firings = {(run.name, n): Firing.of(run, n) for run, numbers in needed.items() for n in numbers}
    own, theirs = _side((a, b), firings, layers, matchings, settings.seed), _side((b, a), firings, *back, settings.seed)
    own.summary["appears"], theirs.summary["appears"] = theirs.summary["vanishes"], own.summary["vanishes"]
    write_comparison(a, b, basis, own, theirs)
    if a.name != b.name:
        write_comparison(b, a, basis, theirs, own)
