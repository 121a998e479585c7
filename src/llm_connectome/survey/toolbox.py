"""The graph methods, cut into pieces that run side by side and are saved as they end."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import igraph as ig

from llm_connectome.analysis.attacks import percolation
from llm_connectome.analysis.boxes import box_covering
from llm_connectome.analysis.graphs import edge_ends, from_edges, largest_component, matrix_of_edges, substream
from llm_connectome.analysis.heat import heat_capacity
from llm_connectome.analysis.nulls import NULL_MODELS, rewired
from llm_connectome.analysis.small_world import against_nulls, matrix_metrics, null_metrics
from llm_connectome.console import Advance
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured, Value
from llm_connectome.schema.settings import AnalysisSettings
from llm_connectome.store.pieces import Pieces
from llm_connectome.survey.costs import Shape, method_seconds
from llm_connectome.workers import Workers

METHODS_VERSION = 1
"""Raise it with any change that alters results, so that stored ones are not taken for finished."""
_OBSERVED = "observed"


class Piece(NamedTuple):
    method: str
    graph: str
    """The observed graph, or a kind of null."""
    number: int = 0


def settings_of(method: str, settings: AnalysisSettings) -> dict[str, Value]:
    """Those that a method's result depends on."""
    own = {"topology": {"nulls"}, "percolation": {"exact_betweenness"}}.get(method, set())
    return {"version": METHODS_VERSION, **settings.model_dump(include={"seed", *own})}


def pieces_of(method: str, settings: AnalysisSettings) -> list[Piece]:
    nulls = [Piece(method, kind, number) for kind in NULL_MODELS for number in range(settings.nulls)]
    return [Piece(method, _OBSERVED), *(nulls if method == "topology" else [Piece(method, "configuration")])]


def piece_seconds(piece: Piece, shape: Shape, settings: AnalysisSettings) -> float:
    return method_seconds(piece.method, shape if piece.graph == _OBSERVED else shape.null(piece.graph), settings)


def expected_seconds(methods: Sequence[str], shape: Shape, settings: AnalysisSettings) -> list[float]:
    """Of each piece."""
    return [piece_seconds(piece, shape, settings) for method in methods for piece in pieces_of(method, settings)]


def _compute(nodes: int, source: Array, target: Array, piece: Piece, settings: AnalysisSettings) -> Measured:
    seed = settings.seed
    if piece.method == "topology":
        if piece.graph == _OBSERVED:
            return matrix_metrics(matrix_of_edges(nodes, source, target), seed)
        return null_metrics(nodes, source, target, *piece[1:], seed)
    if piece.graph != _OBSERVED:
        source, target = rewired(nodes, source, target, substream(seed, "control"))
    graph = from_edges(nodes, source, target)
    if piece.method == "percolation":
        return percolation(graph, seed, settings.exact_betweenness)
    return (box_covering if piece.method == "boxes" else heat_capacity)(graph, seed)


class GraphWork:
    """Some methods on one graph. Each method's result goes to `keep`.

    Until then its pieces lie under `folder`, for a second go to find. `advance` gets 1 in all.
    """

    def __init__(
        self,
        graph: ig.Graph,
        methods: Sequence[str],
        settings: AnalysisSettings,
        folder: Path,
        advance: Advance,
        keep: Callable[[str, Measured], object],
    ) -> None:
        self._methods, self._settings, self._advance, self._keep = methods, settings, advance, keep
        graph = largest_component(graph)
        n, ends = graph.vcount(), edge_ends(graph)
        identity = hashlib.sha256(b"".join(end.tobytes() for end in ends)).hexdigest()
        shape = Shape.of(graph)
        cost = {p: piece_seconds(p, shape, settings) + 1e-9 for m in methods for p in pieces_of(m, settings)}
        self._stored = {m: Pieces(folder, identity, n, m, settings_of(m, settings) | {"nulls": 0}) for m in methods}
        self._pieces = sorted(cost, key=lambda piece: -cost[piece])  # Long ones first leave no core idle.
        total = sum(cost.values())
        self._shares, self._done = {piece: own / total for piece, own in cost.items()}, dict[Piece, Measured]()
        for piece in self._pieces:
            if content := self._stored[piece.method].find(piece):
                self._record(piece, Measured.model_validate_json(content))
        self.tasks = {p: partial(_compute, n, *ends, p, settings) for p in self._pieces if p not in self._done}

    def finish(self, piece: Piece, result: Measured) -> None:
        self._stored[piece.method].keep(piece, result.model_dump_json().encode())
        self._record(piece, result)

    def _record(self, piece: Piece, result: Measured) -> None:
        self._done[piece] = result
        self._advance(self._shares[piece])
        if len(self._done) == len(self._pieces):
            for method in self._methods:
                self._keep(method, _assemble(method, self._settings, self._done))
            for stored in self._stored.values():
                stored.clear()


def run_together(works: Sequence[GraphWork], workers: Workers) -> None:
    tasks = {(number, piece): task for number, work in enumerate(works) for piece, task in work.tasks.items()}
    for (number, piece), result in workers.run(tasks):
        works[number].finish(piece, result)


def _assemble(method: str, settings: AnalysisSettings, done: Mapping[Piece, Measured]) -> Measured:
    observed, *nulls = pieces_of(method, settings)
    if method != "topology":
        return done[observed].controlled_by("configuration", done[nulls[0]])
    return against_nulls(done[observed], {kind: [done[p] for p in nulls if p.graph == kind] for kind in NULL_MODELS})
