"""Where a run folder keeps its tables and results, and what each result is computed from."""

from collections.abc import Iterable
from typing import NamedTuple

from llm_connectome.schema.comparison import COMPARISON
from llm_connectome.schema.networks import COACTIVATION, NETWORKS, VIRTUAL, networks_of
from llm_connectome.schema.results import LESION
from llm_connectome.schema.scoreboard import SCORED
from llm_connectome.schema.settings import GRAPH_METHODS

RESULTS = "results"


def table_path(layer: int, table: str) -> str:
    return f"tables/layer-{layer:02}/{table}.parquet"


def layer_summary_path(layer: int) -> str:
    return f"tables/layer-{layer:02}/layer.json"


def transition_summary_path(layer: int) -> str:
    return f"tables/layer-{layer:02}/transition.json"


def fit_summary_path(layer: int) -> str:
    return f"tables/layer-{layer:02}/fit.json"


def projection_summary_path(layer: int) -> str:
    return f"tables/layer-{layer:02}/projection.json"


class ResultKey(NamedTuple):
    layer: int
    network: str
    """A declared network, a variation of one such as "decoder_half", or a lesion study."""
    method: str

    @staticmethod
    def at(path: str) -> ResultKey | None:
        match path.split("/"):
            case [folder, layer, network, name] if folder == RESULTS and layer.removeprefix("layer-").isdecimal():
                return ResultKey(int(layer.removeprefix("layer-")), network, name.partition(".")[0])
        return None

    def path(self, suffix: str = "json") -> str:
        return f"{RESULTS}/layer-{self.layer:02}/{self.network}/{self.method}.{suffix}"

    def made_from(self, lesioned: Iterable[int] = ()) -> list[str]:
        """The facts of a run that the result depends on. `lesioned` are the layers that a study covers."""
        layer, name = self.layer, self.network
        if name in NETWORKS and self.method in GRAPH_METHODS:
            return [table_path(layer, NETWORKS[name].table)]
        if name.startswith(COMPARISON):
            return _activations(lesioned)
        if self.method == "spectrum":
            return _activations([layer])
        if name == f"{LESION}hubs":
            return [*_activations([layer]), table_path(layer, COACTIVATION.table)]
        if name.startswith(f"{LESION}edges") and self.method != "lesion":
            scored = (table_path(n, network.table) for n in lesioned for network in SCORED)
            return [*_activations(lesioned), *scored]
        pair = layer, layer + 1
        if name == f"{LESION}effects":
            return [*_activations(pair), table_path(layer, VIRTUAL.table)]
        if name == f"{LESION}coupling" or self.method == "coupling":
            return [*_activations(pair), table_path(layer, VIRTUAL.table), *(table_path(n, "features") for n in pair)]
        if name.startswith(LESION):  # One that is named after a supernode holds only while that is the same.
            return _activations(lesioned) + [table_path(layer, "features")] * name.startswith(f"{LESION}supernode_")
        varied = next((network for network in networks_of("Feature") if name.startswith(network.name)), COACTIVATION)
        facts = [*_activations(pair if varied.directed else [layer]), "settings:measure", "settings:virtual_weights"]
        return facts + [table_path(layer, varied.table)] * ("_density_" not in name)


def _activations(layers: Iterable[int]) -> list[str]:
    """By what decides them, since a folder may travel without their files."""
    return ["inputs:model", "inputs:corpus", "settings:dtype", *(f"transcoder:{layer}" for layer in layers)]
