"""What a lesion does to the features of the next layer, and how well the weights foretell it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from scipy import sparse, stats
from torch import Tensor

from llm_connectome.analysis.coupling import concentration_80, concentration_of
from llm_connectome.lesion.forward import Shortcut, lesioned, rows_at, seen_at
from llm_connectome.lesion.intervals import estimate, resamples
from llm_connectome.model.capture import batches, default_batch_tokens
from llm_connectome.model.devices import full_float32
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured
from llm_connectome.store.tokens import Windows


class NextLayer:
    """Each window goes through the intact model once, when a trial first needs it."""

    def __init__(self, model: HookedModel, dictionaries: Mapping[int, Dictionary], layer: int, text: Windows) -> None:
        self._model, self._dictionaries, self._layer, self._text = model, dictionaries, layer, text
        self._shortcut, self._intact = Shortcut(model, layer), dict[int, Tensor]()

    def _batches(self, windows: Sequence[int]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        for batch in batches([len(self._text[n]) for n in windows], default_batch_tokens(self._model.device)):
            numbers = [windows[place] for place in batch]
            yield numbers, *self._model.batch([self._text[n] for n in numbers])

    def _input(self, ids: Tensor, counted: Tensor) -> Tensor:
        return rows_at(seen_at(self._model, ids, self._layer + 1, self._dictionaries[self._layer + 1].reads), counted)

    @torch.inference_mode()
    @full_float32()
    def effect(self, features: Array, windows: Sequence[int]) -> Array:
        """Each next feature's activation with `features` intact minus with them lesioned.

        It is the mean over the tokens of `windows` where any of them fires, and NaN where none does.
        """
        for numbers, ids, counted in self._batches([n for n in windows if n not in self._intact]):
            with self._shortcut.recording(numbers):
                inputs = self._input(ids, counted).split(np.diff(self._text.starts)[numbers].tolist())
            self._intact |= zip(numbers, inputs, strict=True)
        reader, tokens = self._dictionaries[self._layer + 1], 0
        totals = torch.zeros((2, reader.width), dtype=torch.float64, device=self._model.device)
        for numbers, ids, counted in self._batches(windows):
            with (
                self._shortcut.taken(numbers, ids.shape[1]),
                lesioned(self._model, self._dictionaries, {self._layer: features}, counted) as fired,
            ):
                sides = torch.cat([self._intact[n] for n in numbers]), self._input(ids, counted)
            tokens += int(fired[self._layer].sum())
            for total, inputs in zip(totals, sides, strict=True):
                for _, firing in reader.encode_in_parts(inputs[fired[self._layer]]):
                    total.index_add_(0, firing.features, firing.values.double())
        return ((totals[0] - totals[1]) / tokens).cpu().numpy()


def weights_against_effects(edges: pd.DataFrame, seed: int) -> Measured:
    """Of the FEEDS edges of the lesioned sources, with their `effect`. Intervals resample the sources."""
    measured = edges.dropna(subset="effect")
    sources, source = np.unique(measured["source"], return_inverse=True)
    result = Measured().put(sources=len(sources), silent_sources=edges["source"].nunique() - len(sources))
    if not len(measured):
        return result.lacks(["rank_signed", "rank_effective"], "No source fires on the held-out text.")
    effect, drawn = measured["effect"].to_numpy(), resamples(len(sources), np.random.default_rng(seed))
    result.put(edges=len(measured), zero_effects=(effect == 0).mean())
    effect_ranks, moved = stats.rankdata(effect, "dense").astype(int), np.bincount(source, effect != 0)
    rank, sign = {}, {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name in "signed", "effective":
            weight = measured[name].to_numpy()
            ranks = stats.rankdata(weight, "dense").astype(int)
            rank[name] = np.array([rank_correlation(ranks, effect_ranks, counts[source]) for counts in drawn])
            sign[name] = drawn @ np.bincount(source, weight * effect > 0) / (drawn @ moved)
        up, positive = ((measured[name][effect != 0] > 0).sum() / moved.sum() for name in ("effect", "effective"))
    for statistic, values in ("rank", rank), ("sign", sign):
        for name in values:
            estimate(result, f"{statistic}_{name}", values[name], len(sources))
        estimate(result, f"{statistic}_gain", values["effective"] - values["signed"], len(sources))
    return result.put("No lesion moved a target.", sign_chance=up * positive + (1 - up) * (1 - positive))


def rank_correlation(a: Array, b: Array, times: Array) -> float:
    """Spearman's, for dense ranks whose pairs occur `times` each. Ties share their mean rank."""

    def centred(levels: Array) -> Array:
        counts = np.bincount(levels, times)
        return np.asarray((counts.cumsum() - counts / 2 - counts.sum() / 2)[levels])

    x, y = centred(a), centred(b)
    return float((times * x * y).sum() / np.sqrt((times * x * x).sum() * (times * y * y).sum()))


def measured_concentration(
    effects: Mapping[int, Array], feeds: pd.DataFrame, upstream: Array, downstream: Array, seed: int
) -> Measured:
    """concentration_80 of some supernodes from |effect| on the next layer's features, and from their weights.

    Intervals resample those supernodes.
    """
    moved = {group: np.flatnonzero(np.nan_to_num(effect) * (downstream >= 0)) for group, effect in effects.items()}
    parts = [
        pd.DataFrame({"source": group, "target": targets, "weight": np.abs(effects[group][targets])})
        for group, targets in moved.items()
        if len(targets)
    ]
    if not parts:
        return Measured().lacks(["concentration_80"], "No lesioned supernode moved a feature in a supernode.")
    by_weight = feeds[["target", "weight"]].assign(source=upstream[feeds["source"]])
    by_weight = by_weight[by_weight["source"].isin([part["source"][0] for part in parts])]
    result, groups = Measured().put(supernodes=len(parts)), np.arange(upstream.max() + 1)
    for name, edges in ("concentration_80", pd.concat(parts)), ("weights_concentration_80", by_weight):
        edges = edges[(downstream[edges["target"]] >= 0) & (edges["weight"] > 0)]
        if not len(edges):
            result.lacks([name], "No virtual weight joins these supernodes to others.")
            continue
        ends = edges["source"], downstream[edges["target"]]
        mass = sparse.csr_array((edges["weight"], ends), (len(groups), downstream.max() + 1))
        each = np.array([concentration_of(mass[[group]])[0] for group in edges["source"].unique()])
        estimate(result, name, resamples(len(each), np.random.default_rng(seed)) @ each / len(each), len(each))
        null = concentration_80(edges, groups, downstream, seed).nulls["shuffled"]["concentration_80"]
        result.nulls.setdefault("shuffled", {})[name] = null
    return result
