"""The scoreboard's figures, from its trials. Intervals resample the sources."""

import numpy as np
import pandas as pd
from scipy import stats

from llm_connectome.lesion.effects import rank_correlation
from llm_connectome.lesion.intervals import estimate, resamples
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured
from llm_connectome.schema.scoreboard import figure_name


def scores(trials: pd.DataFrame, seed: int) -> Measured:
    """For each network, over all its edges and by their distance in layers."""
    trials = trials.assign(
        unit=trials.groupby(["layer", "source"]).ngroup(), distance=trials["target_layer"] - trials["layer"]
    )
    result = Measured().put(sources=(units := trials["unit"].nunique()))
    if not units:
        return result.lacks([figure_name("feeds", "confirmed")], "No kept feature fires on the held-out text.")
    drawn = resamples(units, np.random.default_rng(seed))
    for network, rows in trials.groupby("network", sort=False):
        distances = rows["distance"][rows["strength"].notna()].unique().tolist()
        for distance in [None, *sorted(distances)]:
            own = rows if distance is None else rows[(rows["distance"] == distance) & rows["path_correlated"].isna()]
            result.put(**{figure_name(network, "edges", distance): own["strength"].count()})
            for measure, values in _measures(own, drawn).items():
                estimate(result, figure_name(network, measure, distance), values, units)
    return result


def _measures(rows: pd.DataFrame, drawn: Array) -> dict[str, Array]:
    """Each in every resample."""
    edges, largest, paths = (
        rows[rows["strength"].notna()],
        rows[rows["largest"] == 1],
        rows.dropna(subset="path_correlated"),
    )

    def mean(own: pd.DataFrame, values: pd.Series) -> Array:
        total, count = (np.bincount(own["unit"], weights, drawn.shape[1]) for weights in (values, None))
        return np.asarray(drawn @ total / (drawn @ count))

    strength, effect = (stats.rankdata(edges[name], "dense").astype(int) for name in ("strength", "effect"))
    with np.errstate(divide="ignore", invalid="ignore"):
        unit = edges["unit"].to_numpy()
        return {
            "confirmed": mean(edges, edges["strength"] * edges["effect"] > 0),
            "unmoved": mean(edges, edges["effect"] == 0),
            "correlation": np.array([rank_correlation(strength, effect, times[unit]) for times in drawn]),
            "top10": mean(largest, largest["strength"].notna()),
        } | ({"paths": mean(paths, paths["path_correlated"])} if len(paths) else {})
