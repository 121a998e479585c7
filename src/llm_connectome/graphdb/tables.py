"""Bulk reads as one list a column, which is many times faster than one record a row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llm_connectome.graphdb.connection import Reader
from llm_connectome.graphdb.queries import Choices, narrowed, weakness
from llm_connectome.schema.networks import Label, Network

PAGE_FEATURES = 20_000
PAGE_EDGES = 200_000
_FEATURE_COLUMNS = ("index", "label", "count", "frequency", "degree", "community", "participation", "hub")
_SINCE_FORMAT_2 = ("label_coverage", "max_activation")
_FEATURE_VALUES = {name: f"a.{name}" for name in _FEATURE_COLUMNS} | {"supernode": "coalesce(a.supernode, -1)"}
_FEATURE_VALUES |= {name: f"a.{name}" for name in _SINCE_FORMAT_2}


class TablePage(NamedTuple):
    columns: dict[str, list[Any]]
    last: int | None
    """The last feature covered, where there are more to come."""


def _nodes(label: Label, features: Sequence[int] | None) -> str:
    """Binds `a` to a layer's nodes after the index $after, or those of them that are in $features."""
    chosen = "" if features is None else "a.index IN $features AND"
    return f"MATCH (a:{label} {{run: $run, layer: $layer}}) WHERE {chosen} a.index > $after"


def _collect(values: dict[str, str], optional: Sequence[str] = ()) -> str:
    """collect() drops nulls, which would shift a column, so `optional` values are wrapped in lists on the way."""
    lists = (f"[x IN collect([{v}]) | x[0]]" if name in optional else f"collect({v})" for name, v in values.items())
    return "RETURN " + ", ".join(f"{column} AS `{name}`" for name, column in zip(values, lists, strict=True))


def feature_page(
    database: Reader, run: str, layer: int, features: Sequence[int] | None = None, after: int = -1
) -> TablePage:
    values = _collect(_FEATURE_VALUES, _SINCE_FORMAT_2)
    query = f"{_nodes('Feature', features)} WITH a ORDER BY a.index LIMIT {PAGE_FEATURES} {values}"
    (columns,) = database.rows(query, run=run, layer=layer, features=features, after=after)
    return TablePage(columns, columns["index"][-1] if len(columns["index"]) == PAGE_FEATURES else None)


def edge_page(
    database: Reader,
    run: str,
    layer: int,
    network: Network,
    sources: Sequence[int] | None = None,
    targets: Sequence[int] | None = None,
    after: int = -1,
    target_layer: int | None = None,
    properties: Sequence[str] = (),
    choices: Choices | None = None,
) -> TablePage:
    """The edges out of as many of a layer's nodes as fill a page, by source and then target.

    The columns are those of the network's table, or of them only the ends and `properties`. With `choices`, which
    filter the edges, there are also both ends' labels, and a `weakness` that sorts the strongest first.
    """
    parameters = {"run": run, "layer": layer, "features": sources, "after": after}
    (sizes,) = database.rows(
        f"""{_nodes(network.nodes, sources)} WITH a ORDER BY a.index LIMIT {PAGE_FEATURES}
        RETURN collect(a.index) AS indices, collect(COUNT {{ (a)-[:{network.relationship}]->() }}) AS degrees""",
        **parameters,
    )
    fit = max(1, int(np.searchsorted(np.cumsum(sizes["degrees"]), PAGE_EDGES, side="right")))
    last = sizes["indices"][fit - 1] if fit < len(sizes["indices"]) or fit == PAGE_FEATURES else None
    values = {"source": "a.index", "target": "b.index"} | ({"target_layer": "b.layer"} if network.step is None else {})
    values |= {name: f"e.{name}" for name in properties or network.column_names}
    tests = ["b.index IN $targets"] * (targets is not None) + ["b.layer = $target_layer"] * (target_layer is not None)
    if choices is not None:
        values |= {"source_label": "a.label", "target_label": "b.label", "weakness": weakness(network, choices)}
        tests, parameters = [*tests, narrowed(network, choices)], {**choices, **parameters}
    optional = [column.name for column in network.properties if column.optional]
    (columns,) = database.rows(
        f"""{_nodes(network.nodes, sources)} AND a.index <= $last MATCH (a)-[e:{network.relationship}]->(b)
        WHERE {" AND ".join(tests) or "true"} {_collect(values, optional)}""",
        **parameters,
        last=2**62 if last is None else last,
        targets=targets,
        target_layer=target_layer,
    )
    order = np.lexsort([columns[end] for end in ("target", "target_layer", "source") if end in columns])
    return TablePage({name: np.array(column, object)[order].tolist() for name, column in columns.items()}, last)


def whole_table(page_after: Callable[[int], TablePage]) -> pd.DataFrame:
    pages = [page_after(-1)]
    while (last := pages[-1].last) is not None:
        pages.append(page_after(last))
    columns = {
        name: [np.array(own, object if name.endswith("label") else None) for p in pages if (own := p.columns[name])]
        for name in pages[0].columns
    }
    return pd.DataFrame({name: np.concatenate(parts or [np.empty(0, int)]) for name, parts in columns.items()})


def all_edges(database: Reader, run: str, layer: int, network: Network, properties: Sequence[str] = ()) -> pd.DataFrame:
    return whole_table(lambda after: edge_page(database, run, layer, network, after=after, properties=properties))
