"""Activations with the statistics of real ones, made without a model."""

import numpy as np
from scipy import sparse

from llm_connectome.schema.activations import SparseRows
from llm_connectome.schema.manifest import Inputs, Manifest, Pin
from llm_connectome.schema.settings import RunSettings
from llm_connectome.store.details import Details, details_path, write_details
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import Fit, shard_path, write_shard
from llm_connectome.store.tokens import Windows, write_vocabulary, write_windows
from llm_connectome.store.weights import Norm, weights_path, write_weights


def heavy_tailed(tokens, width, l0, seed=0, part=None):
    """A tokens × width CSR matrix with l0 features a token.

    Firing rates are log-normal, so they span several orders of magnitude. Each token has a topic, and
    a third of its features come from that topic's own, which gives the graph its communities. Each `part` is other
    tokens of the same features.
    """
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 1.5, width)
    cumulative = np.cumsum(rates / rates.sum())
    topics = rng.integers(0, width, (width // 8, l0))
    rng = rng if part is None else np.random.default_rng([seed, part])
    features = np.empty((tokens, l0), np.int32)
    for start in range(0, tokens, 20_000):
        rows = features[start : start + 20_000]
        rows[:] = np.searchsorted(cumulative, rng.random(rows.shape)).clip(max=width - 1)
        own = rng.random(rows.shape) < 1 / 3
        rows[own] = topics[rng.integers(0, len(topics), len(rows))][own]
        while True:  # Redraw features that a token got twice.
            rows.sort(axis=1)
            twice = rows[:, 1:] == rows[:, :-1]
            if not twice.any():
                break
            rows[:, 1:][twice] = rng.integers(0, width, twice.sum())
    values = rng.standard_exponential(tokens * l0, np.float32)
    values += 0.05
    indptr = np.arange(tokens + 1, dtype=np.int32) * l0
    return sparse.csr_array((values, features.ravel(), indptr), shape=(tokens, width))


def empty_run(home, name, layers, tokens):
    pin = Pin(sha256="")
    manifest = Manifest(
        name=name,
        status="computed",
        settings=RunSettings(
            model="random", transcoders="random", corpus="random", context=1024, layers=f"0-{layers - 1}"
        ),
        inputs=Inputs(model=pin, transcoders=pin, corpus=pin, examples=pin),
        depth=layers,
        tokens=tokens,
        held_out_tokens=0,
        transcoder_hashes=dict.fromkeys(range(layers), ""),
        dictionary="random",
    )
    return RunFolder(home.folder(name), manifest)


def captured_run(home, name, layers, tokens, width, dimensions=128, l0=50, words=50_000):
    """A run folder as the model would leave it: Zipf-distributed tokens, shards and random weights."""
    run, rng = empty_run(home, name, layers, tokens), np.random.default_rng(0)
    zipf = 1 / np.arange(1, words + 1)
    ids = rng.choice(words, (tokens // 1000, 1000), p=zipf / zipf.sum()).astype(np.int32)
    write_windows(run, "ingested", text := Windows.of(list(ids), list(range(len(ids)))))
    write_windows(run, "held_out", Windows.of([], []))
    write_vocabulary(run, "", {number: f" word{number}".encode() for number in range(words)})
    for layer in range(layers):
        encoder, decoder = rng.standard_normal((2, width, dimensions), np.float32) / np.float32(dimensions**0.5)
        with run.writing(weights_path(layer), "") as file:
            write_weights(file, encoder, decoder, Norm(np.ones(dimensions), centred=True))
        for number, span in enumerate(text.shards):
            z = heavy_tailed(1000 * len(span), width, l0, layer, number)
            fit = Fit(z.shape[0], z.nnz, 0.0, 1.0, np.zeros(dimensions))
            with run.writing(shard_path("ingested", layer, number), "") as file:
                write_shard(file, SparseRows(z.indptr, z.indices, z.data), width, fit)
            scale, ones, sums = (
                rng.uniform(0.5, 2, z.shape[0]).astype(np.float32),
                np.ones(z.shape[0]),
                np.zeros(dimensions),
            )
            by_token = scale, ones.astype(np.float32), 0 * ones, ones / len(ones), np.zeros(len(ones), np.int16)
            with run.writing(details_path(layer, number), "") as file:
                write_details(file, Details(*by_token, sums[None], sums, sums, ones[:1], sums + 1, np.array([False])))
    run.manifest.cannot_have = {"relays": "There is no model."}
    run.save()
    return run
