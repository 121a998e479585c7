"""The tables of a layer. Those of nodes and edges also give the properties in Neo4j."""

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from llm_connectome.schema.networks import NETWORKS, Network

_INT, _FLOAT, _TEXT = pa.int64(), pa.float64(), pa.string()
_TEXTS = pa.list_(_TEXT)
_OUTPUT = {"promotes": _TEXTS, "suppresses": _TEXTS}

NODE_TABLES: dict[str, pa.Schema] = {
    "features": pa.schema(
        {
            "index": _INT,
            "count": _INT,
            "frequency": _FLOAT,
            "mean_activation": _FLOAT,
            "degree": _INT,
            "label": _TEXT,
            "top_tokens": _TEXTS,
            "community": _INT,
            "participation": _FLOAT,
            "supernode": _INT,
            "hub": pa.bool_(),
            "representative": pa.bool_(),
            "label_coverage": _FLOAT,
            "max_activation": _FLOAT,
            "histogram": pa.list_(_INT),
            **_OUTPUT,
        }
    ),
    "supernodes": pa.schema({"index": _INT, "size": _INT, "label": _TEXT, "top_tokens": _TEXTS, **_OUTPUT}),
    "examples": pa.schema(
        {"feature": _INT, "before": _TEXT, "token": _TEXT, "after": _TEXT, "activation": _FLOAT, "held_out": pa.bool_()}
        | {"quarter": _INT, "number": _INT, "tokens": _TEXTS, "activations": pa.list_(pa.float32()), "position": _INT}
    ),
}
BY_TOKEN = ["tokens", "activations", "position"]
"""The columns of the examples that stay in the run's folder."""

PROFILES = {"features": "feature_profiles", "supernodes": "supernode_profiles"}
"""What describes nodes is in files of its own, row for row, so a better label leaves the results on them valid."""
OUTPUTS = "outputs"
_PARTS: dict[str, pa.Schema] = {
    PROFILES["features"]: pa.schema(
        {"label": _TEXT, "label_coverage": _FLOAT, "max_activation": _FLOAT, "histogram": pa.list_(_INT), **_OUTPUT}
        | {"words": _TEXTS, "word_shares": pa.list_(pa.float32())}
    ),
    PROFILES["supernodes"]: pa.schema({"label": _TEXT, **_OUTPUT}),
    OUTPUTS: pa.schema({"index": _INT, **_OUTPUT} | {f"{name}_by": pa.list_(pa.float32()) for name in _OUTPUT}),
}


def edge_schema(network: Network) -> pa.Schema:
    """A file holds the edges out of one layer. It names the target's layer only where the declaration does not."""
    ends = ["source", "target", *(["target_layer"] if network.step is None else [])]
    values = {column.name: _INT if column.type is int else _FLOAT for column in network.columns}
    return pa.schema(dict.fromkeys(ends, _INT) | values)


def with_layers(edges: pd.DataFrame, network: Network, layer: int) -> pd.DataFrame:
    """A network's table, ending in the `layer` and `target_layer` of each edge."""
    onward = edges["target_layer"] if network.step is None else layer + network.step
    return edges.drop(columns="target_layer", errors="ignore").assign(layer=layer, target_layer=onward)


def table_schemas() -> dict[str, pa.Schema]:
    return NODE_TABLES | _PARTS | {network.table: edge_schema(network) for network in NETWORKS.values()}


class LayerSummary(BaseModel):
    """layer.json, and the properties of a Layer node."""

    index: int
    width: int
    density: float
    l0: float
    fvu: float
    reliability: float | None
    features: int
    """N, the number kept."""
    edges: int
    cutoff: float | None
    """The ranking measure of the weakest co-activation edge."""
    decoder_cutoff: float | None
    random_decoder_cutoff: float
    largest_component: int
    communities: int
    supernodes: int
    compression: float | None
    supernode_route: str


class TransitionSummary(BaseModel):
    """transition.json: from a layer to the next. These too are properties of its Layer node."""

    feeds: int
    negative_share: float | None
    """Of the FEEDS edges, by the sign of `effective`."""
    concentration_80: float | None
    concentration_80_null: float | None
    concentration_80_null_sd: float | None


class FitSummary(BaseModel):
    """fit.json: what FVU alone hides. These too are properties of the Layer node."""

    fvu_typical: float | None
    """Without the 1% of tokens whose target has the largest norm."""
    fvu_without_features: float
    """With the features' contribution replaced by its mean."""
