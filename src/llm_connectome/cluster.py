"""Workers on a Ray cluster. Ray places the tasks, and runs again those of a node that dies."""

import logging
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from llm_connectome.console import Advance, no_progress
from llm_connectome.errors import ConnectomeError, first_line, is_out_of_memory

try:
    import ray
except ImportError:
    raise ConnectomeError(
        "--ray needs Ray. Install it on every node with `pip install 'llm-connectome[ray]'`."
    ) from None

_RETRIES = 5


def _run_task(task: Callable[[], Any], release: str) -> Any:
    if (own := version("llm-connectome")) != release:
        raise ConnectomeError(f"A node has llm-connectome {own}, and this machine {release}. Install the same on all.")
    return task()


class Cluster:
    """A large task takes one GPU, or else as many cores as the smallest node has."""

    def __init__(self, device: str) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpus = [node for node in nodes if node.get("GPU")]
        if not nodes:
            raise ConnectomeError("The Ray cluster has no node with a CPU to give. Start one.")
        choices = ["auto", "cpu", *(["cuda"] if with_gpus else [])]
        if device not in choices:
            raise ConnectomeError(f"The Ray cluster has no device {device!r}. Choose from: {', '.join(choices)}.")
        self.device = choices[-1] if device == "auto" else device
        self.count = int(sum(node["CPU"] for node in nodes))
        if self.device == "cuda":
            self._large = {"num_gpus": 1, "num_cpus": min(node["CPU"] // node["GPU"] for node in with_gpus)}
            self.machines = int(sum(node["GPU"] for node in with_gpus))
        else:
            self._large = {"num_cpus": min(node["CPU"] for node in nodes)}
            self.machines = int(sum(node["CPU"] // self._large["num_cpus"] for node in nodes))

    def run[K, T](self, tasks: Mapping[K, Callable[[], T]]) -> Iterator[tuple[K, T]]:
        return _results(tasks, {"num_cpus": 1})

    def run_large[K, T](
        self, tasks: Mapping[K, Callable[[Advance], T]], advance: Callable[[K, float], None]
    ) -> Iterator[tuple[K, T]]:
        for key, result in _results({key: partial(task, no_progress) for key, task in tasks.items()}, self._large):
            advance(key, 1)
            yield key, result

    def batch(self, pieces: int) -> int:
        return min(32, -(-pieces // (4 * self.machines))) or 1


def _results[K, T](tasks: Mapping[K, Callable[[], T]], resources: Mapping[str, float]) -> Iterator[tuple[K, T]]:
    remote, release = ray.remote(max_retries=_RETRIES, **resources)(_run_task), version("llm-connectome")
    keys = {remote.remote(task, release): key for key, task in tasks.items()}
    while keys:
        (done,), _ = ray.wait(list(keys))
        try:
            result = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ConnectomeError | OSError) or is_out_of_memory(error.cause):
                raise error.cause from None
            raise
        except ray.exceptions.RayError as error:
            raise ConnectomeError(
                f"Ray gave up on a task ({first_line(error)}). Finished work is kept: repeat the command."
            ) from None
        yield keys.pop(done), result


@contextmanager
def joined(address: str, device: str = "cpu") -> Iterator[Cluster]:
    """`address` is the head's HOST:PORT, or "auto" for a cluster that this machine is in. None is ever started."""
    try:
        if address != "auto":  # Ray itself would go on trying for minutes.
            parts = urlsplit(f"//{address}")
            if not (parts.hostname and parts.port) or parts.path:
                raise ValueError("write HOST:PORT, or auto")
            socket.create_connection((parts.hostname, parts.port), timeout=5).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConnectomeError(f"Cannot join a Ray cluster at {address} ({first_line(error)}).") from None
    try:
        yield Cluster(device)
    finally:
        ray.shutdown()
