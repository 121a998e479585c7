"""The evidence for an edge: the terms of its sum that are largest, in their text."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.features import Key
from llm_connectome.schema.networks import DRIVES, RELAYS, Network
from llm_connectome.store.attention import read_heads, read_links
from llm_connectome.store.details import read_by_token, read_writes
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_activations
from llm_connectome.store.tokens import Windows, as_texts, read_vocabulary, read_windows
from llm_connectome.store.weights import read_encoder

_BEFORE, _AFTER = 12, 4
"""Tokens shown before the source's, and after the target's."""


class Evidence(NamedTuple):
    contribution: float
    before: str
    token: str
    after: str
    tokens: list[str]
    source: list[float]
    target: list[float]
    source_position: int
    target_position: int


def edge_evidence(
    run: RunFolder, network: Network, source: Key, target: Key, count: int, check: Callable[[], object] = int
) -> list[Evidence]:
    """The `count` places where an edge carries most, at most one from a window. `check` may raise, to stop early."""
    if network not in (DRIVES, RELAYS):
        raise ConnectomeError(f"Evidence is for the networks {DRIVES.name} and {RELAYS.name}.")
    ends = (
        (pc.field("source") == source[1]) & (pc.field("target_layer") == target[0]) & (pc.field("target") == target[1])
    )
    if not len(edge := run.edges(network, source[0]).filter(ends)):
        raise ConnectomeError(
            "No {} edge leads from feature {}/{} to {}/{}.".format(network.relationship, *source, *target)
        )
    windows = read_windows(run, "ingested")
    z_i, z_j = (_firings(run, windows, key, check) for key in (source, target))
    terms = _terms(run, network, windows, source, target, z_i, z_j)
    terms["window"] = np.searchsorted(windows.starts, terms["later"], side="right") - 1
    terms["strength"] = terms["contribution"] * np.sign(edge["share"][0].as_py() * z_j.sum())
    best = terms.sort_values("strength", ascending=False, kind="stable").drop_duplicates("window").head(count)
    vocabulary, rows = read_vocabulary(run), []
    for row in best.itertuples():
        first, end = windows.starts[row.window : row.window + 2]
        shown = np.arange(max(first, row.earlier - _BEFORE), min(end, row.later + _AFTER + 1))
        tokens, at = as_texts(vocabulary[id_] for id_ in windows.ids[shown].tolist()), int(row.later - shown[0])
        text = "".join(tokens[:at]), tokens[at], "".join(tokens[at + 1 :])
        values = (z.reindex(shown, fill_value=0).tolist() for z in (z_i, z_j))
        rows.append(Evidence._make((row.contribution, *text, tokens, *values, int(row.earlier - shown[0]), at)))
    return rows


def _firings(run: RunFolder, windows: Windows, feature: Key, check: Callable[[], object]) -> pd.Series:
    """By token."""
    z, parts = read_activations(run, "ingested", feature[0], windows)[0], []
    for span in windows.shards:
        check()
        rows = z.read(start := windows.starts[span.start], windows.starts[span.stop])
        entries = np.flatnonzero(rows.features == feature[1])
        parts.append(pd.Series(rows.values[entries], start + np.searchsorted(rows.indptr, entries, side="right") - 1))
    return pd.concat(parts).astype(float)


def _terms(
    run: RunFolder, network: Network, windows: Windows, source: Key, target: Key, z_i: pd.Series, z_j: pd.Series
) -> pd.DataFrame:
    """The `contribution` from the source on each `earlier` token to the target on each `later` one."""
    encoder, norm = read_encoder(run, target[0], target[1])
    writes = read_writes(run, *source, by_layer=target[0] if network is DRIVES else 0)[0]
    reads, attention = norm.through(encoder)[0], run.manifest.attention_after(source[0])
    if network is DRIVES:
        both = z_i.index.intersection(z_j.index)
        terms = pd.DataFrame({"later": both, "earlier": both, "contribution": writes @ reads})
    else:
        links, heads = read_links(run, attention, windows), read_heads(run, attention)
        links = links.select(np.isin(links.earlier, z_i.index) & np.isin(links.later, z_j.index))
        carried = (
            ((heads.value @ writes) * (heads.output @ reads)).sum(axis=1)[links.head] * links.attention * links.scale
        )
        terms = pd.DataFrame({"later": links.later, "earlier": links.earlier, "contribution": carried})
        terms = terms.groupby(["later", "earlier"], as_index=False).sum()

    def scale(layer: int, name: str, tokens: pd.Series) -> Array:
        return np.asarray(read_by_token(run, layer, windows, name, 0, windows.tokens)[tokens])

    scales = scale(source[0], "write_scale", terms["earlier"]) * scale(target[0], "read_scale", terms["later"])
    return terms.assign(contribution=terms["contribution"] * z_i[terms["earlier"]].to_numpy() * scales)
