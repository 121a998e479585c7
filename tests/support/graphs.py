"""Graphs for property-based tests."""

import igraph as ig
from hypothesis import strategies as st

from llm_connectome.analysis.graphs import seeded_igraph


@st.composite
def graphs(draw, most=60):
    """Random, scale-free or small-world, with at least one edge, and not always connected."""
    seed, nodes, kind = draw(st.integers(0, 10_000)), draw(st.integers(5, most)), draw(st.integers(1, 4))
    with seeded_igraph(seed):
        if kind <= 2:
            return ig.Graph.Erdos_Renyi(nodes, m=kind * nodes)
        return ig.Graph.Barabasi(nodes, 1) if kind == 3 else ig.Graph.Watts_Strogatz(1, nodes, 2, 0.1)


def flower(generations):
    """The (2,2)-flower, of fractal dimension 2: each generation turns every edge into two paths of two."""
    edges, nodes = [(0, 1)], 2
    for _ in range(generations):
        edges = [(end, nodes + 2 * i + side) for i, edge in enumerate(edges) for side in (0, 1) for end in edge]
        nodes += len(edges) // 2
    return ig.Graph(nodes, edges)
