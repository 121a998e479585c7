"""1M tokens to all edges on a GPU, for a random model shaped like Gemma 3 270M. It downloads nothing.

DRIVES is timed between adjacent layers, as with --reach 1. The edges of one layer and one transition
are then computed on the CPU too, and must be the same.
"""

import json
from functools import partial
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.harness import peak_gb, scratch_home, speedup, timed
from llm_connectome.console import no_progress
from llm_connectome.ingest import pipeline
from llm_connectome.ingest.layer_graph import edges_within
from llm_connectome.ingest.plan import Plan
from llm_connectome.ingest.transitions import edges_onward
from llm_connectome.matrices.attribution import DRIVEN, DRIVERS, Wired, among_strongest, direct_shares
from llm_connectome.matrices.choice import backend_for
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.settings import IngestOptions, RunSettings
from llm_connectome.store.home import Home

LAYERS, D, WIDTH, L0, TOKENS, WORDS = 18, 640, 16_384, 50, 1_000_000, 50_000
LENGTH, SAMPLE = 1000, 16
"""The tokens of a document, and the documents that set the thresholds."""


def words(rng, shape):
    zipf = 1 / np.arange(3, WORDS)
    return 3 + rng.choice(len(zipf), shape, p=zipf / zipf.sum())


def make_inputs(folder, device):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    spelling = Tokenizer(models.WordLevel({f"w{number}": number for number in range(WORDS)}, "w3"))
    spelling.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=spelling, bos_token="w2").save_pretrained(folder / "model")
    ids = words(rng, (TOKENS // LENGTH, LENGTH))
    lines = (json.dumps({"text": " ".join(f"w{id_}" for id_ in row)}) for row in ids.tolist())
    (folder / "text.jsonl").write_text("\n".join(lines))

    shape = {"hidden_size": D, "intermediate_size": 2048, "num_attention_heads": 4, "num_key_value_heads": 1}
    config = transformers.Gemma3TextConfig(
        vocab_size=WORDS, num_hidden_layers=LAYERS, head_dim=256, sliding_window=512, **shape
    )
    with torch.device(device):
        model = transformers.Gemma3ForCausalLM(config).requires_grad_(False)
    model.save_pretrained(folder / "model")
    inputs = []
    for layer in model.model.layers:
        layer.mlp.register_forward_pre_hook(lambda _, x: inputs.append(x[0].flatten(0, 1)))
    model.model(torch.tensor(np.insert(ids[:SAMPLE], 0, 2, axis=1), device=device))
    for layer, x in enumerate(inputs):
        w_enc = torch.randn(D, WIDTH, device=device) / D**0.5
        p = (x - x.mean(0)) @ w_enc
        rates = rng.lognormal(0, 1.5, WIDTH)
        rank = torch.tensor((rates / rates.sum() * L0 * len(x)).clip(0, len(x) // 3), device=device).long()
        tensors = {
            "w_enc": w_enc,
            "b_enc": -x.mean(0) @ w_enc,
            "threshold": p.topk(int(rank.max()) + 1, 0).values.gather(0, rank[None])[0],
            "w_dec": torch.randn(WIDTH, D) / D**0.5,
            "b_dec": torch.zeros(D),
            "affine_skip_connection": torch.eye(D),
        }
        (out := folder / f"transcoders/layer_{layer}").mkdir(parents=True)
        save_file(tensors, out / "params.safetensors")
        hooks = {"in": "pre", "out": "post"}
        names = {
            f"hf_hook_point_{end}": f"model.layers.{layer}.{n}_feedforward_layernorm.output" for end, n in hooks.items()
        }
        (out / "config.json").write_text(json.dumps({"architecture": "jump_relu", **names}))
    paths = {"model": folder / "model", "transcoders": folder / "transcoders", "corpus": folder / "text.jsonl"}
    return RunSettings(**{name: str(path) for name, path in paths.items()}, tokens=TOKENS, samples=0)


def drives_onward(layer):
    ends = Wired(layer.side, layer.writes()), Wired(layer.next.side, layer.next.reads())
    edges = direct_shares(*ends, partial(layer.next.by_token, "read_scale"), layer.backend).assign(
        layer=0, target_layer=1
    )
    return edges[among_strongest(edges, "source", DRIVEN) | among_strongest(edges, "target", DRIVERS)]


def all_edges(run, device, layers):
    tables, backend, layer = [], backend_for(device), None
    for index in layers:
        layer = layer.next if layer else StoredLayer(run, index, backend)
        tables += edges_within(layer, no_progress)
        if index + 1 < LAYERS:
            tables += edges_onward(layer, no_progress), drives_onward(layer)
    return tables


def captured(settings, device):
    """The random transcoders explain nothing. Communities, supernodes and labels are not edges."""
    options = IngestOptions(device=device, max_fvu=np.inf)
    with mock.patch.object(pipeline._Job, "finish"):
        return pipeline.ingest(Plan("gpu", settings.model_dump(exclude_unset=True), options, Home()), None)


def compare(run, device):
    all_edges(run, "cpu", [LAYERS - 2])  # Compiles the CPU's kernels.
    (on_gpu, found), (on_cpu, expected) = (timed(all_edges, run, d, [LAYERS // 2]) for d in (device, "cpu"))
    for name, a, b in zip(("co-activation", "decoder", "virtual", "drives"), found, expected, strict=True):
        both = a.merge(b, on=["source", "target"])
        error = max((both[f"{c}_x"] - both[f"{c}_y"]).abs().max() for c in a.columns[2:] if c != "rank")
        print(f"{name}: {len(both):,} of the CPU's {len(b):,} edges, with values within {error:.0e}")
        assert len(a) == len(b) == len(both)
        assert error < 1e-9
    speedup("one layer's edges on the GPU", on_gpu, "the CPU", on_cpu)


def main(device="cuda"):
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    with scratch_home() as folder:
        settings = make_inputs(folder, device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        whole, run = timed(captured, settings, device)
        all_edges(run, device, [LAYERS - 2])  # Compiles the kernels.
        edges, tables = timed(all_edges, run, device, range(LAYERS))
        capture = run.manifest.stage_seconds["capture"]
        print(
            f"{torch.cuda.get_device_name()}: {TOKENS:,} tokens to {sum(map(len, tables)):,} edges in "
            f"{capture + edges:.0f} s (capture {capture:.0f} s, edges {edges:.0f} s), after {whole - capture:.0f} s of "
            f"loading and checks. Peak {torch.cuda.max_memory_allocated() / 1e9:.0f} GB on the GPU, "
            f"{peak_gb():.0f} GB off it."
        )
        compare(run, device)
