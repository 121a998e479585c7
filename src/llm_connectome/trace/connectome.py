"""What a run knows of a trace's nodes and edges."""

import numpy as np
import pandas as pd

from llm_connectome.schema.activations import Array
from llm_connectome.schema.networks import DRIVES, RELAYS
from llm_connectome.store.run import RunFolder

UNKEPT = "(not in the run)"


def described(run: RunFolder, nodes: pd.DataFrame, tokens: list[str], predictions: pd.DataFrame) -> pd.DataFrame:
    """With an `id`, a `label`, the `token` at its position, its `supernode` and its `group`."""
    kind, layer, index, at = (
        nodes["kind"],
        nodes["layer"].astype(str),
        nodes["index"].astype(str),
        "@" + nodes["position"].astype(str),
    )
    tables = {n: run.table(n, "features", ["index", "label", "supernode"]).to_pandas() for n in run.manifest.layers}
    known = pd.concat(tables, names=["layer"]).reset_index("layer").assign(kind="feature")
    nodes = nodes.merge(known, "left", ["kind", "layer", "index"]).astype({"supernode": "Int64"})
    token = pd.Series(tokens)[nodes["position"]].reset_index(drop=True)
    ids = {"embedding": "embedding" + at, "error": "error/" + layer + at, "logit": "logit/" + index}
    labels = {"embedding": token, "error": "error", "logit": nodes["index"].map(predictions["token"])}
    nodes = nodes.assign(
        id=(layer + "/" + index + at).case_when([(kind == name, own) for name, own in ids.items()]),
        label=nodes["label"].fillna(UNKEPT).case_when([(kind == name, own) for name, own in labels.items()]),
        token=token,
        probability=nodes["index"].map(predictions["probability"]).where(kind == "logit"),
    )
    nodes["group"] = nodes["id"].where(
        nodes["supernode"].isna(), "s" + layer + "/" + nodes["supernode"].astype(str) + at
    )
    first = ["id", "kind", "layer", "index", "position", "activation", "label", "input", "constant"]
    return nodes[[*first, *nodes.columns.drop(first)]]


def in_connectome(run: RunFolder, nodes: pd.DataFrame, edges: pd.DataFrame) -> Array:
    """Whether each edge, by its nodes' numbers, is a DRIVES edge on one token, or a RELAYS_TO edge to a later one."""
    features = nodes.loc[nodes["kind"] == "feature", ["layer", "index", "position"]].reset_index(names="node")
    sources = features.set_axis(["from", "layer", "source", "earlier"], axis=1)
    targets = features.set_axis(["to", "target_layer", "target", "later"], axis=1)
    known = [np.empty(0, np.int64)]
    for network in (network for network in (DRIVES, RELAYS) if network in run.networks):
        for layer in run.manifest.layers:
            stored = run.edges(network, layer).select(["layer", "source", "target_layer", "target"]).to_pandas()
            pairs = stored.merge(sources).merge(targets)
            pairs = pairs[
                pairs["later"] == pairs["earlier"] if network is DRIVES else pairs["later"] > pairs["earlier"]
            ]
            known.append((pairs["to"] * len(nodes) + pairs["from"]).to_numpy(np.int64))
    keys = edges["target"].to_numpy(np.int64) * len(nodes) + edges["source"].to_numpy()
    return np.asarray(pd.Index(keys).isin(np.concatenate(known)))
