"""A whole real ingest, against the least that it must do: the bare forward pass and the bare encoder products."""

import os
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import alone, command, data_folder, overhead, scratch_home, timed
from llm_connectome.model import cpu_ops
from llm_connectome.model.capture import batches, capture, default_batch_tokens
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.hooks import HookedModel, load_pretrained
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.store.home import Home
from llm_connectome.store.tokens import read_windows

MODEL, SAMPLE, TURN = "EleutherAI/pythia-70m", 320, 16
TRANSCODERS = "transcoders/pythia-70m-4k"


def bare(model, transcoders, linear, windows, size):
    """Without padding: windows of one length, in batches of the size that capture uses."""

    def encode(transcoder, _module, inputs):
        linear(inputs[0], transcoder.encoder, transcoder.encoder_bias)

    hooks = [
        layer.mlp.register_forward_pre_hook(partial(encode, t))
        for layer, t in zip(model.base_model.layers, transcoders.values(), strict=True)
    ]
    with torch.inference_mode():
        for batch in batches(list(map(len, windows)), size):
            model.base_model(torch.tensor(np.pad([windows[n] for n in batch], ((0, 0), (1, 0)))), use_cache=False)
    for hook in hooks:
        hook.remove()


def seconds_a_token(windows):
    """Of the floor in plain torch, the floor with oneDNN where that is faster, and capture. They take turns."""
    files = ModelFiles(MODEL)
    plain, ours = load_pretrained(files, "float32", "cpu"), HookedModel.load(files, "float32", "cpu")
    found = DictionarySet(Offer(str(data_folder() / TRANSCODERS), None), None, files.depth)
    transcoders, size = {n: found.load(n).to(ours.device) for n in found.layers}, default_batch_tokens(ours.device)
    routes = (
        lambda part: bare(plain, transcoders, functional.linear, part, size),
        lambda part: bare(ours.model, transcoders, cpu_ops.linear, part, size),
        lambda part: capture(ours, transcoders, part, size),
    )
    turns = [[timed(route, windows[n : n + TURN])[0] for route in routes] for n in range(0, len(windows), TURN)]
    return np.median(turns, axis=0) / (255 * TURN)


def measure():
    """The machine's speed drifts, so the floors are timed before and after. They take as long on any tokens."""
    data = data_folder()
    before, _ = alone(seconds_a_token, list(np.random.default_rng(0).integers(1, 50_000, (SAMPLE, 255), np.int32)))
    seconds, peak, _ = command(
        *("ingest", "pythia", "--model", MODEL, "--transcoders", data / TRANSCODERS, "--tokens", "1M"),
        *("--corpus", data / "corpus/train.jsonl.gz", "--context", 256, "--in-order", "--device", "cpu"),
    )
    manifest, text = (run := Home().open("pythia")).manifest, read_windows(run, "ingested")
    tokens = manifest.tokens + manifest.held_out_tokens
    print(f"{manifest.tokens:,} tokens and {manifest.held_out_tokens:,} held out: {manifest.stage_seconds}")
    after, _ = alone(seconds_a_token, [text[n] for n in range(len(text)) if len(text[n]) == 255][:SAMPLE])
    for route, name in enumerate(["the floor in plain torch", "the fastest floor"]):
        floors = tokens * before[route], tokens * after[route]
        print("{}: {:.0f} s before, and {:.0f} s after".format(name, *floors))
        overhead("capture of a sample, in turns", SAMPLE * 255 * after[-1], name, SAMPLE * 255 * after[route])
        overhead("the capture stage", manifest.stage_seconds["capture"], name, np.mean(floors))
        overhead("the whole ingest, with a cold Neo4j", seconds, name, np.mean(floors), peak)


def main():
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with scratch_home():
        measure()
