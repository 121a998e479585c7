"""The data of the page's map. Every list is ranked here, so the page's script only looks things up and draws."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from llm_connectome.console import printable
from llm_connectome.graphdb import listings
from llm_connectome.graphdb.search_terms import supernode_terms, word_forms
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.networks import COUPLING, PROJECTIONS, Network

PAGE_SUPERNODES = 24_000
"""Over all runs and layers. It bounds the page's size, and the largest are kept."""
ROWS = 16
_LINKS, _EXAMPLES, _TERMS = 4, 4, 60
_MEASURES = {
    "share": (PROJECTIONS, "what it supplies on real text"),
    "lift": (COUPLING, "weight beyond what size explains"),
    "mass": (COUPLING, "the most weight"),
}
_SOURCE, _TARGET = ["layer", "source"], ["target_layer", "target"]
_ENDS = {"up": (_TARGET, _SOURCE), "down": (_SOURCE, _TARGET)}
_ANY_NODE = 987_654_321, 987_654_322
"""Stands for a layer and an index in the Cypher, until the script fills them in."""


def ranked(edges: pd.DataFrame, network: Network, measure: str) -> pd.DataFrame:
    """Those that the API lists by default, in its order."""
    for own in listings.default_filters(network):
        edges = edges[edges[own.column] >= own.default]
    ties = (edges[name] for name in reversed(_SOURCE + _TARGET))
    return edges.iloc[np.lexsort([*ties, -edges[measure].abs()])]


def _measure(run: RunResults, measure: str, nodes: dict[int, list[dict[str, Any]]]) -> dict[str, Any]:
    """Give each node its strongest links each way, as [layer, index, value, edges, whether it excites]."""
    network, meaning = _MEASURES[measure]
    edges = pd.concat(run.folder.edges(network, layer).to_pandas() for layer in network.source_layers(run.layers))
    edges, cypher = ranked(edges, network, measure), {}
    for way, (own, other) in _ENDS.items():
        best = edges.groupby(own).head(_LINKS)
        columns = [best[name].tolist() for name in (*own, *other, measure, "edges", network.sign)]
        for layer, index, *end, value, count, sign in zip(*columns, strict=True):
            if index < len(nodes[layer]):
                link = [*end, float(f"{value:.3g}"), count, int(sign >= 0)]
                nodes[layer][index].setdefault(f"{measure} {way}", []).append(link)
        query = listings.edges(network, (run.name, *_ANY_NODE), way == "up", measure).spelled(0, _LINKS)
        cypher[way] = query.replace(f"layer: {_ANY_NODE[0]}, index: {_ANY_NODE[1]}", "$node")
    return {"name": measure, "meaning": meaning, "cypher": cypher}


def _shown(text: str) -> str:
    return printable(text.replace("\n", "⏎"))


def _nodes(run: RunResults, layer: int, most: int) -> list[dict[str, Any]]:
    """With the best example of each of a few members: representatives, and then those of highest degree."""
    nodes = [
        {"size": row["size"], "label": row["label"], "tokens": list(map(_shown, row["top_tokens"])), "examples": []}
        for row in run.folder.table(layer, "supernodes")[:most].to_pylist()
    ]
    for index, node in enumerate(nodes):
        if (layer, index) in run.stability:
            node["stability"] = round(run.stability[layer, index], 2)
    features = run.folder.table(layer, "features", ["index", "supernode", "representative", "degree"]).to_pandas()
    members = features[features["supernode"] < most].sort_values(
        ["representative", "degree"], ascending=False, kind="stable"
    )
    best = run.folder.strongest_examples(layer).to_pandas().drop_duplicates("feature")
    found = members.merge(best, left_on="index", right_on="feature").drop_duplicates(["supernode", "before", "token"])
    for row in found.groupby("supernode").head(_EXAMPLES).itertuples():
        text = map(_shown, (row.before[-70:], row.token, row.after[:40]))
        nodes[int(row.supernode)]["examples"].append([row.feature, *text])
    return nodes


def _search(run: RunResults, most: int) -> dict[str, Any]:
    """For each term its hits, as layer, index and score in one flat list. For each word, the terms that it matches."""
    hits, forms = defaultdict[str, list[float]](list), defaultdict[str, list[str]](list)
    for layer in run.layers:
        for index, scores in supernode_terms(run.folder, layer).items():
            for term, score in scores.most_common(_TERMS) if index < most else ():
                hits[term] += layer, index, float(f"{score:.2g}")
    for term in hits:
        for word in dict.fromkeys([term, f"{term}s", term.removesuffix("s")]):
            forms[word] += [term] * (term in word_forms(word))
    return {"hits": list(hits.items()), "forms": [(word, terms) for word, terms in forms.items() if terms]}


def _atlas(run: RunResults, most: int) -> dict[str, Any]:
    nodes = {layer: _nodes(run, layer, most) for layer in run.layers}
    present = [own for own in run.folder.networks if own.source_layers(run.layers)]
    return {
        "name": run.name,
        "measures": [_measure(run, name, nodes) for name, (network, _) in _MEASURES.items() if network in present],
        "layers": [{"index": n, "total": run.folder.layer(n).supernodes, "nodes": own} for n, own in nodes.items()],
        **_search(run, most),
    }


def atlas_data(runs: list[RunResults]) -> dict[str, Any]:
    most = max(ROWS, PAGE_SUPERNODES // sum(len(run.layers) for run in runs))
    return {"runs": [_atlas(run, most) for run in runs], "rows": ROWS}
