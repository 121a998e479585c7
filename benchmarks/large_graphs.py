"""The routes for graphs too large for the exact ones, on a real layer where both can run."""

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.analysis import layer, warm_up
from benchmarks.harness import peak_gb, speedup, timed
from llm_connectome import analysis
from llm_connectome.analysis.heat import PROBES, TAUS


def main():
    warm_up(graph := layer())
    (seconds, sketch), (baseline, exact) = (timed(analysis.supernodes, graph, route=r) for r in ("sketch", "exact"))
    agreement = normalized_mutual_info_score(exact, sketch)
    speedup(f"sketched supernodes, normalised mutual information {agreement:.3f}", seconds, "exact", baseline)
    (seconds, estimate), (baseline, exact) = (timed(analysis.heat_capacity, graph, probes=p) for p in (PROBES, None))
    found, expected = (np.array(r.curves["heat_capacity"].y)[(TAUS >= 1) & (TAUS <= 100)] for r in (estimate, exact))
    work = f"the estimated heat capacity, within {abs(found / expected - 1).max():.1%} for τ from 1 to 100"
    speedup(work, seconds, "exact", baseline, peak_gb())
