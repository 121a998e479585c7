"""Co-activation from shards on disk, at ten times the tokens."""

from benchmarks.harness import alone, scratch_home, timed
from benchmarks.synthetic import captured_run, heavy_tailed
from llm_connectome import coactivation_edges
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.store.home import Home


def measure(run):
    coactivation_edges(heavy_tailed(1000, 1000, 50))  # Loads the kernels.
    return timed(StoredLayer(run, 0, NumbaBackend()).coactivation, 0.001, "pearson", None)[0]


def main():
    with scratch_home():
        runs = [captured_run(Home(), str(tokens), 1, tokens, 16_384) for tokens in (1_000_000, 10_000_000)]
        (short, low), (long, high), (again, _) = (alone(measure, run) for run in (*runs, runs[0]))
    short = (short + again) / 2
    print(
        f"co-activation of 10M tokens against 1M: {long / short:.1f}× the time ({long:.3g} s against {short:.3g} s), "
        f"{high / low:.2f}× the memory ({high:.2f} GB against {low:.2f} GB)",
        flush=True,
    )
