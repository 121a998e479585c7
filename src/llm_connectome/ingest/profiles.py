"""What describes a layer's features and supernodes: labels, ranges of activation, and the tokens that they promote."""

from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from llm_connectome.console import Advance, scaled
from llm_connectome.ingest import labels
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.ranges import histograms, maxima
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.matrices.token_affinity import token_shares
from llm_connectome.schema.activations import Array
from llm_connectome.schema.tables import OUTPUTS, PROFILES
from llm_connectome.store.run import RunFolder
from llm_connectome.store.tokens import as_text, read_vocabulary

_WORDS, _MARKS = 16, 3
_TELLING_CONTEXT = 0.25
"""Where this share of a feature's activation follows one word, that word tells it from its twins best."""
_OUTPUT = "promotes", "suppresses"


def write_profiles(run: RunFolder, number: int, inputs: str, backend: Backend, advance: Advance) -> None:
    layer, features = StoredLayer(run, number, backend), run.table(number, "features", bare=True).to_pandas()
    kept, (words, spelling) = features["index"].to_numpy(), _words(layer.windows.ids, read_vocabulary(run))
    before = np.roll(words, 1)
    before[layer.windows.starts[:-1][np.diff(layer.windows.starts) > 0]] = len(spelling)
    names = [*(own.casefold() for own in spelling), ""]

    def shares_of(ids: Array, count: int) -> list[labels.Scored]:
        found = token_shares(layer.activations, ids, count, backend, scaled(advance, 0.4))
        rows = zip(*(own[kept].tolist() for own in found), strict=True)
        return [[(names[id_], share) for id_, share in zip(*row, strict=True) if share] for row in rows]

    shares, contexts, usual = (
        shares_of(words, _WORDS),
        shares_of(before, _MARKS),
        dict(zip(names, spelling, strict=False)),
    )

    def labelled(own: labels.Scored, top_tokens: Array) -> tuple[str, float]:
        return labels.label(own, top_tokens.tolist(), usual)

    outputs = run.table(number, OUTPUTS).to_pydict() if run.has_table(number, OUTPUTS) else {}
    texts, coverage = zip(*map(labelled, shares, features["top_tokens"], strict=True), strict=True)
    marks = [_marks(*own, usual) for own in zip(contexts, outputs.get("promotes", [[]] * len(kept)), strict=True)]
    highest = maxima(layer.activations)
    profile = {
        "label": labels.told_apart(texts, marks, np.argsort(-features["count"].to_numpy(), kind="stable")),
        "label_coverage": coverage,
        "max_activation": highest[kept],
        "histogram": list(histograms(layer.activations, highest)[kept]),
        **{name: outputs.get(name) for name in _OUTPUT},
        "words": [[own for own, _ in row] for row in shares],
        "word_shares": [[share for _, share in row] for row in shares],
    }
    run.write_table(number, PROFILES["features"], inputs, pd.DataFrame(profile))

    supernodes, members = run.table(number, "supernodes", bare=True).to_pandas(), features.groupby("supernode").indices
    groups, count = [members[index] for index in supernodes["index"]], features["count"].to_numpy()
    pooled = (labels.pooled([shares[n] for n in group], [1 / len(group)] * len(group)) for group in groups)
    supernodes["label"] = [text for text, _ in map(labelled, pooled, supernodes["top_tokens"], strict=True)]
    for name, opposite in (_OUTPUT, _OUTPUT[::-1]) if outputs else ():
        scored = _net_changes(outputs, name, opposite)
        pooled = (labels.pooled([scored[n] for n in group], count[group]) for group in groups)
        supernodes[name] = [[token for token, score in own if score > 0] for own in pooled]
    run.write_table(number, PROFILES["supernodes"], inputs, supernodes)
    advance(0.2)


def _net_changes(outputs: Mapping[str, list[Any]], name: str, opposite: str) -> list[labels.Scored]:
    """For each feature, its tokens of one side, and with a minus sign those of the other. Members can cancel."""
    rows = zip(outputs[name], outputs[f"{name}_by"], outputs[opposite], outputs[f"{opposite}_by"], strict=True)
    return [
        list(zip([*own, *others], [*sizes, *(-size for size in against)], strict=True))
        for own, sizes, others, against in rows
    ]


def _words(ids: Array, vocabulary: Mapping[int, bytes]) -> tuple[Array, list[str]]:
    """The number of each token's word, and each word's commonest spelling."""
    counts, numbers, spelling = np.bincount(ids), dict[str, int](), list[str]()
    word_of = np.zeros(len(counts), np.int32)
    for id_ in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        word_of[id_] = numbers.setdefault((own := labels.word(as_text(vocabulary[id_]))).casefold(), len(numbers))
        spelling += [own] * (len(numbers) > len(spelling))
    return word_of[ids], spelling


def _marks(context: labels.Scored, promotes: list[str], spelling: Mapping[str, str]) -> list[str]:
    """What could tell a feature from another with its label, best first."""
    after = [f"after {spelling[own]}" if own else "at the start" for own, _ in context]
    onward = [f"→ {labels.word(token)}" for token in promotes[:_MARKS]]
    kinds = (after, onward) if context and context[0][1] >= _TELLING_CONTEXT else (onward, after)
    return list(filter(None, chain.from_iterable(zip_longest(*kinds))))
