"""Running independent tasks side by side."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol

import joblib

from llm_connectome.console import Advance
from llm_connectome.errors import ConnectomeError


class Workers(Protocol):
    count: int
    """Tasks of one core that run at once."""
    machines: int
    """Large tasks that run at once."""
    device: str

    def run[K, T](self, tasks: Mapping[K, Callable[[], T]]) -> Iterator[tuple[K, T]]:
        """Start tasks in the order given, and yield each one's key and result as it ends."""

    def run_large[K, T](
        self, tasks: Mapping[K, Callable[[Advance], T]], advance: Callable[[K, float], None]
    ) -> Iterator[tuple[K, T]]:
        """The same for tasks that use a whole machine or GPU. `advance` gets 1 in all for each key."""

    def batch(self, pieces: int) -> int:
        """How many pieces to put into a large task that must load a model first."""


def _keyed(key: Any, task: Callable[[], Any]) -> tuple[Any, Any]:
    return key, task()


def end_with(parent: int) -> None:
    """In a worker: leave as soon as the command is gone, however it ended."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Processes:
    """On this machine. igraph holds the GIL, so threads would not do. One worker means this process."""

    machines = 1

    def __init__(self, count: int | None = None, device: str = "cpu") -> None:
        self.count, self.device = count or joblib.cpu_count(), device

    def run[K, T](self, tasks: Mapping[K, Callable[[], T]]) -> Iterator[tuple[K, T]]:
        with joblib.parallel_config("loky", idle_worker_timeout=20, initializer=end_with, initargs=(os.getpid(),)):
            pool = joblib.Parallel(self.count, return_as="generator_unordered", batch_size=1, max_nbytes=None)
            results: Iterator[tuple[K, T]] = pool(joblib.delayed(_keyed)(*item) for item in tasks.items())
        return results

    def run_large[K, T](
        self, tasks: Mapping[K, Callable[[Advance], T]], advance: Callable[[K, float], None]
    ) -> Iterator[tuple[K, T]]:
        return ((key, task(partial(advance, key))) for key, task in tasks.items())

    def batch(self, pieces: int) -> int:
        """The model stays loaded in this process. A GPU takes several, so that it need not wait for the disk."""
        return 1 if self.device == "cpu" else 8


def working_on(ray: str | None, workers: int | None = None, device: str = "cpu") -> AbstractContextManager[Workers]:
    """Processes on this machine, or the Ray cluster at an address."""
    if workers is not None and (ray is not None or workers < 1):
        raise ConnectomeError("Pass either --ray, or --workers with a number from 1.")
    if ray is None:
        return nullcontext(Processes(workers, device))
    from llm_connectome.cluster import joined

    return joined(ray, device)
