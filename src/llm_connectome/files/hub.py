"""Telling a hub id from a local path, and the hub's refusals in plain words."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors

from llm_connectome.console import duration, say
from llm_connectome.errors import ConnectomeError, NotAtHandError, first_line
from llm_connectome.files.hub_timeout import limit_hub_requests

_PAUSES = (1, 2, 4, 8, 16)
"""Seconds between tries, where the hub names no time."""
_LONGEST_WAIT = 600


class HubId(NamedTuple):
    repo: str
    folder: str
    revision: str | None


class HubUnreachableError(NotAtHandError):
    pass


class _HubBusyError(HubUnreachableError):
    def __init__(self, repo: str, status: int, wait: float) -> None:
        self.repo, self.status, self.wait = repo, status, wait
        when = f"in {duration(wait)}" if wait else "later"
        super().__init__(f"The hub keeps failing on {repo} (HTTP {status}). Try again {when}.")

    def __reduce__(self) -> tuple[type, tuple[str, int, float]]:
        return _HubBusyError, (self.repo, self.status, self.wait)


def parse_hub_id(spec: str) -> HubId | None:
    """ORG/NAME[/FOLDER][@REVISION], or None for what exists here or can only be meant as a path."""
    match = re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?)((?:/\w[\w.=-]*)*)(?:@([\w./-]+))?", spec, re.ASCII)
    if not match or Path(spec).exists():
        return None
    return HubId(match[1], match[2].strip("/"), match[3])


def absolute(spec: str) -> str:
    """A local path in a form that means the same from any folder. A hub id stays as it is."""
    if parse_hub_id(spec):
        return spec
    path = Path(spec).expanduser()
    # A file's kind is in its own name, and a link may lead to one without, as in the hub's cache.
    return str(
        path.parent.resolve() / path.name if path.is_file() and path.resolve().suffix != path.suffix else path.resolve()
    )


def ask_hub[T](repo: str, call: Callable[[], T], kind: str = "model") -> T:
    """The call's result. A hub that is busy or failing is asked again, after as long as it says."""
    for pause in (*_PAUSES, None):
        try:
            with hub_errors(repo, kind), limit_hub_requests(retry_connections=False):
                return call()
        except _HubBusyError as error:
            if pause is None or (wait := error.wait or pause) > _LONGEST_WAIT:
                raise
            say(f"The hub answered HTTP {error.status} for {repo}. Trying again in {duration(wait)}.")
            time.sleep(wait)
    raise AssertionError


def _wait_asked(headers: Mapping[str, str]) -> float:
    """In seconds, from Retry-After or from the hub's own RateLimit header. 0 where neither says."""
    match = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
        r"\bt=(\d+)", headers.get("RateLimit", "")
    )
    return float(match[1]) if match else 0


def _refusal(error: errors.HfHubHTTPError, repo: str, kind: str) -> ConnectomeError:
    status, token = error.response.status_code, hub.get_token()
    page = f"{hub.constants.ENDPOINT}/{'datasets/' if kind == 'dataset' else ''}{repo}"
    sign_in = "Run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        message = f"{repo} has no such revision on the hub."
    elif isinstance(error, errors.GatedRepoError) and not token:
        message = f"{repo} is gated, and you have no hub token. {sign_in}, and accept its licence at {page}"
    elif status == 401 and token:
        message = f"The hub refused your token for {repo}: it is wrong or has expired. {sign_in}."
    elif status == 403 and isinstance(error, errors.GatedRepoError):
        message = f"Your hub token is not allowed to read {repo}. Accept its licence at {page}"
    elif status == 403 and token:
        message = (
            f"Your hub token is not allowed to read {repo}. A fine-grained token needs the permission to read gated "
            f"repositories: set it at {hub.constants.ENDPOINT}/settings/tokens, and accept the licence at {page}"
        )
    elif status in (401, 403, 404):
        message = (
            f"{repo} is not a local path, and the hub will not serve it (HTTP {status}). Check the name. "
            f"A private or gated one needs a token: {sign_in[0].lower()}{sign_in[1:]}."
        )
    elif status == 429 or status >= 500:
        return _HubBusyError(repo, status, _wait_asked(error.response.headers))
    else:
        return HubUnreachableError(f"The hub failed on {repo} (HTTP {status}). Try again later.")
    return ConnectomeError(message)


@contextmanager
def hub_errors(repo: str, kind: str = "model") -> Iterator[None]:
    """Say which of name, token, licence and network is at fault."""
    try:
        yield
    except errors.HFValidationError:
        raise ConnectomeError(f"{repo} is neither a local path nor a valid hub id.") from None
    except Exception as error:
        # A download that is refused and finds no cached copy reports the latter, with the refusal as its cause.
        if answer := next((e for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), None):
            raise _refusal(answer, repo, kind) from None
        if not isinstance(error, httpx2.TransportError | errors.LocalEntryNotFoundError | ConnectionError):
            raise
        raise HubUnreachableError(
            f"{repo} is not a local path, and the hub cannot be reached ({first_line(error)})."
        ) from None
