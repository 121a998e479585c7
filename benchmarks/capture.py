"""Capture for a random model shaped like Gemma 3 270M, with 18 × 16,384 features at an L0 near 60, on a CPU.

The peers' route is transformers and dense float32 encoders in plain torch. The floor is the bare forward pass and the
bare encoder products, both with oneDNN.
"""

from functools import partial
from unittest import mock

import numpy as np
import torch

from benchmarks import gpu
from benchmarks.harness import overhead, scratch_home, speedup, timed
from llm_connectome.model import cpu_ops
from llm_connectome.model.capture import capture
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.hooks import HookedModel, load_pretrained
from llm_connectome.model.model_files import ModelFiles

TURNS, WINDOWS, LENGTH = 7, 8, 255


def run_with(encode, model, dictionaries, ids):
    found = []
    hooks = [
        layer.mlp.register_forward_pre_hook(partial(lambda own, _, x: found.append(encode(own, x[0][:, 1:])), own))
        for layer, own in zip(model.base_model.layers, dictionaries.values(), strict=True)
    ]
    with torch.inference_mode():
        model.base_model(ids, use_cache=False)
    for hook in hooks:
        hook.remove()
    return found


def dense(dictionary, x):
    p = torch.nn.functional.linear(x.flatten(0, 1), dictionary.encoder, dictionary.encoder_bias)
    where = torch.nonzero(p > dictionary.threshold, as_tuple=True)
    return *where, p[where]


def bare(dictionary, x):
    cpu_ops.linear(x.flatten(0, 1), dictionary.encoder, dictionary.encoder_bias)


def main():
    with scratch_home() as folder, mock.patch.multiple(gpu, TOKENS=16_000, LENGTH=LENGTH, SAMPLE=32):
        settings = gpu.make_inputs(folder, "cpu")
        files = ModelFiles(settings.model)
        plain, ours = load_pretrained(files, "float32", "cpu"), HookedModel.load(files, "float32", "cpu")
        found = DictionarySet(Offer(settings.transcoders, None), None, files.depth)
        dictionaries, rng, turns = (
            {n: found.load(n).to(ours.device) for n in found.layers},
            np.random.default_rng(1),
            [],
        )
        for _ in range(1 + TURNS):
            windows = list(gpu.words(rng, (WINDOWS, LENGTH)).astype(np.int32))
            ids = ours.batch(windows)[0]
            seconds, captured = timed(capture, ours, dictionaries, windows, ids.numel())
            peers, expected = timed(run_with, dense, plain, dictionaries, ids)
            turns.append((seconds, peers, timed(run_with, bare, ours.model, dictionaries, ids)[0]))
    differing = total = 0
    for (rows, _, _), (tokens, features, _) in zip(captured.values(), expected, strict=True):
        own = np.repeat(np.arange(rows.tokens), np.diff(rows.indptr)) * gpu.WIDTH + rows.features
        differing, total = differing + len(np.setxor1d(own, tokens * gpu.WIDTH + features)), total + len(own)
    print(f"L0 {total / rows.tokens / gpu.LAYERS:.0f}. Of {total:,} firings, {differing} differ.")
    seconds, peers, floor = np.median(turns[1:], axis=0)
    speedup(f"capture of {WINDOWS * LENGTH:,} tokens", seconds, "the peers' route", peers)
    overhead("the same", seconds, "the floor with oneDNN", floor)
