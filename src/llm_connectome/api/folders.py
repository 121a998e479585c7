"""What the API reads from a run's folder, because the database does not hold it or is slow to give it."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from llm_connectome.api.context import Request
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.networks import Network
from llm_connectome.schema.tables import BY_TOKEN
from llm_connectome.store.home import Home
from llm_connectome.store.run import RunFolder


@lru_cache(8)
def _folder(home: Path, name: str, graph_hash: str) -> RunFolder:
    """Kept, so that each file's checksum is read once. A miss raises, so that it is not kept."""
    if (folder := Home(home).find(name)) is None or not folder.has_graph(graph_hash):
        raise LookupError
    return folder


def folder_of(request: Request, run: str) -> RunFolder | None:
    """None where this home lacks the very run that the database has."""
    try:
        return _folder(request.home, run, request.run(run)["graph_hash"])
    except LookupError:
        return None


def stored_edges(request: Request, run: str, network: Network, layer: int) -> pd.DataFrame | None:
    """Those out of a layer. None where only the database can give them."""
    if folder := folder_of(request, run):
        with suppress(ConnectomeError, OSError):  # The folder is damaged, or has just been replaced.
            return folder.edges(network, layer).to_pandas()
    return None


@lru_cache(32)
def _examples(folder: RunFolder, layer: int) -> pa.Table:
    return folder.table(layer, "examples", ["feature", *BY_TOKEN]).combine_chunks()


def by_token(request: Request, example: Row) -> Row:
    """Nothing without the folder, or for a run of format 1."""
    if example.get("number") is None or not (folder := folder_of(request, example["run"])):
        return {}
    table = _examples(folder, example["layer"])
    row = int(np.searchsorted(table["feature"].chunk(0).to_numpy(), example["feature"])) + example["number"]
    return dict(table.slice(row, 1).to_pylist()[0])
