"""Time and memory at ten times the tokens, the layers and the runs."""

import numpy as np

from benchmarks.harness import alone, scratch_home, timed
from benchmarks.synthetic import captured_run
from llm_connectome import Run, connect
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.inventory import inventory
from llm_connectome.ingest.graph_stage import build_graphs
from llm_connectome.store.home import Home
from llm_connectome.workers import Processes

WIDTH, L0, LAYERS, TOKENS = 1024, 16, 2, 200_000


def build(run):
    return timed(build_graphs, run, [], Processes(), "cpu", {})[0]


def built(name, layers, tokens):
    """The seconds and the peak of every stage after the model."""
    return np.array(alone(build, captured_run(Home(), name, layers, tokens, WIDTH, l0=L0)))


def asked(db, database):
    """The seconds of some questions about one run, and of listing all."""
    calls = [
        lambda: (db.drivers("base", 1, 7), db.search("base", "word1"), db.hubs("base"), db.paths("base", 0, None, 1)),
        lambda: inventory(Home(), database),
    ]
    return np.array([np.median([timed(call)[0] for _ in range(60)]) for call in calls])


def main():
    with scratch_home(), Database() as database, connect() as db:
        built("warm", LAYERS, 2000)
        base = built("base", LAYERS, TOKENS)
        for name, sizes in {"tokens": (LAYERS, 10 * TOKENS), "layers": (10 * LAYERS, TOKENS)}.items():
            time, memory = built(name, *sizes) / base
            print(f"10× the {name}: {time:.1f}× the time and {memory:.2f}× the memory, from {base.round(2)} s and GB")
        for name in "warm", "tokens", "layers":
            Home().delete(name)
        Run.open("base").load()
        _, alone_here = asked(db, database), asked(db, database)
        loads = [timed(Run.from_folder, Home().folder("base"), f"copy{number}")[0] for number in range(9)]
        questions, listing = asked(db, database) / alone_here
        print(f"10× the runs: questions take {questions:.1f}× the time, and listing the runs {listing:.1f}×")
        print(f"  the tenth loads in {loads[-1] / loads[0]:.1f}× the time of the second")
