"""Loading the co-activation edges of four 16,384-wide layers, against UNWIND … MERGE."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from benchmarks.harness import peak_gb, scratch_home, speedup, timed
from benchmarks.synthetic import heavy_tailed
from llm_connectome import coactivation_edges
from llm_connectome.graphdb import loader
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.constraints import ensure_schema, refresh_statistics

WIDTH, LAYERS = 16_384, range(4)
USUAL = """UNWIND $rows AS row
    MATCH (a:Feature {run: $run, layer: $layer, index: row.source})
    MATCH (b:Feature {run: $run, layer: $layer, index: row.target})
    MERGE (a)-[e:COACTIVATES]->(b)
    SET e.pearson = row.pearson, e.jaccard = row.jaccard, e.cosine = row.cosine, e.npmi = row.npmi,
      e.count = row.count, e.rank = row.rank"""


def usual(database, run, tables, _ids):
    for layer, table in enumerate(tables):
        for batch in table.to_batches(10_000):
            database.write(USUAL, run=run, layer=layer, rows=batch.to_pylist())


def ours(database, _run, tables, ids):
    def load(layer):
        loader.create_edges(database, "COACTIVATES", tables[layer], ids[layer], ids[layer])

    with ThreadPoolExecutor(loader.WRITERS) as pool:
        list(pool.map(load, range(len(tables))))


def measure(database, route, run, tables):
    features = pa.table({"index": np.arange(WIDTH)})
    ids = [loader.create_nodes(database, "Feature", run, layer, features) for layer in range(len(tables))]
    refresh_statistics(database)
    seconds, _ = timed(route, database, run, tables, ids)
    (row,) = database.rows("MATCH (:Feature {run: $run})-[e]->() RETURN count(e) AS edges", run=run)
    assert row["edges"] == sum(map(len, tables))
    return seconds


def main():
    frames = (coactivation_edges(heavy_tailed(200_000, WIDTH, 50, seed), 0.001) for seed in LAYERS)
    tables = [pa.Table.from_pandas(edges.assign(rank=edges.index + 1)) for edges in frames]
    with scratch_home(), Database() as database:
        ensure_schema(database)
        rounds = [[measure(database, way, f"{way.__name__}{n}", tables) for way in (ours, usual)] for n in range(4)]
    seconds, baseline = np.median(rounds[1:], axis=0)  # The first round lets the JVM compile both.
    speedup(f"loading {sum(map(len, tables)):,} edges", seconds, "UNWIND … MERGE", baseline, peak_gb())
