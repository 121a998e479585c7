"""Checks that come before the long work."""

from collections.abc import Mapping

import numpy as np

from llm_connectome.console import duration
from llm_connectome.errors import ConnectomeError
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.sites import NO_SUCH_AUTOENCODER
from llm_connectome.schema.activations import Array
from llm_connectome.schema.manifest import Manifest
from llm_connectome.schema.networks import VIRTUAL
from llm_connectome.schema.settings import MAX_EDGES, RunSettings
from llm_connectome.store.shards import Fit
from llm_connectome.store.tokens import Windows

_BYTES_PER_EDGE = 200
"""In its table and in Neo4j."""
_EFFECTIVE_EDGES = 30
"""For each feature, whatever the reach."""
_BYTES_PER_FEATURE = 2000
"""With its examples, likewise."""


def check_shapes(model: HookedModel, layer: int, dictionary: Dictionary) -> None:
    ends = ("reads", dictionary.reads, dictionary.encoder), ("writes", dictionary.writes, dictionary.decoder)
    for verb, site, matrix in ends:
        if (found := model.dimensions(layer, site)) != matrix.shape[1]:
            raise ConnectomeError(
                f"The dictionary of layer {layer} {verb} {matrix.shape[1]} dimensions where the model has {found}. "
                "Was it made for another model?"
            )


def check_site(model: HookedModel, layer: int, dictionary: Dictionary) -> None:
    if dictionary.kind == "mlp_autoencoder" and not model.is_mlp_output(layer, dictionary.writes):
        raise ConnectomeError(
            f"Layer {layer} has an autoencoder of {dictionary.writes.module}, and {NO_SUCH_AUTOENCODER}."
        )


def check_density(settings: RunSettings, widths: Mapping[int, int]) -> None:
    for layer, width in widths.items():
        pairs = max(width * (width - 1) // 2, *(width * widths[n] for n in VIRTUAL.target_layers(layer, widths)), 1)
        if (edges := settings.density_at(width) * pairs) > MAX_EDGES:
            raise ConnectomeError(
                f"At width {width:,}, this density gives up to {edges:,.0f} edges in one network, and the limit is "
                f"{MAX_EDGES:,}. Use a --density below {MAX_EDGES / pairs:.2g}."
            )


def check_fit(fits: Mapping[int, Fit], max_fvu: float) -> None:
    if constant := [layer for layer, fit in fits.items() if np.isinf(fit.fvu)]:
        raise ConnectomeError(
            f"The dictionary's target in layer {constant[0]} is the same on every token. Leave out that layer."
        )
    if bad := {layer: fit for layer, fit in fits.items() if not fit.fvu <= max_fvu}:
        figures = "; ".join(f"layer {layer}: FVU {fit.fvu:.2f}, L0 {fit.l0:.0f}" for layer, fit in bad.items())
        raise ConnectomeError(
            f"The dictionaries leave more than {max_fvu:g} of the variance unexplained ({figures}).\n"
            "They may be for another model, layer, hook, --context or kind of text, or barely trained. "
            "If not, raise --max-fvu."
        )


def trial_windows(windows: Windows, tokens: int) -> list[Array]:
    """About `tokens` tokens from all over the text, so that one odd document does not decide the check."""
    count = min(len(windows), max(4, -(-tokens * len(windows) // windows.tokens)))
    return [windows[window] for window in np.linspace(0, len(windows) - 1, count).astype(int)]


def graph_bytes(settings: RunSettings, widths: Mapping[int, int]) -> float:
    """Two networks within a layer and one to the next make 2 · density · width² edges."""
    return sum(
        (2 * settings.density_at(w) * w + _EFFECTIVE_EDGES) * w * _BYTES_PER_EDGE + w * _BYTES_PER_FEATURE
        for w in widths.values()
    )


def graph_seconds(tokens: int, widths: Mapping[int, int]) -> float:
    """A rough figure for building and loading the graphs, from runs on 2 cores."""
    return sum(1.5e-3 * width + 5e-8 * width**2 + 5e-6 * tokens for width in widths.values())


def effective_cost(manifest: Manifest, l0: float, width: float, machines: int) -> str:
    """A sentence with a rough figure for DRIVES, likewise."""
    pairs = sum(len(manifest.layers_driving(layer)) for layer in manifest.layers)
    meetings = manifest.tokens * l0**2
    seconds = pairs * (1e-9 * meetings + 2e-8 * min(width**2, meetings) + 1e-4 * width) / machines
    hint = (
        " --reach N joins only layers that are at most N apart."
        if seconds > 600 and pairs > len(manifest.layers)
        else ""
    )
    return (
        f"Finding what drives what between {pairs:,} pairs of layers adds about {duration(seconds)} on 2 cores.{hint}"
    )
