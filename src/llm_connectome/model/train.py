"""Train skip transcoders or autoencoders in eai-sparsify's format, for a model that has none."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError, memory_errors
from llm_connectome.files.hub import absolute
from llm_connectome.model.capture import capture, default_batch_tokens
from llm_connectome.model.checkpoints import Checkpoints
from llm_connectome.model.cpu_ops import roughly
from llm_connectome.model.devices import full_float32, on_device, resolve_device
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.formats.sparsify import PREDICTS
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.learner import Learner
from llm_connectome.model.model_files import read_json
from llm_connectome.model.sites import ADDED, MLP_INPUT, MLP_OUTPUT, STREAM_AFTER, Site
from llm_connectome.model.train_plan import TrainingPlan
from llm_connectome.model.train_targets import MlpTarget, StreamTarget, Target
from llm_connectome.schema.settings import DEFAULT_CONTEXT, TrainSettings
from llm_connectome.store.files import value_hash
from llm_connectome.store.tokens import Windows, counted, token_ids
from llm_connectome.text.windows import WindowCutter, check_enough, unseen

_STEP_TOKENS = 512
_STEPS_A_PASS = 4
"""The model runs on several steps' tokens at once, which is a little faster."""
_MIN_STEPS = 4
_CALIBRATION_TOKENS = 16
"""For each dimension of the model."""
_KEPT_BYTES = 256 << 20
_CHECK_TOKENS = 16_384
_Seen = dict[int, list[Tensor]]
"""By layer, its dictionary's input and target, as tokens × d."""


class Trained(NamedTuple):
    layer: int
    fvu: float
    l0: float
    dead: int
    """Features that fire on none of the tokens checked."""


class TrainReport(NamedTuple):
    layers: list[Trained]
    tokens: int
    checked_tokens: int
    held_out: bool
    """Whether the figures are from text that training did not see."""


@memory_errors("Train fewer --layers at a time, or a smaller --width")
def train(plan: TrainingPlan, device: str = "auto") -> TrainReport:
    """Write the dictionaries to the new folder, which appears only once they are whole. The same call resumes."""
    out, settings, files, corpus = plan
    layers = settings.layers or tuple(range(files.depth))
    context = settings.context or min(DEFAULT_CONTEXT, files.context_limit)
    device = resolve_device(device)
    with closing(corpus.documents()) as documents, progress("Reading text", settings.tokens) as advance:
        cutter = WindowCutter(files.tokenizer, documents, context)
        text = cutter.take_tokens(settings.tokens, advance)
        check_enough(text.tokens, settings.tokens, settings.corpus)
        held_out = unseen(cutter.take_tokens(_CHECK_TOKENS), text)
    if text.tokens < (least := _MIN_STEPS * max(_STEP_TOKENS, context)):
        raise ConnectomeError(f"Training needs at least {least:,} tokens, and has {text.tokens:,}.")

    model = HookedModel.load(files, settings.dtype, device)
    scratch = out.with_name(f".{out.name}.training")
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(scratch / "lock", blocking=False).acquire()
    except Timeout:
        raise ConnectomeError(f"Another command is training into {out}.") from None
    with lock, on_device(device):
        try:
            result = scratch / "result"
            shutil.rmtree(result, ignore_errors=True)
            inputs = value_hash(files.pin.sha256, text.sha256, settings.model_dump(), _STEP_TOKENS, _STEPS_A_PASS)
            steps = _steps(text, context, model.bos, settings.seed)
            with roughly(model.mlps):  # Not attention, whose scores can be very large. The check below is exact.
                hookpoints = _fit(model, layers, steps, settings, Checkpoints(scratch, inputs), result)
            record = settings.model_dump(mode="json") | {
                "model": absolute(settings.model),
                "corpus": absolute(settings.corpus),
                "tokens": text.tokens,
                "context": context,
            }
            (result / "config.json").write_text(
                json.dumps({"hookpoints": hookpoints, "trained_with": record}, indent=1)
            )
            is_held_out = held_out.tokens >= _CHECK_TOKENS // 4
            figures, checked = _measure(
                model, DictionarySet(Offer(str(result), None), layers, files.depth), held_out if is_held_out else text
            )
            result.replace(out)
        finally:
            if (out / "config.json").exists() or not any(scratch.glob("*.state")):
                shutil.rmtree(scratch)
    return TrainReport(figures, text.tokens, checked, is_held_out)


def _steps(text: Windows, context: int, bos: int, seed: int) -> Tensor:
    """steps × rows × ids. The rows are shuffled, start with BOS, and are packed, so that none is wasted on padding."""
    count, per_step = len(text.fed) // (context - 1), max(1, _STEP_TOKENS // context)
    rows = np.insert(token_ids(text.fed)[: count * (context - 1)].reshape(count, -1), 0, bos, axis=1)
    shuffled = np.random.default_rng(seed).permutation(rows)[: count // per_step * per_step]
    return torch.from_numpy(shuffled.reshape(-1, per_step, context)).long()


def _sites(model: HookedModel, layer: int, settings: TrainSettings) -> tuple[Site, Site]:
    """A transcoder predicts what its MLP adds to the residual stream, wherever that can be told."""
    if settings.kind == "autoencoder":
        return STREAM_AFTER, STREAM_AFTER
    return MLP_INPUT, ADDED if model.additions[layer] else MLP_OUTPUT


def _forward(model: HookedModel, sites: Mapping[int, tuple[Site, Site]], batch: Tensor) -> _Seen:
    """Of steps × rows × ids. The model stops after the last layer that is trained."""
    ids = batch.flatten(0, 1).to(model.device)
    text, taken = (ids != model.bos).flatten().nonzero()[:, 0], {layer: list[Tensor]() for layer in sites}

    def take(layer: int, tensor: Tensor) -> None:
        taken[layer].append(tensor.flatten(0, 1).index_select(0, text))

    with ExitStack() as hooks:
        for layer, own in sites.items():
            for site in own:
                hooks.enter_context(model.watching(layer, site, partial(take, layer)))
        hooks.enter_context(model.stopping_after(max(sites)))
        model.run(ids)
    return taken


def _calibrate(targets: Mapping[int, Target], forward: Callable[[Tensor], _Seen], batches: list[Tensor]) -> list[_Seen]:
    """Gives the first few passes, which training need not repeat."""
    kept, size = [], 0
    with progress("Measuring the layers", len(batches)) as advance:
        for seen in map(forward, batches):
            for layer, target in targets.items():
                target.observe(*seen[layer])
            if (size := size + sum(x.nbytes + y.nbytes for x, y in seen.values())) <= _KEPT_BYTES:
                kept.append(seen)
            advance(1)
    for target in targets.values():
        target.calibrate()
    return kept


def _fit(
    model: HookedModel,
    layers: tuple[int, ...],
    steps: Tensor,
    settings: TrainSettings,
    checkpoints: Checkpoints,
    out: Path,
) -> list[str]:
    sites, transcode = {layer: _sites(model, layer, settings) for layer in layers}, settings.kind == "transcoder"
    targets: dict[int, Target] = {layer: MlpTarget() if transcode else StreamTarget() for layer in layers}
    batches, forward = list(steps.split(_STEPS_A_PASS)), partial(_forward, model, sites)
    measured = batches[: -(-_CALIBRATION_TOKENS * model.width // batches[0].numel())]
    kept = dict(enumerate(_calibrate(targets, forward, measured)))
    learners = {layer: Learner(target.new_coder(settings)) for layer, target in targets.items()}
    if done := checkpoints.restore(learners):
        say(f"Going on from {done / len(batches):.0%} of the training.")
    with progress("Training", len(batches) - done) as advance, full_float32():
        for number, batch in enumerate(batches[done:], done):
            seen, sizes = kept.pop(number, None) or forward(batch), (batch != model.bos).sum((1, 2)).tolist()
            for layer, target in targets.items():
                for step in zip(*(own.split(sizes) for own in target.scaled(*seen.pop(layer))), strict=True):
                    learners[layer].step(*step)
            checkpoints.save_if_due(learners, number + 1)
            advance(1)
    hookpoints = []
    for layer, target in targets.items():
        coder = learners[layer].finish()
        target.fold_into(coder)
        hookpoints.append(f"{model.layers_name}.{layer}{f'.{model.mlp_name(layer)}' if transcode else ''}")
        coder.save_to_disk(folder := out / hookpoints[-1])
        if sites[layer][1] == ADDED:
            (folder / "cfg.json").write_text(json.dumps(read_json(folder / "cfg.json") | {PREDICTS: "hook_mlp_out"}))
    return hookpoints


def _measure(model: HookedModel, trained: DictionarySet, text: Windows) -> tuple[list[Trained], int]:
    """Through the same loader and hooks as ingest."""
    windows = [text[window] for window in range(len(text)) if text.starts[window] < _CHECK_TOKENS]
    tokens = sum(map(counted, windows))
    dictionaries = {layer: trained.load(layer).to(model.device) for layer in trained.layers}
    with progress("Checking the fit", tokens) as advance:
        results = capture(model, dictionaries, windows, default_batch_tokens(model.device), advance)
    return [
        Trained(layer, fit.fvu, fit.l0, dictionaries[layer].width - len(np.unique(rows.features)))
        for layer, (rows, fit, _) in results.items()
    ], tokens
