"""The process ends early, so what Python's own end would do is tested here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import atexit, sys, types
def main():
    atexit.register(print, "cleaned up")
    print("done")
    sys.exit(int(sys.argv[1]))
sys.modules["llm_connectome.cli.main"] = types.SimpleNamespace(main=main)
if sys.argv[2] == "True":
    atexit.register(print, "an earlier one too")
from llm_connectome.__main__ import run
run()
"""


def run(status, out=subprocess.PIPE, earlier=False):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, str(status), str(earlier)], stdout=out, text=True, env=buffered
    )


@pytest.mark.parametrize("status", [0, 3])
def test_output_clean_ups_and_the_status_are_kept(status):
    done = run(status)
    assert (done.returncode, done.stdout) == (status, "done\ncleaned up\n")


def test_a_clean_up_from_before_the_command_is_kept():
    assert run(0, earlier=True).stdout.endswith("an earlier one too\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
def test_output_that_cannot_be_written_is_a_failure():
    with Path("/dev/full").open("w") as full:
        assert run(0, full).returncode != 0
