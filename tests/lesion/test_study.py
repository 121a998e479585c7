"""The command and the function, through to the database and the client."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import linalg

from llm_connectome import ConnectomeError, Run, connect
from llm_connectome.files.feature_rows import read_features
from llm_connectome.lesion import lesion
from llm_connectome.lesion.effects import NextLayer
from llm_connectome.model.hooks import HookedModel
from llm_connectome.store.tokens import read_windows
from tests.ingest.test_faults import edit
from tests.support import stored
from tests.support import tiny as build

QUICK = {"tokens": 600, "controls": 3, "sources": 5, "supernodes": 3}
OPTIONS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]


@pytest.fixture
def run(connectome, tiny, database, home):
    connectome("ingest", "run", *tiny.arguments, "--no-load")
    return home.open("run")


def planted(folder):
    """A GPT-NeoX whose first MLP is its transcoder, with no attention.

    Each word has a direction. " star" fires feature 0, which writes along direction 8; " gene" fires feature 1,
    which writes against direction 9; " wine" fires feature 2, which writes nothing. The next layer's features
    0 and 1 read those two directions, and its feature 2 reads another.
    """
    model, d = build.make_model("gpt_neox", folder / "model"), build.D
    directions = linalg.helmert(d)  # Of unit length, and at right angles to each other and to the mean.
    state = model.state_dict()
    for name, tensor in state.items():
        if "layers." in name or "norm" in name:
            tensor.fill_(name.endswith("norm.weight"))
    embedding = state["gpt_neox.embed_in.weight"]
    embedding[:] = torch.tensor(4 * directions[3])
    for number, word in enumerate([" star", " gene", " wine"]):
        embedding[build.tokenizer().encode(word)] = torch.tensor(4 * directions[number]).float()
    writes = np.array([directions[8], -directions[9], 0 * directions[10]])
    state["gpt_neox.layers.0.mlp.dense_h_to_4h.weight"][:3] = torch.tensor(2 * directions[:3])
    state["gpt_neox.layers.0.mlp.dense_4h_to_h.weight"][:, :3] = torch.tensor(writes.T / 4)
    for part in "h_to_4h", "4h_to_h":  # The last MLP need only vary.
        state[f"gpt_neox.layers.1.mlp.dense_{part}.weight"].normal_()
    model.save_pretrained(folder / "model")
    for layer, (reads, bias, decoder) in enumerate([(directions[:3], -2, writes), (directions[8:11], 3, 0 * writes)]):
        bias = np.full(3, bias, float)
        build.save_sparsify(
            folder / f"t/layers.{layer}.mlp", reads.T, bias, decoder, np.zeros(d), None, k=3, transcode=True
        )
    return "--model", folder / "model", "--transcoders", folder / "t"


def test_planted_edges_are_recovered_with_their_signs(connectome, tiny, database, tmp_path):
    options = "--corpus", tiny.corpus, "--tokens", 5000, "--density", 1, "--max-fvu", "inf"
    connectome("ingest", "planted", *planted(tmp_path), *options)
    connectome("lesion", "planted", "--only", "effects")
    with connect() as db:
        effect = db.effects("planted", 0).set_index(["source", "target"])["effect"]
    assert effect[0, 0] > 0.5
    assert effect[1, 1] < -0.5
    assert len(effect[2]) >= 2
    assert effect.drop([(0, 0), (1, 1)]).abs().max() < 1e-4


def test_results_reach_the_folder_the_database_and_the_client(connectome, run, database, monkeypatch, tmp_path):
    shown = connectome("lesion", "run", *OPTIONS)
    assert "Expect up to" in shown.err
    assert all(word in shown.out for word in ("kl_ratio", "matched_size", "rank_effective", "weights_concentration_80"))
    monkeypatch.setattr(HookedModel, "load", None)
    found, key = lesion("run", **QUICK), ["study", "layer", "name"]
    assert found.groupby("study")["layer"].unique().map(list).to_dict() == {
        "edges": [0, 1],
        "edges.all": [0],
        "hubs": [0, 1, 2],
        "effects": [0, 1],
        "coupling": [0, 1],
    }
    assert len(json.loads(connectome("lesion", "run", *OPTIONS, "--json").out)) == len(found)
    feeds = run.table(1, "feeds").to_pandas()
    with connect() as db:
        pd.testing.assert_frame_equal(
            db.lesions("run").iloc[:, :7], found.sort_values(key, ignore_index=True).iloc[:, :7]
        )
        effects = db.effects("run", 1)
        heaviest = feeds.groupby("source")["weight"].sum().nlargest(5).index
        assert (set(effects["source"]), len(effects)) == (set(heaviest), feeds["source"].isin(heaviest).sum())
        measures = found.set_index(key)["value"]
        assert measures["effects", 1, "rank_signed"] == pytest.approx(
            effects["effect"].corr(effects["signed"], "spearman")
        )
        assert db.metric("run", "kl", "lesion_hubs")["matched_mean"].tolist() == pytest.approx(
            measures["hubs", :, "control_kl"].tolist()
        )
    connectome("export", "run", "-o", tmp_path / "feeds.parquet", "--table", "feeds")
    assert sorted(pd.read_parquet(tmp_path / "feeds.parquet").query("layer == 1")["effect"].dropna()) == sorted(
        effects["effect"]
    )
    connectome("export", "run", "-o", tmp_path / "run.graphml")
    before = stored.graph_dump(database, "run")
    connectome("drop", "run", "--database-only", "--yes")
    connectome("load", "run")
    assert stored.graph_dump(database, "run") == before


def test_a_smaller_study_replaces_the_effects_of_a_larger_one(run, database):
    for sources in 4, 2:
        lesion("run", only="effects", layers=[0], tokens=300, sources=sources)
        query = "MATCH (a {run: 'run'})-[e:FEEDS]->() WHERE e.effect IS NOT NULL RETURN DISTINCT a.index"
        assert len(database.rows(query)) == sources


def test_an_interrupted_study_goes_on_from_its_last_trial(run, monkeypatch):
    calls, effect = [], NextLayer.effect

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return effect(*arguments)

    def study():
        return lesion("run", only="effects", layers=[1], load=False, **QUICK)

    monkeypatch.setattr(NextLayer, "effect", counted)
    with pytest.raises(KeyboardInterrupt):
        study()
    resumed = study()
    assert len(calls) == 5 + 1
    assert not list((run.path / "pieces").iterdir())
    shutil.rmtree(run.path / "results")
    pd.testing.assert_frame_equal(study(), resumed, atol=1e-5)


def test_a_cypher_result_and_a_supernode_of_the_same_features_agree(connectome, run, tmp_path):
    def values(*options):
        return {
            row["name"]: row["value"]
            for row in json.loads(connectome("lesion", "run", *OPTIONS, "--json", *options).out)
        }

    expected, match = values("--supernode", "1/0"), "MATCH (f:Feature {run: 'run', layer: 1, supernode: 0}) RETURN "
    assert expected["features"] == (run.membership(1) == 0).sum()
    for kind, returned in ("csv", "f.layer, f.index"), ("json", "f"):
        (file := tmp_path / f"features.{kind}").write_text(connectome("cypher", match + returned, "--format", kind).out)
        assert values("--features", file, "--name", kind) == expected
    with connect() as db:
        lesion("run", features=db.cypher(match + "f.layer, f.index"), name="frame", **QUICK)
        assert set(db.lesions("run")["study"]) == {"supernode_1_0", "csv", "json", "frame"}


def test_numbers_as_numpy_and_spreadsheets_write_them(tmp_path):
    (file := tmp_path / "a.csv").write_text("Layer;Feature\n3.000000000000000000e+00;2,04E+03\n\n4.0; 7\n")
    assert read_features(str(file), "utf-8")[["layer", "index"]].to_numpy().tolist() == [[3, 2040], [4, 7]]
    for unclear in "2.000", "1.5", "1.55e1":
        file.write_text(f"layer,index\n3,{unclear}\n")
        with pytest.raises(ConnectomeError, match="whole numbers"):
            read_features(str(file), "utf-8")


def test_other_text_and_moved_inputs(connectome, tiny, run, tmp_path):
    corpus = build.write_jsonl(tmp_path / "other.jsonl", tiny.texts[:20] + build.documents(40, seed=9))
    moved = shutil.copytree(tiny.model_path, tmp_path / "model")
    done = connectome("lesion", "run", *OPTIONS, "--layers", 1, "--corpus", corpus, "--model", moved, "--no-load")
    assert "that the run ingested" in done.err
    build.make_model("gpt_neox", moved, seed=1)
    assert "is not the model of run" in connectome.refuses("lesion", "run", "--model", moved, "--no-load")
    assert "is not held out" in connectome.refuses("lesion", "run", "--corpus", tiny.corpus, "--no-load")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": []}, "is empty"),
        ({"features": [(1, 999)]}, "keeps no feature 999"),
        ({"features": [(7, 1)]}, "no layer 7"),
        ({"supernode": (1, -1)}, "no supernode -1"),
        ({"supernode": (1, 0), "name": "../x"}, "cannot name a lesion"),
        ({"supernode": (1, 0), "name": "hubs"}, "cannot name a lesion"),
        ({"only": "effects", "layers": [2]}, "no such pair"),
        ({"control": 3}, "no setting 'control'"),
    ],
)
def test_mistakes(loaded, options, message):
    with pytest.raises(ConnectomeError, match=message):
        lesion("tiny", **options)


def test_a_run_without_held_out_text_asks_for_some(connectome, tiny, home):
    connectome("ingest", "run", *tiny.arguments, "--samples", 0, "--no-load")
    assert "Name some with --corpus" in connectome.refuses("lesion", "run", "--no-load")


def test_a_lesion_replaces_its_namesake_in_another_layer(run):
    for layer in 0, 2:
        lesion("run", supernode=(layer, 0), name="mine", **QUICK)
    with connect() as db:
        assert set(db.lesions("run")["layer"]) == {2}
    assert [key for key in Run.open("run").results() if key[1] == "lesion_mine"] == [(2, "lesion_mine")]


def test_only_tables_of_this_runs_features_are_lesioned(connectome, tiny, run, tmp_path):
    other = shutil.copytree(tiny.transcoders, tmp_path / "other")
    edit(other / "layers.1.mlp/sae.safetensors", lambda tensors: tensors["encoder.bias"][:1].fill(0))
    connectome("ingest", "foreign", *tiny.arguments, "--transcoders", other)
    connectome("ingest", "twin", *tiny.arguments, "--layers", 1, "--density", 0.1)
    connectome("load", "run")
    with connect() as db:
        foreign, nodes = db.search("foreign", "star", 1), "MATCH (n:%s {run: $run, layer: 1}) RETURN n LIMIT 2"
        foreign.to_csv(tmp_path / "foreign.csv")
        connectome("export", "run", "-o", tmp_path / "supernodes.csv", "--table", "supernodes")
        for table in foreign, foreign[["layer", "index"]], db.cypher(nodes % "Feature", run="foreign"):
            with pytest.raises(ConnectomeError, match="is of run foreign"):
                lesion("run", features=table)
        for table in db.search("run", "star", supernodes=True), db.cypher(nodes % "Supernode", run="run"):
            with pytest.raises(ConnectomeError, match="table of supernodes"):
                lesion("run", features=table)
        assert "is of run foreign" in connectome.refuses("lesion", "run", "--features", tmp_path / "foreign.csv")
        assert "of supernodes" in connectome.refuses("lesion", "run", "--features", tmp_path / "supernodes.csv")
        assert "of supernodes" in connectome.refuses("annotate", "run", tmp_path / "supernodes.csv")
        found = lesion("run", features=db.search("twin", "star", limit=3), **QUICK).set_index("name")
        assert found["value"]["features"] == 3
        assert db.runs().groupby("dictionary")["name"].apply(set).tolist().count({"foreign"}) == 1
    assert Run.open("twin").dictionary == Run.open("run").dictionary != Run.open("foreign").dictionary


def test_a_lesion_where_its_features_fire_against_hooks_by_hand(connectome, run, tiny):
    shown = connectome(
        "lesion", "run", "--features", "1/3,1/7", "--name", "two", "--controls", 2, "--tokens", "99k", "--no-load"
    )
    assert "The predictions there that changed most" in shown.out
    text, sides, fires = read_windows(run, "held_out"), ([], []), []

    def take_out(_, x, y):
        z = build.top_k(np.maximum(x[0][0, 1:].numpy() @ tiny.encoders[1].T + tiny.biases[1], 0), tiny.K)[:, [3, 7]]
        y[0, 1:] -= torch.tensor(z @ tiny.decoders[1][[3, 7]]).float()
        fires.append(z[:-1].any(1))

    for ids in (torch.tensor([[0, *text[n]]]) for n in range(len(text))):
        sides[0].append(tiny.model(ids).logits[0, 1:-1])
        with build.layer_module(tiny.model, 1, "mlp").register_forward_hook(take_out):
            sides[1].append(tiny.model(ids).logits[0, 1:-1])
    before, after = (torch.cat(side)[np.concatenate(fires)].double().softmax(1) for side in sides)
    found = Run.open("run").results()[1, "lesion_two"]
    assert found["firing_kl"] == pytest.approx(float((before * (before / after).log()).sum(1).mean()), rel=1e-3)
    assert found["firing_kl_low"] > 2 * found["kl"]
    changes, moved = Run.open("run").changed_predictions("two"), (after - before).mean(0).sort().values
    expected = moved[:10].tolist() + moved.flip(0)[:10].tolist()
    assert (changes["after"] - changes["before"]).tolist() == pytest.approx(expected, rel=1e-2)
