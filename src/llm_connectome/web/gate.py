"""Who is answered. It stands before every route."""

import base64
import ipaddress
import json
import secrets
from contextlib import suppress
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def as_json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def refusal(status: int, message: str) -> Response:
    return as_json({"errors": [{"message": message}]}, status)


class Gate:
    """With a token, ask for it. Without, answer only to loopback names, which stops DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused: ASGIApp | None = None if scope["type"] == "lifespan" else self._check(scope)
        if refused and scope["type"] == "websocket":
            refused = WebSocketClose(1008)
        await (refused or self._app)(scope, receive, send)

    def _check(self, scope: Scope) -> Response | None:
        headers, is_read = Headers(scope=scope), scope.get("method") in ("GET", "HEAD")
        if headers.get("sec-fetch-site") == "cross-site" and headers.get("sec-fetch-dest") != "document":
            return refusal(403, "Another site can link to this server's pages, but cannot load them.")
        if self._token is None:
            host = headers.get("host", "")
            name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            return None if is_loopback(name) else refusal(400, "This server answers only to localhost.")
        if is_read and scope["path"] == "/health":  # It holds no data, and a health check cannot send a token.
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = token.encode("latin-1") if scheme.lower() == "bearer" else b""
        # A browser can send the token as a password. It then does so unasked, so that opens only pages.
        if is_read and scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(token).partition(b":")[2]
        if secrets.compare_digest(given, self._token.encode()):
            return None
        if not is_read:
            response = refusal(401, "Send the server's CONNECTOME_API_TOKEN as `Authorization: Bearer TOKEN`.")
        else:
            response = refusal(401, "Sign in with any name, and the server's CONNECTOME_API_TOKEN as the password.")
        response.headers["WWW-Authenticate"] = 'Basic realm="The password is the token"' if is_read else "Bearer"
        return response
