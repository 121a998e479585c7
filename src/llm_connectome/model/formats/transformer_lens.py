"""What SAELens and circuit-tracer take from TransformerLens: its names of models, and the doubts of its hooks."""

import re
from collections.abc import Mapping
from typing import Any

from llm_connectome.model.sites import NORMALIZED, Site
from llm_connectome.schema.dictionaries import Reading

_HUB_IDS = {
    r"^gpt2(-small)?$": "openai-community/gpt2",
    r"^(?=gpt2-)": "openai-community/",
    r"^(?=pythia-)": "EleutherAI/",
    r"^(?=gemma-)": "google/",
    r"gemma-v3": "gemma-3",
    r"(?<=gemma-3-270m)-pt$": "",  # Gemma Scope 2 names it so, and the hub does not.
}


def hub_id(name: object) -> str | None:
    if not name or not isinstance(name, str):
        return None
    for pattern, replacement in _HUB_IDS.items():
        name = re.sub(pattern, replacement, name)
    return name


def readings(reads: Site, is_autoencoder: bool, loaded_with: Mapping[str, Any] | None) -> tuple[Reading, ...]:
    """`loaded_with` has the options that TransformerLens loaded the model with, where the files record them.

    It can centre a LayerNorm model's residual stream. And its version 2 puts ln2.hook_normalized after a LayerNorm's
    gain unless that is folded away, where 3.2 and later put it before.
    """
    if is_autoencoder:
        if loaded_with is None:
            return "as_stated", "centred"
        return ("centred",) if loaded_with.get("center_writing_weights") else ("as_stated",)
    return (
        ("after_gain", "as_stated")
        if reads == NORMALIZED and not (loaded_with or {}).get("fold_ln")
        else ("as_stated",)
    )
