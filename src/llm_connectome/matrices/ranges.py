"""How strongly features fire. All of it goes by |z|, for the few dictionaries whose activations can be negative."""

import numpy as np

from llm_connectome.schema.activations import Activations, Array, SparseRows

BINS = 20


def maxima(activations: Activations) -> Array:
    highest = np.zeros(activations.width, np.float32)
    for span in activations.spans(parts=16):
        rows = activations.read(*span)
        np.maximum.at(highest, rows.features, np.abs(rows.values))
    return highest


def parts_of_range(rows: SparseRows, highest: Array, parts: int) -> Array:
    """For each firing, which of so many equal parts of its feature's range it is in, from 0."""
    return np.minimum((np.abs(rows.values) / highest[rows.features] * parts).astype(np.int32), parts - 1)


def histograms(activations: Activations, highest: Array) -> Array:
    """Features × BINS."""
    counts = np.zeros(activations.width * BINS, np.int64)
    for span in activations.spans(parts=4):
        rows = activations.read(*span)
        counts += np.bincount(rows.features * BINS + parts_of_range(rows, highest, BINS), minlength=len(counts))
    return counts.reshape(-1, BINS)
