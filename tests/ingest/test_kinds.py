"""Cross-layer transcoders and autoencoders through the whole product, against dense sums and lesions by hand."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from llm_connectome import ConnectomeError, Run, connect, report
from llm_connectome.model.hooks import HookedModel
from llm_connectome.store.attention import read_heads
from llm_connectome.store.tokens import read_windows
from tests.ingest.test_effective import Dense, assert_agree, edges_of
from tests.model.test_formats import saelens
from tests.support import reference
from tests.support import tiny as build
from tests.support.kinds import Autoencoder, CrossLayer, fvu, jump_relu

QUICK_LESIONS = {"tokens": 600, "controls": 2, "sources": 6, "supernodes": 2}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny = build.Tiny(tmp_path_factory.mktemp("llama"), "llama")
    tiny.seen = build.observe(tiny.model, tiny.windows)
    return tiny


def ingest(tiny, folder, name="run", load=False, **more):
    return Run.ingest(name, **tiny.options | {"transcoders": folder, "samples": 8} | more, load=load)


def assert_fits(run, z, expected_fvu):
    for place, layer in enumerate(run.layers):
        assert run.activations(layer).toarray() == pytest.approx(z[place], abs=3e-4, rel=5e-5)
    assert run.summary()["fvu"].tolist() == pytest.approx(expected_fvu, rel=1e-3)


def assert_lesion_by_hand(run, home, model, hooks):
    """`hooks` takes features 0/3 and 0/7 out of the plain model."""
    text, total = read_windows(home.open(run.name), "held_out"), 0
    for ids in (torch.tensor([[0, *text[n]]]) for n in range(len(text))):
        intact, handles = model(ids).logits[0, 1:-1].log_softmax(1), hooks()
        total += (intact.exp() * (intact - model(ids).logits[0, 1:-1].log_softmax(1))).sum()
        for handle in handles:
            handle.remove()
    found = run.lesion(features=[(0, 3), (0, 7)], name="two", controls=2, load=False).set_index("name")["value"]
    assert found["kl"] == pytest.approx(float(total) / (text.tokens - len(text)), rel=0.01)
    assert found["kl"] > 1e-4


def assert_evidence_is_the_largest_term(run, term):
    """`term` gives an edge's contribution on every token."""
    for _, edge in edges_of(run, "drives").groupby(["layer", "target_layer"]).head(1).iterrows():
        found = run.evidence(*(ends := edge[reference.ENDS].astype(int)))["contribution"][0]
        assert abs(found) == pytest.approx(np.abs(term(*ends)).max(), rel=1e-3)


def test_a_cross_layer_transcoder(llama, database, home, tmp_path):
    made, dense = CrossLayer(llama.seen, "mlp_in"), Dense(llama)
    made.save_circuit_tracer(tmp_path / "clt", feature_input_hook="mlp.hook_in")
    run, fvus = ingest(llama, tmp_path / "clt", load=True), list(map(fvu, made.y, made.predictions, strict=True))
    assert_fits(run, made.z, fvus)
    assert_fits(ingest(llama, tmp_path / "clt", "last", layers=2, tokens=6000, seed=1), made.z[2:], fvus[2:])

    # Every slot before the target's layer has been written by then.
    gains = [build.layer_module(llama.model, n, "norm").weight.numpy() for n in range(3)]
    found, reads = edges_of(run, "drives"), [w.T * gain for (w, _, _), gain in zip(made.encoders, gains, strict=True)]

    def term(a, i, b, j):
        return (
            made.z[a][:, i]
            * dense.read_scale[b]
            * (made.z[b][:, j] != 0)
            * (made.slots[a][i, a:b].sum(0) @ reads[b][j])
        )

    for a, i, b, j, share in (
        found.groupby(["layer", "target_layer"]).head(30)[[*reference.ENDS, "share"]].itertuples(False)
    ):
        assert share == pytest.approx(term(a, i, b, j).sum() / made.z[b][:, j].sum(), rel=2e-3)
    feeds = run.table("feeds", 1)
    signed = made.slots[1][feeds["source_index"], 1] * made.encoders[2][0].T[feeds["target_index"]]
    assert feeds["signed"].to_numpy() == pytest.approx(signed.sum(1), rel=1e-4)
    assert_evidence_is_the_largest_term(run, term)

    def hooks(z=[]):  # noqa: B006
        w, b, threshold = made.encoders[0]

        def read(_, x):
            z[:] = [jump_relu(x[0][0, 1:].numpy() @ w + b, threshold)[:, [3, 7]]]

        def write(y, t):
            y[0, 1:] -= torch.tensor(z[0] @ made.slots[0][[3, 7], t])

        mlps = [build.layer_module(llama.model, t, "mlp") for t in range(3)]
        writers = [mlp.register_forward_hook(lambda _, x, y, t=t: write(y, t)) for t, mlp in enumerate(mlps)]
        return [mlps[0].register_forward_pre_hook(read), *writers]

    assert_lesion_by_hand(run, home, llama.model, hooks)
    run.lesion(**QUICK_LESIONS)
    assert run.scoreboard().query("network == 'DRIVES'")["confirmed"].iloc[0] > 0.6
    with connect() as db:
        assert db.runs().set_index("name")["kind"]["run"] == "cross_layer_transcoder"
        assert set(db.driven("run", 0, found["source"][0], limit=None)["layer"]) <= {1, 2}


@pytest.mark.parametrize("site", ["resid_post", "resid_pre"])
def test_residual_autoencoders(llama, home, tmp_path, site):
    made = [Autoencoder(seen[site], layer, subtracts=True) for layer, seen in enumerate(llama.seen)]
    for layer, own in enumerate(made):
        own.save_saelens(tmp_path / f"set/blocks.{layer}", f"blocks.{layer}.hook_{site}")
    run, z = ingest(llama, tmp_path / "set"), [own.z for own in made]
    assert_fits(run, z, [fvu(own.y, own.prediction) for own in made])

    writes, reads, ones = [own.w_dec for own in made], [own.w.T for own in made], np.ones(len(z[0]))
    assert_agree(
        edges_of(run, "drives"), reference.drives(dict(enumerate(z)), writes, reads, {(0, 1): ones, (1, 2): ones})
    )
    dense, later = Dense(llama), int(site == "resid_post")
    dense.z, dense.writes, dense.reads, dense.read_scale = z, writes, reads, [ones] * 3
    relays = (dense.relays(n, n + 1, read_heads(home.open("run"), n + later), attention=n + later) for n in (0, 1))
    assert_agree(edges_of(run, "relays_to"), pd.concat(relays))
    assert_evidence_is_the_largest_term(
        run, lambda a, i, b, j: z[a][:, i] * (z[b][:, j] != 0) * (writes[a][i] @ reads[b][j])
    )
    assert len(run.evidence(*edges_of(run, "relays_to").loc[0, reference.ENDS], network="relays"))

    def without(x):
        own = made[0]
        z = jump_relu((x[0, 1:].numpy() - own.b_dec) @ own.w + own.b, own.threshold)[:, [3, 7]]
        return torch.cat([x[:, :1], x[:, 1:] - torch.tensor(z @ own.w_dec[[3, 7]]).float()], 1)

    block = build.layer_module(llama.model, later, "")
    assert_lesion_by_hand(
        run, home, llama.model, lambda: [block.register_forward_pre_hook(lambda _, x: (without(x[0]), *x[1:]))]
    )
    run.lesion(**QUICK_LESIONS, load=False)
    assert run.scoreboard().query("network == 'DRIVES'")["confirmed"].iloc[0] > 0.6


def test_autoencoders_of_the_mlp_have_no_edges_between_layers(llama, connectome, database, tmp_path, capsys):
    made = [Autoencoder(seen["added"], layer) for layer, seen in enumerate(llama.seen)]
    for layer, own in enumerate(made):
        own.save_gemma_scope_1(tmp_path / f"unnamed/layer_{layer}/width_16k/average_l0_9")
    run, reason = ingest(llama, tmp_path / "unnamed", load=True), "reads after the MLP's nonlinearity"
    said = " ".join(capsys.readouterr().err.split())
    assert "fits best as autoencoders of the MLP's output" in said
    assert (
        f"has no FEEDS, COUPLES_TO, DRIVES, PROJECTS_TO, RELAYS_TO edges. An autoencoder of the MLP's output {reason}"
        in said
    )
    assert_fits(run, [own.z for own in made], [fvu(own.y, own.prediction) for own in made])
    assert set(run.lesion(**QUICK_LESIONS)["study"]) == {"hubs"}
    with connect() as db:
        assert len(db.neighbours("run", 1, db.hubs("run", 1)["index"].iloc[0]))
        for question in (
            lambda: db.targets("run", 0, 3),
            lambda: db.drivers("run", 1, 3),
            lambda: db.couplings("run", 0),
            lambda: run.table("feeds"),
            lambda: run.analyze(network="virtual"),
            lambda: run.lesion(only="edges"),
        ):
            with pytest.raises(ConnectomeError, match=reason):
                question()
        assert db.graphql('{ subgraph(run: "run", around: [{layer: 1, index: 3}]) { features { index } } }')
        assert set(db.to_igraph("run").es["type"]) == {"COACTIVATES"}
    run.analyze(only="coupling", workers=1)
    assert reason in report.findings("run")["evidence"].iloc[-1]
    run.report(tmp_path / "page.html", stored=True)
    assert "nonlinearity" in (tmp_path / "page.html").read_text()
    assert "feeds.parquet" not in {file.name for file in run.export(tmp_path / "tables").iterdir()}
    run.export(tmp_path / "graph.graphml")


def test_the_fit_tells_an_unmarked_autoencoder_from_a_transcoder(llama, home, tmp_path, monkeypatch):
    y = llama.seen[1]["mlp_out"]
    w, b, _ = build.random_encoder(y, 0)
    z = build.top_k(np.maximum(y @ w + b, 0), 9)
    w_dec, b_dec, _ = build.fit_decoder(z, y, y, skip=False)
    build.save_sparsify(tmp_path / "set/layers.1.mlp", w, b + b_dec @ w, w_dec, b_dec, None, k=9)
    run = ingest(llama, tmp_path / "set")
    assert run.kind == "mlp_autoencoder"
    assert_fits(run, [z], [fvu(y, z @ w_dec + b_dec)])
    monkeypatch.setattr(HookedModel, "load", lambda *_: pytest.fail("It ran the model."))
    assert ingest(llama, tmp_path / "set", "denser", density=0.1).kind == "mlp_autoencoder"


@pytest.mark.parametrize("site", ["mlp_in", "normalized"])
def test_the_fit_tells_which_side_of_a_layer_norms_gain_the_hook_is_on(tiny, home, tmp_path, site):
    seen = build.observe(tiny.model, tiny.windows)[1]
    z, prediction, y = saelens(tmp_path / "set", seen[site], seen["added"], "jumprelu_skip_transcoder")
    assert_fits(ingest(tiny, tmp_path / "set"), [z], [fvu(y, prediction)])


def test_the_dictionary_gives_the_model_and_the_context(llama, connectome, home, tmp_path):
    metadata = {"hook_name": "blocks.1.hook_resid_post", "model_name": str(llama.model_path), "context_size": 20}
    Autoencoder(llama.seen[1]["resid_post"], subtracts=True).save_saelens(tmp_path / "set/a", "", metadata=metadata)
    text = "--corpus", llama.corpus, "--tokens", 2000, "--no-load"
    connectome("ingest", "run", "--dictionary", tmp_path / "set", *text)
    assert (Run.open("run").settings.model, Run.open("run").settings.context) == (str(llama.model_path), 20)
    assert "--model is needed" in connectome.refuses("ingest", "other", "--dictionary", llama.transcoders, *text)
    with pytest.raises(ConnectomeError, match="one option"):
        Run.ingest("other", dictionary="a", transcoders="b", corpus=llama.corpus)


def test_weights_pass_through_the_norm_after_gemmas_mlp(home, tmp_path):
    gemma = build.Tiny(tmp_path, "gemma3_text")
    feeds, dense = ingest(gemma, gemma.transcoders, max_fvu=9).table("feeds", 0), Dense(gemma)
    effective = dense.writes[0][feeds["source_index"]] * dense.reads[1][feeds["target_index"]]
    assert feeds["effective"].to_numpy() == pytest.approx(effective.sum(1), rel=1e-3)


def test_a_run_of_a_model_that_format_1_misread_is_computed_anew(home, tmp_path, capsys):
    gemma = build.Tiny(tmp_path, "gemma2")
    run = ingest(gemma, gemma.transcoders, max_fvu=9, layers=0)
    manifest = json.loads((run.path / "manifest.json").read_text())
    (run.path / "manifest.json").write_text(json.dumps(manifest | {"family": None}))
    ingest(gemma, gemma.transcoders, max_fvu=9, layers=0)
    assert "computed anew" in " ".join(capsys.readouterr().err.split())
    assert home.open("run").manifest.id == manifest["id"]
