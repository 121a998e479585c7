"""The effective networks of whole runs, against dense sums over what the model itself computes."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from llm_connectome import ConnectomeError, Run, connect
from llm_connectome.model import attention
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.sites import MLP, Site
from llm_connectome.store import attention as stored_attention
from llm_connectome.store.tokens import read_windows
from tests.support import reference
from tests.support import tiny as build


def edges_of(run, table):
    edges = run.table(table)
    edges = edges.assign(source=edges["source_index"], target=edges["target_index"])
    return edges.sort_values(reference.ENDS, ignore_index=True)


class Dense:
    """A tiny model's norms, spelled out by family."""

    def __init__(self, tiny):
        self.tiny, self.z, self.family = tiny, tiny.z, tiny.model.config.model_type
        self.seen, self.centred = build.observe(tiny.model, tiny.windows), self.family.startswith("gpt")
        gemma, layers = self.family.startswith("gemma"), range(build.LAYERS)
        reads = [tiny.encoders[n] * (build.layer_module(tiny.model, n, "norm").weight.numpy() + gemma) for n in layers]
        self.reads = [rows - self.centred * rows.mean(1, keepdims=True) for rows in reads]
        self.read_scale = [self.scale(seen["resid_mid"]) for seen in self.seen]
        # These transcoders predict the bare MLP, and Gemma normalises that once more.
        gains = [1 + build.layer_module(tiny.model, n, "added").weight.numpy() if gemma else 1 for n in layers]
        self.writes = [tiny.decoders[n] * gains[n] for n in layers]
        self.write_scale = [self.scale(seen["mlp_out"]) ** gemma for seen in self.seen]

    def scale(self, x):
        return (x.var(1) + 1e-5) ** -0.5 if self.centred else ((x**2).mean(1) + 1e-6) ** -0.5

    def drives(self, reach=2):
        pairs = [(a, b) for a, b in [(0, 1), (0, 2), (1, 2)] if b - a <= reach]
        scale = {(a, b): self.write_scale[a] * self.read_scale[b] for a, b in pairs}
        return reference.drives(dict(enumerate(self.tiny.z)), self.writes, self.reads, scale)

    def attention(self, layer, heads):
        """For each window, its patterns times the scales around them. It checks that `heads` rebuild the output."""
        model, block = self.tiny.model, self.tiny.model.get_submodule(f"{build.FAMILIES[self.family][1]}.{layer}")
        module, outputs = (
            next(m for name, m in block.named_children() if name in ("attn", "attention", "self_attn")),
            [],
        )
        model.set_attn_implementation("eager")
        for window in self.tiny.windows:
            with module.register_forward_hook(lambda *given: outputs.append(given[2])):
                x = (
                    model(torch.tensor([[0, *window]]), output_hidden_states=True)
                    .hidden_states[layer][0]
                    .double()
                    .numpy()
                )
            out, pattern = (tensor[0].double().numpy() for tensor in outputs.pop())
            after = self.scale(out) ** self.family.startswith("gemma")
            scaled = pattern * self.scale(x) * after[:, None]
            added = (
                block.post_attention_layernorm(torch.tensor(out).float()).numpy()
                if self.family.startswith("gemma")
                else out
            )
            biases = added - np.einsum("htu,ud,hed,hef->tf", scaled, x, *heads, optimize=True)
            assert np.ptp(biases, axis=0).max() < 1e-3
            yield pattern[:, 1:, 1:], scaled[:, 1:, 1:]

    def relays(self, layer, reader, heads, chosen=None, attention=None):
        (z_i, z_j), start = (self.z[n] for n in (layer, reader)), 0
        carried = np.einsum("id,hed,hef,jf->hij", self.writes[layer], *heads, self.reads[reader], optimize=True)
        by_head, count, weight, distance, total = 0, 0, 0, 0, 0
        for number, (pattern, scaled) in enumerate(
            self.attention(layer + 1 if attention is None else attention, heads)
        ):
            rows, start = slice(start, start + pattern.shape[1]), start + pattern.shape[1]
            if chosen is not None and number not in chosen:
                continue
            apart = np.subtract.outer(*2 * [np.arange(pattern.shape[1])])
            used, source, target = (pattern >= 0.05) & (apart > 0), z_i[rows].T != 0, z_j[rows] != 0
            sent = (z_i[rows] * self.write_scale[layer][rows, None]).T
            by_head += sent @ (scaled * used).mT @ (target * self.read_scale[reader][rows, None]) * carried
            count += source @ used.any(0).T.astype(int) @ target
            weight += source @ (pattern * used).sum(0).T @ target
            distance += source @ ((pattern * used).sum(0) * apart).T @ target
            total += z_j[rows].sum(0)
        i, j = np.nonzero((count >= 5) & ((z_i != 0).sum(0) >= 10)[:, None] & ((z_j != 0).sum(0) >= 10))
        values = {"share": by_head.sum(0)[i, j] / total[j], "head": np.abs(by_head).argmax(0)[i, j]}
        values |= {"distance": distance[i, j] / weight[i, j], "count": count[i, j]}
        edges = pd.DataFrame({"layer": layer, "source": i, "target_layer": reader, "target": j, **values})
        return edges.sort_values("share", key=lambda x: -x.abs()).groupby("target").head(4)


def assert_agree(found, expected):
    expected = expected.sort_values(reference.ENDS, ignore_index=True)
    assert len(expected) > 100
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("family", build.FAMILIES)
def test_drives_and_relays_in_every_family(family, home, tmp_path):
    tiny = build.Tiny(tmp_path, family)
    # As ids, since transformers loads a Qwen 2's tokenizer in its own way. A repeat ends in EOS, so that it stays.
    rows = ({"input_ids": [*window, *[1] * tiny.windows[:n].count(window)]} for n, window in enumerate(tiny.windows))
    if family == "qwen2":
        tiny.corpus.write_text("\n".join(map(json.dumps, rows)))
    run, dense = Run.ingest("run", **tiny.options, samples=0, max_fvu=9, load=False), Dense(tiny)
    assert_agree(edges_of(run, "drives"), dense.drives())
    readers = {0: 2} if family == "gpt_neox" else {0: 1, 1: 2}
    heads = {layer: stored_attention.read_heads(home.open("run"), layer + 1) for layer in readers}
    assert_agree(edges_of(run, "relays_to"), pd.concat(dense.relays(*pair, heads[pair[0]]) for pair in readers.items()))


def test_a_long_text_gives_a_sample_of_its_attention(tiny, home, monkeypatch):
    monkeypatch.setattr(stored_attention, "MAX_TOKENS", 3000)
    monkeypatch.setattr(stored_attention, "SHARD_TOKENS", 1000)
    run = Run.ingest("run", **tiny.options, load=False)
    parts = stored_attention.sampled_windows(read_windows(home.open("run"), "ingested"))
    assert len(parts) == 3
    assert parts[-1][-1] > 0.9 * len(tiny.windows)
    heads = stored_attention.read_heads(home.open("run"), 1)
    assert_agree(edges_of(run, "relays_to"), Dense(tiny).relays(0, 2, heads, np.concatenate(parts)))


def test_reach_bounds_the_distance_and_needs_no_model(tiny, home, monkeypatch, capsys):
    Run.ingest("far", **tiny.options, load=False)
    assert "between 3 pairs of layers" in capsys.readouterr().err
    monkeypatch.setattr(HookedModel, "load", lambda *_: pytest.fail("It ran the model."))
    near = Run.ingest("near", **tiny.options, reach=1, load=False)
    assert "between 2 pairs of layers" in capsys.readouterr().err
    assert_agree(edges_of(near, "drives"), Dense(tiny).drives(reach=1))
    assert not list(near.path.rglob("*candidates*"))


def test_projections_are_weighted_means(loaded):
    run = Run.open("tiny")
    features, drives = run.table("features").set_index(["layer", "index"]), edges_of(run, "drives")
    source, target = (
        features.loc[pd.MultiIndex.from_frame(drives[ends])] for ends in (reference.ENDS[:2], reference.ENDS[2:])
    )
    drives = drives.assign(a=source["supernode"].to_numpy(), b=target["supernode"].to_numpy())
    found = edges_of(run, "projects_to")
    assert len(found) == len(drives.groupby(["layer", "a", "target_layer", "b"]))
    for row in found.sample(30, random_state=0).itertuples():
        own = drives.query(
            "layer == @row.layer and a == @row.source and target_layer == @row.target_layer and b == @row.target"
        )
        members = features.loc[row.target_layer].query("supernode == @row.target")
        supplied = own.groupby("target")["share"].sum().reindex(members.index, fill_value=0)
        assert (row.share, row.edges) == (pytest.approx(np.average(supplied, weights=members["count"])), len(own))
        assert row.inhibition <= 0 <= row.excitation == pytest.approx(row.share - row.inhibition)


def test_the_two_further_fvus(db, tiny):
    seen, z = build.observe(tiny.model, tiny.windows)[1], tiny.z[1]
    decoder, bias, skip = build.fit_decoder(z, seen["mlp_in"], y := seen["mlp_out"])
    rest, features = y - seen["mlp_in"] @ skip - bias, z @ decoder
    typical = np.argsort((y**2).sum(1))[:-60]
    found = db.layers("tiny").iloc[1]
    assert found["fvu_typical"] == pytest.approx(
        ((rest - features)[typical] ** 2).mean() / y[typical].var(0).mean(), 1e-3
    )
    assert found["fvu_without_features"] == pytest.approx(
        ((rest - features.mean(0)) ** 2).mean() / y.var(0).mean(), 1e-5
    )


@pytest.mark.parametrize(("network", "table"), [("drives", "drives"), ("relays", "relays_to")])
def test_evidence_is_the_largest_terms_of_an_edge(db, tiny, network, table):
    run = Run.open("tiny")
    edges = edges_of(run, table).query("count < 40")
    for edge in (edges.loc[place] for place in (edges["share"].idxmax(), edges["share"].idxmin())):
        ends = edge[reference.ENDS].astype(int).tolist()
        found = run.evidence(*ends, network=network, limit=None)
        pd.testing.assert_frame_equal(db.evidence(run, *ends, network=network, limit=3), found.head(3))
        assert (found["contribution"] * edge["share"]).is_monotonic_decreasing
        total = edge["share"] * tiny.z[ends[2]][:, ends[3]].sum()
        assert 0.2 < found["contribution"].sum() / total < (1.001 if network == "drives" else 2)  # One from a window.
        for row in found.itertuples():
            assert row.source[row.source_position] * row.target[row.target_position] > 0
            assert (row.source_position < row.target_position) == (network == "relays")
            assert any(row.before + row.token + row.after in text for text in tiny.texts)
        html = db.show_evidence(run, *ends, network=network).html
        assert "border-bottom" in html
        assert "</script>" not in html
    with pytest.raises(ConnectomeError, match="edge leads from feature 2/"):
        db.evidence(run, *ends[2:], *ends[:2], network=network)


def test_another_architecture_gets_the_rest_and_a_reason(tiny, database, monkeypatch, capsys):
    monkeypatch.delitem(attention.FAMILIES, "gpt_neox")
    run = Run.ingest("other", **tiny.options)
    assert "and not in gpt_neox" in capsys.readouterr().err
    with connect() as db:
        assert len(db.strongest(run, 0, "drives"))
        for ask in lambda: db.strongest(run, 0, "relays"), lambda: run.table("relays_to"):
            with pytest.raises(ConnectomeError, match=r"no RELAYS_TO edges\. Attention is followed in"):
                ask()


@pytest.mark.parametrize(
    ("family", "settings", "factor"), [("granite", {"residual_multiplier": 0.25}, 0.25), ("openai-gpt", {}, None)]
)
def test_what_lies_between_an_mlp_and_the_stream_is_measured(family, settings, factor):
    sizes = {
        "hidden_size": 16,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "vocab_size": 9,
        "initializer_range": 0.3,
    }
    torch.manual_seed(0)
    model = (
        AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **settings)).eval().requires_grad_(False)
    )
    norm = HookedModel(model, 2, 0).output_norm(0, Site(MLP, "output"))
    assert (norm and norm.gain) == (factor and pytest.approx(factor))
