"""The ASGI app: the explorer, GraphQL at /graphql, reports at /report, and /health."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from llm_connectome.api import limits
from llm_connectome.api.execution import execute
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database, DatabaseDownError
from llm_connectome.web import explorer
from llm_connectome.web.gate import Gate, as_json, is_loopback, refusal
from llm_connectome.web.reports import Reports
from llm_connectome.web.trace_worker import TraceWorker

MIN_TOKEN_LENGTH = 16
_HEALTH_SECONDS = 5


def create_app(database: Database, host: str = "127.0.0.1") -> Starlette:
    """`host` is the address that it will be served on."""
    secret = database.environment.api_token
    token = secret.get_secret_value() if secret else None
    if (token is None and not is_loopback(host)) or (token is not None and len(token) < MIN_TOKEN_LENGTH):
        raise ConnectomeError(
            f"Serving on {host} needs a CONNECTOME_API_TOKEN of {MIN_TOKEN_LENGTH} or more characters. "
            "Make one with `openssl rand -hex 16`."
        )

    async def graphql(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.BODY_BYTES:
                return refusal(413, f"A request may have at most {limits.BODY_BYTES >> 10} KiB.")
        # Another site's page can post a form to localhost unasked, but not JSON.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            return refusal(415, "Send the request as Content-Type: application/json.")
        try:
            content = json.loads(body)
        except ValueError, RecursionError:
            return refusal(400, "The request is not valid JSON.")
        match {"variables": None, "operationName": None} | content if isinstance(content, dict) else None:
            case {"query": str(query), "variables": dict() | None as values, "operationName": str() | None as name}:
                return await run_in_threadpool(lambda: as_json(execute(database, query, values, name)))
        return refusal(400, 'Send one JSON object: {"query": "…", "variables": {…}}.')

    async def health(_request: Request) -> Response:
        with suppress(ConnectomeError), anyio.move_on_after(_HEALTH_SECONDS):
            await anyio.to_thread.run_sync(database.check, abandon_on_cancel=True)
            return as_json({"status": "ok", "database": "up"})
        return as_json({"status": "unavailable", "database": "down"}, 503)

    reports, drawing = Reports(database), anyio.CapacityLimiter(1)

    async def report(request: Request) -> Response:
        name = request.path_params.get("run")
        work = reports.index if name is None else partial(reports.page, name)
        try:  # Requests that wait for a page hold no thread that a query needs.
            return HTMLResponse(await anyio.to_thread.run_sync(work, limiter=drawing if name else None))
        except ConnectomeError as error:
            return explorer.error_page(request, 503 if isinstance(error, DatabaseDownError) else 404, str(error))

    worker = TraceWorker()

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        yield
        worker.close()

    routes = [
        Route("/graphql", graphql, methods=["POST"]),
        *explorer.routes(database, worker),
        Route("/report", report),
        Route("/report/{run}", report),
        Route("/health", health),
    ]
    handlers: dict[Any, Any] = {
        404: lambda request, _: explorer.error_page(request, 404, "There is no page at this address."),
        ClientDisconnect: lambda *_: Response(status_code=400),
    }
    return Starlette(
        routes=routes, middleware=[Middleware(Gate, token=token)], exception_handlers=handlers, lifespan=lifespan
    )
