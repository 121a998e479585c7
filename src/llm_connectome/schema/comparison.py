"""The tables of a comparison of two runs. Each is seen from one run, and `other_` marks the other's side."""

from typing import NamedTuple

import pandas as pd

from llm_connectome.schema.networks import Column, networks_of

COMPARISON = "compare_"
"""A comparison is stored as the network of this prefix and the other run's name."""
TWIN = "twin_"
"""A run keeps each twin's figures as the network of this prefix and its kind."""
TWINS = "reseeded", "untrained"
MIN_SCORE = 0.5
SHARED = "shared"
FATES = "stays", "splits", "merges", "changes", "vanishes"

_PLACE = Column("layer", int), Column("other_layer", int, "The other run's layer at the same relative depth.")


def _share(name: str, description: str) -> Column:
    return Column(name, float, description, optional=True)


SUMMARY = (
    *_PLACE,
    Column("features", int, "Those that the run kept."),
    Column("compared", int, "Those of them that fire often enough on the shared text to be matched."),
    _share("matched", f"The share of those with a match whose score is {MIN_SCORE} or more."),
    _share("matched_null", "The same when the other run's activations are shuffled over all tokens."),
    _share("matched_by_token", "The same when they are shuffled among the occurrences of each token."),
    _share("score", "The mean score of their matches, with 0 for none."),
    _share("score_null", "The same under the first shuffle."),
    Column("supernodes", int),
    *(Column(fate, int, f"Supernodes whose `fate` is “{fate}”.") for fate in FATES),
    Column("appears", int, "The other run's supernodes that have no counterpart here."),
    _share("overlap", "The supernodes' mean overlap with their matches, weighted by size."),
    _share("overlap_null", "The same when the other run's membership is shuffled."),
    *(
        _share(f"{network.name}_{name}", description.format(network.relationship))
        for network in networks_of("Feature")
        for name, description in {
            "kept": "The share of the {} edges out of this layer that the other run has too.",
            "kept_matched": "The same among the {} edges whose two ends are shared.",
            "kept_null": "The latter for {} when the matches are shuffled.",
        }.items()
    ),
)
FEATURE_VALUES = "score", "count", "other_count", "change", "status"
SUPERNODE_VALUES = "overlap", "overlap_null", "matched_members", "fate"


def twin_name(run: str, twin: str) -> str:
    return f"{run}-{twin}"


class Side(NamedTuple):
    """A comparison as one of its runs sees it."""

    summary: pd.DataFrame
    features: pd.DataFrame
    """Every feature that the run kept, and every one whose match the other run kept."""
    supernodes: pd.DataFrame
