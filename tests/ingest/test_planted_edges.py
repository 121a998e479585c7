"""A GPT-2 that is wired by hand. Its MLPs are their own transcoders, so every true edge is known."""

import json

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from llm_connectome import Run
from tests.support import tiny as build

A, B, C, D, FROM_A, FROM_B, FROM_C, FROM_D, CARRIED, UNREAD, ZERO, PLUS, MINUS = range(13)
"""Directions of the residual stream. The first four are tokens, and the last two keep the norms' scale near 1."""
# What each feature reads, its threshold, and what it writes.
FEATURES = [
    [({A: 1}, 0.5, FROM_A), ({B: 1}, 0.5, FROM_B), ({C: 1}, 0.5, FROM_C), ({D: 1}, 0.5, FROM_D)],
    [({B: 2, FROM_B: -1}, 0.2, UNREAD), ({A: 1, FROM_C: -50}, 0.5, UNREAD), ({CARRIED: 4}, 0.1, UNREAD)],
    [({FROM_A: 1}, 0.3, UNREAD), ({C: 1}, 0.5, UNREAD)],
]


def wired_by_hand(folder, rescale):
    config = GPT2Config(
        vocab_size=len(build.tokenizer()), n_embd=16, n_layer=3, n_head=2, n_inner=4, activation_function="relu"
    )
    model = GPT2LMHeadModel(config).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.fill_((200 / 16) ** 0.5 if "ln_" in name and name.endswith("weight") else 0)
    embedding, blocks = model.transformer.wte.weight, model.transformer.h
    embedding[:, [PLUS, MINUS]] = torch.tensor([10.0, -10.0])
    embedding[range(10, 14), [A, B, C, D]] = 1
    # With no queries or keys, a head attends evenly. The second of layer 1 copies FROM_D to CARRIED.
    blocks[1].attn.c_attn.weight[[FROM_D, ZERO], 32 + 8] = torch.tensor([1.0, -1.0])
    blocks[1].attn.c_proj.weight[8, CARRIED] = 1
    for layer, (mlp, features) in enumerate(zip((block.mlp for block in blocks), FEATURES, strict=True)):
        for index, (reads, threshold, writes) in enumerate(features):
            for direction, weight in (reads | {ZERO: -sum(reads.values())}).items():  # So centring changes nothing.
                mlp.c_fc.weight[direction, index] = weight
            mlp.c_fc.bias[index], mlp.c_proj.weight[index, writes] = -threshold, 2
        c = np.array([0.01, 7, 300, 0.5]) ** (rescale * (-1) ** layer)
        weights = mlp.c_fc.weight.numpy() * c, mlp.c_fc.bias.numpy() * c, mlp.c_proj.weight.numpy() / c[:, None]
        build.save_sparsify(folder / f"transcoders/h.{layer}.mlp", *weights, np.zeros(16), None, k=4, transcode=True)
    model.save_pretrained(folder / "model")
    build.tokenizer().save_pretrained(folder / "model")
    rows = np.random.default_rng(0).integers(10, 14, (400, 9)).tolist()
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    paths = {"model": folder / "model", "transcoders": folder / "transcoders", "corpus": folder / "corpus.jsonl"}
    return Run.ingest(folder.name, **paths, tokens=2000, load=False)


def strong(run, table):
    return run.table(table).query("abs(share) > 0.001").set_index(["source", "target"]).sort_index()


def test_the_planted_edges_are_found_and_no_others(home, tmp_path):
    run = wired_by_hand(tmp_path / "plain", rescale=False)
    drives, relays = strong(run, "drives"), strong(run, "relays_to")
    # 0/0 writes 1 past layer 1, where 2/0 is 1 − 0.3. 0/1 takes 1 from 1/0, which is left with 2 − 1 − 0.2.
    assert drives["share"].to_dict() == pytest.approx({("0/0", "2/0"): 1 / 0.7, ("0/1", "1/0"): -1 / 0.8}, rel=0.03)
    assert relays["head"].to_dict() == {("0/3", "1/2"): 1}
    assert run.table("feeds").nlargest(1, "weight")[["source", "target", "count"]].to_numpy().tolist() == [
        ["0/2", "1/1", 0]
    ]

    run.lesion(only="edges", layers=[0], load=False)
    effects = strong(run, "drives")["effect"]
    assert effects.tolist() == pytest.approx([1, -1 / 0.8], rel=0.05)  # A lesion cannot take more than there is.
    assert run.table("drives").query("source == '0/2' and target == '1/1'").empty

    rescaled = wired_by_hand(tmp_path / "rescaled", rescale=True)
    for table, edges in ("drives", drives), ("relays_to", relays):
        assert strong(rescaled, table)["share"].to_dict() == pytest.approx(edges["share"].to_dict(), rel=1e-4)
