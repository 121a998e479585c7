"""Each rule on made-up results: where it holds, each way in which it does not, and where too little is known."""

from types import SimpleNamespace

import pytest

from llm_connectome.report.claims import CLAIMS
from llm_connectome.report.runs import OWN, RunResults
from llm_connectome.schema.results import Measured, Null


def finding(name, layers, depth=None):
    """A layer is a dict of values, in which "KIND/NAME" is the mean of a null. None leaves the layer out."""
    run = RunResults.__new__(RunResults)
    run.layers, run.results = [n for n, layer in enumerate(layers) if layer is not None], {}
    run.manifest = SimpleNamespace(depth=depth or len(layers), transitions=run.layers, cannot_have={})
    for number in run.layers:
        result = run.results[number, OWN] = Measured().put(largest_component=1000)
        for key, value in layers[number].items():
            kind, _, metric = key.rpartition("/")
            if kind:
                result.nulls.setdefault(kind, {})[metric] = Null(mean=value, sd=0.01, z=None, count=50)
            else:
                result.put(**{key: value})
    (claim,) = [claim for claim in CLAIMS if name in claim.name]
    return claim.judge(run)


def judged(*arguments):
    return finding(*arguments).verdict


# For each claim about single layers: one that passes, and changes that each make it fail.
LAYERS = {
    "Small world": (
        {"omega": 0.1, "clustering": 0.4, "configuration/clustering": 0.02},
        [{"omega": 0.7}, {"omega": -0.7}, {"configuration/clustering": 0.39}],
    ),
    "Heavy": ({"degree_skew": 4, "erdos_renyi/degree_skew": 0.2}, [{"degree_skew": 1}, {"erdos_renyi/degree_skew": 4}]),
    "vulnerability": (
        {"percolation_random": 0.7, "percolation_degree": 0.5, "percolation_betweenness": 0.4}
        | {"configuration/percolation_degree": 0.6, "configuration/percolation_betweenness": 0.6},
        [{"percolation_degree": 0.68}, {"configuration/percolation_betweenness": 0.3}],
    ),
    "fractal": (
        {"two_regimes": True, "configuration/two_regimes": 0},
        [{"two_regimes": False}, {"configuration/two_regimes": 1}],
    ),
    "heat": (
        {"heat_peaks": 1, "heat_peak_tau": 10, "configuration/heat_peak_tau": 25}
        | {"heat_peak_height": 9, "configuration/heat_peak_height": 10},
        [{"heat_peaks": 2}, {"heat_peaks": 0}, {"heat_peak_tau": 22}],
    ),
    "Structure": ({"mantel": 0.01, "enrichment_01": 20}, [{"mantel": 0.3}, {"mantel": -0.3}, {"enrichment_01": 1.1}]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_claims_about_single_layers(name):
    good, changes = LAYERS[name]
    assert judged(name, [good]) == "holds"
    for change in changes:
        assert judged(name, [good, good, good | change]) == "holds"
        assert judged(name, [good, good | change]) == "does not hold", change
        assert "1 of 2 layers pass. In 1 of them, " in finding(name, [good, good | change]).evidence
    assert "In " not in finding(name, [good]).evidence
    assert judged(name, [{}]) == "not analysed"
    assert judged(name, [good, {}, {}]) == judged(name, [good | {"largest_component": 20}]) == "too little data"


@pytest.mark.parametrize("name", ["Small world", "Heavy", "vulnerability"])
def test_a_layer_without_its_null_does_not_vote(name):
    assert judged(name, [{key: value for key, value in LAYERS[name][0].items() if "/" not in key}]) == "too little data"


@pytest.mark.parametrize(
    ("own", "null", "verdict"),
    [
        ([0.5, 0.6, 0.58, 0.7, 0.8, 0.9], [0.2] * 6, "holds"),
        ([0.5 + n / 100 for n in range(26)], [0.2] * 26, "holds"),
        ([0.8, 0.6, 0.9, 0.7, 0.5, 0.85], [0.2] * 6, "does not hold"),
        ([0.9, 0.8, 0.7, 0.6], [0.2] * 4, "does not hold"),
        ([0.5, 0.6, 0.7, 0.8], [0.1, 0.3, 0.5, 0.7], "does not hold"),
        ([0.5] * 4, [0.2] * 4, "does not hold"),
        ([0.5, 0.6, 0.7], [0.2] * 3, "too little data"),
    ],
)
def test_modularity_rising(own, null, verdict):
    layers = [{"modularity": q, "configuration/modularity": mean} for q, mean in zip(own, null, strict=True)]
    assert judged("Modularity", layers) == verdict


@pytest.mark.parametrize(
    ("own", "null", "raw", "over_null"),
    [
        ([2, 5, 14, 8, 6], [20] * 5, "holds", "holds"),
        ([2, 5, 14, 8, 6], [2, 5, 14, 8, 6], "holds", "does not hold"),
        ([10] * 5, [20, 20, 10, 20, 20], "does not hold", "holds"),
        ([23, 6, 20, 16, 17], [1] * 5, "does not hold", "does not hold"),
        ([10, 10, 10.5, 10, 10], [1] * 5, "does not hold", "does not hold"),
        ([2, 5, 14], [1] * 3, "too little data", "too little data"),
    ],
)
def test_the_inverted_u(own, null, raw, over_null):
    layers = [{"concentration_80": a, "shuffled/concentration_80": b} for a, b in zip(own, null, strict=True)]
    assert (judged("inverted U", layers, 6), judged("over its null", layers, 6)) == (raw, over_null)


def test_a_failed_verdict_names_the_condition_that_failed():
    good, (far, _, clustered) = LAYERS["Small world"]
    evidence = finding("Small world", [good | far, good | far, good | clustered]).evidence
    assert "In 2 of them, |ω| is above 0.5. In 1 of them, C is not clearly above" in evidence
    layers = [{"modularity": n / 10, "configuration/modularity": n / 5} for n in range(5)]
    assert finding("Modularity", layers).evidence.startswith("It fails because its excess over rewired graphs")
