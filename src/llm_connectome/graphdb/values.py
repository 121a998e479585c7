"""Values between Python and Cypher."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from neo4j.graph import Node, Path, Relationship


def plain(value: Any) -> Any:
    """Nodes and relationships as their properties, and a path as the list of both in turn."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        steps = zip(value.relationships, value.nodes[1:], strict=True)
        return [plain(value.start_node), *(plain(entity) for step in steps for entity in step)]
    if isinstance(value, Node | Relationship | Mapping):
        return {key: plain(item) for key, item in sorted(value.items())}
    return [plain(item) for item in value] if isinstance(value, list) else value


def json_safe(value: Any) -> Any:
    """Of a plain value. JSON has no NaN, infinity or dates."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list):
        return [json_safe(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def plain_rows(rows: Sequence[Sequence[Any]], for_json: bool = False) -> Sequence[Sequence[Any]]:
    """Most columns hold only numbers or text, and need no work on each value."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
    for place, column in enumerate(columns):
        kinds = set(map(type, column)) - {type(None), bool, int}
        if not (kinds <= {str} or (kinds == {float} and (not for_json or math.isfinite(sum(filter(None, column)))))):
            columns[place] = [json_safe(plain(value)) if for_json else plain(value) for value in column]
    return list(zip(*columns, strict=True))
