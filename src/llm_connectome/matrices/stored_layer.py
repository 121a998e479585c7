"""One layer of a run folder, and the paper's three networks at any density."""

from functools import cached_property

import numpy as np
import pandas as pd

from llm_connectome.console import Advance, no_progress
from llm_connectome.matrices import weights
from llm_connectome.matrices.backend import Backend, Side
from llm_connectome.matrices.coactivation import correlations, pairs_at, strongest_pairs
from llm_connectome.matrices.measures import Moments, moments
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import Measure
from llm_connectome.store.details import read_by_token, read_writes
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_activations
from llm_connectome.store.tokens import Windows, read_windows
from llm_connectome.store.weights import read_encoder


class StoredLayer:
    def __init__(self, run: RunFolder, index: int, backend: Backend, windows: Windows | None = None) -> None:
        self.run, self.index, self.backend = run, index, backend
        self.windows = windows or read_windows(run, "ingested")
        self.activations, self.fit = read_activations(run, "ingested", index, self.windows)
        self.density = run.manifest.settings.density_at(self.activations.width)

    @cached_property
    def moments(self) -> Moments:
        return moments(self.activations)

    @property
    def side(self) -> Side:
        return self.activations, self.moments

    @cached_property
    def kept(self) -> Array:
        return np.flatnonzero(self.moments.kept)

    @cached_property
    def next(self) -> StoredLayer:
        return StoredLayer(self.run, self.index + 1, self.backend, self.windows)

    def by_token(self, detail: str, start: int = 0, stop: int | None = None) -> Array:
        return read_by_token(
            self.run, self.index, self.windows, detail, start, self.windows.tokens if stop is None else stop
        )

    def writes(self, by_layer: int = 0) -> Array:
        """What a unit of each feature has added to the residual stream by a later layer, up to `write_scale`."""
        return read_writes(self.run, self.index, by_layer=by_layer)

    def reads(self) -> Array:
        """What each feature reads from the residual stream, up to `read_scale`."""
        encoder, norm = read_encoder(self.run, self.index)
        return norm.through(encoder)

    def coactivation(
        self, density: float, measure: Measure, threshold: float | None, advance: Advance = no_progress
    ) -> pd.DataFrame:
        return strongest_pairs(*self.side, self.backend, pairs_at(density, len(self.kept)), measure, threshold, advance)

    def decoder_cosines(self, density: float, advance: Advance = no_progress) -> pd.DataFrame:
        return weights.decoder_cosines(self.writes(), self.kept, density, self.backend, advance)

    def virtual_weights(self, density: float, advance: Advance = no_progress) -> pd.DataFrame:
        decoder, (encoder, norm) = self.writes(), read_encoder(self.run, self.index + 1)
        rule = density, self.run.manifest.settings.virtual_weights
        return weights.virtual_weights(decoder, self.kept, encoder, self.next.kept, norm, *rule, self.backend, advance)

    def correlated(self, edges: pd.DataFrame, other: StoredLayer | None, advance: Advance) -> pd.DataFrame:
        """The edges with the `pearson` and co-firing `count` of their ends. Their targets are in `other`, or here."""
        ends = edges["source"].to_numpy(), edges["target"].to_numpy()
        pearson, count = correlations(self.side, other.side if other else None, *ends, self.backend, advance)
        return edges.assign(pearson=pearson, count=count)
