"""Timing, peak memory and a throwaway database."""

import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def timed(work, *arguments, **options):
    """Seconds, and the result."""
    started = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - started, result


def peak_gb():
    """Of this process. On Linux, getrusage would count the peak of the process that started it too."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _with_peak(work, arguments):
    return work(*arguments), peak_gb()


def alone(work, *arguments):
    """Run `work` in a new process. Returns its result, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, arguments).result()


def command(*arguments):
    """Run `connectome`. Returns its seconds, the peak GB of it and its workers but not of Neo4j, and its output."""
    line, memory, done = [sys.executable, "-m", "llm_connectome", *map(str, arguments)], [0], threading.Event()
    with psutil.Popen(line, stdout=subprocess.PIPE) as process:

        def watch():
            while not done.wait(0.5):
                with suppress(psutil.Error):
                    family = process, *process.children(recursive=True)
                    memory.append(sum(p.memory_info().rss for p in family if p.name() != "java"))

        threading.Thread(target=watch, daemon=True).start()
        seconds, (out, _) = timed(process.communicate)
        done.set()
    assert process.returncode == 0
    return seconds, max(memory) / 1e9, out


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def speedup(work, seconds, baseline, baseline_seconds, peak=None):
    memory = f", peak {peak:.2f} GB" if peak else ""
    print(
        f"{work}: {baseline_seconds / seconds:.1f}× as fast as {baseline} "
        f"({seconds:.3g} s against {baseline_seconds:.3g} s){memory}",
        flush=True,
    )


def overhead(work, seconds, floor, floor_seconds, peak=None):
    memory = f", peak {peak:.2f} GB" if peak else ""
    print(
        f"{work}: {seconds / floor_seconds:.2f}× {floor} ({seconds:.3g} s against {floor_seconds:.3g} s){memory}",
        flush=True,
    )


@contextmanager
def scratch_home():
    """A new CONNECTOME_HOME, whose local Neo4j is stopped at the end. The user's own is never touched."""
    from llm_connectome.graphdb.local.server import LocalServer
    from llm_connectome.schema.environment import Environment

    os.environ.pop("CONNECTOME_NEO4J_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CONNECTOME_HOME"] = folder
        try:
            yield Path(folder)
        finally:
            LocalServer(Environment()).stop()


def data_folder():
    folder = Path(os.environ.get("CONNECTOME_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        raise SystemExit("This benchmark needs the reference data at ../shared/data or $CONNECTOME_TEST_DATA.")
    return folder
