"""What an ingest of the tiny model stores, against values computed without the product."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from llm_connectome.ingest import labels
from llm_connectome.ingest.examples import Text
from llm_connectome.matrices.coactivation import as_activations
from llm_connectome.store.tokens import Windows, as_text, read_windows
from tests.support import reference, stored
from tests.support.tiny import layer_module, tokenizer, windows


def table(run, layer, name):
    return run.table(layer, name).to_pandas()


def test_activations_and_edges(loaded, tiny):
    assert loaded.manifest.tokens == tiny.TOKENS
    for layer, z in enumerate(tiny.z):
        assert stored.activations(loaded, layer) == pytest.approx(z, abs=1e-4)
        assert loaded.layer(layer).l0 == np.count_nonzero(z) / len(z)
    expected = reference.coactivation(tiny.z[1], tiny.DENSITY).assign(rank=lambda edges: edges.index + 1)
    pd.testing.assert_frame_equal(table(loaded, 1, "coactivates"), expected, atol=1e-5)


def test_virtual_weights_and_decoder_edges(loaded, tiny):
    feeds = table(loaded, 0, "feeds")
    reads = tiny.encoders[1] * layer_module(tiny.model, 1, "norm").weight.numpy()
    effective = tiny.decoders[0] @ (reads - reads.mean(1, keepdims=True)).T
    pearson = [np.corrcoef(tiny.z[0][:, i], tiny.z[1][:, j])[0, 1] for i, j in feeds[["source", "target"]].to_numpy()]
    ends = feeds["source"], feeds["target"]
    assert feeds["signed"].to_numpy() == pytest.approx((tiny.decoders[0] @ tiny.encoders[1].T)[ends], abs=1e-5)
    assert feeds["effective"].to_numpy() == pytest.approx(effective[ends], abs=1e-5)
    assert feeds["pearson"].tolist() == pytest.approx(pearson, abs=1e-5)
    aligned = table(loaded, 2, "aligns_with")
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(tiny.z[2].T)[aligned["source"], aligned["target"]]
    assert aligned["pearson"].to_numpy() == pytest.approx(correlation, abs=1e-5)


def test_hubs_and_representatives(loaded):
    features, edges = table(loaded, 0, "features").set_index("index"), table(loaded, 0, "coactivates")
    assert set(features.index[features["hub"]]) == set(
        sorted(features.index, key=lambda i: -features["degree"][i])[:20]
    )
    large = [members for _, members in features.groupby("supernode") if len(members) >= 5]
    assert large
    assert features["representative"].sum() == 5 * len(large)
    for members in large:
        inside = edges[edges["source"].isin(members.index) & edges["target"].isin(members.index)]
        strength = (
            inside.melt("pearson", ["source", "target"]).groupby("value")["pearson"].apply(lambda p: p.abs().sum())
        )
        assert set(members.index[members["representative"]]) == set(strength.nlargest(5).index)


def test_examples_are_the_strongest_firings_one_a_window(loaded):
    features, examples = table(loaded, 1, "features").set_index("index"), loaded.strongest_examples(1).to_pandas()
    assert set(examples["feature"]) == set(features.index)
    assert set(examples["held_out"]) == {True, False}
    z = {part: stored.activations(loaded, 1, part) for part in ("ingested", "held_out")}
    for feature, found in examples.groupby("feature"):
        singled_out = features.loc[feature, ["hub", "representative"]].any() and z["held_out"][:, feature].any()
        part = "held_out" if singled_out else "ingested"
        best = np.maximum.reduceat(z[part][:, feature], read_windows(loaded, part).starts[:-1])
        assert found["activation"].tolist() == sorted(best[best > 0], reverse=True)[: 10 if singled_out else 3]
        assert set(found["held_out"]) == {singled_out}


def test_examples_quote_their_own_text(loaded, tiny):
    used = read_windows(loaded, "ingested").documents[-1] + 1
    held_out = read_windows(loaded, "held_out")
    assert held_out.ids.tolist() == [
        id_ for text in tiny.texts[used:] for window in windows([text], 128) for id_ in window
    ]
    for example in table(loaded, 0, "examples").itertuples():
        texts = tiny.texts[used:] if example.held_out else tiny.texts[:used]
        # A window can begin or end in the middle of a character.
        assert "\\x" in example.token or any(example.before + example.token + example.after in text for text in texts)


def test_a_token_that_is_part_of_a_character_shows_the_whole_one():
    vocabulary = {0: b"a", 1: b" \xe7", 2: b"\x8c", 3: b"\xab"}
    z = as_activations(sparse.csr_array(np.arange(5, dtype=np.float32)[:, None]))
    text = Text(Windows.of([np.array([0, 1, 2, 3, 0])], [0]), vocabulary, z, held_out=False)
    example = text.examples(pd.DataFrame({"feature": [0], "row": [2]})).iloc[0]
    assert example[["before", "token", "after", "activation"]].tolist() == ["a ", "猫", "a", 2]
    assert example["tokens"] == ["a", " ", "", "猫", "a"]
    assert as_text(vocabulary[1]) == " \\xe7"


def test_words_and_pooled_tokens():
    assert list(map(labels.word, [" France", "\n", " "])) == ["France", "\\n", "␣"]
    assert labels.pooled([[("a", 0.5), ("b", 0.25)], [("b", 0.5)]], [1, 2]) == [("b", 1.25), ("a", 0.5)]


def test_every_feature_is_named_after_its_best_token(loaded, tiny):
    ids = np.concatenate(tiny.windows)
    vocabulary = np.unique(ids)
    for feature in table(loaded, 0, "features").head(20).itertuples():
        scores = [np.corrcoef(tiny.z[0][:, feature.index] ** 2, ids == token)[0, 1] for token in vocabulary]
        best = tokenizer().decode([vocabulary[np.argmax(scores)]])
        assert feature.top_tokens[0] == best or ("\ufffd" in best and "\\x" in feature.top_tokens[0])
