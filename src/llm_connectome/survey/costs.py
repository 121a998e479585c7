"""Rough seconds on one core, for the expected time and the progress bar.

They are fitted to real layers of 4,096 and 16,384 nodes, and to rings, strips and trees. `python -m benchmarks thin`
checks them.
"""

import math
from typing import NamedTuple

import igraph as ig

from llm_connectome.analysis.attacks import SAMPLED_SOURCES
from llm_connectome.analysis.distances import DEEP, depth
from llm_connectome.analysis.graphs import adjacency
from llm_connectome.analysis.heat import EXACT_NODES, PROBES
from llm_connectome.schema.settings import AnalysisSettings


class Shape(NamedTuple):
    nodes: int
    edges: int
    depth: float = 8
    """The largest distance from one node. The default is that of a run's graphs."""
    mixes: bool = False
    """Whether diffusion is known to be quick, as in a random graph that is not too sparse."""

    @staticmethod
    def of(graph: ig.Graph) -> Shape:
        return Shape(graph.vcount(), graph.ecount(), depth(adjacency(graph)))

    def null(self, kind: str) -> Shape:
        """A random graph is shallow, unless it keeps degrees that leave it nearly a ring."""
        if kind == "configuration" and self.edges < 1.01 * self.nodes and self.depth > self.nodes / 8:
            return self
        branching = max(2 * self.edges / max(self.nodes, 1) - 1, 1.3)
        return self._replace(depth=2 + math.log(self.nodes + 1, branching), mixes=branching > 3)


def method_seconds(method: str, shape: Shape, settings: AnalysisSettings) -> float:
    nodes, edges, deep, mixes = shape
    cache_misses = math.sqrt(max(1.0, nodes / 16_000))
    sources = nodes if settings.exact_betweenness else min(nodes, SAMPLED_SOURCES)
    probes = nodes if nodes <= EXACT_NODES else PROBES
    search = 1.8e-11 * nodes * (edges + 1.5 * nodes) * (0.5 * deep * cache_misses if deep < DEEP else DEEP)
    return {
        "topology": 0.02 + 1.3e-6 * edges * math.sqrt(max(1.0, nodes / 6000)) + search,
        "percolation": 0.3 + 1e-5 * nodes + 1.4e-7 * sources * edges * (cache_misses if edges > 2 * nodes else 1),
        "boxes": 3e-5 * edges + 5e-8 * nodes**2 + 12 * search * cache_misses,
        "heat": 3.2e-8 * probes * (edges + 2 * nodes) * cache_misses * (0.25 if mixes else 1),
    }[method]
