"""DRIVES between two layers of 16,384 features on 1M tokens, from a run's folder, against scipy.sparse products."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import alone, scratch_home, speedup, timed
from benchmarks.synthetic import captured_run
from llm_connectome.console import no_progress
from llm_connectome.ingest.effective import write_candidates, write_drives
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.store.home import Home
from llm_connectome.store.shards import read_matrix

TOKENS, WIDTH, DIMENSIONS = 1_000_000, 16_384, 640


def scipy_route(run):
    """The same edges and columns, from one sparse product for each of the three sums."""
    source, target = (StoredLayer(run, layer, None) for layer in (0, 1))
    a, b = (
        read_matrix(run, "ingested", n, layer.activations.width, None).astype(np.float64)
        for n, layer in enumerate((source, target))
    )
    fires_a, fires_b = (sparse.csr_array((np.ones(z.nnz, np.int32), z.indices, z.indptr), z.shape) for z in (a, b))
    count = (fires_a.T @ fires_b).toarray()
    share = (a.T @ (sparse.diags_array(target.by_token("read_scale").astype(np.float64)) @ fires_b)).toarray()
    share *= source.writes() @ target.reads().T
    share *= count >= 5
    share *= (fires_a.sum(axis=0) >= 10)[:, None]
    share *= (fires_b.sum(axis=0) >= 10) / b.sum(axis=0).clip(1e-30)
    chosen, weakness = np.zeros(share.shape, bool), -np.abs(share)
    for axis, places in (0, 16), (1, 8):
        np.put_along_axis(chosen, np.argpartition(weakness, places, axis).take(range(places), axis), True, axis)
    i, j = np.nonzero(chosen & (share != 0))
    covariance = (a.T @ b).toarray()[i, j] - a.sum(axis=0)[i] * b.sum(axis=0)[j] / a.shape[0]
    spread_a, spread_b = (np.sqrt((z * z).sum(axis=0) - z.sum(axis=0) ** 2 / z.shape[0]) for z in (a, b))
    pearson = covariance / spread_a[i] / spread_b[j]
    return pd.DataFrame({"source": i, "target": j, "share": share[i, j], "pearson": pearson, "count": count[i, j]})


def ours(run):
    write_candidates(run, 1, "", NumbaBackend(), no_progress)
    write_drives(run, 0, "", NumbaBackend(), no_progress)
    return run.table(0, "drives").to_pandas()


def measure(route, run, small):
    route(small)  # Compiles the kernels, which happens once for an installation.
    assert all(map(run.is_whole, run.files))  # An ingest has these checksums from writing the files.
    return timed(route, run)


def main():
    with scratch_home():
        runs = [
            captured_run(Home(), *sizes, DIMENSIONS) for sizes in (("run", 2, TOKENS, WIDTH), ("small", 2, 2000, 1024))
        ]
        (seconds, edges), peak = alone(measure, ours, *runs)
        (baseline, expected), baseline_peak = alone(measure, scipy_route, *runs)
    np.testing.assert_allclose(edges[expected.columns], expected, rtol=1e-9, atol=1e-12)
    label = f"scipy.sparse, which peaks at {baseline_peak:.1f} GB"
    speedup(f"DRIVES between two layers, the same {len(edges):,} edges", seconds, label, baseline, peak)
