"""Traces for the explorer. They run one at a time in a process of their own, so the server never imports torch."""

import os
import threading
from concurrent.futures import BrokenExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from cachetools import LRUCache
from joblib.externals.loky import ProcessPoolExecutor

from llm_connectome.errors import ConnectomeError, NotAtHandError
from llm_connectome.run import Run
from llm_connectome.store.home import Home
from llm_connectome.workers import end_with

QUEUE, SECONDS = 4, 180
"""The traces that may wait or run, and the time that each may take, the loading of the model included."""
_IDLE_SECONDS = 1800
"""After that the process ends, and gives back its memory."""


class Asked(NamedTuple):
    home: Path
    run: str
    graph_hash: str
    text: str
    target: str | None
    off: tuple[str, ...]


class Traced(NamedTuple):
    """The small tables of a `Trace`, and of an intervention if any group is switched off."""

    tokens: list[str]
    predictions: pd.DataFrame
    nodes: pd.DataFrame
    groups: pd.DataFrame
    group_edges: pd.DataFrame
    shown: tuple[pd.DataFrame, pd.DataFrame]
    error_share: float
    changed: pd.DataFrame | None = None
    continuations: tuple[str, str] = ("", "")


@lru_cache(1)
def _run(home: Path, name: str) -> Run:
    return Run(name, Home(home))


@lru_cache(8)
def _trace(asked: Asked) -> Traced:
    own = _run(asked.home, asked.run).trace(asked.text, target=asked.target)
    kept = own.nodes[own.nodes["kept"]]
    return Traced(own.tokens, own.predictions, kept, own.groups, own.group_edges, own.shown(), own.error_share)


def _work(asked: Asked) -> Traced:
    try:
        found = _trace(asked._replace(off=()))
        if not asked.off:
            return found
        after = _run(asked.home, asked.run).intervene(asked.text, dict.fromkeys(asked.off, 0))
    except NotAtHandError:
        raise ConnectomeError(
            f"The model or the dictionary of run {asked.run} is not at hand on this server, which downloads nothing. "
            f"Run `connectome trace {asked.run} TEXT` there once, which fetches them or says what is missing."
        ) from None
    return found._replace(
        changed=after.predictions, continuations=(after.continuation_before, after.continuation_after)
    )


class TraceWorker:
    def __init__(self) -> None:
        self._places, self._turn, self._cache_lock = (
            threading.BoundedSemaphore(QUEUE),
            threading.Lock(),
            threading.Lock(),
        )
        self._done: LRUCache[Asked, Traced] = LRUCache(32)
        self._pool: Any = None

    def traced(self, asked: Asked) -> Traced:
        if found := self._kept(asked):
            return found
        if not self._places.acquire(blocking=False):
            raise ConnectomeError(f"{QUEUE} traces are waiting already. Reload this page in a minute.")
        try:
            with self._turn:
                found = self._kept(asked) or self._computed(asked)
        finally:
            self._places.release()
        with self._cache_lock:
            self._done[asked] = found
        return found

    def _kept(self, asked: Asked) -> Traced | None:
        with self._cache_lock:
            return self._done.get(asked)

    def _computed(self, asked: Asked) -> Traced:
        quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        self._pool = self._pool or ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=end_with, initargs=(os.getpid(),), env=quiet
        )
        try:
            found: Traced = self._pool.submit(_work, asked).result(SECONDS)
        except TimeoutError:
            self.close()
            raise ConnectomeError(
                f"The trace passed its time limit of {SECONDS:g} s. Shorten the text, or use `connectome trace`."
            ) from None
        except BrokenExecutor:
            self.close()
            raise ConnectomeError(
                "The process that traces has died, perhaps for lack of memory. Try a shorter text."
            ) from None
        return found

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(kill_workers=True)
