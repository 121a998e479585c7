"""One bounded timeout for every request that we make through huggingface_hub's HTTP client.

The library passes `timeout=None` with some requests, which overrides a client's default, so a request hook sets it.
The hook is removed afterwards: the client is shared with the user's own code, and may come from their own factory.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpcore2
import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors

from llm_connectome.console import duration, say
from llm_connectome.errors import first_line

MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 30, 300


def get_timeout_seconds() -> float:
    """Return the larger of HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT, within the bounds."""
    requested = max(constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
    return min(max(requested, MIN_TIMEOUT_SECONDS), MAX_TIMEOUT_SECONDS)


def _raise_if_unreachable(event_name: str, info: Mapping[str, Any]) -> None:
    """httpcore's trace callback. It turns a missing response into the error of the library's offline mode.

    The library then uses its cache at once. It would otherwise retry five times without a message, and replace
    the client after a failed connection. It still resumes a download that stalls within the response body.
    """
    error = info.get("exception")
    if isinstance(error, httpcore2.ConnectError):
        raise errors.OfflineModeIsEnabled(first_line(error))
    if isinstance(error, httpcore2.TimeoutException):
        say(f"The hub sent nothing for {duration(get_timeout_seconds())}.")
        if "receive_response_body" not in event_name:
            raise errors.OfflineModeIsEnabled("the request timed out")


@contextmanager
def limit_hub_requests(*, retry_connections: bool) -> Iterator[None]:
    """Apply the timeout. Unless `retry_connections` is set, the first request without a response fails the call."""

    def set_timeout(request: httpx2.Request) -> None:
        request.extensions["timeout"] = httpx2.Timeout(get_timeout_seconds()).as_dict()
        if not retry_connections:
            request.extensions["trace"] = _raise_if_unreachable

    hooks = hub.get_session().event_hooks["request"]
    hooks.append(set_timeout)
    try:
        yield
    finally:
        hooks.remove(set_timeout)
