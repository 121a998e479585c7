"""Presets: TOML files whose keys are the options of `connectome ingest`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.settings import by_first_names

_FOLDER = Path(__file__).parent
# Settings that describe another one, and so do not carry over when that is overridden.
_DEPENDENT = {
    "transcoders": ("variant",),
    "corpus": ("corpus_config", "split", "column"),
    "examples_corpus": ("examples_config", "examples_split", "examples_column"),
}
_ORDER = ("in_order", "shuffle")
_PATHS = ("model", "transcoders", "corpus", "examples_corpus")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def with_preset(preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a built-in preset or of a file, overridden by those `given`."""
    file = _FOLDER / f"{preset}.toml" if preset in preset_names() else Path(preset).expanduser()
    if not file.is_file():
        raise ConnectomeError(
            f"There is no preset {preset}. Name a .toml file, or one of: {', '.join(preset_names())}."
        )
    try:
        settings = {key.replace("-", "_"): value for key, value in tomllib.loads(file.read_text("utf-8-sig")).items()}
    except ValueError as error:
        raise ConnectomeError(f'{file} is not TOML in UTF-8: {error}. A line reads: model = "gpt2"') from None
    settings, given = by_first_names(settings), by_first_names(given)
    for key in _PATHS:  # A relative path starts from the preset's own folder.
        if isinstance(spec := settings.get(key), str) and (
            "*" in spec or (file.parent / Path(spec).expanduser()).exists()
        ):
            settings[key] = str(file.parent / Path(spec).expanduser())
    if given.keys() & set(_ORDER):
        settings = {name: value for name, value in settings.items() if name not in _ORDER}
    for key, dependent in _DEPENDENT.items():
        if given.get(key, settings.get(key)) != settings.get(key):
            settings = {name: value for name, value in settings.items() if name not in dependent}
    return settings | dict(given)
