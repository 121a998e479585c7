"""The schema with its limits, and running a request against it. `python -m` on this prints the SDL."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import strawberry
from graphql import (
    DocumentNode,
    ExecutableDefinitionNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    parse,
    validate,
)
from strawberry.extensions import DisableValidation, MaxAliasesLimiter, ParserCache, QueryDepthLimiter
from strawberry.schema.exceptions import CannotGetOperationTypeError, InvalidOperationTypeError

from llm_connectome.api import limits
from llm_connectome.api.context import Request
from llm_connectome.api.schema import Query
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database


def _is_ours(error: GraphQLError) -> bool:
    """Whether the fault is in this program, and not in what the user asked."""
    return error.path is not None and not isinstance(error.original_error, ConnectomeError | GraphQLError | None)


class _Schema(strawberry.Schema):
    def process_errors(self, errors: list[GraphQLError], execution_context: Any = None) -> None:
        for error in filter(_is_ours, errors):
            logging.getLogger(__name__).error("GraphQL field %s failed", error.path, exc_info=error.original_error)


@lru_cache(256)
def _refusal(query: str) -> list[GraphQLError]:
    """What is wrong with a query's text. Clients repeat a few queries, and checking costs more than running."""
    try:
        document = parse(query, max_tokens=limits.QUERY_TOKENS)
    except GraphQLError as error:
        return [error]
    except RecursionError:
        return [GraphQLError("The query is nested too deeply.")]
    if _expands_too_far(document):  # First, because the other rules would walk the whole expansion.
        return [GraphQLError(f"With its fragments written out, the query has over {limits.EXPANDED_FIELDS:,} fields.")]
    limiters = MaxAliasesLimiter(limits.ALIASES), QueryDepthLimiter(limits.DEPTH)
    return validate(schema._schema, document) or validate(
        schema._schema, document, [rule for limiter in limiters for rule in limiter.validation_rules]
    )


def _expands_too_far(document: DocumentNode) -> bool:
    pending: list[Any] = [node for node in document.definitions if isinstance(node, ExecutableDefinitionNode)]
    fragments = {node.name.value: node for node in pending if isinstance(node, FragmentDefinitionNode)}
    for _ in range(limits.EXPANDED_FIELDS):
        if not pending:
            break
        node = pending.pop()
        node = fragments.get(node.name.value) if isinstance(node, FragmentSpreadNode) else node
        pending += node.selection_set.selections if node and node.selection_set else []
    return bool(pending)


schema = _Schema(Query, extensions=[lambda: ParserCache(256), DisableValidation])
"""Run it only through `execute`, which validates."""


def execute(
    database: Database,
    query: str,
    variables: Mapping[str, Any] | None = None,
    operation: str | None = None,
    seconds: float = limits.REQUEST_SECONDS,
) -> dict[str, Any]:
    """A GraphQL response: `data`, and `errors` where there are any."""
    if refused := _refusal(query):
        return {"data": None, "errors": [error.formatted for error in refused[:10]]}
    request = Request(database, seconds)
    try:
        result = schema.execute_sync(query, dict(variables or {}), request, operation_name=operation)
    except CannotGetOperationTypeError, InvalidOperationTypeError:
        return {"data": None, "errors": [{"message": "The request has no query of that operationName."}]}
    errors = {}
    for error in result.errors or []:
        message = "The server failed on this request. Its log has the reason." if _is_ours(error) else error.message
        errors[message] = {**error.formatted, "message": message[:1000]}
    return {"data": result.data} | ({"errors": list(errors.values())[:10]} if errors else {})


if __name__ == "__main__":
    print(schema)
