"""Graph files as their authors publish them: edge lists, square matrices, and the formats of graph libraries."""

from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import igraph as ig
import numpy as np
import pandas as pd
import pyarrow as pa

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.graphs.edges import Choice, Edges, too_large
from llm_connectome.files.graphs.formats import read_format


class EdgeList(NamedTuple):
    graph: ig.Graph
    """Simple and undirected. Its nodes are in the order of their names, whatever the order of the rows."""
    dropped: dict[str, int]


def read_edges(
    file: str | Path,
    density: float | None = None,
    encoding: str = "utf-8",
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | None = None,
    table: str | None = None,
) -> EdgeList:
    """Read a graph file. `density` keeps that share of all pairs, those of largest |weight|.

    `source`, `target` and `weight` choose columns, by name or by number from 1, and weight="none" takes none.
    `table` chooses a sheet or a variable. `graph["columns"]` says which columns were used.
    """
    file = Path(file).expanduser()
    if not file.is_file():
        raise ConnectomeError(f"There is no file {file}.")
    source, target, weight = (None if column is None else str(column) for column in (source, target, weight))
    choice = Choice(source, target, weight, table, encoding)
    try:
        read = read_format(file, choice)
        pa.default_memory_pool().release_unused()  # What the cells took, which NumPy and igraph could not reuse.
        return _simplified(file, read, density)
    except MemoryError:
        raise too_large(file, "It does not fit in this machine's memory.") from None


def _simplified(file: Path, read: Edges, density: float | None) -> EdgeList:
    say(f"{file.name}: {read.description}")
    if density and read.weight is None:
        raise ConnectomeError(
            f"--density keeps the heaviest edges, and {file} has no weights. Name them with --weight."
        )
    weight = np.broadcast_to(1.0, len(read.source)) if read.weight is None else read.weight
    missing, loops = ~np.isfinite(weight), read.source == read.target
    names, number = _nodes_in_order(read, missing & ~loops, ~missing & ~loops)
    absent = ~loops & (weight == 0)
    dropped = {"self_loops": int((loops & ~missing).sum()), "zero_weights": int(absent.sum())}
    dropped |= {"missing_weights": int(missing.sum())} if missing.any() else {}
    kept, nodes = ~loops & ~absent & ~missing, len(names)
    if len(kept) and not kept.any():
        counts = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in dropped.items() if count)
        raise ConnectomeError(
            f"{file} has no edges, only {counts}. Choose columns with --source, --target and --weight."
        )
    pair, weight = number[read.source[kept]] * nodes + number[read.target[kept]], weight[kept]
    if read.summed:
        pair, weight = _merged(pair, weight, np.add)
    pair, weight = _merged(np.minimum(pair, pair % nodes * nodes + pair // nodes), np.abs(weight), np.maximum)
    dropped["duplicates"] = len(kept) - len(pair) - sum(dropped.values())
    pairs = nodes * (nodes - 1) // 2
    if density:
        if (count := round(density * pairs)) > len(pair):
            say(f"Density {density:g} would keep {count:,} edges, and there are only {len(pair):,}.")
        dropped["below_density"] = max(0, len(pair) - count)
        pair = np.sort(pair[np.argsort(-weight, kind="stable")[:count]])
    elif read.weight is not None and len(pair) > 0.9 * pairs > 10:
        say("Nearly every pair has a weight, and the methods ignore weights. --density keeps the heaviest edges.")
    graph = ig.Graph(nodes, map(divmod, pair.data, repeat(nodes)))  # A list of them would be ten times the size.
    graph.vs["name"], graph["columns"] = names, read.columns
    return EdgeList(graph, dropped)


def _merged(pair: np.ndarray, weight: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, np.ndarray]:
    """Each pair once, in ascending order."""
    pair = pair[order := np.argsort(pair, kind="stable")]
    starts = np.flatnonzero(np.diff(pair, prepend=-1))
    return pair[starts], how.reduceat(weight[order], starts)


def _nodes_in_order(read: Edges, missing: np.ndarray, known: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The names that stay, and each node's new number. A node that has only missing weights was not measured."""
    names = read.names
    has_missing, has_known = (
        np.isin(np.arange(len(names)), [read.source[rows], read.target[rows]]) for rows in (missing, known)
    )
    order = np.flatnonzero(has_known | ~has_missing | read.lists_nodes).tolist()
    order.sort(
        key=lambda n: (0, int(names[n]), names[n]) if names[n].isdecimal() and len(names[n]) < 99 else (1, 0, names[n])
    )
    folded = pd.Series(names, dtype="str").str.normalize("NFKC").str.casefold()
    if folded.duplicated().any():
        example = folded[folded.duplicated()].iloc[0]
        say(f"Some names differ only in case or letter width, such as {example!r}. They are taken as different nodes.")
    number = np.zeros(len(names), np.int64)
    number[order] = np.arange(len(order))
    return [names[node] for node in order], number
