"""Results of analyses and lesions in a run folder.

Each records the facts of the run that it was computed from, and counts for as long as those are the same.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.comparison import COMPARISON
from llm_connectome.schema.manifest import StoredFile
from llm_connectome.schema.networks import COACTIVATION, DRIVES, Network
from llm_connectome.schema.results import (
    LESION,
    NO_OMEGA,
    NULL_SHUFFLES,
    OMEGA_MIN_DEGREE,
    Measured,
    Null,
    StoredResult,
)
from llm_connectome.schema.scoreboard import BY_LAYER
from llm_connectome.schema.settings import STUDIES
from llm_connectome.store.paths import ResultKey, projection_summary_path
from llm_connectome.store.run import RunFolder

EDGE_ENDS = ["source", "target", "target_layer"]


def is_true_of(run: RunFolder, entry: StoredFile) -> bool:
    return bool(entry.made_from) and entry.inputs == run.key_of(entry.made_from)


def holds(run: RunFolder, path: str) -> bool:
    """Whether the result is there, undamaged, and true of the run as it is now."""
    return path in run.files and is_true_of(run, run.files[path]) and run.is_whole(path)


def held_results(run: RunFolder) -> list[str]:
    return [path for path in sorted(run.files) if ResultKey.at(path) and holds(run, path)]


def study_of(path: str) -> object:
    """Equal for the files that replace each other as a whole. A user's own lesion has one name in all layers."""
    if (key := ResultKey.at(path)) and key.network.startswith(COMPARISON):
        return key.network
    if key and key.network.startswith(LESION):
        return key[:2] if key.network.removeprefix(LESION) in STUDIES else key.network
    return path


@contextmanager
def _writing(
    run: RunFolder, key: ResultKey, suffix: str, lesioned: Iterable[int] = (), more: Iterable[str] = ()
) -> Iterator[Path]:
    made_from, path = [*key.made_from(lesioned), *more], key.path(suffix)
    with run.writing(path, run.key_of(made_from)) as file:
        yield file
    run.files[path] = run.files[path].model_copy(update={"made_from": made_from, "written": datetime.now(UTC)})


def write_result(run: RunFolder, result: StoredResult, lesioned: Iterable[int] = ()) -> None:
    """`lesioned` are the layers that a lesion study runs."""
    key = ResultKey(result.layer, result.network, result.method)
    with _writing(run, key, "json", lesioned) as file:
        file.write_text(result.model_dump_json(indent=1), encoding="utf-8")
    run.save()


def write_frames(run: RunFolder, frames: Mapping[ResultKey, pd.DataFrame], made_from: list[str]) -> None:
    """Tables that count together. `made_from` adds to the facts of their keys."""
    for key, frame in frames.items():
        with _writing(run, key, "parquet", run.manifest.layers, made_from) as file:
            frame.to_parquet(file, index=False)
    run.save()


def remove_results(run: RunFolder, paths: Iterable[str]) -> None:
    removed = [path for path in list(paths) if run.files.pop(path, None)]
    if removed:
        run.save()
    for path in removed:
        (run.path / path).unlink(missing_ok=True)


def remove_namesakes(run: RunFolder, key: ResultKey) -> None:
    """Those of a user's lesion that start in another layer."""
    same = (path for path in run.files if study_of(path) == study_of(key.path()))
    remove_results(run, (path for path in same if (other := ResultKey.at(path)) and other.layer != key.layer))


def find_result(run: RunFolder, key: ResultKey) -> StoredResult | None:
    return run.record(key.path(), StoredResult) if holds(run, key.path()) else None


def _effects_key(network: Network, layer: int) -> ResultKey:
    return ResultKey(layer, f"{LESION}{network.study}", "edges")


def effects_path(network: Network, layer: int) -> str:
    return _effects_key(network, layer).path("parquet")


def write_effects(
    run: RunFolder, network: Network, layer: int, edges: pd.DataFrame, lesioned: Iterable[int] = ()
) -> None:
    """They count from the next `write_result`."""
    assert network.measured
    with _writing(run, _effects_key(network, layer), "parquet", lesioned) as file:
        edges[[*EDGE_ENDS, network.measured.name]].to_parquet(file, index=False)


def has_effects(run: RunFolder, network: Network, layer: int) -> bool:
    return holds(run, effects_path(network, layer))


def write_changes(run: RunFolder, key: ResultKey, changes: pd.DataFrame, lesioned: Iterable[int]) -> None:
    """The predictions that a user's lesion changed most. They count from the next `write_result`."""
    with _writing(run, key, "parquet", lesioned) as file:
        changes.to_parquet(file, index=False)


def read_changes(run: RunFolder, name: str) -> pd.DataFrame:
    for layer in run.manifest.layers:
        if holds(run, path := ResultKey(layer, LESION + name, "lesion").path("parquet")):
            return pd.read_parquet(run.reading(path))
    raise ConnectomeError(f"Run {run.name} has no lesion of features or of a supernode named {name!r}.")


def _trials_key(layer: int) -> ResultKey:
    return ResultKey(layer, LESION + BY_LAYER, "trials")


def write_trials(run: RunFolder, layer: int, trials: pd.DataFrame, lesioned: Iterable[int]) -> None:
    """What a layer's scoreboard is computed from. It counts from the next `write_result`."""
    with _writing(run, _trials_key(layer), "parquet", lesioned) as file:
        trials.to_parquet(file, index=False)


def trials_paths(run: RunFolder) -> dict[int, str]:
    """Of the layers that have a scoreboard."""
    paths = {layer: _trials_key(layer).path("parquet") for layer in run.manifest.layers}
    return {layer: path for layer, path in paths.items() if holds(run, path)}


def read_effects(run: RunFolder, network: Network, layer: int) -> pd.DataFrame:
    """The ends of the edges out of a layer that a lesion measured, and what it measured."""
    assert network.measured
    types = dict.fromkeys(EDGE_ENDS, "int64") | {network.measured.name: "float64"}
    if not has_effects(run, network, layer):
        return pd.DataFrame(columns=list(types)).astype(types)
    edges = pd.read_parquet(run.reading(effects_path(network, layer)))
    return (edges if network.step is None else edges.assign(target_layer=layer + network.step))[list(types)]


def _summary_metrics(run: RunFolder, layer: int) -> Measured:
    shown = {"l0", "fvu", "reliability", "features", "largest_component", "supernodes", "compression", "communities"}
    result = Measured().put(**run.layer(layer).model_dump(include=shown))
    result.put("The target hardly varies on those tokens.", **dict(run.fit(layer) or {}))
    if onward := run.transition(layer):
        result.put(concentration_80=onward.concentration_80, negative_share=onward.negative_share)
        if onward.concentration_80_null is not None:
            mean, sd = onward.concentration_80_null, onward.concentration_80_null_sd
            z = (result["concentration_80"] - mean) / sd if sd else None
            result.nulls["shuffled"] = {"concentration_80": Null(mean=mean, sd=sd, z=z, count=NULL_SHUFFLES)}
    return result


def all_results(run: RunFolder) -> dict[tuple[int, str], Measured]:
    """Every figure of a run by layer and network: what ingest measured, merged with each method's results.

    The database, the report and export all take their figures from here.
    """
    merged = {(layer, COACTIVATION.name): _summary_metrics(run, layer) for layer in run.manifest.layers}
    for layer in run.manifest.layers:
        if projection_summary_path(layer) in run.files:
            merged[layer, DRIVES.name] = run.record(projection_summary_path(layer), Measured)
    for stored in (run.record(path, StoredResult) for path in held_results(run) if path.endswith(".json")):
        found = merged.setdefault((stored.layer, stored.network), Measured()).merge(stored.result)
        if 0 < (stored.result.values.get("mean_degree") or 0) < OMEGA_MIN_DEGREE and "omega" in found.values:
            found.put(NO_OMEGA, omega=None)  # Format 1 stored a value down to a mean degree of 2.
            for nulls in found.nulls.values():
                nulls.pop("omega", None)
    return {key: merged[key].with_intervals() for key in sorted(merged)}
