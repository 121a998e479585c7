"""The kinds of dictionary, and the ways to read one whose files leave a doubt."""

from typing import Literal

Kind = Literal[
    "transcoder", "cross_layer_transcoder", "residual_autoencoder", "residual_pre_autoencoder", "mlp_autoencoder"
]
"""A residual autoencoder reads the stream that leaves its layer, and a residual_pre one the stream that enters it."""
RESIDUAL_KINDS: tuple[Kind, ...] = ("residual_autoencoder", "residual_pre_autoencoder")

Reading = Literal["as_stated", "mlp_autoencoder", "residual_autoencoder", "after_gain", "centred"]
READINGS: dict[Reading, str] = {
    "as_stated": "as its files state",
    "mlp_autoencoder": "as autoencoders of the MLP's output",
    "residual_autoencoder": "as autoencoders of the residual stream",
    "after_gain": "with ln2.hook_normalized after the norm's gain and bias",
    "centred": "on a residual stream that is centred, as TransformerLens centres it",
}


def kind_under(reading: Reading | None, stated: Kind) -> Kind:
    return reading if reading == "mlp_autoencoder" or reading == "residual_autoencoder" else stated
