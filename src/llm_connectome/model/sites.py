"""Where in a layer a dictionary reads and writes, from the names that each format uses."""

import re
from typing import Literal, NamedTuple

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.dictionaries import Kind

Side = Literal["input", "output", "normalized"]

# Modules that are found by their role, since every family of models names them differently.
MLP = "<mlp>"
NORM_BEFORE_MLP = "<norm before mlp>"
LAST_OF_MLP = "<mlp, or the norm after it>"
LAYER = ""


class Site(NamedTuple):
    module: str
    """A role, or a module's path inside the layer."""
    side: Side
    """The side "normalized" is a norm's input after normalising and before the gain. No module outputs it."""


MLP_INPUT, MLP_OUTPUT = Site(MLP, "input"), Site(MLP, "output")
ADDED = Site(LAST_OF_MLP, "output")
"""What the MLP adds to the residual stream, after any norm and any multiplier."""
NORMALIZED = Site(NORM_BEFORE_MLP, "normalized")
STREAM_BEFORE, STREAM_AFTER = Site(LAYER, "input"), Site(LAYER, "output")

_NAMED = {
    "mlp.hook_in": MLP_INPUT,
    "mlp.hook_out": MLP_OUTPUT,
    "hook_resid_mid": Site(NORM_BEFORE_MLP, "input"),
    "ln2.hook_normalized": NORMALIZED,
    "hook_mlp_out": ADDED,
    "hook_resid_pre": STREAM_BEFORE,
    "hook_resid_post": STREAM_AFTER,
}
NO_SUCH_AUTOENCODER = "only autoencoders of the residual stream between layers, or of the MLP's output, are supported"


def split_layer(name: str) -> tuple[int | None, str]:
    """The name "model.layers.5.mlp" gives 5 and "mlp"."""
    match = re.fullmatch(r"(?:[A-Za-z_]\w*\.)+(\d+)(?:\.(.+))?", name)
    return (int(match[1]), match[2] or "") if match else (None, name)


def parse_site(name: str, layer: int) -> Site:
    """A hook such as "blocks.3.hook_mlp_out", "mlp.hook_in" or "model.layers.3.mlp.output"."""
    stated, rest = split_layer(name)
    if stated not in (None, layer):
        raise ConnectomeError(f"its hook {name} is in layer {stated}")
    if rest in _NAMED:
        return _NAMED[rest]
    if "hook_" in rest or not name:
        raise ConnectomeError(f"its hook {name} is not one of: {', '.join(_NAMED)}")
    module, _, side = rest.rpartition(".")
    return Site(module, side) if side in ("input", "output") else Site(rest, "output")  # type: ignore[arg-type]


def kind_at(reads: Site, writes: Site) -> Kind:
    """Of a dictionary that writes to its own layer only."""
    if reads != writes:
        if LAYER in (reads.module, writes.module):
            raise ConnectomeError("its hooks are not around an MLP")
        return "transcoder"
    if reads.module == LAYER:
        return "residual_pre_autoencoder" if reads == STREAM_BEFORE else "residual_autoencoder"
    if reads.side != "output":
        raise ConnectomeError(NO_SUCH_AUTOENCODER)
    return "mlp_autoencoder"
