"""Both runs' activations on the same text, row for row."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.extras import require_models_extra
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import CompareSettings
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import has_activations, read_activations
from llm_connectome.store.tokens import Windows, read_vocabulary, read_windows

STORED_TOKENS, SAMPLE_TOKENS = 1_000_000, 100_000
Reader = Callable[[int], sparse.csr_array]
"""From a layer to its activations."""


class SharedText(NamedTuple):
    readers: tuple[Reader, Reader]
    ids: Array
    """For each row, the second run's token."""
    source: str
    """Where the text is from, in words."""


def shared_text(runs: tuple[RunFolder, RunFolder], pairs: Mapping[int, int], settings: CompareSettings) -> SharedText:
    """`pairs` are the layers that are needed, of the first run and of the second."""
    texts, rng = [read_windows(run, "ingested") for run in runs], np.random.default_rng(settings.seed)
    first, second = ({text[n].tobytes(): n for n in range(len(text))} for text in texts)
    common = np.array([(number, second[key]) for key, number in first.items() if key in second], int).reshape(-1, 2)
    lengths, wanted = np.diff(texts[0].starts)[common[:, 0]], settings.tokens or SAMPLE_TOKENS
    if all(map(has_activations, runs)) and lengths.sum() >= min(wanted, *(text.tokens / 2 for text in texts)):
        chosen = common[_sample(lengths, settings.tokens or STORED_TOKENS, rng)]
        rows = [
            np.concatenate([np.arange(*text.starts[n : n + 2]) for n in own])
            for text, own in zip(texts, chosen.T, strict=True)
        ]
        readers = _stored(runs[0], texts[0], rows[0]), _stored(runs[1], texts[1], rows[1])
        return SharedText(readers, texts[1].ids[rows[1]], "that both runs ingested")
    require_models_extra("A comparison of runs with little stored text in common")
    say("The runs have too little stored text in common, so a sample of both their texts goes through both.")
    sample = [own for run, text in zip(runs, texts, strict=True) for own in _passages(run, text, wanted // 2, rng)]
    return _through_both(runs, (list(pairs), list(pairs.values())), list(dict.fromkeys(sample)), settings.device)


def _sample(lengths: Array, tokens: int, rng: np.random.Generator) -> Array:
    """The numbers of random windows with that many tokens in all, ascending."""
    order = rng.permutation(len(lengths))
    return np.sort(order[: np.searchsorted(lengths[order].cumsum(), tokens) + 1])


def _stored(run: RunFolder, text: Windows, rows: Array) -> Reader:
    ascending, places = np.unique(rows, return_inverse=True)
    return lambda layer: read_activations(run, "ingested", layer, text)[0].on(ascending)[places]


def _passages(run: RunFolder, text: Windows, tokens: int, rng: np.random.Generator) -> Iterable[str]:
    vocabulary = read_vocabulary(run)
    for number in _sample(np.diff(text.starts), tokens, rng):
        ids = text.ids[slice(*text.starts[number : number + 2])]
        yield b"".join(map(vocabulary.__getitem__, ids.tolist())).decode(errors="ignore")


def tokenized(tokenizer: Any, passages: list[str], most: int) -> tuple[list[Array], Array]:
    """A window of up to `most` tokens for each passage, and for each token where it ends among all the characters."""
    options = {"add_special_tokens": False, "split_special_tokens": True, "return_offsets_mapping": True}
    found, starts = tokenizer(passages, verbose=False, **options), np.cumsum([0, *map(len, passages)])
    ends = [start + end for start, own in zip(starts, found["offset_mapping"], strict=False) for _, end in own[:most]]
    return [np.array(ids[:most], np.int32) for ids in found["input_ids"] if ids], np.array(ends)


def aligned(first: Array, second: Array) -> tuple[Array, Array]:
    """The tokens of each that end at the same character, where both models have read just the same text.

    Of several that spell one character, it is the last.
    """
    lasts = [np.flatnonzero(np.diff(ends, append=-1)) for ends in (first, second)]
    _, a, b = np.intersect1d(first[lasts[0]], second[lasts[1]], return_indices=True)
    return lasts[0][a], lasts[1][b]


def _through_both(
    runs: tuple[RunFolder, RunFolder], layers: tuple[list[int], list[int]], passages: list[str], device: str
) -> SharedText:
    from llm_connectome.model.devices import resolve_device  # They import torch, which takes seconds.
    from llm_connectome.model.run_model import RunModel

    sources = [RunModel(run.manifest, resolve_device(device)) for run in runs]
    cut = [
        tokenized(source.files[0].tokenizer, passages, (run.manifest.settings.context or 0) - 1)
        for run, source in zip(runs, sources, strict=True)
    ]
    rows, found = aligned(cut[0][1], cut[1][1]), list[dict[int, sparse.csr_array]]()
    if not len(rows[0]):
        raise ConnectomeError("No token of the sample ends at the same character for both tokenizers.")
    for run, source, (windows, ends), own, wanted in zip(runs, sources, cut, rows, layers, strict=True):
        groups, matrices = source.groups_beside(wanted[0], wanted), {}
        with progress(f"Running the model of {run.name}", len(ends) * len(groups)) as advance:
            for group in groups:
                for layer, captured in source.capture(group, windows, None, advance).items():
                    matrices[layer] = captured.rows.as_matrix(run.layer(layer).width)[own]
        found.append(matrices)
        source.unload()
    ids = np.concatenate(cut[1][0])[rows[1]]
    return SharedText((found[0].__getitem__, found[1].__getitem__), ids, "of both runs' texts, run through both")
