"""Clustering, path length, modularity and degrees, each against random graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from llm_connectome.analysis.degrees import degree_fits
from llm_connectome.analysis.distances import length_and_diameter
from llm_connectome.analysis.graphs import (
    NO_EDGES,
    AnyGraph,
    adjacency,
    connected,
    edge_ends,
    largest_component,
    matrix_of_edges,
    substream,
)
from llm_connectome.analysis.modularity import modularities
from llm_connectome.analysis.nulls import NULL_MODELS
from llm_connectome.jit import kernel
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import NO_OMEGA, OMEGA_MIN_DEGREE, Measured

RESOLUTIONS = {"modularity_05": 0.5, "modularity": 1.0, "modularity_15": 1.5, "modularity_20": 2.0}
_DEGREE_METRICS = ("mean_degree", "max_degree", "max_over_mean_degree", "degree_skew", "assortativity", "rich_club")


def topology(graph: AnyGraph, nulls: int = 50, seed: int = 0) -> Measured:
    """Every metric of the largest component, against `nulls` Erdős–Rényi and configuration graphs each.

    >>> import igraph as ig
    >>> found = topology(ig.Graph.Famous("Zachary"), nulls=10)
    >>> round(found["clustering"], 4), found.nulls["erdos_renyi"]["clustering"].z > 3
    (0.5706, True)
    """
    graph = largest_component(graph)
    edges = graph.vcount(), *edge_ends(graph)
    samples = {kind: [null_metrics(*edges, kind, number, seed) for number in range(nulls)] for kind in NULL_MODELS}
    return against_nulls(matrix_metrics(matrix_of_edges(*edges), seed), samples)


def graph_metrics(graph: AnyGraph, seed: int = 0) -> Measured:
    """Those of the largest component that need no null."""
    return matrix_metrics(adjacency(graph), seed)


def matrix_metrics(matrix: sparse.csr_array, seed: int) -> Measured:
    """The same from an adjacency matrix."""
    matrix = connected(matrix)
    degree = np.diff(matrix.indptr).astype(np.int64)
    result = Measured().put(nodes=len(degree), edges=matrix.nnz // 2)
    if not matrix.nnz:
        names = "clustering", "transitivity", "path_length", "diameter", *RESOLUTIONS, *_DEGREE_METRICS
        return result.lacks([*names, *degree_fits(degree).values], NO_EDGES)
    length, diameter = length_and_diameter(matrix)
    closed, triples = _closed_triples(matrix.indptr, matrix.indices), degree * (degree - 1)
    result.put(clustering=np.mean(closed / triples.clip(min=1)), path_length=length, diameter=diameter)
    result.put("No node has two neighbours.", transitivity=closed.sum() / triples.sum() if triples.any() else None)
    result.put(**dict(zip(RESOLUTIONS, modularities(matrix, RESOLUTIONS.values(), seed), strict=True)))
    result.put(mean_degree=degree.mean(), max_degree=degree.max(), max_over_mean_degree=degree.max() / degree.mean())
    varies = np.ptp(degree) > 0
    result.put(
        "All nodes have the same degree.",
        degree_skew=((degree - degree.mean()) ** 3).mean() / degree.std() ** 3 if varies else None,
        assortativity=_assortativity(matrix, degree) if varies else None,
    )
    rich = np.flatnonzero(degree > np.median(degree))
    density = matrix[rich][:, rich].nnz / (len(rich) * (len(rich) - 1)) if len(rich) > 1 else None
    result.put("Fewer than two nodes have a degree above the median.", rich_club=density)
    return result.merge(degree_fits(degree)).draw("degrees", *np.unique(degree, return_counts=True))


@kernel
def _closed_triples(indptr: Array, indices: Array) -> Array:
    """For each node, the ordered pairs of its neighbours that are joined. An edge's shorter row is the one searched."""
    degree = np.diff(indptr)
    closed, near = np.zeros(len(degree), np.int64), np.zeros(len(degree), np.uint8)
    for node in range(len(degree)):
        own = indices[indptr[node] : indptr[node + 1]]
        near[own] = 1
        for other in own:
            if (degree[other], other) < (degree[node], node):
                shared = 0
                for entry in range(np.uint64(indptr[other]), np.uint64(indptr[other + 1])):
                    shared += near[np.uint32(indices[entry])]
                closed[node] += shared
                closed[other] += shared
        near[own] = 0
    return closed


def _assortativity(matrix: sparse.csr_array, degree: Array) -> float:
    """Pearson's r between the degrees at the two ends of an edge (Newman 2002)."""
    centred = degree - np.average(degree, weights=degree)
    return float((centred * (matrix @ centred)).sum() / (degree * centred**2).sum())


def null_metrics(nodes: int, source: Array, target: Array, kind: str, number: int, seed: int) -> Measured:
    """Of one null of a connected graph. Each has a seed of its own, so the order of work does not matter."""
    own_seed = substream(seed, kind, number)
    null = matrix_of_edges(nodes, *NULL_MODELS[kind](nodes, source, target, own_seed))
    return Measured(values=matrix_metrics(null, own_seed).values)


def against_nulls(observed: Measured, samples: Mapping[str, Sequence[Measured]]) -> Measured:
    """Add ω, σ and the normalised rich club, and every metric's nulls."""
    means = Measured(values=observed.values)
    for kind, nulls in samples.items():
        means.compare(kind, (null.values for null in nulls))
    mean: dict[str, Any] = {
        f"{kind}/{name}": n.mean for kind, nulls in means.nulls.items() for name, n in nulls.items()
    }
    for result in observed, *(null for nulls in samples.values() for null in nulls):
        _add_ratios(result, mean)
    for kind, nulls in samples.items():
        observed.compare(kind, (null.values for null in nulls))
    return observed


def omega(metrics: Measured, random_length: float) -> float | None:
    """L_rand / L − C / C_lattice, from a graph's `graph_metrics`."""
    if (k := metrics["mean_degree"]) < OMEGA_MIN_DEGREE:
        return None
    return float(random_length / metrics["path_length"] - metrics["clustering"] / (3 * (k - 2) / (4 * (k - 1))))


def _add_ratios(result: Measured, mean: Mapping[str, float]) -> None:
    length, clustering = result["path_length"], result["clustering"]
    if length is None or "erdos_renyi/path_length" not in mean:
        result.lacks(("omega", "sigma", "rich_club_normalised"), NO_EDGES if length is None else "It needs nulls.")
        return
    shortness, random_clustering = mean["erdos_renyi/path_length"] / length, mean["erdos_renyi/clustering"]
    result.put(NO_OMEGA, omega=omega(result, mean["erdos_renyi/path_length"]))
    sigma = clustering / random_clustering * shortness if random_clustering else None
    result.put("The Erdős–Rényi nulls have no triangles.", sigma=sigma)
    club, random_club = result["rich_club"], mean.get("configuration/rich_club")
    ratio = club / random_club if club is not None and random_club else None
    result.put("The graph or its configuration nulls have no rich club.", rich_club_normalised=ratio)
