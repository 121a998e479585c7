"""The parts of a comparison, on made-up activations and memberships."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from llm_connectome.compare import features
from llm_connectome.compare.comparison import paired_layers
from llm_connectome.compare.shared_text import aligned, tokenized
from llm_connectome.compare.supernodes import supernode_table
from llm_connectome.matrices.cpu import NumbaBackend
from tests.support import tiny


def firing(rng, tokens, width):
    return rng.random((tokens, width)) * (rng.random((tokens, width)) < 0.1)


def matched(a, b, ids):
    return features.by_correlation(sparse.csr_array(a), sparse.csr_array(b), ids, NumbaBackend(), 0)


@given(st.integers(0, 1000))
def test_the_best_pair_is_taken_first(seed):
    rng = np.random.default_rng(seed)
    a = firing(rng, 400, 9)
    b = a @ (rng.random((9, 12)) < 0.15) + firing(rng, 400, 12)
    scores, expected = np.corrcoef(a.T, b.T)[:9, 9:], {}
    while scores.max() > 0:
        i, j = np.unravel_index(scores.argmax(), scores.shape)
        expected[i, j] = scores[i, j]
        scores[i], scores[:, j] = 0, 0
    index, other, score = matched(a, b, np.zeros(400, int)).pairs
    assert dict(zip(zip(index, other, strict=True), score, strict=True)) == pytest.approx(expected)


def test_each_null_keeps_what_it_should():
    rng = np.random.default_rng(0)
    ids, own = rng.integers(0, 300, 20_000), features.Firing(np.ones(50, bool), np.ones(50), 1)
    of_token, of_context = firing(rng, 300, 50)[ids], firing(rng, 20_000, 50)

    def figures(a, b):
        return features.feature_figures(matched(a, b, ids), own)

    shares = "matched", "matched_by_token", "matched_null"
    assert [figures(of_token, of_token)[name] for name in shares] == [1, 1, 0]
    assert [figures(of_context, of_context)[name] for name in shares] == [1, 0, 0]
    unrelated = figures(of_context, firing(rng, 20_000, 50))
    assert (unrelated["matched"], unrelated["score"]) == (0, pytest.approx(unrelated["score_null"], rel=0.15))


def test_each_fate():
    own = np.repeat([0, 1, 2, 3, 4, 5, 6], [40, 40, 20, 20, 20, 20, 200])
    other = np.repeat([0, 1, 2, 3, 4, 5], [40, 20, 20, 40, 20, 220])
    other[140:160] = np.where(np.arange(20) < 17, 5, 0)
    shared = np.delete(np.arange(len(own)), range(122, 140))  # Too few of supernode 4 are left.
    found = supernode_table(own, other, (shared, shared), 0)
    assert found["fate"].tolist() == ["stays", "splits", "merges", "merges", "vanishes", "vanishes", "stays"]
    assert found["other_index"].tolist()[:4] == [0, 1, 3, 3]
    assert found["overlap"][:5].tolist() == pytest.approx([40 / 43, 0.5, 0.5, 0.5, 0])


def test_unrelated_supernodes_overlap_as_their_null_does():
    rng, shared = np.random.default_rng(0), np.arange(2000)
    found = supernode_table(rng.integers(0, 40, 2000), rng.integers(0, 40, 2000), (shared, shared), 0)
    assert found["overlap"].mean() == pytest.approx(found["overlap_null"].mean(), rel=0.1)
    assert set(found["fate"]) <= {"vanishes", "changes"}
    assert (found["fate"] == "changes").mean() <= 0.15


@given(st.lists(st.text("ab 猫star", min_size=1, max_size=12), min_size=1, max_size=4), st.integers(3, 40))
def test_aligned_tokens_have_read_the_same_text(passages, most):
    def by_letter(texts, **_):
        spans = [[(n, n + 1) for n in range(len(text))] for text in texts]
        return {"input_ids": [list(map(ord, text)) for text in texts], "offset_mapping": spans}

    (windows, ends), (letters, letter_ends) = (
        tokenized(tiny.tokenizer(), passages, 99),
        tokenized(by_letter, passages, most),
    )
    read = [tiny.tokenizer().decode(own[: n + 1]) for own in windows for n in range(len(own))]
    spelled = ["".join(map(chr, own[: n + 1])) for own in letters for n in range(len(own))]
    first, second = aligned(ends, letter_ends)
    assert [read[n] for n in first] == [spelled[n] for n in second]
    assert len(first) == sum(len(text) <= most and "\ufffd" not in text for text in read)


def test_layers_pair_by_relative_depth():
    six, twelve = (SimpleNamespace(manifest=SimpleNamespace(depth=n, layers=range(n))) for n in (6, 12))
    assert paired_layers((six, twelve)) == {0: 0, 1: 2, 2: 4, 3: 7, 4: 9, 5: 11}
    assert paired_layers((twelve, six)) == {0: 0, 2: 1, 4: 2, 7: 3, 9: 4, 11: 5}
