"""What a run's folder holds. None of it needs the model or a database."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from llm_connectome.errors import ConnectomeError, not_compared
from llm_connectome.files import export as exporting
from llm_connectome.graphdb.inventory import scope_of
from llm_connectome.matrices.evidence import Evidence, edge_evidence
from llm_connectome.schema.dictionaries import Kind
from llm_connectome.schema.features import Features, feature_indices
from llm_connectome.schema.manifest import CorpusUse, NamesARun
from llm_connectome.schema.networks import DRIVES, NETWORKS, RELAYS, VIRTUAL, network_named
from llm_connectome.schema.results import Measured, lesion_figures
from llm_connectome.schema.scoreboard import scoreboard_rows, scoreboard_table
from llm_connectome.schema.settings import AnalysisSettings, RunSettings, checked_layers, validated
from llm_connectome.store.comparisons import compared_with, other_graph, read_comparison
from llm_connectome.store.home import Home
from llm_connectome.store.results import all_results, read_changes
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_matrix
from llm_connectome.store.tokens import Part, token_table

if TYPE_CHECKING:
    from llm_connectome.compare.result import Comparison

PathLike = str | Path


class RunData(NamesARun):
    def __init__(self, name: str, home: Home) -> None:
        self.name, self._home = name, home

    def __repr__(self) -> str:
        manifest = self._folder().manifest
        return (
            f"<Run {self.name}: {manifest.settings.model}, {len(manifest.layers)} layers, {manifest.tokens:,} tokens>"
        )

    def _folder(self) -> RunFolder:
        """Read anew for each call, since another command may have changed the run."""
        return self._home.open(self.name).require_computed()

    @property
    def path(self) -> Path:
        return self._home.folder(self.name)

    @property
    def layers(self) -> list[int]:
        return list(self._folder().manifest.layers)

    @property
    def token_count(self) -> int:
        return self._folder().manifest.tokens

    @property
    def corpus_use(self) -> CorpusUse | None:
        """How much of its corpus it saw. None for a run of format 1."""
        return self._folder().manifest.corpus_use

    @property
    def settings(self) -> RunSettings:
        return self._folder().manifest.settings

    @property
    def kind(self) -> Kind:
        """Of its dictionary."""
        return self._folder().manifest.kind

    @property
    def dictionary(self) -> str:
        """A fingerprint of its dictionary. Where two runs share it, a feature index means the same in both."""
        return self._folder().manifest.dictionary

    def export(
        self, output: PathLike, *, format: str | None = None, table: str | None = None, layers: Any = None
    ) -> Path:
        """Write a .parquet, .csv or .graphml file, or a new folder with every table. Nothing is overwritten."""
        folder, path = self._folder(), Path(output).expanduser().absolute()
        exporting.export(folder, path, format and format.lower(), table and table.lower(), self._layers(layers))
        return path

    def changed_predictions(self, name: str) -> pd.DataFrame:
        """Where the features of your lesion `name` fire: the tokens whose probability it moved most."""
        return read_changes(self._folder(), name)

    def comparison(self, other: RunData | str) -> "Comparison":
        """One that `compare` has stored."""
        from llm_connectome.compare.result import Comparison

        folder, theirs = self._folder(), self._home.open(str(other))
        if theirs.name not in compared_with(folder) or not theirs.has_graph(other_graph(folder, theirs.name)):
            raise not_compared(self.name, theirs.name)
        return Comparison(read_comparison(folder, theirs.name), folder, theirs)

    def _layers(self, wanted: Any) -> list[int]:
        return checked_layers(self.name, self.layers, validated(AnalysisSettings, {"layers": wanted}).layers)

    def summary(self) -> pd.DataFrame:
        """A row a layer, with how far it can be trusted and the size of its graph."""
        folder, shown = self._folder(), ["l0", "fvu", "reliability", "features", "edges", "supernodes"]
        onward = [network for network in (VIRTUAL, DRIVES, RELAYS) if network in folder.networks]
        rows = [
            {"layer": layer, **folder.layer(layer).model_dump(include=set(shown))}
            | {network.table: len(folder.edges(network, layer)) for network in onward}
            for layer in folder.manifest.layers
        ]
        return pd.DataFrame(rows, columns=["layer", *shown, *(network.table for network in onward)])

    def table(self, name: str, layers: Any = None) -> pd.DataFrame:
        """One of the tables of `export`, such as "features" or "feeds". It needs no database."""
        folder = self._folder()
        for network in (network for network in NETWORKS.values() if network.table == name):
            folder.require(network)
        if name not in (names := exporting.table_names(folder)):
            raise ConnectomeError(f"Run {self.name} has no table {name!r}; it has: {', '.join(names)}.")
        return pa.concat_tables(exporting.parts_of(folder, name, self._layers(layers))).to_pandas()

    def metrics(self) -> pd.DataFrame:
        """Every stored figure: layer, network, name and value, with a row for each kind of null that it has."""
        return self.table(exporting.METRICS)

    def results(self) -> dict[tuple[int, str], Measured]:
        """The same by layer and network, with their curves."""
        return all_results(self._folder())

    def activations(self, layer: int, features: Features | None = None, *, held_out: bool = False) -> sparse.csr_array:
        """Tokens × features. Rows are those of `tokens`. Columns are feature indices, or `features` in order."""
        folder = self._folder()
        columns = feature_indices(features, scope := scope_of(folder, self._home), layer)
        return read_matrix(
            folder, _part(held_out), layer, scope.width(layer), None if columns is None else np.array(columns, int)
        )

    def evidence(
        self, layer: int, index: int, to_layer: int, to_index: int, *, network: str = "drives", limit: int | None = 10
    ) -> pd.DataFrame:
        """The places in the ingested text where an edge carries most, with both features' activations on each token."""
        ends = (self._layers([int(layer)])[0], int(index)), (int(to_layer), int(to_index))
        rows = edge_evidence(self._folder(), network_named(network), *ends, limit or self.token_count)
        return pd.DataFrame(rows, columns=Evidence._fields)

    def scoreboard(self) -> pd.DataFrame:
        """How well lesions confirm each network. A missing `layer` or `distance` stands for all."""
        return scoreboard_table(scoreboard_rows(lesion_figures(self.results()), self.name))

    def tokens(self, *, held_out: bool = False) -> pd.DataFrame:
        """A row for each row of `activations`: its document's number, its position there, its id and its text."""
        return token_table(self._folder(), _part(held_out))


def _part(held_out: bool) -> Part:
    return "held_out" if held_out else "ingested"
