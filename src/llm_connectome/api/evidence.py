"""The evidence for an edge in GraphQL. It comes from the run's folder."""

import threading
from collections.abc import Callable
from typing import Any

import strawberry
from cachetools import LRUCache, cached

from llm_connectome.api import limits
from llm_connectome.api.context import Request
from llm_connectome.api.fields import about
from llm_connectome.api.folders import folder_of
from llm_connectome.errors import ConnectomeError
from llm_connectome.matrices.evidence import edge_evidence
from llm_connectome.schema.features import Key
from llm_connectome.schema.networks import Network
from llm_connectome.store.run import RunFolder


@strawberry.type(description="A place in the ingested text where an edge carries much.")
class Evidence:
    contribution: float = about("What the source adds to the target's pre-activation there.")
    before: str
    token: str = about("Where the target fires.")
    after: str
    tokens: list[str] = about("The same text, token by token.")
    source: list[float] = about("The source's activation on each of `tokens`.")
    target: list[float] = about("The target's.")
    source_position: int = about("The place in `tokens` that the edge starts from.")
    target_position: int = about("The place that it leads to.")


@cached(LRUCache(256), lambda *given: given[:-1], threading.Lock())
def _found(
    folder: RunFolder, network: Network, source: Key, target: Key, first: int, check: Callable[[], object]
) -> list[Any]:
    """It reads all of two layers' activations, so it is kept for the next visit."""
    return edge_evidence(folder, network, source, target, first, check)


def evidence_for(request: Request, network: Network, run: str, source: Key, target: Key, first: int) -> list[Evidence]:
    if not 1 <= first <= limits.EVIDENCE:
        raise ConnectomeError(f"`first` must be from 1 to {limits.EVIDENCE} for evidence.")
    request.having(run, network).nodes("Feature", run, [source, target])
    request.spend_table()
    if not (folder := folder_of(request, run)):
        raise ConnectomeError(f"Evidence comes from the folder of run {run}, which is not in this CONNECTOME_HOME.")
    return [Evidence(**row._asdict()) for row in _found(folder, network, source, target, first, request.seconds_left)]
