"""python -m benchmarks [NAME ...]: each speed as a ratio to a baseline that is timed in the same run."""

import argparse
import importlib

from benchmarks.harness import hardware

USUAL = [
    "coactivation",
    "drives",
    "capture",
    "ingest",
    "length",
    "width",
    "loading",
    "analysis",
    "large_graphs",
    "thin",
    "serving",
    "calls",
    "growth",
    "report",
    "release",
]
ON_REQUEST = ["cluster", "gpu", "promotes", "trace"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Default: {' '.join(USUAL)}. Also: {' '.join(ON_REQUEST)}.")
    names = parser.parse_args().names or USUAL
    if unknown := set(names) - {*USUAL, *ON_REQUEST}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(hardware(), flush=True)
    for name in names:
        importlib.import_module(f"benchmarks.{name}").main()
