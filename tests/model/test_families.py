"""Train, ingest and lesion in each family of models, against figures that use none of our hooks.

What an MLP adds is found as the layer's output, less its output once all of that MLP's weights are 0.
"""

import copy

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from llm_connectome import ConnectomeError, Run
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.sites import ADDED
from llm_connectome.store.tokens import read_windows
from tests.support import tiny
from tests.support.kinds import fvu

_LLAMA, _GPT2 = tiny.FAMILIES["llama"][0], tiny.FAMILIES["gpt2"][0]
_EXPERTS = _LLAMA | {"num_local_experts": 3, "num_experts_per_tok": 2}
SIZES = {
    **{name: tiny.FAMILIES[name][0] for name in ("gpt2", "gpt_neox", "llama", "qwen3", "gemma2", "gemma3_text")},
    "gptj": _GPT2 | {"rotary_dim": 4},
    "llama4_text": _EXPERTS | {"intermediate_size_mlp": 24},
    "qwen3_moe": _LLAMA | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 12},
    "olmo2": _LLAMA,
    "phi3": _LLAMA,
    "falcon": {"hidden_size": tiny.D, "num_attention_heads": 2},
    "granite": _LLAMA | {"residual_multiplier": 0.22},
    "bloom": {"hidden_size": tiny.D, "n_head": 2},
    "mpt": {"d_model": tiny.D, "n_heads": 2, "max_seq_len": 64},
    "mixtral": _EXPERTS,
}
K = 4


def first(output):
    return output[0] if isinstance(output, tuple) else output


def parts(model):
    """Layer 1 and its MLP."""
    layer = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == tiny.LAYERS)[1]
    return layer, next(m for name, m in layer.named_children() if name in ("mlp", "feed_forward", "ffn"))


def around_mlp(model, windows):
    """The MLP's input and the layer's output."""
    (layer, mlp), seen = parts(model), ([], [])
    with (
        mlp.register_forward_pre_hook(lambda _, x: seen[0].append(x[0][0, 1:].double().numpy())),
        layer.register_forward_hook(lambda _, x, y: seen[1].append(first(y)[0, 1:].double().numpy())),
    ):
        for window in windows:
            model(torch.tensor([[0, *window]]), use_cache=False)
    return map(np.concatenate, seen)


def encode(weights, x):
    return tiny.top_k(np.maximum(x @ weights["encoder.weight"].T + weights["encoder.bias"], 0), K)


def kl_of_lesion(model, weights, features, windows):
    (layer, mlp), inputs, total = parts(model), [], 0

    def subtract(_module, _arguments, output):
        first(output)[0, 1:] -= torch.tensor(encode(weights, inputs.pop())[:, features] @ weights["W_dec"][features])

    for window in windows:
        intact = model(ids := torch.tensor([[0, *window]]), use_cache=False).logits[0, 1:-1].log_softmax(1)
        with (
            mlp.register_forward_pre_hook(lambda _, x: inputs.append(x[0][0, 1:].numpy())),
            layer.register_forward_hook(subtract),
        ):
            total += (intact.exp() * (intact - model(ids, use_cache=False).logits[0, 1:-1].log_softmax(1))).sum()
    return float(total / sum(len(window) - 1 for window in windows))


@pytest.mark.parametrize("family", SIZES)
def test_train_ingest_and_lesion(connectome, home, tmp_path, family):
    model = tiny.make_model(family, tmp_path / "model", sizes=SIZES[family])
    corpus, out = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.documents(300)), tmp_path / "out"
    training = "--tokens", "8k", "--context", 48, "--width", 48, "--k", K, "--layers", "0-1"
    connectome("train", out, "--model", tmp_path / "model", "--corpus", corpus, *training)
    run = Run.ingest("run", dictionary=out, corpus=corpus, tokens=1500, samples=6, max_fvu=1, load=False)
    assert run.settings.context == 48
    assert len(run.table("drives"))

    texts = (read_windows(home.open("run"), part) for part in ("ingested", "held_out"))
    ingested, held_out = ([text[n].tolist() for n in range(len(text))] for text in texts)
    without, weights = copy.deepcopy(model), load_file(next(out.glob("*.1.*/sae.safetensors")))
    for parameter in parts(without)[1].parameters():
        parameter.zero_()
    if family == "olmo2" or family.startswith("gemma"):
        assert not parts(without)[0].post_feedforward_layernorm(torch.zeros(tiny.D)).any()
    (x, leaving), (_, rest) = around_mlp(model, ingested), around_mlp(without, ingested)
    prediction = encode(weights, x) @ weights["W_dec"] + weights["b_dec"] + x @ weights["W_skip"].T
    assert run.summary()["fvu"][1] == pytest.approx(fvu(leaving - rest, prediction), rel=2e-3)

    features = run.table("features", 1).nlargest(5, "count")["index"].tolist()
    found = run.lesion(features=[(1, index) for index in features], name="five", controls=2, load=False)
    kl = found.set_index("name")["value"]["kl"]
    assert kl == pytest.approx(kl_of_lesion(model, weights, features, held_out), rel=0.02, abs=2e-7)


def test_gemma_2_keeps_its_cap_on_attention(tmp_path):
    plain = tiny.make_model("gemma2", tmp_path, sizes=_LLAMA | {"attn_logit_softcapping": 0.5})
    ids, ours = torch.arange(30)[None], HookedModel.load(ModelFiles(str(tmp_path)), "float32", "cpu")
    plain.set_attn_implementation("eager")
    assert torch.allclose(ours.logits(ids), capped := plain(ids).logits, atol=1e-4)
    for layer in plain.model.layers:
        layer.self_attn.attn_logit_softcapping = None
    assert not torch.allclose(plain(ids).logits, capped, atol=1e-2)


@pytest.mark.parametrize("family", ["granite", "bloom", "gemma3_text", "falcon"])
def test_what_an_mlp_adds_is_found_in_bfloat16(tmp_path, family):
    tiny.make_model(family, tmp_path, sizes=SIZES[family])
    model = HookedModel.load(ModelFiles(str(tmp_path)), "bfloat16", "cpu")
    expected = pytest.approx(0.22 if family == "granite" else 1, rel=0.01), family == "bloom"
    assert model.additions == [expected] * tiny.LAYERS


def test_a_layer_that_adds_a_second_mlp_is_not_guessed_at(tmp_path):
    tiny.make_model("granitemoeshared", tmp_path, sizes=_EXPERTS | {"shared_intermediate_size": 8})
    model = HookedModel.load(ModelFiles(str(tmp_path)), "float32", "cpu")
    with pytest.raises(ConnectomeError, match="adds more to the residual stream"), model.watching(1, ADDED, print):
        pass
