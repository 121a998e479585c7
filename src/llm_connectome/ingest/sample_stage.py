"""The stage that runs the model on a sample of the text: for attention, which RELAYS_TO needs, and for predictions."""

from contextlib import ExitStack
from functools import partial

from llm_connectome.console import Advance
from llm_connectome.ingest.stage import Task, run_stage
from llm_connectome.model.attention import FAMILIES, AttentionRecorder, heads_of, showing_patterns
from llm_connectome.model.capture import batches, default_batch_tokens
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.predictions import PredictionRecorder
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.dictionaries import RESIDUAL_KINDS
from llm_connectome.store.attention import heads_path, links_path, sampled_windows, tokens_of, write_heads, write_links
from llm_connectome.store.files import value_hash
from llm_connectome.store.predictions import predictions_path, write_predictions
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import read_windows
from llm_connectome.workers import Workers


def relay_readers(run: RunFolder, model: ModelFiles) -> dict[int, int]:
    """For a layer, the first that reads what the next attention writes, where the run has it within reach."""
    step = 1 + (model.is_parallel and run.manifest.kind not in RESIDUAL_KINDS)
    return {layer: layer + step for layer in run.manifest.layers if layer + step in run.manifest.layers_driven(layer)}


def run_sample(
    run: RunFolder, layers: list[int], predict: bool, source: RunModel, donors: list[RunFolder], workers: Workers
) -> list[str]:
    """Store what the run lacks of these layers' attention, and of the predictions. Returns the former's paths."""
    manifest, parts = run.manifest, range(len(sampled_windows(read_windows(run, "ingested"))))
    inputs = value_hash(manifest.model_key, manifest.settings.dtype, manifest.inputs.corpus.sha256)
    paths = {
        (layer, part): [links_path(layer, part), *[heads_path(layer)] * (part == 0)]
        for layer in layers
        for part in parts
    }
    tasks = []
    for part in parts:
        attending = [n for n in layers if not run.obtain(paths[n, part], inputs, donors)]
        predicting = predict and not run.obtain([predictions_path(part)], inputs)
        if attending or predicting:
            tasks.append(Task(partial(_run_part, source, attending, predicting, part, inputs)))
    run_stage(run, workers, "sample", "Recording attention and predictions", tasks)
    return [path for own in paths.values() for path in own]


def _run_part(
    source: RunModel, layers: list[int], predict: bool, part: int, inputs: str, run: RunFolder, advance: Advance
) -> None:
    """Batches and kernels are the same whatever is recorded, so that resuming changes no last digit."""
    windows, model, files = read_windows(run, "ingested"), source.model, source.files[0]
    chosen, size = sampled_windows(windows)[part], min(model.logit_batch_tokens, default_batch_tokens(model.device))
    with ExitStack() as hooks:
        if files.family in FAMILIES:
            hooks.enter_context(showing_patterns(model))
        if not predict:
            hooks.enter_context(model.stopping_after(max(layers)))
        attention, predictions = AttentionRecorder(model, files.family, layers, hooks), PredictionRecorder(model, hooks)
        for batch in batches([len(windows[n]) for n in chosen], size):
            ids, counted = model.batch([windows[n] for n in chosen[batch]])
            tokens = tokens_of(windows, chosen[batch])
            if predict:
                predictions.run(ids, counted, tokens)
            else:
                model.run(ids)
            attention.keep(ids, counted, tokens)
            advance(len(batch) / len(chosen))
    if predict:
        with run.writing(predictions_path(part), inputs) as file:
            write_predictions(file, predictions.result(files.tokenizer))
    for layer, links in attention.result().items():
        with run.writing(links_path(layer, part), inputs) as file:
            write_links(file, links)
        if part == 0:
            with run.writing(heads_path(layer), inputs) as file:
                write_heads(file, heads_of(model, files.family, layer))
