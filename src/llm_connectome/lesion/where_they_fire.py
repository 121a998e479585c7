"""What a lesion does on the tokens where its features fire. Over all tokens, a few rare features do next to nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from llm_connectome.lesion.forward import Lesion, lesioned
from llm_connectome.lesion.intervals import estimate, resamples
from llm_connectome.lesion.scoreboard import chosen_windows
from llm_connectome.model.capture import batches
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.predictions import token_texts
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured
from llm_connectome.store.tokens import Windows, token_ids

_CHANGED, _CONTEXT = 10, 12


class Effects(NamedTuple):
    sums: Array
    """Windows × 3, weighted: the tokens where any feature fires, their rise in loss, and KL(intact ‖ lesioned)."""
    before: Array
    """Each token's mean probability there, with the features."""
    after: Array
    """And without."""
    places: Array
    """Tokens × 2: the window and the position where its probability moved most."""


def effects_where_they_fire(
    model: HookedModel,
    dictionaries: Mapping[int, Dictionary],
    lesion: Lesion,
    text: Windows,
    intact: Mapping[int, sparse.csr_array],
    tokens: int,
    seed: int,
) -> Effects:
    """On about `tokens` tokens of the windows where they do. `intact` has the layers' activations on `text`."""
    fires = np.sum([np.diff(intact[layer][:, own].indptr) for layer, own in lesion.items()], axis=0) > 0
    firings = np.diff(np.searchsorted(np.flatnonzero(fires), text.starts))
    numbers, weights = chosen_windows(firings, np.diff(text.starts), tokens, np.random.default_rng(seed))
    sums, size = np.zeros((len(numbers), 3)), len(model.head.weight)
    totals, moved, places = np.zeros((2, size)), np.zeros(size), np.zeros((size, 2), np.int64)
    for batch in batches([len(text[n]) for n in numbers], model.logit_batch_tokens):
        ids, counted = model.batch([text[n] for n in numbers[batch]])
        own = np.concatenate([fires[slice(*text.starts[n : n + 2])] for n in numbers[batch]])
        window, position = np.divmod(counted.cpu().numpy()[own], ids.shape[1])
        has_next = position < np.array([len(text[n]) for n in numbers[batch]])[window]
        if not has_next.any():
            continue
        window, position = window[has_next], position[has_next]
        rows = torch.from_numpy(window * ids.shape[1] + position).to(model.device)
        before = model.logits_at(ids, rows.clone).float().log_softmax(1)
        with lesioned(model, dictionaries, lesion, counted):
            after = model.logits_at(ids, rows.clone).float().log_softmax(1)
        weight = weights[batch][window]
        np.add.at(sums, np.array(batch)[window], weight[:, None] * _damage(before, after, ids.flatten()[rows + 1]))
        before, after = before.exp(), after.exp()
        totals += [weight @ own.cpu().numpy() for own in (before, after)]
        change, where = (own.cpu().numpy() for own in (before - after).abs_().max(0))
        places[change > moved] = np.stack([numbers[batch][window[where]], position[where]], 1)[change > moved]
        moved = np.maximum(moved, change)
    return Effects(sums, *(totals / max(sums[:, 0].sum(), 1)), places)  # type: ignore[call-arg]


def _damage(before: Tensor, after: Tensor, following: Tensor) -> Array:
    fall = before - after
    columns = torch.ones_like(fall[:, 0]), fall.gather(1, following[:, None])[:, 0], (before.exp() * fall).sum(1)
    return torch.stack(columns, 1).double().cpu().numpy()


def against_controls_where_they_fire(sums: Sequence[Array], seed: int) -> Measured:
    """From the `sums` of a lesion and then of its controls, each on its own tokens.

    Intervals resample each one's windows, and the control sets too.
    """
    if not sums[0][:, 0].any():
        return Measured().lacks(["firing_loss", "firing_kl"], "The features do not fire on the held-out text.")
    rng, result = np.random.default_rng(seed), Measured().put(firing_windows=len(sums[0]))
    with np.errstate(divide="ignore", invalid="ignore"):
        drawn = [resamples(len(own), rng) @ own for own in sums if own[:, 0].any()]
        own, *controls = (totals[:, 1:] / totals[:, :1] for totals in drawn)
        estimate(result, "firing_loss", own[:, 0], len(sums[0]))
        estimate(result, "firing_kl", own[:, 1], len(sums[0]))
        if controls:
            control = (resamples(len(controls), rng) * np.array(controls)[:, :, 1].T).mean(axis=1)
            estimate(result, "control_firing_kl", control, len(controls))
            estimate(result, "firing_kl_ratio", own[:, 1] / control, min(len(controls), len(sums[0])))
    return result


def changed_predictions(effects: Effects, text: Windows, tokenizer: Any) -> pd.DataFrame:
    """The tokens that the lesion lowers most and then those that it raises most, each where it moves most."""
    change = effects.after - effects.before
    order = np.argsort(change, kind="stable")
    ids = [id_ for id_ in order[:_CHANGED] if change[id_] < 0] + [
        id_ for id_ in order[::-1][:_CHANGED] if change[id_] > 0
    ]
    contexts = [
        token_ids(text[n][max(0, position - _CONTEXT) : position]).tolist() for n, position in effects.places[ids]
    ]
    table = {
        "token": token_texts(tokenizer, list(map(int, ids))),
        "before": effects.before[ids],
        "after": effects.after[ids],
    }
    return pd.DataFrame(table | {"context": list(map(tokenizer.decode, contexts))})
