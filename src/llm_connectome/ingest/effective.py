"""The effective networks of a run: DRIVES, its sums between supernodes, and RELAYS_TO."""

from functools import partial

import numpy as np
import pandas as pd

from llm_connectome.analysis.coupling import concentration_80, supernode_projection
from llm_connectome.console import Advance, scaled
from llm_connectome.matrices.attribution import DRIVEN, DRIVERS, Wired, among_strongest, direct_shares
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.relays import relayed_shares
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import DRIVES, PROJECTIONS, RELAYS
from llm_connectome.schema.results import Measured
from llm_connectome.store.attention import read_heads, read_links, sampled_tokens
from llm_connectome.store.paths import projection_summary_path
from llm_connectome.store.run import RunFolder


def candidates_path(layer: int) -> str:
    return f"tables/layer-{layer:02}/driver-candidates.parquet"


def _scale(source: StoredLayer, target: StoredLayer, start: int, stop: int) -> Array:
    return np.asarray(source.by_token("write_scale", start, stop) * target.by_token("read_scale", start, stop))


def write_candidates(run: RunFolder, layer: int, inputs: str, backend: Backend, advance: Advance) -> None:
    """Of the edges into a layer, those that their target keeps, and those that their source may."""
    target, earlier = StoredLayer(run, layer, backend), run.manifest.layers_driving(layer)
    reading, parts = Wired(target.side, target.reads()), []
    for number in earlier:
        source = StoredLayer(run, number, backend, target.windows)
        scale, share = partial(_scale, source, target), scaled(advance, 1 / len(earlier))
        edges = direct_shares(Wired(source.side, source.writes(layer)), reading, scale, backend, share)
        edges = edges.assign(layer=number, target_layer=layer)
        parts.append(edges.assign(for_source=among_strongest(edges, "source", DRIVEN)))
    edges = pd.concat(parts, ignore_index=True)
    edges["for_target"] = among_strongest(edges, "target", DRIVERS)
    with run.writing(candidates_path(layer), inputs) as file:
        edges[edges["for_target"] | edges["for_source"]].to_parquet(file, index=False, row_group_size=1 << 17)


def write_drives(run: RunFolder, layer: int, inputs: str, _backend: Backend, advance: Advance) -> None:
    edges = pd.DataFrame()
    if later := run.manifest.layers_driven(layer):
        parts = [pd.read_parquet(run.reading(candidates_path(n)), filters=[("layer", "==", layer)]) for n in later]
        edges = pd.concat(parts, ignore_index=True)
        edges = edges[edges["for_target"] | among_strongest(edges, "source", DRIVEN)]
    run.write_table(layer, DRIVES.table, inputs, edges)
    advance(1)


def write_projections(run: RunFolder, layer: int, inputs: str, _backend: Backend, advance: Advance) -> None:
    drives, upstream, parts = run.edges(DRIVES, layer).to_pandas(), run.membership(layer), [pd.DataFrame()]
    for later, edges in drives.groupby("target_layer"):
        parts.append(
            supernode_projection(edges, upstream, run.membership(later), run.fired(later)).assign(target_layer=later)
        )
    run.write_table(layer, PROJECTIONS.table, inputs, pd.concat(parts))
    summary = Measured().lacks(["concentration_80"], "The next layer is not in the run.")
    if layer in run.manifest.transitions:  # As the paper's, so that the two can stand side by side.
        onward = drives[drives["target_layer"] == layer + 1]
        onward = onward.assign(weight=onward["share"].abs() * run.fired(layer + 1)[onward["target"]])
        summary = concentration_80(onward, upstream, run.membership(layer + 1), run.manifest.settings.seed)
    run.write_record(projection_summary_path(layer), inputs, summary)
    advance(1)


def write_relays(
    reader_of: dict[int, int], run: RunFolder, layer: int, inputs: str, backend: Backend, advance: Advance
) -> None:
    """`reader_of` gives the layer whose features read what the next attention carries, where the run has it."""
    edges = pd.DataFrame()
    if layer in reader_of:
        source = StoredLayer(run, layer, backend)
        target, tokens = StoredLayer(run, reader_of[layer], backend, source.windows), sampled_tokens(source.windows)
        links = read_links(run, attention := run.manifest.attention_after(layer), source.windows)
        links = links._replace(
            later=np.searchsorted(tokens, links.later),
            earlier=np.searchsorted(tokens, links.earlier),
            scale=links.scale
            * source.by_token("write_scale")[links.earlier]
            * target.by_token("read_scale")[links.later],
        )
        directions = source.writes() * source.moments.kept[:, None], target.reads() * target.moments.kept[:, None]
        edges = relayed_shares(
            source.activations.on(tokens),
            target.activations.on(tokens),
            *directions,
            read_heads(run, attention),
            links,
            advance,
        )
    run.write_table(layer, RELAYS.table, inputs, edges.assign(target_layer=reader_of.get(layer)))
    advance(layer not in reader_of)
