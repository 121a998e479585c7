"""Comparisons in a run folder. Each of the two runs keeps both sides, so either folder alone has all of it."""

from typing import NamedTuple

import pandas as pd

from llm_connectome.schema.comparison import COMPARISON, Side
from llm_connectome.store.files import value_hash
from llm_connectome.store.paths import ResultKey
from llm_connectome.store.results import holds, write_frames
from llm_connectome.store.run import MANIFEST, RunFolder


class StoredComparison(NamedTuple):
    basis: str
    """How features were matched, in words."""
    own: Side
    theirs: Side


def _key(run: RunFolder, other: str, table: str) -> ResultKey:
    return ResultKey(run.manifest.layers[0], COMPARISON + other, table)


def write_comparison(run: RunFolder, other: RunFolder, basis: str, own: Side, theirs: Side) -> None:
    frames = {
        table: pd.concat([mine.assign(is_own=True), others.assign(is_own=False)], ignore_index=True)
        for table, mine, others in zip(Side._fields, own, theirs, strict=True)
    }
    frames["about"] = pd.DataFrame({"other_graph": [other.graph_hash()], "basis": basis})
    write_frames(run, {_key(run, other.name, table): frame for table, frame in frames.items()}, run.graph_paths())


def compared_with(run: RunFolder) -> list[str]:
    """The names of the runs that it holds a comparison with."""
    networks = (key.network for path in run.files if (key := ResultKey.at(path)))
    names = sorted({network.removeprefix(COMPARISON) for network in networks if network.startswith(COMPARISON)})
    tables = *Side._fields, "about"
    return [name for name in names if all(holds(run, _key(run, name, table).path("parquet")) for table in tables)]


def _frame(run: RunFolder, other: str, table: str) -> pd.DataFrame:
    return pd.read_parquet(run.reading(_key(run, other, table).path("parquet")))


def other_graph(run: RunFolder, other: str) -> str:
    """Its graph hash. A run of that name with another graph is not the one that was compared."""
    return str(_frame(run, other, "about")["other_graph"][0])


def read_comparison(run: RunFolder, other: str) -> StoredComparison:
    frames = [_frame(run, other, table) for table in Side._fields]
    own, theirs = (
        Side(*(frame[frame["is_own"] == side].drop(columns="is_own").reset_index(drop=True) for frame in frames))
        for side in (True, False)
    )
    return StoredComparison(_frame(run, other, "about")["basis"][0], own, theirs)


def comparison_hash(found: StoredComparison) -> str:
    """The same from either run's side."""
    sides = (value_hash([int(pd.util.hash_pandas_object(t).sum()) for t in side]) for side in (found.own, found.theirs))
    return value_hash(found.basis, sorted(sides))


def still_compared_with(run: RunFolder) -> list[str]:
    """As `compared_with`, without the runs beside this one that have been replaced since."""
    found = []
    for name in compared_with(run):
        beside = run.path.parent / name
        if not (beside / MANIFEST).exists() or RunFolder.open(beside).has_graph(other_graph(run, name)):
            found.append(name)
    return found
