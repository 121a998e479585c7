"""The explorer's routes. A page is made in a thread, from the same lists that the API gives."""

import json
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

from starlette.requests import Request as HttpRequest
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from llm_connectome.api import limits
from llm_connectome.api.context import Request
from llm_connectome.api.execution import execute, schema
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database, DatabaseDownError
from llm_connectome.web import templates
from llm_connectome.web.pages import comparison, nodes, overview, paths, trace
from llm_connectome.web.pages.shared import Values
from llm_connectome.web.trace_worker import TraceWorker
from llm_connectome.web.view import Download, View, address

EXAMPLE = """{
  runs {
    name
    model
    layers { index l0 fvu hubs { index label } }
  }
}"""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def _html(request: HttpRequest, template: str, status: int = 200, **values: Any) -> Response:
    page = templates.render(f"{template}.html", path=request.url.path, address=address, **{"run": None} | values)
    return HTMLResponse(page, status, _HEADERS)


def error_page(request: HttpRequest, status: int, message: str, **values: Any) -> Response:
    heading = "The database does not answer" if status == 503 else "This page cannot be shown"
    return _html(request, "error", status, heading=heading, message=message, **values)


def _page(database: Database, template: str, make: Callable[..., Values], request: HttpRequest) -> Response:
    view = View(Request(database, limits.REQUEST_SECONDS), request.url.path, request.query_params)
    around: Values = {"view": view}
    try:
        if "run" in request.path_params:
            around["run"] = view.api.run(request.path_params["run"])
        return _html(request, template, **around, **make(view, **request.path_params))
    except Download as file:
        headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{file.name}"'}
        return Response(file.content, headers=headers, media_type=file.media_type)
    except DatabaseDownError as error:
        return error_page(request, 503, f"{error} “connectome db start” starts the local one. Then reload this page.")
    except ConnectomeError as error:
        return error_page(request, 404, str(error), **around)


def _console(view: View) -> Values:
    query = view.query.get("query")
    answer = query and json.dumps(execute(view.api.database, query), indent=2, ensure_ascii=False)
    return {"query": (query or EXAMPLE).replace("\r\n", "\n"), "answer": answer}


def routes(database: Database, worker: TraceWorker) -> list[Route]:
    node, style = "{layer:int}/{index:int}", files(templates).joinpath("explorer.css").read_text("utf-8")
    pages: dict[str, tuple[str, Callable[..., Values]]] = {
        "/": ("runs", overview.runs),
        "/graphql": ("graphql", _console),
        "/runs/{run}": ("map", overview.run_map),
        "/runs/{run}/search": ("search", overview.search),
        "/runs/{run}/layers/{layer:int}": ("layer", overview.layer),
        f"/runs/{{run}}/features/{node}": ("feature", nodes.feature),
        f"/runs/{{run}}/supernodes/{node}": ("supernode", nodes.supernode),
        f"/runs/{{run}}/edges/{{network}}/{node}/{{to_layer:int}}/{{to_index:int}}": ("edge", nodes.edge),
        "/runs/{run}/compare/{other}": ("comparison", comparison.compared),
        "/runs/{run}/paths": ("paths", paths.paths),
        "/runs/{run}/trace": ("trace", partial(trace.trace, worker)),
    }
    return [
        *(Route(path, partial(_page, database, *page), name=page[0]) for path, page in pages.items()),
        Route(
            "/explorer.css", lambda _: Response(style, headers={"Cache-Control": "max-age=600"}, media_type="text/css")
        ),
        Route("/graphql/schema", lambda _: PlainTextResponse(str(schema), headers=_HEADERS)),
    ]
