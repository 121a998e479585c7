"""Every command and client method, on the demo and on a run of the paper's 1B size.

A method is set against the time of its own Cypher calls, and a command against a Python that only imports `Run`.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import large_run
from benchmarks.harness import command, overhead, scratch_home, timed
from llm_connectome import Run, connect
from llm_connectome.graphdb.connection import Database
from llm_connectome.store.home import Home


def methods(db, run):
    """For each, a call. They are about the target of layer 2's strongest edge."""
    layer, source, onward, target = db.strongest(run, 2, "drives", limit=1).iloc[0][
        ["layer", "source", "target_layer", "target"]
    ]
    feature, last, own = (run, layer, source), db.layers(run)["layer"].max(), Run.open(run)
    projection = db.projections(run, 2, limit=1).iloc[0]
    calls = {name: [run] for name in ("layers", "hubs", "supernodes", "lesions")}
    calls |= dict.fromkeys(["feature", "examples", "show_examples", "neighbours", "aligned", "drivers"], feature)
    calls |= dict.fromkeys(["driven", "relays", "targets", "sources"], feature)
    calls |= dict.fromkeys(["features", "edges", "adjacency", "coupling_matrix", "couplings", "projections"], (run, 2))
    calls |= dict.fromkeys(["virtual_weights", "effects", "to_igraph"], (run, 2))
    calls |= {"runs": [], "members": (run, 2, 0), "search": (run, "word1 the"), "metric": (run, "fvu")}
    calls |= {"strongest": (run, 2, "drives"), "paths": (run, 1, None, last)}
    found = {f"db.{name}": lambda name=name: getattr(db, name)(*calls[name]) for name in calls}
    around = {"features": [(layer, source)], "hops": 1}
    found["db.pairs"] = lambda: db.pairs(run, 2, *projection[["source", "target"]], to_layer=projection["target_layer"])
    found["db.couplings of all layers"] = lambda: db.couplings(run)
    found["db.projections of all layers"] = lambda: db.projections(run)
    found["db.to_igraph of a neighbourhood"] = lambda: db.to_igraph(run, **around)
    found["db.to_igraph of a layer's DRIVES"] = lambda: db.to_igraph(run, 2, network="drives")
    found["db.draw"] = lambda: db.draw(db.to_igraph(run, **around))._repr_html_()
    found["db.cypher_graph"] = lambda: db.cypher_graph("MATCH p = (:Hub {run: $run, layer: 2})--() RETURN p", run=run)
    found |= {"run.summary": own.summary, "run.metrics": own.metrics, "run.table": lambda: own.table("drives")}
    if (own.path / "activations").exists():
        own.lesion(only="edges", layers=[2], sources=4)
        found["db.scoreboard"] = lambda: db.scoreboard(run)
        found["db.evidence"] = lambda: db.evidence(*feature, onward, target)
        found |= {"run.activations": lambda: own.activations(2), "run.tokens": own.tokens}
    return found


def time_methods(run):
    with connect() as db:
        for name, call in methods(db, run).items():
            with mock.patch.object(Database, "read", autospec=True, side_effect=Database.read) as read:
                cold, _ = timed(call)
            warm = np.median([timed(call)[0] for _ in range(3 if cold < 2 else 1)])
            own = sum(timed(Database.read, *made.args, **made.kwargs)[0] for made in read.call_args_list)
            print(f"  {name}: {1000 * warm:,.0f} ms, cold {1000 * cold:,.0f}, its Cypher {1000 * own:,.0f}", flush=True)


def time_commands(run, *more):
    floor, _ = timed(subprocess.run, [sys.executable, "-c", "from llm_connectome import Run"], check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("notes.csv").write_text("layer,index,note\n" + "".join(f"2,{n},note {n}\n" for n in range(2000)))
        lines = ["--help", "db status", "runs", f"load {run}", f"annotate {run} notes.csv", f"export {run} -o all"]
        lines += [f"export {run} -o one.{kind} --layers 2-4 --table drives" for kind in ("csv", "graphml")]
        lines += [f"analyze {run} --layers 2 --only topology --nulls 5", f"report {run} --stored", *more]
        for line in lines:
            seconds, peak, _ = command(*line.split())
            overhead(f"  {line}", seconds, "the import", floor, peak)


def main():
    with scratch_home():
        print(f"demo: {command('demo')[0]:.0f} s", flush=True)
        time_methods("demo")
        time_commands("demo", "trace demo Python", "lesion demo --supernode 2/0 --name own", "drop demo --yes")
        large_run.build(Home(), "large")
        print(f"load large: {command('load', 'large')[0]:.0f} s", flush=True)
        time_methods("large")
        time_commands("large")
