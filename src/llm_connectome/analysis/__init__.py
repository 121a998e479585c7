"""Network science on igraph graphs and arrays. docs/analysis.md defines every number.

The graph methods take an igraph or NetworkX graph, or a square matrix in which a cell that is not 0 is an edge.
They ignore directions, weights, repeated edges and self-loops, and all but `supernodes` and `communities` work on
the largest connected component.
"""

from typing import TYPE_CHECKING

from llm_connectome.lazy import loaded_on_use

if TYPE_CHECKING:
    from llm_connectome.analysis.attacks import percolation
    from llm_connectome.analysis.boxes import box_counts, box_covering, box_fits
    from llm_connectome.analysis.coupling import concentration_80, supernode_coupling
    from llm_connectome.analysis.degrees import degree_fits
    from llm_connectome.analysis.distances import path_length
    from llm_connectome.analysis.graphs import largest_component
    from llm_connectome.analysis.heat import heat_capacity, weighted_spectrum
    from llm_connectome.analysis.leiden import communities, participation
    from llm_connectome.analysis.mantel import structure_function
    from llm_connectome.analysis.nulls import configuration, erdos_renyi
    from llm_connectome.analysis.renormalization import supernodes
    from llm_connectome.analysis.small_world import graph_metrics, topology
    from llm_connectome.analysis.token_control import shuffle_within_tokens
    from llm_connectome.files.graphs import read_edges

__all__ = [
    "box_counts",
    "box_covering",
    "box_fits",
    "communities",
    "concentration_80",
    "configuration",
    "degree_fits",
    "erdos_renyi",
    "graph_metrics",
    "heat_capacity",
    "largest_component",
    "participation",
    "path_length",
    "percolation",
    "read_edges",
    "shuffle_within_tokens",
    "structure_function",
    "supernode_coupling",
    "supernodes",
    "topology",
    "weighted_spectrum",
]

__getattr__ = loaded_on_use(
    __name__,
    {
        "analysis.attacks": "percolation",
        "analysis.boxes": "box_counts box_covering box_fits",
        "analysis.coupling": "concentration_80 supernode_coupling",
        "analysis.degrees": "degree_fits",
        "analysis.distances": "path_length",
        "analysis.graphs": "largest_component",
        "analysis.heat": "heat_capacity weighted_spectrum",
        "analysis.leiden": "communities participation",
        "analysis.mantel": "structure_function",
        "analysis.nulls": "configuration erdos_renyi",
        "analysis.renormalization": "supernodes",
        "analysis.small_world": "graph_metrics topology",
        "analysis.token_control": "shuffle_within_tokens",
        "files.graphs": "read_edges",
    },
)
