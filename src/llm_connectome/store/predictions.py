"""The model's likeliest next tokens on a sample of the text. They are kept only until the run is finished."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llm_connectome.schema.activations import Array
from llm_connectome.store.run import RunFolder


class Predictions(NamedTuple):
    tokens: Array
    """Counted tokens × likeliest, as rows of `unembedding`."""
    probabilities: Array
    scale: Array
    """Of the final norm, on each counted token."""
    ids: Array
    """Of the tokens that are predicted anywhere, ascending."""
    texts: Array
    unembedding: Array
    """Their rows, through the final norm's gain."""


def predictions_path(part: int) -> str:
    return f"activations/predictions/{part}.npz"


def write_predictions(file: Path, predictions: Predictions) -> None:
    with file.open("wb") as stream:
        texts = np.array(json.dumps(predictions.texts.tolist()))  # NumPy's own strings would lose a last NUL.
        np.savez(stream, **predictions._replace(texts=texts)._asdict())


def read_predictions(run: RunFolder, count: int) -> Predictions:
    """The first `count` parts as one."""
    parts = []
    for part in range(count):
        with np.load(run.reading(predictions_path(part)), allow_pickle=False) as arrays:
            parts.append(Predictions(**arrays)._replace(texts=np.array(json.loads(str(arrays["texts"])), object)))
    whole = Predictions._make(
        map(np.concatenate, zip(*(p._replace(tokens=p.ids[p.tokens]) for p in parts), strict=True))
    )
    ids, first = np.unique(whole.ids, return_index=True)
    tokens = np.searchsorted(ids, whole.tokens).astype(np.int32)
    return whole._replace(tokens=tokens, ids=ids, texts=whole.texts[first], unembedding=whole.unembedding[first])
