"""What a user asks to set. Reading it imports no torch, so that a mistake shows at once."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.features import Scope, feature_keys
from llm_connectome.schema.settings import checked_layers
from llm_connectome.store.run import RunFolder

Settings = Mapping[Any, float] | Iterable[str] | str
"""Values by a feature's or a group's id, or texts such as "3/17=0". "s3/2" is a supernode, and "@5" one position."""
_FORMS = "Write LAYER/INDEX=VALUE, such as 3/17=0, with s3/2 for a supernode and 3/17@5 for one position"


class Change(NamedTuple):
    layer: int
    features: Array
    position: int | None
    """None for every token, those that the model goes on to write included."""
    value: float


def changes_of(run: RunFolder, scope: Scope, settings: Settings) -> list[Change]:
    if isinstance(settings, Mapping):
        pairs = list(settings.items())
    else:
        texts = [settings] if isinstance(settings, str) else list(settings)
        pairs = [part.partition("=")[::2] for text in texts for part in re.split(r",(?=\s*s?\d+\s*/)", str(text))]
    return [_change(run, scope, *pair) for pair in pairs]


def _change(run: RunFolder, scope: Scope, key: Any, value: Any) -> Change:
    text = key if isinstance(key, str) else "{}/{}".format(*feature_keys([key], scope)[0])
    match = re.fullmatch(r"\s*(s?)([0-9]{1,4})\s*/\s*([0-9]{1,9})\s*(?:@\s*([0-9]{1,4})\s*)?", text)
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not match or not abs(number) < 1e30:
        raise ConnectomeError(f"{_FORMS}, and not {f'{text}={value}'[:60]!r}.")
    (layer,), index = checked_layers(run.name, run.manifest.layers, [int(match[2])]), int(match[3])
    if index >= (run.layer(layer).supernodes if match[1] else run.layer(layer).width):
        raise ConnectomeError(
            f"Layer {layer} of run {run.name} has no {'supernode' if match[1] else 'feature'} {index}."
        )
    features = np.flatnonzero(run.membership(layer) == index) if match[1] else np.array([index])
    return Change(layer, features, int(match[4]) if match[4] else None, number)
