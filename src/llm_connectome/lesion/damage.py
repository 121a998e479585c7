"""What a lesion does to the model's predictions, against matched controls."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from llm_connectome.console import Advance
from llm_connectome.errors import ConnectomeError
from llm_connectome.lesion.forward import Lesion, Shortcut, lesioned
from llm_connectome.lesion.intervals import estimate, resamples
from llm_connectome.model.capture import batches
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured
from llm_connectome.store.pieces import Pieces


def predicting(window: Array) -> Array:
    """The places of its counted tokens that have a next one."""
    return np.flatnonzero(window[:-1] >= 0)


def damage(
    model: HookedModel,
    dictionaries: Mapping[int, Dictionary],
    lesions: Sequence[Lesion],
    windows: Sequence[Array],
    pieces: Pieces,
    advance: Advance,
) -> Array:
    """lesions × windows × 2: the rise in next-token loss, and KL(intact ‖ lesioned), summed over each window."""
    sums = np.zeros((len(lesions), len(windows), 2))
    for batch in batches(list(map(len, windows)), model.logit_batch_tokens):
        sums[:, batch] = pieces.array(
            batch, partial(_on_batch, model, dictionaries, lesions, [windows[n] for n in batch])
        )
        advance(len(batch) / len(windows))
    if not np.isfinite(sums).all():
        raise ConnectomeError("The model's logits are NaN or infinite under a lesion. Ingest with --dtype float32.")
    return sums


@torch.inference_mode()
def _on_batch(
    model: HookedModel, dictionaries: Mapping[int, Dictionary], lesions: Sequence[Lesion], windows: list[Array]
) -> Array:
    (ids, counted), numbers = model.batch(windows), range(len(windows))
    places = [torch.from_numpy(1 + predicting(window)).to(model.device) for window in windows]
    shortcut = Shortcut(model, min(dictionaries))

    def predictions(logits: Tensor, number: int) -> Tensor:
        return logits[number, places[number]].float().log_softmax(1)

    with shortcut.recording(numbers):
        intact = list(map(partial(predictions, model.logits(ids)), numbers))
    probabilities = [logs.exp() for logs in intact]
    sums = torch.zeros((len(lesions), len(windows), 2), dtype=torch.float64, device=model.device)
    with shortcut.taken(numbers, ids.shape[1]):
        for trial, lesion in enumerate(lesions):
            with lesioned(model, dictionaries, lesion, counted):
                logits = model.logits(ids)
            for number in numbers:
                gain = predictions(logits, number).sub_(intact[number])
                sums[trial, number, 0] = -gain.gather(1, ids[number, places[number] + 1, None]).sum()
                sums[trial, number, 1] = -gain.mul_(probabilities[number]).sum()
    return sums.cpu().numpy()


def against_controls(sums: Array, predicted: Array, documents: Array, seed: int) -> Measured:
    """From `damage` of a lesion and then its controls. `predicted` is the number of tokens summed in each window.

    Intervals resample the documents, and for whatever involves the controls the control sets too.
    """
    rng, document = np.random.default_rng(seed), np.unique(documents, return_inverse=True)[1]
    units = int(document.max()) + 1
    drawn, sets = resamples(units, rng)[:, document], resamples(len(sums) - 1, rng) / (len(sums) - 1)
    result = Measured().put(tokens=predicted.sum(), documents=units)
    with np.errstate(divide="ignore", invalid="ignore"):
        means = {name: drawn @ sums[:, :, n].T / (drawn @ predicted)[:, None] for n, name in enumerate(("loss", "kl"))}
        control = {name: (mean[:, 1:] * sets).sum(axis=1) for name, mean in means.items()}
        for name, mean in means.items():
            estimate(result, name, mean[:, 0], units)
            estimate(result, f"control_{name}", control[name], units)
            estimate(result, f"excess_{name}", mean[:, 0] - control[name], units)
        estimate(result, "kl_ratio", means["kl"][:, 0] / control["kl"], units)
    result.put(controls=len(sums) - 1, controls_above=(means["kl"][0, 1:] >= means["kl"][0, 0]).sum())
    return result.compare("matched", ({name: means[name][0, n] for name in means} for n in range(1, len(sums))))
