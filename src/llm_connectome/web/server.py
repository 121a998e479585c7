"""The HTTP server around the app."""

import asyncio
from typing import Any

import h11
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

STALLED_SECONDS = 15.0


class _Impatient(H11Protocol):
    """uvicorn waits for ever on a request that is never finished, or an answer that is never read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None)

    def _watch(self, before: object) -> None:
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            return
        unsent = self.transport.get_write_buffer_size()
        waits = unsent or self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        state = (self.cycle, unsent) if waits else None
        if state is not None and state == before:
            self.transport.abort()
        else:
            self.loop.call_later(STALLED_SECONDS, self._watch, state)


def server_for(app: Starlette, **options: Any) -> uvicorn.Server:
    settings: dict[str, Any] = {"log_level": "warning", "timeout_graceful_shutdown": 5} | options
    return uvicorn.Server(uvicorn.Config(app, http=_Impatient, ws="none", **settings))
