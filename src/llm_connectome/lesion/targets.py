"""A lesion of the user's own: a supernode, or a list of features."""

import re
from typing import NamedTuple

import numpy as np

from llm_connectome.errors import ConnectomeError
from llm_connectome.lesion.forward import Lesion
from llm_connectome.schema.features import Features, Scope, feature_indices, feature_keys, supernode_key
from llm_connectome.schema.settings import STUDIES, LesionSettings, checked_layers
from llm_connectome.store.files import value_hash
from llm_connectome.store.run import RunFolder


class Target(NamedTuple):
    name: str
    features: Lesion


class OwnLesion(NamedTuple):
    """As the user gave it."""

    features: Features | None = None
    supernode: tuple[int, int] | str | None = None
    name: str | None = None


def chosen_target(run: RunFolder, scope: Scope, own: OwnLesion, settings: LesionSettings) -> Target | None:
    """None where the user chose nothing."""
    features, supernode, name = own
    if features is not None and supernode is not None:
        raise ConnectomeError("Lesion either features or a supernode.")
    one_layer = settings.layers[0] if features is not None and settings.layers and len(settings.layers) == 1 else None
    if (features is not None or supernode is not None) and (settings.only or (settings.layers and one_layer is None)):
        raise ConnectomeError("--layers and --only choose among the studies, not among your own features.")
    if supernode is not None:
        layer, index = supernode_key(supernode, scope)
        checked_layers(run.name, run.manifest.layers, [layer])
        if not 0 <= index < run.layer(layer).supernodes:
            raise ConnectomeError(f"Layer {layer} of run {run.name} has no supernode {index}.")
        target = Target(f"supernode_{layer}_{index}", {layer: np.flatnonzero(run.membership(layer) == index)})
    elif features is not None:
        if one_layer is None:
            keys = sorted(set(feature_keys(features, scope)))
        else:
            keys = [(one_layer, index) for index in sorted(set(feature_indices(features, scope, one_layer) or ()))]
        target = Target(f"features_{value_hash(keys)[:8]}", _kept(run, keys))
    elif name is not None:
        raise ConnectomeError("A name is for a lesion of features or of a supernode.")
    else:
        return None
    if name is not None and (name in STUDIES or not re.fullmatch("[a-z0-9][a-z0-9_-]{0,39}", name)):
        raise ConnectomeError(
            f"{name[:60]!r} cannot name a lesion. Use up to 40 small letters, digits, '_' or '-', "
            f"and none of: {', '.join(STUDIES)}."
        )
    return target._replace(name=name or target.name)


def _kept(run: RunFolder, keys: list[tuple[int, int]]) -> Lesion:
    if not keys:
        raise ConnectomeError("The list of features is empty.")
    lesion = {}
    for layer in checked_layers(run.name, run.manifest.layers, (layer for layer, _ in keys)):
        indices = [index for own, index in keys if own == layer]
        if absent := set(indices) - set(run.table(layer, "features", ["index"])["index"].to_pylist()):
            raise ConnectomeError(f"Layer {layer} of run {run.name} keeps no feature {min(absent)}.")
        lesion[layer] = np.array(indices)
    return lesion
