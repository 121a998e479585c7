"""Features as users name them in Python. Every method that takes some reads them here."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array

type Key = tuple[int, int]
"""A layer and an index."""
type Features = pd.DataFrame | Iterable[Any] | str | int
"""A table with `layer` and `index` or with one column of Feature nodes, a row of one, (layer, index) pairs, or
ids such as "3/17". Where a call names one layer, also indices, or a boolean mask over its width or its features."""
INDEX_COLUMNS = ("feature_index", "feature", "index")
"""The first that holds numbers is the index: beside `feature`, an `index` is the row number that pandas added."""
ORIGIN = ("run", "kind", "dictionary")
"""What a table says that it is of, in columns of these names or in its `attrs`."""


class Origin(NamedTuple):
    run: str | None
    dictionary: str | None


class Scope(NamedTuple):
    """The run that a selection is for."""

    run: str
    shares_features: Callable[[Origin], bool]
    """Whether an index of that other run means the same here."""
    width: Callable[[int], int]
    kept: Callable[[int], Array]


def parse_key(text: str) -> Key:
    if match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text):
        return int(match[1]), int(match[2])
    raise ConnectomeError(f"Write LAYER/INDEX, such as 3/17, and not {text[:60]!r}.")


def feature_keys(features: Features, scope: Scope, layer: int | None = None) -> list[Key]:
    """In the order given. `layer` is that of bare indices and masks."""
    try:
        if isinstance(features, Mapping) or (isinstance(features, pd.Series) and "index" in features.index):
            attrs, features = getattr(features, "attrs", {}), pd.DataFrame([dict(features)])
            features.attrs = attrs
        if isinstance(features, pd.DataFrame):
            return _table_keys(features, scope, layer)
        check_origin(origin_of(getattr(features, "attrs", {})), scope)
        if isinstance(features, str):
            return [parse_key(part) for part in re.split(r"[,\s]+", re.sub(r"\s*/\s*", "/", features)) if part]
        items = (
            sorted(features) if isinstance(features, Set) else list(features) if np.iterable(features) else [features]
        )
        if items and all(isinstance(item, Mapping) for item in items):
            return _table_keys(pd.DataFrame(items), scope, layer)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            items = _masked(features, scope, _needed(layer)).tolist()
        return [_key(item, layer) for item in items]
    except KeyError, TypeError, ValueError, AttributeError, OverflowError:
        raise ConnectomeError("Give features as (layer, index) pairs, or as a DataFrame with those columns.") from None


def feature_indices(features: Features | None, scope: Scope, layer: int) -> list[int] | None:
    """Of one layer, in the order given. None stays None, for all."""
    if features is None:
        return None
    keys, width = feature_keys(features, scope, layer), scope.width(layer)
    if others := [own for own, _ in keys if own != layer]:
        raise ConnectomeError(f"These must be features of layer {layer}, and some are of layer {others[0]}.")
    if not all(0 <= index < width for _, index in keys):
        raise ConnectomeError(f"Feature indices go from 0 to {width - 1}.")
    return [index for _, index in keys]


def supernode_key(supernode: Any, scope: Scope) -> Key:
    """From (layer, index), "3/0", or a row of a table of this run's supernodes. No other run shares their numbers."""
    try:
        if isinstance(supernode, pd.Series | Mapping) and "index" in supernode:
            if (supernode.get("run", scope.run), supernode.get("kind", "supernode")) != (scope.run, "supernode"):
                raise ConnectomeError(f"That row is not a supernode of run {scope.run}.")
            supernode = supernode["layer"], supernode["index"]
        return _key(supernode, None)
    except KeyError, TypeError, ValueError, OverflowError:
        raise ConnectomeError("Give a supernode as (layer, index).") from None


def _needed(layer: int | None) -> int:
    if layer is None:
        raise ConnectomeError("Indices and masks need one layer. Name it, or give (layer, index) pairs.")
    return layer


def _whole(value: Any) -> int:
    if isinstance(value, bool | np.bool_) or int(value) != value:
        raise ValueError
    return int(value)


def _key(item: Any, layer: int | None) -> Key:
    if isinstance(item, str):
        return parse_key(item)
    own, index = item if np.iterable(item) else (_needed(layer), item)
    return _whole(own), _whole(index)


def _masked(mask: Any, scope: Scope, layer: int) -> Array:
    if isinstance(mask, pd.Series) and mask.index.name == "index":
        return np.asarray(mask.index[mask.to_numpy(bool)])
    # Sorting a table moves the rows of a mask, and its labels with them.
    flags = np.asarray(mask.sort_index() if isinstance(mask, pd.Series) else mask, bool)
    if len(flags) == (width := scope.width(layer)):
        return np.flatnonzero(flags)
    if len(flags) == len(kept := scope.kept(layer)):
        return np.asarray(kept[flags])
    raise ConnectomeError(
        f"A mask for layer {layer} needs a value for each of its {width:,} features or of the {len(kept):,} that are "
        f"kept, and this has {len(flags):,}. To choose rows of another table, pass table[mask]."
    )


def _table_keys(given: pd.DataFrame, scope: Scope, layer: int | None) -> list[Key]:
    if given.empty:
        return []
    table = given.reset_index() if {"index", "layer"} & set(given.index.names) else given
    table = table.rename(columns=lambda name: str(name).rpartition(".")[2])  # Cypher names it f.layer.
    if table.shape[1] == 1 and isinstance(table.iloc[0, 0], Mapping):
        table = pd.DataFrame(table.iloc[:, 0].tolist())
    index = next((name for name in INDEX_COLUMNS if name in table and is_numeric_dtype(table[name])), "index")
    _check_table(table, given.attrs, scope)
    layers = table["layer"].tolist() if "layer" in table else [_needed(layer)] * len(table)
    return [_key(pair, None) for pair in zip(layers, table[index].tolist(), strict=True)]


def origin_of(row: Mapping[Any, Any]) -> dict[str, str]:
    """What a row says that it is of. A supernode's own properties show what it is, too."""
    said = {name: row[name] for name in ORIGIN if isinstance(row.get(name), str) and row[name]}
    return ({"kind": "supernode"} if {"size", "top_tokens"} <= row.keys() else {}) | said


def check_origin(origin: Mapping[str, str], scope: Scope) -> None:
    """Refuse numbers that name something other than this run's features."""
    if origin.get("kind") == "supernode":
        raise ConnectomeError(
            "That is a table of supernodes, and their numbers are not feature indices. "
            "db.members(run, layer, supernode) gives the features of one."
        )
    other = Origin(origin.get("run"), origin.get("dictionary"))
    if any(other) and not scope.shares_features(other):
        raise ConnectomeError(
            f"That table is of run {other.run or 'unknown'}, and its transcoders are not known to be those that "
            f"run {scope.run} has now, so its indices may name unrelated features. Take the table from {scope.run}."
        )


def _check_table(table: pd.DataFrame, attrs: Mapping[Any, Any], scope: Scope) -> None:
    """Its `attrs` outlive a choice of columns, and its columns outlive joining tables and saving them."""
    whole, telling = origin_of(attrs), table.filter([*ORIGIN, "size", "top_tokens"]).to_dict("records") or [{}]
    for origin in {tuple(origin_of(row).items()) for row in telling}:
        own = dict(origin)
        check_origin((whole if own.get("run", whole.get("run")) == whole.get("run") else {}) | own, scope)
