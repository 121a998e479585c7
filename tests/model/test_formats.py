"""Each format against its own formula. A wrong hook, transpose or bias changes z or the FVU."""

import json
from functools import cache

import numpy as np
import pytest
import yaml

from llm_connectome import ConnectomeError
from llm_connectome.model.capture import capture
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.sites import parse_site
from tests.support import tiny
from tests.support.kinds import Autoencoder, CrossLayer, fvu, jump_relu
from tests.support.tiny import WIDTH, fit_decoder, random_encoder, save_sparsify, save_tensors, top_k

WINDOWS = tiny.windows(tiny.documents(25, seed=1))


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    @cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        model = tiny.make_model(name, folder)
        return (HookedModel.load(ModelFiles(str(folder)), "float32", "cpu"), tiny.observe(model, WINDOWS)[1], model)

    return make


def dictionaries(folder, variant=None):
    return DictionarySet(Offer(str(folder), variant), (1,), tiny.LAYERS)


def load(folder, variant=None):
    return dictionaries(folder, variant).load(1)


def assert_follows(model, folder, z, prediction, y, variant=None, reading="as_stated"):
    found = dictionaries(folder, variant)
    assert reading in found.about.readings
    loaded = {layer: found.load(layer, reading) for layer in found.needed_for([1])}
    rows, fit, _ = capture(model, loaded, [np.array(window) for window in WINDOWS], 300)[1]
    assert rows.as_matrix(z.shape[1]).toarray() == pytest.approx(z, abs=2e-4)
    assert fit.l0 == np.count_nonzero(z) / len(z) > 1
    assert fit.fvu == pytest.approx(fvu(y, prediction), rel=1e-3)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_named_hooks_and_norms_in_every_family(family, name):
    model, seen, original = family(name)
    hooks = {
        "hook_resid_mid": "resid_mid",
        "ln2.hook_normalized": "normalized",
        "mlp.hook_in": "mlp_in",
        "mlp.hook_out": "mlp_out",
        "hook_mlp_out": "added",
        "hook_resid_pre": "resid_pre",
        "hook_resid_post": "resid_post",
    }
    for hook, tensor in hooks.items():
        found = []
        with model.watching(1, parse_site(f"blocks.1.{hook}", 1), found.append):
            model.run(model.batch([np.array(WINDOWS[0])])[0])
        assert found[0][0, 1:].numpy() == pytest.approx(seen[tensor][: len(WINDOWS[0])], abs=1e-4), hook
    gain = tiny.layer_module(original, 1, "norm").weight.numpy() + name.startswith("gemma")
    centred = name.startswith("gpt")
    for hook, expected in {
        "mlp.hook_in": (gain, centred),
        "ln2.hook_normalized": (1, centred),
        "hook_resid_mid": (1, False),
    }.items():
        norm = model.input_norm(1, parse_site(hook, 1))
        assert (norm.gain == pytest.approx(expected[0], abs=1e-5), norm.centred) == (True, expected[1]), hook


@pytest.mark.parametrize("config", [{"transcode": True}, {"transcode": False}, {}, {"activation": "groupmax"}])
@pytest.mark.parametrize("has_skip", [True, False])
def test_sparsify(family, tmp_path, config, has_skip):
    model, seen, _ = family("gemma3_text")
    x, y = seen["mlp_in"], seen["mlp_out"]
    w, b, _ = random_encoder(x, 0)
    b_dec = np.linspace(-3, 3, tiny.D)
    p = np.maximum((x if config.get("transcode") else x - b_dec) @ w + b, 0)
    z = top_k(p.reshape(-1, WIDTH // 8), 1).reshape(p.shape) if "activation" in config else top_k(p, 8)
    w_dec, _, skip = fit_decoder(z, x, y, has_skip)
    save_sparsify(tmp_path / "model.layers.1.mlp", w, b, w_dec, b_dec, skip if has_skip else None, k=8, **config)
    assert_follows(model, tmp_path, z, z @ w_dec + b_dec + x @ skip, y)


def gemma_scope_2(folder, layer, x, y, variant="width_16k_l0_big_affine"):
    w, b, threshold = random_encoder(x, layer + len(variant))
    z = np.where(x @ w + b > threshold, x @ w + b, 0)
    affine = variant.endswith("_affine")
    w_dec, b_dec, skip = fit_decoder(z, x, y, affine)
    folder = folder / "transcoder_all" / f"layer_{layer}_{variant}"
    tensors = {"w_enc": w, "b_enc": b, "w_dec": w_dec, "b_dec": b_dec, "threshold": threshold}
    save_tensors(folder / "params.safetensors", **tensors, affine_skip_connection=skip if affine else None)
    config = {
        "hf_hook_point_in": f"model.layers.{layer}.pre_feedforward_layernorm.output",
        "hf_hook_point_out": f"model.layers.{layer}.post_feedforward_layernorm.output",
        "width": WIDTH,
        "architecture": "jump_relu",
        "l0": 10,
        "affine_connection": affine,
        "type": "transcoder",
        "model_name": "google/gemma-3-270m-pt",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return z, z @ w_dec + b_dec + x @ skip


def test_gemma_scope_2(family, tmp_path):
    model, seen, _ = family("gemma3_text")
    x, y = seen["mlp_in"], seen["added"]
    big, small = gemma_scope_2(tmp_path, 1, x, y), gemma_scope_2(tmp_path, 1, x, y, "width_16k_l0_small")
    assert_follows(model, tmp_path, *big, y)
    assert_follows(model, tmp_path, *small, y, variant="width_16k_l0_small")
    with pytest.raises(ConnectomeError, match="it has: width_16k_l0_big_affine, width_16k_l0_small"):
        load(tmp_path, "width_1m")


def test_gemma_scope_1_takes_the_nearest_l0(family, tmp_path):
    model, seen, _ = family("gemma2")
    x, y = seen["normalized"], seen["added"]
    expected = {}
    for l0 in 8, 43, 120:
        w, b, threshold = random_encoder(x, l0)
        z = np.where(x @ w + b > threshold, x @ w + b, 0)
        w_dec, b_dec, _ = fit_decoder(z, x, y, skip=False)
        (folder := tmp_path / f"layer_1/width_16k/average_l0_{l0}").mkdir(parents=True)
        np.savez(folder / "params.npz", W_enc=w, b_enc=b, W_dec=w_dec, b_dec=b_dec, threshold=threshold)
        expected[l0] = z, z @ w_dec + b_dec, y
    assert_follows(model, tmp_path, *expected[43])
    assert_follows(model, tmp_path, *expected[8], variant="width_16k/average_l0_10")


@pytest.mark.parametrize("kind", ["relu", "threshold", "topk", "k tensor"])
@pytest.mark.parametrize("listed", [False, True])
def test_circuit_tracer(family, tmp_path, kind, listed):
    model, seen, _ = family("qwen3")
    x, y = seen["resid_mid"], seen["mlp_out"]
    w, b, threshold = random_encoder(x, 0)
    p = x @ w + b
    z = {"relu": np.maximum(p, 0), "threshold": np.where(p > threshold, p, 0)}.get(kind, top_k(p, 70))
    assert (z < 0).any() == ("k" in kind)
    w_dec, b_dec, skip = fit_decoder(z, x, y)
    name = "weights/second.safetensors" if listed else "layer_1.safetensors"
    extra = {"activation_function.threshold": threshold if kind == "threshold" else None}
    extra["k"] = 70 if kind == "k tensor" else None
    save_tensors(tmp_path / name, W_enc=w.T, b_enc=b, W_dec=w_dec, b_dec=b_dec, W_skip=skip.T, **extra)
    config = {
        "model_kind": "transcoder_set",
        "feature_input_hook": "hook_resid_mid",
        "feature_output_hook": "mlp.hook_out",
    }
    config |= {"activation": "topk", "k": 70} if kind == "topk" else {}
    config |= {"transcoders": ["weights/first.safetensors", name]} if listed else {}
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    assert_follows(model, tmp_path, z, z @ w_dec + b_dec + x @ skip, y)


def saelens(folder, x, y, architecture, **config):
    w, b, threshold = random_encoder(x, 0)
    rescale = config.get("rescale_acts_by_decoder_norm", False)
    norms = np.linspace(0.5, 3, WIDTH) if rescale else 1
    p = (x @ w + b) * norms
    if architecture.startswith("jumprelu"):
        z = np.where(p > threshold, np.maximum(p, 0), 0)
    else:
        z, threshold = np.maximum(top_k(p, 70) if architecture.startswith("topk") else p, 0), None
    w_dec, b_dec, skip = fit_decoder(z, x, y, "skip" in architecture)
    decodes_as = w_dec / np.linalg.norm(w_dec, axis=1, keepdims=True) if rescale else w_dec
    tensors = {"W_enc": w, "b_enc": b, "W_dec": (decodes_as.T * norms).T, "b_dec": b_dec, "threshold": threshold}
    save_tensors(folder / "any/sae_weights.safetensors", **tensors, W_skip=skip.T if "skip" in architecture else None)
    metadata = {"hook_name": "blocks.1.ln2.hook_normalized", "hook_name_out": "blocks.1.hook_mlp_out"}
    usual = {"architecture": architecture, "k": 70, "normalize_activations": "none", "metadata": metadata}
    (folder / "any/cfg.json").write_text(json.dumps(usual | config))
    return z, z @ decodes_as + b_dec + x @ skip, y


@pytest.mark.parametrize("start", ["", "jumprelu_", "topk_", "skip_", "jumprelu_skip_", "topk_skip_"])
def test_saelens(family, tmp_path, start):
    model, seen, _ = family("gpt2")
    assert_follows(model, tmp_path, *saelens(tmp_path, seen["normalized"], seen["added"], f"{start}transcoder"))


def test_saelens_rescales_and_prefers_hugging_face_hooks(family, tmp_path):
    model, seen, _ = family("llama")
    hooks = {"hook_name": "blocks.1.hook_resid_mid", "hf_hook_name": "model.layers.1.post_attention_layernorm"}
    options = {"metadata": hooks | {"hf_hook_name_out": "model.layers.1.mlp"}, "rescale_acts_by_decoder_norm": True}
    assert_follows(model, tmp_path, *saelens(tmp_path, seen["mlp_in"], seen["mlp_out"], "topk_transcoder", **options))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"normalize_activations": "layer_norm"}, "normalize_activations"),
        ({"architecture": "standard"}, "not a transcoder"),
        ({"architecture": "skip_transcoder"}, "no 'W_skip'"),
        ({"metadata": {"hook_name": "blocks.1.hook_resid_post", "hook_name_out": "hook_mlp_out"}}, "not around an MLP"),
    ],
)
def test_saelens_refusals(family, tmp_path, config, message):
    seen = family("gpt2")[1]
    saelens(tmp_path, seen["normalized"], seen["added"], "transcoder")
    file = tmp_path / "any/cfg.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    with pytest.raises(ConnectomeError, match=f"layer 1 .*{message}"):
        load(tmp_path)


def test_other_maths_and_pickles_are_refused(tmp_path):
    save_tensors(tmp_path / "clt/layers.1.mlp/sae.safetensors", post_enc=np.zeros(2))
    (tmp_path / "clt/layers.1.mlp/cfg.json").write_text("{}")
    with pytest.raises(ConnectomeError, match="post_enc"):
        load(tmp_path / "clt")
    (tmp_path / "clt/config.yaml").write_text("model_kind: crosscoder")
    (tmp_path / "clt/layers.1.mlp/sae.safetensors").unlink()
    with pytest.raises(ConnectomeError, match="is a crosscoder"):
        load(tmp_path / "clt")
    (tmp_path / "npz/layer_1").mkdir(parents=True)
    np.savez(tmp_path / "npz/layer_1/params.npz", W_enc=np.array([print], object))
    with pytest.raises(ConnectomeError, match="allow_pickle"):
        load(tmp_path / "npz")


def test_cross_layer_transcoders_of_circuit_tracer(family, tmp_path):
    model, _, original = family("llama")
    made = CrossLayer(tiny.observe(original, WINDOWS), "resid_mid")
    made.save_circuit_tracer(tmp_path / "narrow")
    made.save_circuit_tracer(tmp_path / "other", feature_input_hook="mlp.hook_in")
    assert_follows(model, tmp_path, made.z[1], made.predictions[1], made.y[1], variant="narrow")
    with pytest.raises(ConnectomeError, match="Choose a --variant: 'narrow', 'other'"):
        load(tmp_path)
    with pytest.raises(ConnectomeError, match="a model of 3 layers, and this one has 4"):
        DictionarySet(Offer(str(tmp_path), "narrow"), (1,), 4).load(1)
    (tmp_path / "narrow/W_dec_0.safetensors").unlink()
    with pytest.raises(ConnectomeError, match=r"layer 0 is missing its file narrow/W_dec_0\.safetensors"):
        load(tmp_path, "narrow")


def test_cross_layer_transcoders_of_gemma_scope_2(family, tmp_path):
    model, seen, original = family("gemma3_text")
    made = CrossLayer(tiny.observe(original, WINDOWS), "mlp_in", skip=True)
    made.save_gemma_scope_2(tmp_path / "scope")
    gemma_scope_2(tmp_path / "scope", 1, seen["mlp_in"], seen["added"])
    expected = made.z[1], made.predictions[1], made.y[1]
    assert_follows(model, tmp_path / "scope", *expected, variant="clt/width_120_l0_small_affine")
    assert_follows(model, tmp_path / "scope/clt", *expected)
    listed = [str(path) for path in sorted(tmp_path.rglob("params_layer_*"))]
    (tmp_path / "listed").mkdir()
    (tmp_path / "listed/config.yaml").write_text(
        yaml.dump({"model_kind": "cross_layer_transcoder", "transcoders": listed})
    )
    assert_follows(model, tmp_path / "listed", *expected)
    assert load(tmp_path / "scope").kind == "transcoder"


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize(
    ("group", "hook", "site", "kind"),
    [
        ("resid_post_all", "model.layers.1.output", "resid_post", "residual_autoencoder"),
        ("mlp_out_all", "model.layers.1.post_feedforward_layernorm.output", "added", "mlp_autoencoder"),
    ],
)
def test_autoencoders_of_gemma_scope_2(family, tmp_path, group, hook, site, kind, has_config):
    model, seen, _ = family("gemma3_text")
    made, folder = Autoencoder(seen[site]), tmp_path / group / "layer_1_width_16k_l0_big"
    made.save_gemma_scope_2(folder, hook if has_config else None)
    gemma_scope_2(tmp_path, 1, seen["mlp_in"], seen["added"])
    reading = "as_stated" if has_config else kind
    assert dictionaries(tmp_path, group).about.readings == (reading,)
    assert_follows(model, tmp_path, made.z, made.prediction, made.y, f"{group}/width_16k_l0_big", reading)


def test_a_gemma_scope_2_transcoder_with_no_config(family, tmp_path):
    model, seen, _ = family("gemma3_text")
    expected = gemma_scope_2(root := tmp_path / "gemma-scope-2-270m-pt", 1, seen["mlp_in"], seen["added"])
    next(root.rglob("config.json")).unlink()
    assert_follows(model, root, *expected, seen["added"])
    assert dictionaries(root).about.model == "google/gemma-3-270m"


@pytest.mark.parametrize(("name", "site"), [("res", "resid_post"), ("mlp", "added")])
def test_autoencoders_of_gemma_scope_1(family, tmp_path, name, site):
    model, seen, _ = family("gemma2")
    made, root = Autoencoder(seen[site]), tmp_path / f"gemma-scope-2b-pt-{name}"
    made.save_gemma_scope_1(root / "layer_1/width_16k/average_l0_40")
    (reading,) = dictionaries(root).about.readings
    assert_follows(model, root, made.z, made.prediction, made.y, reading=reading)
    assert dictionaries(root).about.model == "google/gemma-2-2b"
    with pytest.raises(ConnectomeError, match="autoencoder of attention"):
        load(root.rename(tmp_path / "gemma-scope-2b-pt-att"))


@pytest.mark.parametrize(("folder", "site"), [("layers.1", "resid_post"), ("layers.1.mlp", "mlp_out")])
def test_autoencoders_of_sparsify(family, tmp_path, folder, site):
    model, seen, _ = family("gpt_neox")
    (w, b, _), b_dec, y = random_encoder(seen[site], 0), np.linspace(-3, 3, tiny.D), seen[site]
    z = top_k(np.maximum((y - b_dec) @ w + b, 0), 8)
    w_dec = fit_decoder(z, y, y, skip=False)[0]
    save_sparsify(tmp_path / folder, w, b, w_dec, b_dec, None, k=8, transcode=False)
    assert_follows(model, tmp_path, z, z @ w_dec + b_dec, y, reading=dictionaries(tmp_path).about.readings[0])


@pytest.mark.parametrize("subtracts", [None, True, False])
@pytest.mark.parametrize("site", ["resid_pre", "resid_post", "mlp_out"])
def test_autoencoders_of_saelens(family, tmp_path, site, subtracts):
    model, seen, _ = family("llama")
    made = Autoencoder(seen[site], subtracts=subtracts is not False)
    config = {} if subtracts is None else {"apply_b_dec_to_input": subtracts}
    made.save_saelens(tmp_path / "a", f"blocks.1.hook_{site}", **config)
    assert_follows(model, tmp_path, made.z, made.prediction, made.y)


@pytest.mark.parametrize("kind", ["relu", "topk", "gated", "centred"])
def test_saelens_before_version_6(family, tmp_path, kind):
    model, seen, _ = family("gpt2")
    y = seen["resid_pre"] - (kind == "centred") * seen["resid_pre"].mean(1, keepdims=True)
    (w, b, _), b_dec, scale = random_encoder(y, 0), np.linspace(-1, 3, tiny.D), np.linspace(0.5, 2, WIDTH)
    p, r, b_gate = (y - b_dec) @ w, np.linspace(-1, 1, WIDTH), b[::-1] - 1
    z = {"topk": np.maximum(top_k(p + b, 9), 0), "gated": (p + b_gate > 0) * jump_relu(p * np.exp(r) + b, 0)}
    z = z.get(kind, jump_relu(p + b, 0))
    w_dec = fit_decoder(z * scale, y, y - b_dec, skip=False)[0]
    own = {"b_gate": b_gate, "b_mag": b, "r_mag": r} if kind == "gated" else {"b_enc": b}
    save_tensors(tmp_path / "a/sae_weights.safetensors", W_enc=w, W_dec=w_dec, b_dec=b_dec, scaling_factor=scale, **own)
    config = {"hook_point": "blocks.1.hook_resid_pre", "model_name": "gpt2-small", "context_size": 128}
    config |= {
        "topk": {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 9}},
        "gated": {"architecture": "gated"},
        "centred": {"model_from_pretrained_kwargs": {"center_writing_weights": True}},
    }.get(kind, {})
    (tmp_path / "a/cfg.json").write_text(json.dumps(config))
    about = dictionaries(tmp_path).about
    assert (about.model, about.context) == ("openai-community/gpt2", 128)
    assert_follows(model, tmp_path, z, z * scale @ w_dec + b_dec, y, reading=about.readings[0])


@pytest.mark.parametrize("hook", ["hook_resid_mid", "attn.hook_z", "hook_attn_out"])
def test_autoencoders_of_other_sites_are_refused(family, tmp_path, hook):
    Autoencoder(family("llama")[1]["resid_mid"]).save_saelens(tmp_path / "a", f"blocks.1.{hook}")
    with pytest.raises(ConnectomeError, match=r"only autoencoders of|is not one of"):
        load(tmp_path)
