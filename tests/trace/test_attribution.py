"""A trace against the model itself: its pre-activations, and its response to a nudge with all patterns held fixed."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from llm_connectome import ConnectomeError, Run
from llm_connectome.trace import frozen
from tests.model.test_formats import gemma_scope_2
from tests.support import tiny as build
from tests.support.kinds import CrossLayer
from tests.trace.conftest import TEXT

IDS = build.windows([TEXT])[0]


def ingest(tiny, **more):
    return Run.ingest("run", **tiny.options | {"tokens": 1500, "samples": 0, "max_fvu": 9} | more, load=False)


def assert_adds_up(trace, pre_activations, logits):
    """`pre_activations` are by layer, as tokens × features."""
    nodes = trace.nodes.set_index("id")
    targets = nodes[nodes["kind"].isin(["feature", "logit"])]
    sums = trace.edges.groupby("target")["weight"].sum().reindex(targets.index) + targets["constant"]
    real = [
        logits[node.index] - logits.mean()
        if node.kind == "logit"
        else pre_activations[node.layer][node.position - 1, node.index]
        for node in targets.itertuples()
    ]
    assert len(targets) > 50
    assert targets["input"].to_numpy() == pytest.approx(real, abs=2e-4)
    assert sums.to_numpy() == pytest.approx(real, abs=1e-3)


def last_logits(model):
    seen = []
    with model.get_output_embeddings().register_forward_hook(lambda *given: seen.append(given[2])):
        model(torch.tensor([[0, *IDS]]))
    return seen[0][0, -1].numpy()


def frozen_forward(tiny, skips, nudge):
    """The plain model, with its patterns and scales kept from an earlier pass, and each MLP cut to its skip.

    `nudge` is (layer, position, vector) at an MLP's output. Gives the change of each MLP's input and of the logits.
    """
    model, kept, replaying, inputs = tiny.model, {}, [], []
    model.set_attn_implementation("eager")
    softmax, centred, calls = torch.nn.functional.softmax, model.config.model_type.startswith("gpt"), []

    def same_pattern(*arguments, **options):
        calls.append(None)
        return kept.setdefault(len(calls), softmax(*arguments, **options))

    def same_scale(norm, x, y):
        x = x[0] - centred * x[0].mean(-1, keepdim=True)
        spread = (x.square().mean(-1, keepdim=True) + (1e-5 if centred else 1e-6)).sqrt()
        bias = norm.bias if centred else 0
        return (y - bias) * spread / kept.setdefault(norm, spread) + bias

    def only_skip(mlp, x, y, layer):
        inputs.append(x[0][0, 1:])
        x0, y0 = kept.setdefault(mlp, (x[0], y))
        y = y0 + (x[0] - x0) @ torch.tensor(skips[layer]).T
        if replaying and layer == nudge[0]:
            y[0, nudge[1]] += torch.tensor(nudge[2]).float()
        return y

    with ExitStack() as hooks, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "softmax", same_pattern)
        for name, module in model.named_modules():
            if "Norm" in type(module).__name__ and not name.endswith(("q_norm", "k_norm")):
                hooks.enter_context(module.register_forward_hook(same_scale))
        for layer in range(build.LAYERS):
            mlp = build.layer_module(model, layer, "mlp")
            hooks.enter_context(mlp.register_forward_hook(lambda *given, layer=layer: only_skip(*given, layer)))
        before = last_logits(model)
        replaying.append(calls.clear())
        change = last_logits(model) - before
    return [(after - first).numpy() for first, after in zip(inputs[:3], inputs[3:], strict=True)], change


@pytest.mark.parametrize("family", ["gpt_neox", "gpt2", "llama", "gemma3_text", "gemma2"])
def test_edges_add_up_and_a_nudge_moves_targets_as_they_say(home, tmp_path, family):
    tiny = build.Tiny(tmp_path, family)
    trace, seen = ingest(tiny).trace(TEXT), build.observe(tiny.model, [IDS])
    tiny.model.set_attn_implementation("eager")
    pre_activations = [seen[n]["mlp_in"] @ tiny.encoders[n].T + tiny.biases[n] for n in range(3)]
    if family != "gemma2":  # Its plain attention is only chosen above, after `seen`.
        assert_adds_up(trace, pre_activations, last_logits(tiny.model))
    skips = [load_file(tiny.transcoders / f"layers.{n}.mlp/sae.safetensors")["W_skip"] for n in range(3)]
    nodes = trace.nodes.set_index("id")
    for layer, position in (0, 3), (1, len(IDS)):
        source = nodes.query("kind == 'feature' and layer == @layer and position == @position").iloc[0]
        nudge = source["activation"] * tiny.decoders[layer][source["index"]]
        inputs, logits = frozen_forward(tiny, skips, (layer, position, nudge))
        edges = trace.edges[trace.edges["source"] == source.name].set_index("target")["weight"]
        for target in nodes[nodes["kind"].isin(["feature", "logit"])].itertuples():
            if target.kind == "logit":
                moved = logits[target.index] - logits.mean()
            else:
                moved = inputs[target.layer][target.position - 1] @ tiny.encoders[target.layer][target.index]
            assert edges.get(target.Index, 0) == pytest.approx(moved, abs=2e-4), target.Index
        assert (edges.abs() > 0.01).sum() > 3


@pytest.mark.parametrize("layers", ["0-2", "1"])
def test_a_cross_layer_transcoder_that_reads_the_stream(home, tmp_path, layers):
    tiny = build.Tiny(tmp_path, "llama")
    made = CrossLayer(build.observe(tiny.model, tiny.windows), "resid_mid")
    made.save_circuit_tracer(tmp_path / "clt")
    trace, seen = (
        ingest(tiny, transcoders=tmp_path / "clt", layers=layers).trace(TEXT),
        build.observe(tiny.model, [IDS]),
    )
    pre_activations = [seen[n]["resid_mid"] @ w + b for n, (w, b, _) in enumerate(made.encoders)]
    assert_adds_up(trace, pre_activations, last_logits(tiny.model))
    assert set(trace.nodes.query("kind == 'feature'")["layer"]) == ({0, 1} if layers == "1" else {0, 1, 2})


def test_gemma_scope_transcoders_of_some_layers(home, tmp_path):
    tiny = build.Tiny(tmp_path, "gemma3_text")
    for layer, seen in enumerate(build.observe(tiny.model, tiny.windows)):
        gemma_scope_2(tmp_path / "scope", layer, seen["mlp_in"], seen["added"])
    trace = ingest(tiny, transcoders=tmp_path / "scope", layers="0,2").trace(TEXT)
    files = map(load_file, sorted(tmp_path.rglob("params.safetensors")))
    inputs = (seen["mlp_in"] for seen in build.observe(tiny.model, [IDS]))
    assert_adds_up(
        trace, [x @ w["w_enc"] + w["b_enc"] for x, w in zip(inputs, files, strict=True)], last_logits(tiny.model)
    )
    assert (trace.nodes.query("layer == 1")["kind"] == "error").all()


def test_a_part_that_is_not_followed_is_an_error_and_not_a_graph(run, monkeypatch):
    heads_of = frozen.heads_of
    monkeypatch.setattr(
        frozen, "heads_of", lambda *given: (own := heads_of(*given))._replace(value=np.roll(own.value, 1, 0))
    )
    with pytest.raises(ConnectomeError, match="do not add up"):
        run.trace(TEXT)
