"""What the lesion of one feature does to every feature of the later layers."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from llm_connectome.lesion.forward import Shortcut, lesioned, rows_at
from llm_connectome.model.capture import batches, default_batch_tokens
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.watchers import StopForwardError
from llm_connectome.schema.activations import Array
from llm_connectome.store.tokens import Windows

HERE, ELSEWHERE = range(2)
"""The tokens where the source fires, and those after its first firing where it does not."""
_ROUNDING = 1e-5
"""A smaller relative change is that of another batch's rounding."""


class LaterLayers:
    """`intact` has the activations on `text` of the lesioned layer and of the later ones."""

    def __init__(
        self,
        model: HookedModel,
        dictionaries: Mapping[int, Dictionary],
        text: Windows,
        intact: Mapping[int, sparse.csr_array],
    ) -> None:
        self._model, self._dictionaries, self._text, self._intact = model, dictionaries, text, intact
        self._layer, *self._later = sorted(dictionaries)
        self._shortcut, self._recorded = Shortcut(model, self._layer), set[int]()

    def _batches(self, windows: Array) -> list[Array]:
        size = default_batch_tokens(self._model.device)
        return list(map(np.array, batches([len(self._text[n]) for n in windows], size)))

    def _record(self, windows: Array) -> None:
        new = np.array([n for n in windows.tolist() if n not in self._recorded and self._layer > 0])
        for numbers in (new[batch].tolist() for batch in self._batches(new)):
            with self._shortcut.recording(numbers), self._model.stopping_after(self._layer - 1):
                self._model.run(self._model.batch([self._text[n] for n in numbers])[0])
            self._recorded.update(numbers)

    def change(self, source: int, windows: Array, weights: Array) -> Array:
        """For each half of the windows: HERE and ELSEWHERE × the later features, one layer after another.

        It is their activation with the source minus without, for each time that the source fires. Each window counts
        by its weight. A half in which the source never fires gives NaN. The third entry is for both halves.
        """
        self._record(windows)
        sums, firings = np.zeros((2, 4, sum(self._dictionaries[n].width for n in self._later))), np.zeros(2)
        for batch in self._batches(windows):
            spans = [np.arange(*self._text.starts[n : n + 2]) for n in windows[batch]]
            rows, owner = np.concatenate(spans), np.repeat(batch, list(map(len, spans)))
            fires = (self._intact[self._layer][rows][:, [source]].toarray() != 0)[:, 0]
            reached = np.concatenate(
                [own.cumsum() > 0 for own in np.split(fires, np.cumsum(list(map(len, spans)))[:-1])]
            )
            owner, fires, rows = owner[reached], fires[reached], rows[reached]
            kind = 2 * (owner % 2) + np.where(fires, HERE, ELSEWHERE)
            summing = sparse.csr_array((weights[owner], (kind, np.arange(len(rows)))), (4, len(rows)))
            sides = (
                [self._intact[n][rows] for n in self._later],
                self._without(source, windows[batch].tolist(), reached),
            )
            sums += [np.hstack([(summing @ z).toarray() for z in side]) for side in sides]
            firings += np.bincount(owner % 2, weights[owner] * fires, 2)
        change = np.where(np.abs(sums[0] - sums[1]) > _ROUNDING * np.abs(sums[0]), sums[0] - sums[1], 0).reshape(
            2, 2, -1
        )
        with np.errstate(invalid="ignore"):
            return np.concatenate([change / firings[:, None, None], change.sum(0, keepdims=True) / firings.sum()])

    def _without(self, source: int, numbers: list[int], wanted: Array) -> list[sparse.csr_array]:
        """Each later layer's activations under the lesion, on the wanted ones of these windows' counted tokens."""
        model, found = self._model, list[sparse.csr_array]()
        ids, counted = model.batch([self._text[n] for n in numbers])
        places = counted[torch.from_numpy(wanted).to(model.device)]

        def read(dictionary: Dictionary, tensor: Tensor) -> None:
            counts, features, values = (own.cpu().numpy() for own in dictionary.fire(rows_at(tensor, places)))
            found.append(
                sparse.csr_array((values, features, np.append(0, counts.cumsum())), (len(counts), dictionary.width))
            )
            if len(found) == len(self._later):
                raise StopForwardError

        with ExitStack() as hooks:
            hooks.enter_context(self._shortcut.taken(numbers, ids.shape[1]))
            hooks.enter_context(lesioned(model, self._dictionaries, {self._layer: np.array([source])}, counted))
            for layer in self._later:
                hooks.enter_context(
                    model.watching(layer, self._dictionaries[layer].reads, partial(read, self._dictionaries[layer]))
                )
            model.run(ids)
        return found
