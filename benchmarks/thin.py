"""Rings, strips and trees: path length against igraph, and each method against its expected time.

Box covering takes half an hour at 100,000 nodes, so it gets fewer.
"""

import igraph as ig
import numpy as np

from benchmarks.harness import overhead, speedup, timed
from llm_connectome import analysis
from llm_connectome.analysis.graphs import seeded_igraph
from llm_connectome.schema.settings import AnalysisSettings
from llm_connectome.survey.costs import Shape, method_seconds

NODES = {"path length": 20_000, "topology": 100_000, "percolation": 100_000, "boxes": 12_000}
METHODS = {"topology": analysis.graph_metrics, "percolation": analysis.percolation, "boxes": analysis.box_covering}


def graphs(nodes):
    with seeded_igraph(0):
        strip, tree = ig.Graph.Lattice([4, nodes // 4], circular=False), ig.Graph.Tree_Game(nodes)
    shuffled = strip.permute_vertices(np.random.default_rng(0).permutation(nodes).tolist())
    return {"a ring": ig.Graph.Ring(nodes), "a strip": shuffled, "a random tree": tree}.items()


def main():
    for work in METHODS.values():
        work(ig.Graph.Ring(400))
    for name, graph in graphs(nodes := NODES["path length"]):
        (seconds, found), (baseline, expected) = timed(analysis.path_length, graph), timed(graph.average_path_length)
        np.testing.assert_allclose(found, expected, rtol=1e-12)
        speedup(f"the path length of {name} of {nodes:,} nodes", seconds, "igraph", baseline)
    for method, work in METHODS.items():
        for name, graph in graphs(nodes := NODES[method]):
            expected = method_seconds(method, Shape.of(graph), AnalysisSettings())
            overhead(f"{method} of {name} of {nodes:,} nodes", timed(work, graph)[0], "its expected time", expected)
