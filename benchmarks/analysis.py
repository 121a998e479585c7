"""The network toolbox on a real layer of the paper's size. Both sides of each ratio get the same threads."""

import json

import leidenalg
import numpy as np
from scipy import linalg
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import alone, command, data_folder, scratch_home, speedup, timed
from llm_connectome import analysis
from llm_connectome.analysis import attacks
from llm_connectome.analysis.graphs import adjacency, edge_ends, normalised_adjacency
from llm_connectome.analysis.small_world import RESOLUTIONS, null_metrics

FILE = "networks/pythia_16k_layer3.csv.gz"


def layer():
    return analysis.largest_component(analysis.read_edges(data_folder() / FILE).graph)


def warm_up(graph):
    """Compiles the kernels, which happens once for an installation."""
    small = analysis.largest_component(graph.induced_subgraph(graph.neighborhood(0, 2)))
    for method in analysis.supernodes, analysis.percolation, analysis.configuration, analysis.graph_metrics:
        method(small)


def usual_null(graph):
    graph = graph.copy()
    graph.rewire(10 * graph.ecount())
    graph = graph.connected_components().giant()
    kind = leidenalg.RBConfigurationVertexPartition
    partitions = [leidenalg.find_partition(graph, kind, resolution_parameter=r) for r in RESOLUTIONS.values()]
    return graph.transitivity_avglocal_undirected(mode="zero"), graph.average_path_length(), partitions


def dense_supernodes():
    return timed(_by_eigendecomposition, layer())


def _by_eigendecomposition(graph):
    values, vectors = linalg.eigh(normalised_adjacency(graph).toarray(), overwrite_a=True, driver="evd")
    vectors *= np.exp(-5 * (1 - values))  # The rows of K(5), turned, so with the same cosines.
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = 1 - squareform(vectors @ vectors.T.copy(), checks=False)
    return fcluster(linkage(distances.clip(min=0), "average"), 0.7, "distance")


def our_supernodes():
    warm_up(graph := layer())
    return timed(analysis.supernodes, graph)


def whole_command():
    with scratch_home():
        seconds, peak, out = command("analyze", "--edges", data_folder() / FILE, "--json")
    assert json.loads(out)["nodes"] == 15_491
    return seconds, peak


def main():
    warm_up(graph := layer())
    (seconds, length), (baseline, expected) = timed(analysis.path_length, graph), timed(graph.average_path_length)
    assert abs(length - expected) < 1e-9
    speedup("exact path length", seconds, "igraph", baseline)
    seconds = timed(null_metrics, graph.vcount(), *edge_ends(graph), "configuration", 0, 0)[0]
    baseline = timed(usual_null, graph)[0]
    speedup("one configuration null", seconds, "igraph and leidenalg", baseline)
    sources = np.arange(0, graph.vcount(), 60)[: attacks.SAMPLED_SOURCES]
    seconds, baseline = timed(lambda: attacks.betweenness(adjacency(graph), sources))[0], timed(graph.betweenness)[0]
    speedup("one step of the betweenness attack", seconds, "igraph's exact betweenness", baseline)
    ((seconds, labels), peak), ((baseline, expected), _) = alone(our_supernodes), alone(dense_supernodes)
    work = f"{labels.max() + 1} supernodes, adjusted Rand index {adjusted_rand_score(labels, expected):.4f}"
    speedup(work, seconds, "a dense eigendecomposition", baseline, peak)
    print("analyze --edges with all defaults: {:.0f} s, peak {:.2f} GB".format(*whole_command()), flush=True)
