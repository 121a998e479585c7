"""What a report knows of a run: all that its folder holds."""

from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.comparison import TWIN, TWINS, twin_name
from llm_connectome.schema.manifest import NamesARun
from llm_connectome.schema.networks import VIRTUAL, Network, lacks_network
from llm_connectome.schema.results import Curve, Measured, Null
from llm_connectome.store.comparisons import StoredComparison, read_comparison, still_compared_with
from llm_connectome.store.home import Home
from llm_connectome.store.results import all_results
from llm_connectome.store.run import RunFolder

MAX_RUNS = 6
"""There are no more colours that everyone can tell apart."""
OWN = "coactivation"
NOT_ANALYSED = "It is not analysed yet. “connectome report” does that, unless the folder lacks its activations."


class RunResults:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.name, self.manifest = folder.require_computed(), folder.name, folder.manifest
        self.layers = list(self.manifest.layers)
        self.results = all_results(folder)

    @cached_property
    def twins(self) -> dict[str, RunResults]:
        """By kind, with the figures that `connectome control` stored of each. It is empty without all of them."""
        found = {}
        for kind in TWINS:
            if not all((layer, TWIN + kind) in self.results for layer in self.layers):
                return {}
            found[kind] = twin = copy(self)
            twin.name, twin.results = kind, {(layer, OWN): self.results[layer, TWIN + kind] for layer in self.layers}
        return found

    @property
    def trained_alike(self) -> bool:
        """Whether its own dictionary was trained as its twins' were."""
        return all(self.values("trained_alike", TWIN + TWINS[0]).values())

    @cached_property
    def comparisons(self) -> dict[str, StoredComparison]:
        return {other: read_comparison(self.folder, other) for other in still_compared_with(self.folder)}

    @cached_property
    def stability(self) -> dict[tuple[int, int], float]:
        """By layer and index, each supernode's overlap with its match in the reseeded twin."""
        found = self.comparisons.get(twin_name(self.name, TWINS[0])) if self.twins else None
        return found.own.supernodes.set_index(["layer", "index"])["overlap"].to_dict() if found else {}

    def result(self, layer: int, network: str = OWN) -> Measured:
        return self.results.get((layer, network)) or Measured()

    def depth(self, layer: float) -> float:
        return layer / max(self.manifest.depth - 1, 1)

    def values(self, name: str, network: str = OWN) -> dict[int, Any]:
        """By layer, where it is defined."""
        found = {layer: self.result(layer, network).values.get(name) for layer in self.layers}
        return {layer: value for layer, value in found.items() if value is not None}

    def nulls(self, name: str, kind: str, network: str = OWN) -> dict[int, Null]:
        found = {layer: self.result(layer, network).nulls.get(kind, {}).get(name) for layer in self.layers}
        return {layer: null for layer, null in found.items() if null}

    def curves(self, name: str) -> dict[int, Curve]:
        return {layer: curve for layer in self.layers if (curve := self.result(layer).curves.get(name)) and curve.x}

    def lacks(self, network: Network) -> str | None:
        """Why it has no edges of a network across layers, if so."""
        if network not in self.folder.networks:
            return str(lacks_network(self.name, network, self.manifest.cannot_have.get(network.name)))
        return f"{self.name} has only one layer." if len(self.layers) < 2 else None

    def why_no(self, name: str, network: str = OWN) -> str:
        if name.startswith(("concentration", "cross_")) and not self.manifest.transitions:
            return self.manifest.cannot_have.get(VIRTUAL.name, "The run has no two adjacent layers.")
        reasons = (self.result(layer, network).reasons.get(name) for layer in self.layers)
        return next(filter(None, reasons), NOT_ANALYSED)


RunChoice = str | NamesARun | RunResults


def spread(layers: Iterable[int], count: int) -> list[int]:
    """Up to `count` of them, evenly from the first to the last."""
    layers = list(layers)
    return [layers[place] for place in np.linspace(0, len(layers) - 1, min(count, len(layers))).round().astype(int)]


def opened(runs: Iterable[RunChoice], home: Home | None = None) -> list[RunResults]:
    runs = list(dict.fromkeys(run if isinstance(run, RunResults) else str(run) for run in runs))
    if not 1 <= len(runs) <= MAX_RUNS:
        raise ConnectomeError(f"Name 1 to {MAX_RUNS} runs.")
    return [run if isinstance(run, RunResults) else RunResults((home or Home()).open(str(run))) for run in runs]
