"""Pruning, groups, the viewer's file, interventions and the command."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from llm_connectome import ConnectomeError, Run
from llm_connectome.trace import attribution, influence
from llm_connectome.trace.prompt import Prompt
from llm_connectome.trace.viewer_file import viewer_graph
from tests.support import tiny as build
from tests.support.kinds import Autoencoder
from tests.trace.conftest import TEXT

IDS = build.windows([TEXT])[0]


def test_predictions_and_influence_against_dense_sums(run, tiny):
    trace, expected = run.trace(TEXT), tiny.model(torch.tensor([[0, *IDS]])).logits[0, -1].softmax(0).topk(10)
    assert trace.predictions["probability"].tolist() == pytest.approx(expected.values.tolist(), rel=1e-3)
    nodes, edges = trace.nodes, trace.edges
    assert nodes["id"].is_unique
    assert nodes.query("kind == 'logit'")["index"].tolist() == expected.indices.tolist()
    matrix = np.zeros((len(nodes), len(nodes)))
    matrix[edges["target"].cat.codes, edges["source"].cat.codes] = edges["weight"].abs()
    matrix /= matrix.sum(1, keepdims=True).clip(1e-30)
    passed = nodes["probability"].fillna(0).to_numpy() @ np.linalg.inv(np.eye(len(nodes)) - matrix)
    assert nodes["influence"].to_numpy() == pytest.approx(passed, rel=1e-3, abs=1e-9)
    assert trace.error_share == pytest.approx(
        passed[nodes["kind"] == "error"].sum() / float(expected.values.sum()), rel=1e-3
    )
    inner = (nodes["kind"] != "logit").to_numpy()
    assert 0.7 < passed[nodes["kept"] & inner].sum() / passed[inner].sum() < 0.9
    assert len(trace.pruned_edges) < len(edges) / 3
    assert len(trace.pruned_edges.merge(edges, on=["source", "target", "weight"])) == len(trace.pruned_edges)


def test_groups_are_the_runs_supernodes_and_edges_are_marked_by_its_networks(run, monkeypatch):
    assert run.trace(TEXT, target=" star").nodes.query("kind == 'logit'")["label"].tolist() == [" star"]
    monkeypatch.setattr(influence, "NODE_SHARE", 0.99)
    trace = run.trace(TEXT)
    nodes, supernode = trace.nodes.set_index("id"), run.table("features").set_index(["layer", "index"])["supernode"]
    groups = trace.groups.query("kind == 'feature'").dropna(subset="supernode")
    assert groups["members"].map(len).max() > 1
    for group in groups.itertuples():
        members = nodes.loc[group.members]
        assert set(supernode[list(zip(members["layer"], members["index"], strict=True))]) == {group.supernode}
        assert set(members["position"]) == {group.position}
    assert trace.group_edges["weight"].sum() == pytest.approx(trace.pruned_edges["weight"].sum(), rel=1e-3)

    stored = {
        name: set(map(tuple, run.table(name)[["source", "target"]].to_numpy())) for name in ("drives", "relays_to")
    }
    ends = [trace.edges[end].astype(str).str.partition("@") for end in ("source", "target")]
    pairs = zip(ends[0][0], ends[1][0], ends[0][2] == ends[1][2], strict=True)
    expected = [(a, b) in stored["drives" if same_token else "relays_to"] for a, b, same_token in pairs]
    assert trace.edges["in_connectome"].tolist() == expected
    assert 0 < trace.routine_share < 1
    steps = set(zip(trace.group_edges["source"], trace.group_edges["target"], strict=True))
    assert len(trace.routes)
    assert all(set(zip(route, route[1:], strict=False)) <= steps for route in trace.routes["groups"])  # noqa: RUF007


def test_the_viewers_file(connectome, loaded, tmp_path):
    shown = connectome("trace", "tiny", TEXT, "-o", tmp_path / "graph.json").out
    assert "Routes to" in shown
    graph = json.loads((tmp_path / "graph.json").read_text())
    nodes = {node["node_id"]: node for node in graph["nodes"]}
    assert len(nodes) == len(graph["nodes"])
    assert {link[end] for link in graph["links"] for end in ("source", "target")} <= nodes.keys()
    assert graph["metadata"]["prompt_tokens"][:2] == ["<bos>", "France"]
    assert str(tmp_path.parent) not in json.dumps(graph)
    for id_, node in nodes.items():
        first, number, position = id_.split("_")[:3]
        assert node["ctx_idx"] == int(position)
        if node["feature_type"] == "cross layer transcoder":
            assert node["feature"] == sum(range(int(first) + int(number) + 1)) + int(number)
        elif node["feature_type"] == "logit":
            assert (first, node["jsNodeId"], "(p=" in node["clerp"]) == ("4", f"L_{number}-{position}", True)
    assert all(set(members) <= set(graph["qParams"]["pinnedIds"]) for _, *members in graph["qParams"]["supernodes"])


def test_an_error_never_takes_a_features_id():
    rows = [("0/1@2", "feature", 0, 1), ("error/1@2", "error", 1, -1), ("logit/7", "logit", 3, 7)]
    nodes = pd.DataFrame(rows, columns=["id", "kind", "layer", "index"])
    nodes = nodes.assign(position=2, influence=1.0, kept=True, label="a", activation=1.0, probability=0.5)
    edges = pd.DataFrame({"source": [0, 1], "target": 2, "weight": 1.0})
    links = viewer_graph(Prompt("a", [], []), "model", nodes, edges, nodes[:0])["links"]
    assert [link["source"] for link in links] == ["0_1_2", "0_1_2_error"]


def test_text_stays_text(connectome, loaded, tmp_path):
    for suffix, start in {"svg": b"<?xml", "png": b"\x89PNG"}.items():
        shown = connectome("trace", "tiny", "$x^$ </script> \x1b[31m 猫 <bos>", "-o", tmp_path / f"a.{suffix}").out
        assert "\x1b" not in shown
        assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)
    assert "</script>" not in (tmp_path / "a.svg").read_text()
    found = json.loads(connectome("trace", "tiny", "star <bos>", "--json", "--set", "1/3=2").out)
    assert "".join(found["tokens"]) == "<bos>star <bos>"
    assert len(found["tokens"]) > 3
    assert {"before", "after"} <= found["intervention"]["predictions"][0].keys()


def by_hand(tiny, ids, features, value, positions):
    """The logits after `ids`, with some features of layer 1 set."""

    def write(_, x, y):
        z = build.top_k(np.maximum(x[0][0].numpy() @ tiny.encoders[1].T + tiny.biases[1], 0), tiny.K)
        y[0, positions] += torch.tensor((value - z[positions][:, features]) @ tiny.decoders[1][features]).float()

    with build.layer_module(tiny.model, 1, "mlp").register_forward_hook(write):
        return tiny.model(torch.tensor([[0, *ids]])).logits[0, -1]


@pytest.mark.parametrize(
    ("given", "value", "positions"),
    [("s1/0=0", 0, slice(1, None)), ({"1/3@4": 25}, 25, [4]), ({(1, 3): -9}, -9, slice(1, None))],
)
def test_interventions_against_hooks_by_hand(run, tiny, given, value, positions):
    features = run.table("features", 1).query("supernode == 0")["index"].tolist() if value == 0 else [3]
    found, ids = run.intervene(TEXT, given, new_tokens=5), list(IDS)
    expected = by_hand(tiny, ids, features, value, positions).softmax(0).topk(5).values
    assert found.predictions["after"].nlargest(5).tolist() == pytest.approx(expected.tolist(), rel=1e-3)
    assert not np.allclose(found.predictions["before"], found.predictions["after"], rtol=1e-3)
    for _ in range(5):
        ids.append(int(by_hand(tiny, ids, features, value, positions).argmax()))
    assert found.continuation_after == build.tokenizer().decode(ids[len(IDS) :])
    if value == 0:
        assert run.trace(TEXT).intervene(supernode=(1, 0), new_tokens=5).predictions.equals(found.predictions)


def test_an_autoencoder_has_interventions_and_no_trace(connectome, tiny, home, tmp_path):
    seen = build.observe(tiny.model, tiny.windows)[1]
    Autoencoder(seen["resid_post"], subtracts=True).save_saelens(tmp_path / "set/a", "blocks.1.hook_resid_post")
    Run.ingest("run", **tiny.options | {"transcoders": tmp_path / "set"}, load=False)
    assert "does not stand in for an MLP" in connectome.refuses("trace", "run", TEXT)
    assert "After: " in connectome("trace", "run", TEXT, "--set", "1/3=9,1/4=0").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "Give a text"),
        (["猫" * 30], "at most 47 tokens, and this text has 90"),
        ([TEXT, "--target", "star planet"], "A target is one token"),
        ([TEXT, "--set", "3/17"], "Write LAYER/INDEX=VALUE"),
        ([TEXT, "--set", "1/2=nan"], "Write LAYER/INDEX=VALUE"),
        ([TEXT, "--set", "9/2=0"], "has no layer 9"),
        ([TEXT, "--set", "1/104=0"], "has no feature 104"),
        ([TEXT, "--set", "1/2@0=1"], "positions go from 1 to"),
        ([TEXT, "-o", "graph.html"], "saved as .json"),
    ],
)
def test_refusals(connectome, loaded, arguments, message):
    assert message in " ".join(connectome.refuses("trace", "tiny", *arguments).split())


def test_too_many_nodes_are_refused(run, monkeypatch):
    monkeypatch.setattr(attribution, "MAX_NODES", 100)
    with pytest.raises(ConnectomeError, match="shorten it to about 4 tokens"):
        run.trace(TEXT)


def test_a_long_text_is_refused_before_torch_is_imported(loaded):
    script = """
import sys
from llm_connectome import ConnectomeError, Run
try:
    Run.open("tiny").trace("word " * 65)
except ConnectomeError as error:
    print(error, "torch" in sys.modules)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said == "A trace takes at most 64 tokens, and this text has 65 words. Shorten it. False\n"
