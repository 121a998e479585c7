import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from llm_connectome import ConnectomeError, Run, connect, report
from llm_connectome.lesion.later_layers import LaterLayers
from llm_connectome.lesion.scoreboard import chosen_windows
from llm_connectome.model import run_model
from llm_connectome.store.results import trials_paths
from llm_connectome.store.tokens import read_windows
from tests.support import tiny as build


def activations(tiny, windows):
    seen = build.observe(tiny.model, windows)
    return [
        build.top_k(np.maximum(seen[n]["mlp_in"] @ tiny.encoders[n].T + tiny.biases[n], 0), tiny.K) for n in range(3)
    ]


def slow_effects(tiny, windows, layer, source):
    """By later layer: the effects where the source fires and where it does not, in the units of `share`."""

    def lesion(_module, inputs, output):
        p = inputs[0][0].double().numpy() @ tiny.encoders[layer].T + tiny.biases[layer]
        z = build.top_k(np.maximum(p, 0), tiny.K)[:, source] * (np.arange(len(p)) > 0)
        return output - torch.tensor(np.outer(z, tiny.decoders[layer][source])).float()

    intact = activations(tiny, windows)
    with build.layer_module(tiny.model, layer, "mlp").register_forward_hook(lesion):
        without = activations(tiny, windows)
    fires = intact[layer][:, source] != 0
    times = np.count_nonzero(tiny.z[layer][:, source]) / fires.sum()
    return {
        n: [(intact[n] - without[n])[where].sum(0) * times / tiny.z[n].sum(0).clip(1e-9) for where in (fires, ~fires)]
        for n in range(layer + 1, 3)
    }


def test_the_scoreboard_against_slow_lesions_and_everywhere(connectome, tiny, database, home, monkeypatch):
    run = Run.ingest("scored", **tiny.options, samples=12)
    with connect() as db, pytest.raises(ConnectomeError, match="no scoreboard yet"):
        db.scoreboard(run)
    said = connectome("lesion", "scored", "--only", "edges", "--sources", 4).out
    assert all(word in said for word in ("DRIVES", "FEEDS", "RELAYS_TO", "halves", "confirmed"))
    folder = home.open("scored")
    text, trials = (
        read_windows(folder, "held_out"),
        pd.concat(pd.read_parquet(folder.path / p) for p in trials_paths(folder).values()),
    )
    for (layer, source), rows in trials[trials["network"] != "halves"].groupby(["layer", "source"]):
        slow = slow_effects(tiny, [text[n].tolist() for n in range(len(text))], layer, source)
        expected = [slow[row.target_layer][row.network == "relays_to"][row.target] for row in rows.itertuples()]
        assert rows["effect"].tolist() == pytest.approx(expected, abs=1e-4)
        kept = {n: folder.fired(n) > 0 for n in slow}
        largest = np.sort(np.abs(np.concatenate([slow[n][0][kept[n]] for n in slow])))[-10:]
        assert np.sort(rows.query("network == 'drives' and largest == 1")["effect"].abs()) == pytest.approx(
            largest[largest > 0], abs=1e-4
        )

    with connect() as db:
        pd.testing.assert_frame_equal(table := db.scoreboard(run), run.scoreboard())
        edges = pd.concat(db.effects(run, layer, "drives") for layer in (0, 1))
    row = table[table["layer"].isna() & table["distance"].isna()].set_index("network").loc["DRIVES"]
    assert (row["edges"], row["confirmed"]) == (
        len(edges),
        pytest.approx((edges["share"] * edges["effect"] > 0).mean()),
    )
    assert row["correlation"] == pytest.approx(stats.spearmanr(edges["share"], edges["effect"]).statistic)
    assert row["confirmed_low"] < row["confirmed"] < row["confirmed_high"]
    far = table.query("network == 'DRIVES' and layer == 0 and distance == 2")
    assert far["edges"].item() == (edges["target_layer"] - edges["layer"] == 2).sum()
    assert len(report.scoreboard(run).panels) == 3

    monkeypatch.setattr(LaterLayers, "change", lambda *_: pytest.fail("It lesioned again."))
    run.lesion(only="edges", sources=4, layers=[1])
    assert run.scoreboard().equals(table)


def test_text_that_the_run_has_no_activations_for_and_transcoders_that_take_turns(tiny, home, tmp_path, monkeypatch):
    other, tables = build.write_jsonl(tmp_path / "other.jsonl", build.documents(30, seed=5)), []
    for name, share in ("at-once", 0.6), ("in-turns", 0):
        run = Run.ingest(name, **tiny.options, samples=0, load=False)
        monkeypatch.setattr(run_model, "MEMORY_SHARE", share)
        run.lesion(only="edges", sources=4, corpus=other, load=False)
        tables.append(run.scoreboard())
    assert tables[0].query("network == 'DRIVES'")["confirmed"].iloc[0] > 0.5
    pd.testing.assert_frame_equal(*tables)


def test_the_weights_undo_the_choice_of_windows():
    rng = np.random.default_rng(0)
    firings, lengths = rng.poisson(rng.lognormal(0, 1, 200)), rng.integers(10, 50, 200)
    value = firings**2
    draws = [chosen_windows(firings, lengths, 600, rng) for _ in range(400)]
    assert all(firings[windows].all() and 600 <= lengths[windows].sum() < 650 for windows, _ in draws)
    assert np.mean([value[windows] @ weights for windows, weights in draws]) == pytest.approx(value.sum(), rel=0.03)
