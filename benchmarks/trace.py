"""A trace on the run that CONNECTOME_RUN names, against backward passes through the same frozen model.

The baseline is what attribution tools do: for batches of targets, one backward pass over the whole text.
"""

import os
import time

import numpy as np
import torch

from llm_connectome import Run
from llm_connectome.model.run_model import RunModel
from llm_connectome.store.home import Home
from llm_connectome.trace.attribution import attribute
from llm_connectome.trace.frozen import FrozenModel
from llm_connectome.trace.prompt import Prompt

SENTENCE = "The treaty was signed in Paris in 18"
TEXTS = SENTENCE, " ".join([SENTENCE + "15."] * 3)
BATCH = 256


def by_backward_passes(frozen, is_parallel):
    """Each feature's gradient at every layer's output, times the sources there. Returns the sum of all |edges|."""
    total = 0
    for layer, target in enumerate(frozen.mlps):
        for readers, tokens in zip(target.readers.split(BATCH), target.firing.tokens.split(BATCH), strict=True):
            streams = [frozen.embeddings.expand(len(readers), -1, -1).clone().requires_grad_()]
            for attention, mlp in zip(frozen.attention[: layer + 1], frozen.mlps, strict=False):
                middle = streams[-1] + attention(streams[-1], 0)
                read = streams[-1] if is_parallel else middle
                streams.append(middle if mlp is target or mlp.skip is None else middle + mlp.skipped(read, 0))
            gradients = torch.autograd.grad((read[torch.arange(len(tokens)), tokens] * readers).sum(), streams[:-1])
            for gradient, source in zip(gradients[1:], frozen.mlps, strict=False):
                rows = source.dictionary.decoder[source.firing.features] * source.firing.values[:, None]
                rows = source.written(rows, source.firing.tokens).split(source.firing.counts.tolist())
                total += sum(float((gradient[:, place] @ own.T).abs().sum()) for place, own in enumerate(rows))
    return total


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main():
    name = os.environ.get("CONNECTOME_RUN", "demo")
    run, source = Run.open(name), RunModel(Home().open(name).manifest, "cpu")
    files, dictionaries = source.files[0], source.dictionaries(run.layers)
    run.trace(SENTENCE)
    for text in TEXTS:
        trace, whole = timed(lambda text=text: run.trace(text))
        ids = Prompt.of(text, files, run.settings.context).ids
        frozen = FrozenModel(source.model, files.family, dictionaries, source.model.batch([ids])[0])
        _, ours = timed(lambda frozen=frozen, ids=ids: attribute(frozen, files.is_parallel, ids, [0], lambda _: None))
        total, theirs = timed(lambda frozen=frozen: by_backward_passes(frozen, files.is_parallel))
        is_feature, edges = (trace.nodes["kind"] == "feature").to_numpy(), trace.edges
        between = edges["weight"][is_feature[edges["source"].cat.codes] & is_feature[edges["target"].cat.codes]]
        assert np.isclose(between.abs().sum(), total, rtol=1e-3)
        print(
            f"{len(ids)} tokens, {len(trace.nodes):,} nodes: Run.trace {whole:.2f} s, of which the edges {ours:.2f} s. "
            f"Backward passes {theirs:.1f} s, {theirs / ours:.1f}× as long."
        )
