"""A pruned trace as the JSON file that circuit-tracer's and Neuronpedia's viewers read."""

import re
from typing import Any

import pandas as pd

from llm_connectome.store.files import value_hash
from llm_connectome.trace.influence import NODE_SHARE, running_share
from llm_connectome.trace.prompt import Prompt

_PINNED = 2
"""Of a group's members. circuit-tracer 0.5 draws each on its own, and more would cover each other."""
_TYPES = {"feature": "cross layer transcoder", "error": "mlp reconstruction error"}


def _node(node: Any, is_target: bool) -> dict[str, Any]:
    layer, index, position = node.layer, node.index, node.position
    if node.kind == "feature":
        own = (
            f"{layer}_{index}_{position}",
            str(layer),
            (layer + index) * (layer + index + 1) // 2 + index,
            f"{layer}_{index}-0",
        )
    elif node.kind == "error":
        own = f"0_{layer}_{position}", str(layer), -1, f"{layer}_{position}-0"
    elif node.kind == "embedding":
        own = f"E_{index}_{position}", "E", position, f"E_{index}-{position}"
    else:
        own = f"{layer + 1}_{index}_{position}", str(layer + 1), index, f"L_{index}-{position}"
    is_logit, is_feature = node.kind == "logit", node.kind == "feature"
    return dict(zip(("node_id", "layer", "feature", "jsNodeId"), own, strict=True)) | {
        "ctx_idx": position,
        "feature_type": _TYPES.get(node.kind, node.kind),
        "token_prob": node.probability if is_logit else 0.0,
        "is_target_logit": is_target,
        "run_idx": 0,
        "reverse_ctx_idx": 0,
        "clerp": f'Output "{node.label}" (p={node.probability:.3f})' if is_logit else node.label * is_feature,
        "influence": None if is_logit else node.running,
        "activation": node.activation if is_feature else None,
    }


def viewer_graph(
    prompt: Prompt, model: str, nodes: pd.DataFrame, edges: pd.DataFrame, shown: pd.DataFrame
) -> dict[str, Any]:
    """`edges` have the numbers of their nodes. The groups that are `shown` come pinned, as the viewer's supernodes."""
    nodes = nodes.assign(running=running_share((nodes["influence"] * (nodes["kind"] != "logit")).to_numpy()))
    target = (nodes["kind"] == "logit").idxmax()
    entries = {node.Index: _node(node, node.Index == target) for node in nodes[nodes["kept"]].itertuples()}
    for key in "node_id", "jsNodeId":  # The format can give an error the id of a feature.
        taken = {own[key] for own in entries.values() if own["feature"] != -1}
        for own in entries.values():
            own[key] += "_error" * (own["feature"] == -1 and own[key] in taken)
    name = {nodes["id"][number]: own["node_id"] for number, own in entries.items()}
    # The viewer knows a supernode by its label, so two must not share one.
    groups = [[f"{own.id} {own.label}", *map(name.__getitem__, own.members[:_PINNED])] for own in shown.itertuples()]
    words = "-".join(re.findall("[a-z0-9]+", prompt.text.lower()))[:40].strip("-")
    links = zip(*(edges[column].tolist() for column in ("source", "target", "weight")), strict=True)
    return {
        "metadata": {
            "slug": f"{words or 'trace'}-{value_hash(prompt.text)[:6]}",
            "scan": model.partition("@")[0].rpartition("/")[2],
            "transcoder_list": [],
            "prompt_tokens": prompt.tokens,
            "prompt": prompt.text,
            "node_threshold": NODE_SHARE,
            "schema_version": 1,
        },
        "qParams": {
            "pinnedIds": [member for _, *members in groups for member in members],
            "supernodes": [group for group in groups if len(group) > 2],
            "linkType": "both",
            "clickedId": "",
            "sg_pos": "",
        },
        "nodes": list(entries.values()),
        "links": [{"source": entries[a]["node_id"], "target": entries[b]["node_id"], "weight": w} for a, b, w in links],
    }
