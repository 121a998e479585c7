"""Manifests of earlier formats, brought up to date before they are validated. No other file has to change.

A step works on plain JSON, and spells out the defaults and formulas of its own formats. It must not use the present
ones, which may have moved on.
"""

from collections.abc import Callable
from typing import Any

from llm_connectome.store.files import value_hash
from llm_connectome.store.paths import ResultKey

Content = dict[str, Any]

_DEFAULTS_1 = {
    "encoding": "utf-8",
    "tokens": 1_000_000,
    "dtype": "float32",
    "seed": 0,
    "measure": "pearson",
    "samples": 4096,
    "virtual_weights": "signed",
    "tau": 5.0,
    "cut": 0.7,
}
_LAYER_FILES = (
    *(f"{table}.parquet" for table in ("features", "supernodes", "examples", "coactivates", "aligns_with")),
    "layer.json",
)
_TRANSITION_FILES = ("feeds.parquet", "couples_to.parquet", "transition.json")


def migrated(content: Content) -> Content:
    while step := _STEPS.get(content["format_version"]):
        step(content)
        content["format_version"] += 1
    return content


def _from_1(content: Content) -> None:
    """Format 1 keyed every result by the whole graph and all settings, and every table by the held-out text too."""
    settings, files = content["settings"], content["files"]
    layers = settings["layers"]
    content["dictionary"] = content["inputs"]["transcoders"]["sha256"][:16]
    _rekey_tables(content)
    paths = [f"tables/layer-{n:02}/{name}" for n in layers for name in _LAYER_FILES]
    paths += [f"tables/layer-{n:02}/{name}" for n in layers if n + 1 in layers for name in _TRANSITION_FILES]
    if all(path in files for path in paths):
        chosen = {name: value for name, value in settings.items() if value != _DEFAULTS_1.get(name)}
        graph_hash = value_hash([files[path]["sha256"] for path in paths], chosen)
        content["former_graph_hashes"] = {graph_hash: value_hash({path: files[path]["sha256"] for path in paths})}
        _rekey_results(content, graph_hash)
    settings["in_order"] = settings["shuffle"] is None  # It read from the start unless told otherwise.
    content["kept_defaults"] = {name: settings[name] for name in ("in_order", "context")}


def _rekey_tables(content: Content) -> None:
    settings, pins = content["settings"], {name: pin["sha256"] for name, pin in content["inputs"].items()}
    rule = {name: settings[name] for name in ("density", "measure", "threshold", "tau", "cut", "seed")}

    def keys(*texts: str) -> list[str]:
        layers = {
            int(n): value_hash(pins["model"], settings["dtype"], int(n), transcoder, 1, texts, rule)
            for n, transcoder in content["transcoder_hashes"].items()
        }
        pairs = (value_hash(layers[n], layers[n + 1], settings["virtual_weights"]) for n in layers if n + 1 in layers)
        return [*layers.values(), *pairs]

    new = dict(zip(keys(pins["corpus"], pins["examples"]), keys(pins["corpus"]), strict=True))
    for path, entry in content["files"].items():
        if path.startswith("tables/") and not path.endswith("/examples.parquet"):
            entry["inputs"] = new.get(entry["inputs"], entry["inputs"])


def _rekey_results(content: Content, graph_hash: str) -> None:
    settings = content["settings"]
    facts = {path: entry["sha256"] for path, entry in content["files"].items()}
    facts |= {f"inputs:{name}": pin["sha256"] for name, pin in content["inputs"].items()}
    facts |= {f"settings:{name}": value for name, value in settings.items()}
    facts |= {f"transcoder:{layer}": value for layer, value in content["transcoder_hashes"].items()}
    # In a run with a threshold, these were multiples of a density that its graph does not have.
    wrong = [f"coactivation_{check}" for check in ("half", "twice", "five_times") if settings["threshold"] is not None]
    for path, entry in content["files"].items():
        if (key := ResultKey.at(path)) and entry["inputs"] == graph_hash and key.network not in wrong:
            entry["made_from"] = key.made_from(layer for layer in settings["layers"] if layer >= key.layer)
            entry["inputs"] = value_hash([facts.get(name) for name in entry["made_from"]])


_STEPS: dict[int, Callable[[Content], None]] = {1: _from_1}
