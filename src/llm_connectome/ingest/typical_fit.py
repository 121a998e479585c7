"""What FVU alone hides: a few huge tokens can hold most of the variance, and the skip can explain most of the rest."""

import numpy as np

from llm_connectome.console import Advance
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.tables import FitSummary
from llm_connectome.store.details import BINS, read_details
from llm_connectome.store.paths import fit_summary_path
from llm_connectome.store.run import RunFolder

LARGEST_SHARE = 0.01


def write_fit(run: RunFolder, layer: int, inputs: str, backend: Backend, advance: Advance) -> None:
    stored = StoredLayer(run, layer, backend)
    summary = FitSummary(fvu_typical=_fvu_typical(stored), fvu_without_features=_fvu_without_features(stored))
    run.write_record(fit_summary_path(layer), inputs, summary)
    advance(1)


def _fvu_without_features(layer: StoredLayer) -> float:
    names, shards = ("contribution", "remainder", "remainder_square"), range(len(layer.windows.shards))
    parts = [read_details(layer.run, layer.index, shard, *names) for shard in shards]
    contribution, remainder, square = (np.sum(sums, axis=0) for sums in zip(*parts, strict=True))
    error = square[0] + contribution @ (contribution - 2 * remainder) / layer.fit.tokens
    return layer.fit._replace(squared_error=float(error)).fvu


def _fvu_typical(layer: StoredLayer) -> float | None:
    """Only sums of the target by bin are stored. So the one bin that is left out in part counts with its mean."""
    run, fit, shards = layer.run, layer.fit, range(len(layer.windows.shards))
    counts, sums = np.zeros(BINS, np.int64), np.zeros((BINS, len(fit.target)))
    for bins, own in (read_details(run, layer.index, shard, "bin", "bin_sums") for shard in shards):
        counts += np.bincount(bins, minlength=BINS)
        sums[np.unique(bins)] += own
    left_out = round(LARGEST_SHARE * fit.tokens)
    taken = (left_out - (counts[::-1].cumsum()[::-1] - counts)).clip(0, counts)
    lowest = np.flatnonzero(taken).min(initial=BINS)
    parts = (read_details(run, layer.index, shard, "bin", "size", "error") for shard in shards)
    sizes, errors = np.hstack([(size[bins >= lowest], error[bins >= lowest]) for bins, size, error in parts])
    largest = np.argsort(-sizes, kind="stable")[:left_out]
    typical = fit._replace(
        tokens=fit.tokens - left_out,
        squared_error=fit.squared_error - errors[largest].sum(),
        squared_target=fit.squared_target - sizes[largest].sum(),
        target=fit.target - (taken / counts.clip(1)) @ sums,
    )
    return typical.fvu if np.isfinite(typical.fvu) else None
