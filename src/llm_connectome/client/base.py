"""The client's two ways to ask, GraphQL and Cypher, and paging through an answer."""

import re
from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
from graphql import get_named_type
from strawberry.utils.str_converters import to_snake_case

from llm_connectome.api import limits
from llm_connectome.api.execution import schema
from llm_connectome.client.transport import Transport
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database, Result
from llm_connectome.graphdb.long_results import in_batches
from llm_connectome.graphdb.tables import TablePage, whole_table
from llm_connectome.graphdb.values import plain_rows
from llm_connectome.schema.manifest import NamesARun

_PAGING = ("first", "after", "afterFeature")
Call = tuple[str, dict[str, Any]]
"""A GraphQL field and its arguments."""


def _builtin(value: Any) -> Any:
    """NumPy and pandas values, as they come out of a DataFrame, as plain Python. A `Run` is its name."""
    if isinstance(value, NamesARun):
        return value.name
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _builtin(item) for key, item in value.items()}
    return [_builtin(item) for item in value] if isinstance(value, list | tuple | range | set) else value


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def _argument_types(calls: list[Call]) -> dict[str, object]:
    """From the schema, so that values always travel as variables."""
    owner: Any = schema._schema.query_type
    types: dict[str, object] = {}
    for name, arguments in calls:
        field = owner.fields[name]
        if unknown := arguments.keys() - field.args.keys():
            known = ", ".join(to_snake_case(other) for other in field.args if other not in _PAGING)
            raise ConnectomeError(f"There is no option {to_snake_case(min(unknown))!r} here; there are: {known}.")
        types |= {argument: field.args[argument].type for argument in arguments}
        owner = get_named_type(field.type)
    return types


def _leaves(columns: Mapping[str, str]) -> str:
    """A selection for dotted paths. GraphQL merges the selections that share a parent."""
    return " ".join(" { ".join(map(_camel, path.split("."))) + " }" * path.count(".") for path in columns.values())


def _frame(items: list[dict[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """`columns` gives each column's dotted path in an item."""
    values: dict[str, list[Any]] = {}
    for name, path in columns.items():
        values[name] = items
        for step in map(_camel, path.split(".")):
            values[name] = [value and value[step] for value in values[name]]
    return pd.DataFrame(values)


class BaseClient:
    def __init__(self, transport: Transport, database: Database | None = None) -> None:
        self._transport, self._database = transport, database
        self._dictionaries: dict[str, str | None] = {}
        """By run, as of the last answer about it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def graphql(self, query: str, /, **variables: Any) -> dict[str, Any]:
        """The `data` of the response. An error in it is raised as a ConnectomeError.

        db.graphql("query($r: String!) { run(name: $r) { layers { index } } }", r="demo")
        gives {'run': {'layers': [{'index': 0}, {'index': 1}, …]}}.
        """
        response = self._transport.send(query, _builtin(variables))
        if response.get("errors"):
            raise ConnectomeError("\n".join(error["message"] for error in response["errors"]))
        return dict(response["data"])

    def cypher(self, query: str, /, **parameters: Any) -> pd.DataFrame:
        """The rows of a read-only query. Nodes and relationships come as dicts of their properties.

        db.cypher("MATCH (l:Layer {run: $run}) RETURN l.index AS layer, l.l0 AS l0", run="demo")
        """
        columns, batches = in_batches(self._direct, query, _builtin(parameters))
        return pd.DataFrame([row for rows in batches for row in plain_rows(rows)], columns=columns)

    @property
    def _direct(self) -> Database:
        if self._database is None:
            raise ConnectomeError("A served API takes no Cypher. Set CONNECTOME_NEO4J_URI and call connect().")
        return self._database

    def _read(self, query: str, parameters: Mapping[str, Any]) -> Result:
        return self._direct.read(query, _builtin(dict(parameters)))

    def _ask(self, calls: list[Call], selection: str) -> Any:
        """The value at the end of nested fields. An argument of None is left to its default."""
        calls = [(_camel(field), {_camel(k): v for k, v in given.items() if v is not None}) for field, given in calls]
        variables = {name: value for _, arguments in calls for name, value in arguments.items()}
        declared = ", ".join(f"${name}: {kind}" for name, kind in _argument_types(calls).items())
        for field, arguments in reversed(calls):
            listed = ", ".join(f"{name}: ${name}" for name in arguments)
            selection = f"{field}{f'({listed})' if listed else ''} {{ {selection} }}"
        selection += " origin: run(name: $run) { dictionary }" * ("run" in variables)  # It costs no further Cypher.
        data = self.graphql(f"query{f'({declared})' if declared else ''} {{ {selection} }}", **variables)
        if "run" in variables:
            self._dictionaries[str(variables["run"])] = data["origin"]["dictionary"]
        for field, _ in calls:
            data = data[field]
        return data

    def _list(self, calls: list[Call], columns: Mapping[str, str]) -> pd.DataFrame:
        found = self._ask(calls, _leaves(columns))
        return _frame(found if isinstance(found, list) else [found], columns)

    def _pages(self, calls: list[Call], columns: Mapping[str, str], limit: int | None) -> pd.DataFrame:
        """The first `limit` rows of the last field's list, or all for None."""
        *parents, (field, arguments) = calls
        items: list[dict[str, Any]] = []
        after = None
        while limit is None or len(items) < limit:
            paging = {"first": min(limits.PAGE_ROWS, limit - len(items) if limit else limits.PAGE_ROWS), "after": after}
            page = self._ask([*parents, (field, arguments | paging)], f"next items {{ {_leaves(columns)} }}")
            items += page["items"]
            if (after := page["next"]) is None:
                break
        return _frame(items, columns)

    def _table(self, field: str, **arguments: Any) -> pd.DataFrame:
        return whole_table(
            lambda after: TablePage(**self._ask([(field, arguments | {"after_feature": after})], "columns last"))
        )
