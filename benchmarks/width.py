"""Two layers of 262,144 features, from 1M tokens of synthetic activations through to Neo4j."""

from benchmarks.harness import alone, scratch_home, timed
from benchmarks.synthetic import captured_run
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.loader import load_run
from llm_connectome.ingest.graph_stage import build_graphs
from llm_connectome.store.home import Home
from llm_connectome.workers import Processes


def finish(run):
    build_graphs(run, [], Processes(), "cpu", {})
    with Database() as database, run.timed("load"):
        load_run(database, run)
        (row,) = database.rows("MATCH ()-[e]->() RETURN count(e) AS edges")
    return run, row["edges"]


def main(width=262_144):
    with scratch_home():
        seconds, ((run, edges), peak) = timed(alone, finish, captured_run(Home(), "wide", 2, 1_000_000, width))
        layer = run.layer(0)
    print(
        f"two layers {width:,} wide: {seconds / 60:.1f} min, peak {peak:.1f} GB besides Neo4j, {edges:,} edges. "
        f"Layer 0 keeps {layer.features:,} features in {layer.supernodes:,} supernodes ({layer.supernode_route}). "
        f"Seconds: {run.manifest.stage_seconds}",
        flush=True,
    )
