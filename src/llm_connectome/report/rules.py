"""The rule by which each of the paper's claims is judged for a run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from llm_connectome.report.runs import NOT_ANALYSED, OWN, RunResults
from llm_connectome.schema.networks import VIRTUAL
from llm_connectome.schema.results import MARGIN, Measured

MIN_NODES = 50
BY_LAYER = (
    "A rule about single layers holds when at least two thirds of the layers that can be judged pass. There is too "
    "little data when fewer than half can be judged. A layer cannot be if its largest connected part has under "
    f"{MIN_NODES} nodes."
)


class Finding(NamedTuple):
    verdict: Literal["holds", "does not hold", "too little data", "not analysed"]
    evidence: str


Failures = Mapping[str, bool | None]
"""For each way to fail a rule, in words, whether it does. None where the control to tell is lacking."""
_UNKNOWN = Finding("not analysed", NOT_ANALYSED)


def span(values: Iterable[float], digits: int = 2) -> str:
    if not (values := list(values)):
        return "not measured"
    ends = dict.fromkeys(f"{value:z,.{digits}f}".replace("-", "−") for value in (min(values), max(values)))
    return " to ".join(ends)


def _range(run: RunResults, name: str, digits: int = 2, network: str = OWN) -> str:
    return span(run.values(name, network).values(), digits)


def _null_range(run: RunResults, name: str, kind: str = "configuration", digits: int = 2) -> str:
    return span((null.mean for null in run.nulls(name, kind).values()), digits)


def _verdict(failures: Failures, evidence: str) -> Finding:
    if failed := [text for text, fails in failures.items() if fails]:
        return Finding("does not hold", f"It fails because {', and '.join(failed)}. {evidence}")
    return Finding("holds", evidence)


def _is_unknown(run: RunResults, name: str) -> bool:
    return not run.values(name) and run.why_no(name) == NOT_ANALYSED


def _large_enough(run: RunResults, layer: int) -> bool:
    return bool(run.result(layer)["largest_component"] >= MIN_NODES)


def _by_layer(run: RunResults, names: list[str], judge: Callable[[Measured], Failures], evidence: str) -> Finding:
    """`judge` gets a layer that has all the `names`."""
    if any(_is_unknown(run, name) for name in names):
        return _UNKNOWN
    defined = [n for n in run.layers if _large_enough(run, n) and all(n in run.values(name) for name in names)]
    votes = [vote for layer in defined if None not in (vote := judge(run.result(layer))).values()]
    if 2 * len(votes) < len(run.layers):
        lacking = next((name for name in names if 2 * len(run.values(name)) < len(run.layers)), None)
        why = run.why_no(lacking) if lacking else "The graphs are too small, or have too few nulls."
        return Finding("too little data", f"Defined in {len(votes)} of {len(run.layers)} layers. {why}")
    passed = sum(not any(vote.values()) for vote in votes)
    failed = Counter(text for vote in votes for text, fails in vote.items() if fails)
    reasons = "".join(f"In {count} of them, {text}. " for text, count in failed.most_common())
    verdict: Literal["holds", "does not hold"] = "holds" if 3 * passed >= 2 * len(votes) else "does not hold"
    return Finding(verdict, f"{passed} of {len(votes)} layers pass. {reasons}{evidence}")


def _near_null(layer: Measured, kind: str, name: str) -> bool | None:
    """Whether it is not above it by more than 3 standard deviations."""
    null = layer.nulls.get(kind, {}).get(name)
    return None if null is None or null.sd is None else bool(layer[name] <= null.mean + 3 * null.sd)


def _control(layer: Measured, name: str) -> float | None:
    null = layer.nulls.get("configuration", {}).get(name)
    return null.mean if null else None


def small_world(run: RunResults) -> Finding:
    def failures(layer: Measured) -> Failures:
        return {
            "|ω| is above 0.5": abs(layer["omega"]) > 0.5,
            "C is not clearly above that of rewired graphs": _near_null(layer, "configuration", "clustering"),
        }

    evidence = (
        f"ω is {_range(run, 'omega')}. C is {_range(run, 'clustering')}, against {_null_range(run, 'clustering')} "
        f"rewired."
    )
    if run.values("omega", token_only := f"{OWN}_token_only"):
        evidence += f" If features knew only their own token, ω would be {_range(run, 'omega', network=token_only)}."
    return _by_layer(run, ["omega", "clustering"], failures, evidence)


def heavy_tails(run: RunResults) -> Finding:
    def failures(layer: Measured) -> Failures:
        return {
            "the skewness is under 2": layer["degree_skew"] < 2,
            "it is not clearly above that of random graphs": _near_null(layer, "erdos_renyi", "degree_skew"),
        }

    evidence = (
        f"Skewness is {_range(run, 'degree_skew', 1)}, against {_null_range(run, 'degree_skew', 'erdos_renyi', 1)} at "
        f"random. The largest degree is {_range(run, 'max_over_mean_degree', 0)} times the mean."
    )
    return _by_layer(run, ["degree_skew"], failures, evidence)


def hub_vulnerability(run: RunResults) -> Finding:
    names = [f"percolation_{attack}" for attack in ("random", "degree", "betweenness")]

    def failures(layer: Measured) -> Failures:
        milder, worse = sorted(names[1:], key=layer.__getitem__, reverse=True)
        control = _control(layer, worse)
        return {
            "an attack does little more harm than random removal": layer[milder] > 0.9 * layer[names[0]],
            "an attack harms a rewired graph more": None if control is None else layer[worse] > control,
        }

    random, degree, betweenness = (span(curve.y[-1] for curve in run.curves(name).values()) for name in names)
    evidence = (
        f"With half the nodes removed, the largest component keeps {random} of its size if they are random, {degree} "
        f"if they go by degree, and {betweenness} by betweenness."
    )
    return _by_layer(run, names, failures, evidence)


def _rise(values: Mapping[int, float]) -> tuple[float, float]:
    """Spearman's ρ with the layer, and its one-sided p from permutations."""
    ranks, order = stats.zscore(stats.rankdata(list(values.values()))), stats.zscore(np.arange(len(values)))
    test = stats.permutation_test(
        (ranks,), lambda r, axis: (r * order).mean(axis), permutation_type="pairings", alternative="greater", rng=0
    )
    return test.statistic, test.pvalue


def rising_modularity(run: RunResults) -> Finding:
    if len(run.layers) >= 4 and _is_unknown(run, "clustering") and not run.nulls("modularity", "configuration"):
        return _UNKNOWN
    nulls = {n: null for n, null in run.nulls("modularity", "configuration").items() if _large_enough(run, n)}
    if len(nulls) < 4:
        return Finding("too little data", f"A trend needs 4 layers with nulls, and there are {len(nulls)}.")
    raw = {layer: run.result(layer)["modularity"] for layer in nulls}
    excess = {layer: raw[layer] - null.mean for layer, null in nulls.items()}
    (rho, p), (excess_rho, excess_p) = (_rise(q) if np.ptp(list(q.values())) else (0, 1) for q in (raw, excess))
    first, last = raw[min(raw)], raw[max(raw)]
    evidence = (
        f"Q goes from {first:.2f} to {last:.2f}, with ρ = {span([rho])} (p = {p:.2g}). "
        f"Above rewired graphs, ρ = {span([excess_rho])} (p = {excess_p:.2g})."
    )
    if margins := run.values(f"modularity{MARGIN}"):
        evidence += f" From resampling the documents, each layer's Q is known to within {max(margins.values()):.3f}."
    failures = {"Q does not rise clearly": p >= 0.05}
    return _verdict(failures | {"its excess over rewired graphs does not rise clearly": excess_p >= 0.05}, evidence)


def two_regimes(run: RunResults) -> Finding:
    def failures(layer: Measured) -> Failures:
        return {
            "two lines are not clearly the best fit": not layer["two_regimes"],
            "a rewired graph has two regimes too": bool(layer["two_regimes"] and _control(layer, "two_regimes")),
        }

    by_paper = sum(value > 10 for value in run.values("box_delta_aic").values())
    evidence = (
        f"The paper's own test, ΔAIC > 10, passes in {by_paper}. The local exponent is "
        f"{_range(run, 'box_local_dimension')}, below a crossover of {_range(run, 'box_crossover', 0)}."
    )
    return _by_layer(run, ["two_regimes"], failures, evidence)


def single_peak(run: RunResults) -> Finding:
    def failures(layer: Measured) -> Failures:
        pairs = ((layer.values.get(name), _control(layer, name)) for name in ("heat_peak_tau", "heat_peak_height"))
        alike = all(own and control and 1 / 1.5 < own / control < 1.5 for own, control in pairs)
        return {"there is not just one peak": layer["heat_peaks"] != 1, "a rewired graph has much the same": alike}

    evidence = (
        f"Peaks in a layer: {_range(run, 'heat_peaks', 0)}. The highest is at τ = {_range(run, 'heat_peak_tau', 1)}, "
        f"against {_null_range(run, 'heat_peak_tau', digits=1)} rewired."
    )
    return _by_layer(run, ["heat_peaks"], failures, evidence)


def dissociation(run: RunResults) -> Finding:
    def failures(layer: Measured) -> Failures:
        return {
            "|Mantel r| is 0.1 or more": abs(layer["mantel"]) >= 0.1,
            "the top pairs are enriched less than twice": layer["enrichment_01"] < 2,
        }

    evidence = (
        f"Mantel r is {_range(run, 'mantel', 3)}. The top 0.1% are enriched {_range(run, 'enrichment_01', 0)} times."
    )
    return _by_layer(run, ["mantel", "enrichment_01"], failures, evidence)


def inverted_u(run: RunResults, values: Mapping[int, float]) -> Finding:
    """`values` are by the first layer of each pair."""
    if reason := run.manifest.cannot_have.get(VIRTUAL.name):
        return Finding("too little data", reason)
    if run.manifest.transitions and _is_unknown(run, "concentration_80"):
        return _UNKNOWN
    values = {layer: value for layer, value in values.items() if _large_enough(run, layer)}
    thirds = [[v for n, v in values.items() if int(3 * run.depth(n + 0.5)) == third] for third in range(3)]
    if not all(thirds):
        return Finding("too little data", "It needs a pair of adjacent layers in each third of the model.")
    (early, middle, late), peak = map(np.mean, thirds), max(values, key=values.__getitem__)
    evidence = f"By thirds it is {early:.2f}, {middle:.2f} and {late:.2f}. "
    evidence += f"The peak is {values[peak]:.2f} at {peak} → {peak + 1}."
    failures = {
        "the peak is not in the middle third": max(thirds[1]) != values[peak],
        "the middle third is not 10% above both others": bool(middle < 1.1 * max(early, late)),
    }
    return _verdict(failures, evidence)
