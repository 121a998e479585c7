"""The paper's networks from a layer to the next: virtual weights, and their sums between supernodes."""

import pandas as pd

from llm_connectome import analysis
from llm_connectome.console import Advance, scaled
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.networks import COUPLING, VIRTUAL
from llm_connectome.schema.tables import TransitionSummary
from llm_connectome.store.paths import transition_summary_path
from llm_connectome.store.run import RunFolder


def edges_onward(layer: StoredLayer, advance: Advance) -> pd.DataFrame:
    """Virtual weights to the next layer."""
    half = scaled(advance, 0.5)
    return layer.correlated(layer.virtual_weights(layer.density, half), layer.next, half)


def write_transition(run: RunFolder, layer: int, inputs: str, backend: Backend, advance: Advance) -> None:
    """The tables of both layers must be stored already."""
    feeds = edges_onward(StoredLayer(run, layer, backend), advance)
    groups = run.membership(layer), run.membership(layer + 1)
    concentration = analysis.concentration_80(feeds, *groups, seed=run.manifest.settings.seed)
    null = concentration.nulls.get("shuffled", {}).get("concentration_80")
    summary = TransitionSummary(
        feeds=len(feeds),
        negative_share=(feeds["effective"] < 0).mean() if len(feeds) else None,
        concentration_80=concentration["concentration_80"],
        concentration_80_null=null.mean if null else None,
        concentration_80_null_sd=null.sd if null else None,
    )
    run.write_table(layer, VIRTUAL.table, inputs, feeds)
    run.write_table(layer, COUPLING.table, inputs, analysis.supernode_coupling(feeds, *groups))
    run.write_record(transition_summary_path(layer), inputs, summary)
