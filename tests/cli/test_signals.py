"""A command ends when it is told to, and takes its workers with it."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.ingest.test_survival import start

# The command, with a compiled loop that never ends in place of its analysis.
STUCK = """
import numba, signal
from llm_connectome.cli.main import main
from llm_connectome.survey import toolbox
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.

@numba.njit("int64(int64)", nogil=True)
def forever(x):
    while x:
        x = x * 3 % 7
    return x

toolbox._compute = lambda *_: print("in the kernel", flush=True) or forever(1)
main()
"""


@pytest.fixture
def analysis(home, tmp_path):
    (tmp_path / "edges.csv").write_text("".join(f"{n},{(n * k + 1) % 3000}\n" for n in range(3000) for k in (1, 7, 31)))
    return "analyze", "--edges", tmp_path / "edges.csv", "--only", "percolation", "--exact-betweenness"


def test_ctrl_c_ends_a_command_inside_a_kernel(analysis):
    with start(*analysis, "--workers", 1, prefix=("-c", STUCK)) as process:
        try:
            assert process.stdout.readline() == "in the kernel\n"
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def test_busy_workers_end_with_their_command():
    code = "import time; from llm_connectome.workers import Processes\n"
    code += "task = lambda: print('busy', flush=True) or time.sleep(600)\n"
    code += "list(Processes(2).run({1: task, 2: task}))"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("busy")
        workers = psutil.Process(process.pid).children(recursive=True)
        process.terminate()

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while (left := list(filter(alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert (len(workers) >= 2, left) == (True, [])
