"""Tiny random models, text and transcoders. What the tests expect is computed here, without the product."""

import json
import random
from functools import cache

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

D, LAYERS, WIDTH, CONTEXT = 16, 3, 96, 48
_TOPICS = [
    "France Paris French wine Seine Louvre",
    "1914 1918 1945 1989 year century",
    "cell gene protein enzyme membrane tissue",
    "star planet orbit comet galaxy moon",
    'say "quoted" back\\slash =1+1 </script> $x^$ it\'s \x1b[31m 猫 🙂',
]


def documents(count, seed=0):
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        words = [*rng.choice(_TOPICS).split(), "the", "of", "and", "in", "."]
        texts.append(" ".join(rng.choices(words, k=rng.randint(3, 90))))
    return texts


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


@cache
def tokenizer():
    """BOS is id 0, and the two characters outside ASCII are split into bytes."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420, special_tokens=["<bos>", "<eos>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    core.train_from_iterator([text.encode("ascii", "ignore").decode() for text in documents(200)], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token="<eos>", pad_token="<eos>", padding_side="left"
    )


_SIZES = {"hidden_size": D, "intermediate_size": 24, "num_attention_heads": 2, "max_position_embeddings": 64}
_GROUPED = {**_SIZES, "num_key_value_heads": 1, "head_dim": 8}
# Each family's configuration, its list of layers, the norm before its MLP, and what is added to the residual.
FAMILIES = {
    "gpt_neox": (_SIZES, "gpt_neox.layers", "post_attention_layernorm", "mlp"),
    "gpt2": ({"n_embd": D, "n_head": 2, "n_positions": 64}, "transformer.h", "ln_2", "mlp"),
    "llama": (_GROUPED, "model.layers", "post_attention_layernorm", "mlp"),
    "qwen3": (_GROUPED, "model.layers", "post_attention_layernorm", "mlp"),
    "qwen2": (_GROUPED, "model.layers", "post_attention_layernorm", "mlp"),
    "gemma2": (_GROUPED, "model.layers", "pre_feedforward_layernorm", "post_feedforward_layernorm"),
    "gemma3_text": (_GROUPED, "model.layers", "pre_feedforward_layernorm", "post_feedforward_layernorm"),
}


def make_model(family, folder, seed=0, sizes=None):
    torch.manual_seed(seed)
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer()),
        num_hidden_layers=LAYERS,
        initializer_range=0.3,
        **ids,
        **(sizes or FAMILIES[family][0]),
    )
    capped = {"attn_implementation": "eager"} if family == "gemma2" else {}  # The fused kernel may ignore the cap.
    model = transformers.AutoModelForCausalLM.from_config(config, **capped).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "norm" in name or "ln_" in name:
            parameter.uniform_(0.3, 2.5)  # Gains far from 1, and biases far from 0.
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


def windows(texts, tokens=10**9, context=CONTEXT):
    cut = []
    for text in texts:
        ids = tokenizer()(text, add_special_tokens=False, split_special_tokens=True)["input_ids"][:tokens]
        tokens -= len(ids)
        cut += [ids[start : start + context - 1] for start in range(0, len(ids), context - 1)]
    return cut


def layer_module(model, layer, role):
    _, layers, norm, added = FAMILIES[model.config.model_type]
    return model.get_submodule(f"{layers}.{layer}").get_submodule({"norm": norm, "added": added}.get(role, role))


def observe(model, cut):
    """For each layer, the tensors around its MLP on the counted tokens, run one window at a time."""
    points = {"resid_mid": ("norm", 0), "mlp_in": ("mlp", 0), "mlp_out": ("mlp", 1), "added": ("added", 1)}
    points |= {"resid_pre": ("", 0), "resid_post": ("", 1)}
    seen = [{name: [] for name in points} for _ in range(LAYERS)]
    handles = [
        layer_module(model, layer, role).register_forward_hook(
            lambda _, x, y, to=seen[layer][name], side=side: to.append((x[0], y)[side][0, 1:].double().numpy())
        )
        for layer in range(LAYERS)
        for name, (role, side) in points.items()
    ]
    for window in cut:
        model(torch.tensor([[0, *window]]))
    for handle in handles:
        handle.remove()
    seen = [{name: np.concatenate(parts) for name, parts in layer.items()} for layer in seen]
    layer_norm = model.config.model_type.startswith("gpt")
    for layer in seen:
        x = layer["resid_mid"] - layer_norm * layer["resid_mid"].mean(1, keepdims=True)
        layer["normalized"] = x / np.sqrt((x**2).mean(1, keepdims=True) + (1e-5 if layer_norm else 1e-6))
    return seen


def top_k(p, k):
    return np.where(p >= np.sort(p, axis=1)[:, [-k]], p, 0)


def random_encoder(x, seed, width=WIDTH):
    """W (d × F), b, and thresholds that about a tenth of the tokens pass."""
    rng = np.random.default_rng(seed)
    w = rng.normal(size=(x.shape[1], width)) / 4
    b = -x.mean(0) @ w + rng.normal(size=width) / 10
    near = np.sort(x @ w + b, axis=0)[int(0.88 * len(x)) : int(0.92 * len(x))]
    gap = np.diff(near, axis=0).argmax(axis=0), np.arange(width)  # The widest, so that rounding flips no firing.
    return w, b, (near[:-1][gap] + near[1:][gap]) / 2


def fit_decoder(z, x, y, skip=True):
    """W_dec (F × d), b_dec and the skip (x @ skip) of least squared error. The skip is far from symmetric."""
    design = np.hstack([z, np.ones((len(z), 1)), x * skip])
    solution = np.linalg.solve(design.T @ design + 1e-2 * np.eye(design.shape[1]), design.T @ y)
    return solution[: z.shape[1]], solution[z.shape[1]], solution[z.shape[1] + 1 :]


def save_tensors(path, **tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.ascontiguousarray(t, np.float32) for name, t in tensors.items() if t is not None}, path)


def save_sparsify(folder, w, b, w_dec, b_dec, skip, **config):
    tensors = {"encoder.weight": w.T, "encoder.bias": b, "W_dec": w_dec, "b_dec": b_dec}
    save_tensors(folder / "sae.safetensors", **tensors, W_skip=None if skip is None else skip.T)
    usual = {"activation": "topk", "num_latents": len(b), "d_in": D, "skip_connection": skip is not None}
    (folder / "cfg.json").write_text(json.dumps(usual | config))


class Tiny:
    """Everything for an ingest, and `z`, the activations that it should find."""

    TOKENS, K, DENSITY = 6000, 6, 0.05
    WIDTHS = 96, 104, 88
    """No two alike, so that taking one layer's for another's shows."""

    def __init__(self, folder, family="gpt_neox"):
        self.model_path, self.transcoders = folder / "model", folder / "transcoders"
        self.model = make_model(family, self.model_path)
        self.texts = documents(200)
        self.corpus = write_jsonl(folder / "corpus.jsonl", self.texts)
        self.windows = windows(self.texts, self.TOKENS)
        self.z, self.encoders, self.biases, self.decoders = [], [], [], []
        for layer, seen in enumerate(observe(self.model, self.windows)):
            w, b, _ = random_encoder(seen["mlp_in"], layer, self.WIDTHS[layer])
            z = top_k(np.maximum(seen["mlp_in"] @ w + b, 0), self.K)
            decoder = fit_decoder(z, seen["mlp_in"], seen["mlp_out"])
            save_sparsify(self.transcoders / f"layers.{layer}.mlp", w, b, *decoder, k=self.K, transcode=True)
            self.z.append(z)
            self.encoders.append(w.T)
            self.biases.append(b)
            self.decoders.append(decoder[0])
        self.options = {"model": self.model_path, "transcoders": self.transcoders, "corpus": self.corpus}
        self.options |= {"tokens": self.TOKENS, "context": CONTEXT, "density": self.DENSITY, "tau": 2, "cut": 0.4}
        self.arguments = [word for name, value in self.options.items() for word in (f"--{name}", value)]
        self.released_arguments = list(self.arguments)
        """Format 1 read in order without being asked."""
        self.options["in_order"] = True
        self.arguments.append("--in-order")
