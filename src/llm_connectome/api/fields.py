"""Helpers that make GraphQL types and fields."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

import strawberry
from strawberry.scalars import JSON

from llm_connectome.api.context import Request
from llm_connectome.graphdb.connection import Row
from llm_connectome.graphdb.tables import TablePage

Info = strawberry.Info[Request, None]
First = Annotated[int, strawberry.argument(description="Rows in the page, at most 1,000.")]
After = Annotated[str | None, strawberry.argument(description="The `next` of the page before.")]


@strawberry.type(description="Many rows at once.")
class Table:
    page: strawberry.Private[TablePage]

    @strawberry.field(description="One list a column.")
    def columns(self, info: Info) -> JSON:
        info.context.spend_table()
        return JSON(self.page.columns)

    @strawberry.field(description="Pass it as `afterFeature` for the rest. Null where there is no more.")
    def last(self) -> int | None:
        return self.page.last


def about(description: str | None) -> Any:
    return strawberry.field(description=description)


@cache
def _init_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init]


def build[T](kind: Callable[..., T], row: Row, /, **more: Any) -> T:
    """An object from the properties of its node or relationship. Neo4j leaves out those that are null."""
    return kind(**{name: row.get(name) for name in _init_fields(kind)} | more)


class Argument(NamedTuple):
    type: Any
    default: Any = inspect.Parameter.empty
    description: str | None = None


def resolved_by(resolver: Callable[..., Any], arguments: Mapping[str, Argument], result: Any, description: str) -> Any:
    """A field whose arguments are known only from a declaration. `resolver` takes its owner, `info` and them."""

    def resolve(self: Any, info: Info, **values: Any) -> Any:
        return resolver(self, info.context, **values)

    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = list(inspect.signature(resolve).parameters.values())[:2]
    for name, (type_, default, text) in arguments.items():
        annotation = Annotated[type_, strawberry.argument(description=text)] if text else type_
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    resolve.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
    resolve.__annotations__ = {p.name: p.annotation for p in parameters[1:]} | {"return": result}
    return strawberry.field(resolve, description=description)


def with_fields[C: type](kind: C, fields: Mapping[str, Any]) -> C:
    """Add fields to a class that is not a GraphQL type yet."""
    for name, field in fields.items():
        setattr(kind, name, field)
    return kind
