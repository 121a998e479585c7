"""What a user waits for, against release 0.2.0, which is taken out of git."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import data_folder, scratch_home, speedup, timed
from tests.support.releases import Release, get_release_variables

ROOT, ROWS = Path(__file__).parents[1], 1_000_000
LONG = f"UNWIND range(1, {ROWS}) AS n RETURN n, n % 16384, 'word' + n % 9000 AS label, n % 99 AS count, sin(n) AS share"
WITH_PEAK = """import runpy, sys
try:
    exec(sys.argv.pop(1))
finally:
    from benchmarks.harness import peak_gb
    print(peak_gb(), file=sys.stderr)
"""
COMMAND = "runpy.run_module('llm_connectome', run_name='__main__')"


@contextmanager
def released():
    """The release has its own home, and so its own Neo4j 5.26."""
    with tempfile.TemporaryDirectory() as directory, Release("0.2.0", Path(directory)) as release:
        yield release.directory


def python(root, code, *arguments):
    """With the code under `root`, in a new process. Gives the seconds, the peak GB and the output."""
    line = [sys.executable, "-c", WITH_PEAK, code, *map(str, arguments)]
    variables = {} if root == ROOT else get_release_variables(root)
    seconds, done = timed(subprocess.run, line, cwd=root, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return seconds, float(done.stderr.split()[-1]), done.stdout


def compare(old, name, code, *arguments, turns=1):
    found = [[python(root, code, *arguments)[:2] for root in (ROOT, old)] for _ in range(turns)]
    (seconds, peak), (baseline, old_peak) = np.median(found, axis=0)
    speedup(name, seconds, f"0.2.0, which peaks at {old_peak:.2f} GB", baseline, peak)


def questions(old):
    connect = "from llm_connectome import connect; "
    for root in ROOT, old:
        python(root, connect + "connect().cypher(sys.argv[1])", LONG)  # Starts and warms the database.
    compare(old, 'cypher "RETURN 1"', COMMAND, "cypher", "RETURN 1", turns=5)
    compare(old, "a fresh Python to its first answer", connect + "connect().runs()", turns=5)
    for format_ in "csv", "json":
        compare(old, f"{ROWS:,} rows as {format_}", COMMAND, "cypher", LONG, "--format", format_)
    compare(old, "the same by db.cypher, with its start", connect + "connect().cypher(sys.argv[1])", LONG)


def edge_file(old, folder):
    rng, count = np.random.default_rng(0), 3 * ROWS
    ends = {end: rng.integers(0, 100_000, count) for end in ("source", "target")}
    table = pd.DataFrame(ends).assign(weight=rng.random(count).round(6))
    table.to_csv(folder / "long.csv", index=False)
    table[:100].to_csv(folder / "short.csv", index=False)
    code = "import pathlib; from llm_connectome import analysis; analysis.read_edges(pathlib.Path(sys.argv[1]))"
    for name, root in ("now", ROOT), ("0.2.0", old):
        (seconds, peak, _), (_, empty, _) = (python(root, code, folder / f"{own}.csv") for own in ("long", "short"))
        print(
            f"an edge list of {count:,} rows, {name}: {seconds:.1f} s, {(peak - empty) * 1e9 / count:.0f} bytes a row"
        )


def training(old, folder):
    """The demo's sizes. Both read the same text, and each figure includes starting and checking the fit."""
    options = "--model", "EleutherAI/pythia-70m", "--corpus", data_folder() / "corpus/train.jsonl.gz", "--device", "cpu"
    options += "--width", 2048, "--k", 16, "--context", 128, "--tokens"
    python(ROOT, COMMAND, "train", folder / "warm", *options, "4k", "--in-order")  # Compiles the kernels.
    turns = []
    for turn in range(3):
        seconds, _, ours = python(ROOT, COMMAND, "train", folder / f"now{turn}", *options, "100k", "--in-order")
        baseline, _, theirs = python(old, COMMAND, "train", folder / f"old{turn}", *options, "100k")
        turns.append((seconds, baseline))
    seconds, baseline = np.median(turns, axis=0)
    fvu = [np.mean(list(map(float, re.findall(r"^ +\d +(0\.\d+)", out, re.MULTILINE)))) for out in (ours, theirs)]
    speedup(f"train, to a mean FVU of {fvu[0]:.4f} against {fvu[1]:.4f}", seconds, "0.2.0", baseline)


def reporting(old):
    """Of the study's run as 0.2.0 makes it, with the paper's networks alone. Each release has it loaded in a home."""
    data, seconds = data_folder(), {}
    options = "--model", "EleutherAI/pythia-70m", "--corpus", data / "corpus/train.jsonl.gz", "--samples", 0
    options += "--transcoders", data / "transcoders/pythia-70m-4k", "--context", 256
    for root in old, ROOT:
        with scratch_home() as home:
            python(root, COMMAND, "ingest", "warm", *options, "--layers", "0-1", "--tokens", "8k")
            python(root, COMMAND, "report", "warm", "--nulls", 1, "-o", home / "warm.html")  # Compiles the kernels.
            if root is old:
                python(old, COMMAND, "ingest", "run", *options)
                shutil.copytree(old / "home/runs/run", old / "run")
            else:
                python(ROOT, COMMAND, "load", old / "run")
            seconds[root] = python(root, COMMAND, "report", "run", "-o", home / "report.html")[0]
    speedup("a report from nothing", seconds[ROOT], "0.2.0", seconds[old])


def loading_seconds():
    """Of 0.2.0's own run of the paper's 1B size, which has only the paper's networks."""
    code = """from benchmarks import large_run, serving
with serving.scratch_home(), serving.Database() as database:
    run = large_run.build(serving.Home(), "large")
    database.check()
    print(serving.timed(serving.load_run, database, run)[0])"""
    with released() as old:
        return float(python(old, code)[2])


def main():
    with released() as old:
        with scratch_home() as folder:
            questions(old)
            edge_file(old, folder)
            training(old, folder)
        reporting(old)
