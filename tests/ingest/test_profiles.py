"""What describes each feature, against dense sums and the model's own derivatives."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome import Run
from llm_connectome.ingest import labels
from llm_connectome.model import predictions
from tests.support import tiny as build


def test_labels_ranges_and_examples(loaded, tiny):
    run = Run.open("tiny")
    words, spelled = run.tokens()["text"].map(labels.word).str.casefold(), run.tokens()["text"]
    features, examples = run.table("features", 1), run.table("examples", 1)
    for feature in features.itertuples():
        z, named = tiny.z[1][:, feature.index], feature.label.split(" (")[0].casefold().split(" · ")
        assert feature.label_coverage == pytest.approx(z[words.isin(named)].sum() / z.sum(), abs=1e-4), feature.label
        assert feature.max_activation == pytest.approx(z.max(), abs=1e-4)
        assert np.abs(feature.histogram - np.histogram(z[z > 0], 20, (0, z.max()))[0]).sum() <= 2
        own = examples[examples["feature"] == feature.index]
        drawn = own.dropna(subset="quarter")
        assert (np.ceil(4 * drawn["activation"] / z.max() - 1e-4) == drawn["quarter"]).all()
        seen = set(np.ceil(4 * own["activation"][~own["held_out"]] / z.max() - 1e-4))
        assert seen == set(np.ceil(4 * z[z > 0] / z.max()))
        for example in drawn.itertuples():
            rows = np.flatnonzero(np.abs(z - example.activation) < 1e-4) - example.position
            shown = (z[row : row + len(example.activations)] for row in rows)
            assert any(
                len(own) == len(example.tokens) and np.allclose(own, example.activations, atol=1e-4) for own in shown
            )
            assert "".join(example.tokens) == example.before + example.token + example.after or "\\x" in example.token
    assert features["label"].duplicated().mean() < 0.02
    assert features["label_coverage"].median() > 0.6
    assert spelled.nunique() > 50


def test_promoted_tokens_are_the_derivatives_of_the_predictions(tiny, home, monkeypatch):
    monkeypatch.setattr(predictions, "LIKELIEST", 10**6)
    run, norm, streams = Run.ingest("run", **tiny.options, load=False), tiny.model.gpt_neox.final_layer_norm, []
    with norm.register_forward_pre_hook(lambda _, x: streams.append(x[0][0, 1:])):
        for window in tiny.windows:
            tiny.model(torch.tensor([[0, *window]]))
    stream, spelling = (
        torch.cat(streams).double(),
        predictions.token_texts(build.tokenizer(), list(range(len(build.tokenizer())))),
    )
    scale, unembedding = (stream.var(1, False, True) + 1e-5) ** -0.5, tiny.model.get_output_embeddings().weight.double()

    def predicted(x):
        return (((x - x.mean(1, keepdim=True)) * scale * norm.weight + norm.bias) @ unembedding.T).softmax(1)

    features = run.table("features", 1)
    for feature in features.head(8).itertuples():
        nudge = 1e-6 * torch.tensor(np.outer(tiny.z[1][:, feature.index], tiny.decoders[1][feature.index]))
        order = (predicted(stream + nudge) - predicted(stream)).sum(0).argsort().tolist()
        assert feature.suppresses.tolist() == [spelling[id_] for id_ in order[:10]]
        assert feature.promotes.tolist() == [spelling[id_] for id_ in order[::-1][:10]]
    largest = run.table("supernodes", 1).iloc[0]
    assert set(largest["promotes"]) <= set(features.query("supernode == 0")["promotes"].explode())
    assert not any(set(own.promotes) & set(own.suppresses) for own in run.table("supernodes", 1).itertuples())
    assert len(largest["promotes"]) == 10
    assert not list(run.path.rglob("*.npz"))


def test_a_label_names_what_most_of_the_activation_falls_on():
    shares = [('"', 0.7), ("the", 0.12), ("of", 0.06), ("france", 0.02)]
    assert labels.label(shares, [" France", '"'], {"the": "the"}) == ('" · the · France', pytest.approx(0.84))
    assert labels.label([], [], {}) == (labels.NO_TOKEN, 0)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(st.sampled_from("xyz"), unique=True, max_size=3))))
def test_only_twins_are_marked_and_no_mark_is_given_twice(rows):
    own, marks = [label for label, _ in rows], [marks for _, marks in rows]
    found = pd.Series(labels.told_apart(own, marks, range(len(rows))), dtype=str)
    assert all(new.startswith(old) and (own.count(old) > 1 or new == old) for old, new in zip(own, found, strict=True))
    assert found[found.str.contains(r"\(")].is_unique
    assert all(found[own.index(label)] != label for label in own if own.count(label) > 1 and marks[own.index(label)])
