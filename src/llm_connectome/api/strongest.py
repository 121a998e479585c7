"""A run's strongest edges, without reading them all in Neo4j.

It has no index on an edge's strength. The run's folder says at once which edges are strongest, so the database is asked
about those alone. Where they do not fill the page, or there is no folder, it is asked about all.
"""

from typing import Any

import numpy as np
import pandas as pd

from llm_connectome.api.context import Request, Rows
from llm_connectome.api.folders import stored_edges
from llm_connectome.graphdb import queries
from llm_connectome.schema.networks import Network

_CANDIDATES = 1, 20
"""As multiples of the page's rows. A filter can leave few of the first."""


def strongest_edges(network: Network, choices: queries.Choices, request: Request, **page: Any) -> Rows:
    """`page` has `run`, `layers`, `after` and `limit`, and the values of the filters."""
    parts = []
    for layer in page["layers"]:
        if (edges := stored_edges(request, page["run"], network, layer)) is None:
            break
        own = edges[network.rank] if network.rank else -edges[queries.ranked_by(network, choices)].abs()
        edges = edges[["layer", "source", "target_layer", "target"]].assign(position=own)
        parts.append(
            _first(edges[own >= page["after"][0]] if page["after"] else edges, _CANDIDATES[-1] * page["limit"])
        )
    else:
        for count in (times * page["limit"] for times in _CANDIDATES):
            ends = _first(pd.concat(parts), count).drop(columns="position").to_numpy().tolist()
            rows = queries.strongest_among(network, choices)(request, ends=ends, **page)
            if len(rows) == page["limit"] or len(ends) <= count:
                return rows
    return queries.strongest_edges(network, choices)(request, **page)


def _first(edges: pd.DataFrame, count: int) -> pd.DataFrame:
    """One more than `count`, and all that tie with the last of them. So any other edge comes after all of these."""
    position = edges["position"].to_numpy()
    return edges if len(edges) <= count else edges[position <= np.partition(position, count)[count]]
