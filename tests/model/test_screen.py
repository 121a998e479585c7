"""The screened encoder against the dense one."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from llm_connectome.model import screen
from llm_connectome.model.byte_products import MULTIPLIERS
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.estimates import InFloats, InIntegers
from llm_connectome.model.sites import MLP_INPUT, MLP_OUTPUT

each_multiplier = pytest.mark.parametrize("multiplier", MULTIPLIERS, ids=lambda own: own.needs)


def awkward(seed, activation, tokens=125, width=300, d=40):
    """Dimensions and features of very different sizes, an offset, a huge token, and a row and a token of zeros."""
    torch.manual_seed(seed)
    sizes = (2 * torch.randn(d)).exp()
    x = (torch.randn(tokens, d) + 3 * torch.randn(d)) * sizes
    encoder = torch.randn(width, d) / sizes * torch.randn(width, 1).exp()
    encoder[0], x[0], x[1] = 0, 0, 100 * x[1]
    bias = -encoder @ x[2:].mean(0)
    threshold = (x[2:] @ encoder.T).std(0) * (2 + torch.randn(width)) if activation == "jump_relu" else None
    return Dictionary(encoder, bias, encoder, torch.zeros(d), MLP_INPUT, MLP_OUTPUT, activation, threshold, k=9), x


@pytest.mark.parametrize("activation", ["relu", "jump_relu", "topk", "signed_topk"])
@given(seed=st.integers(0, 10_000))
@settings(max_examples=15)
def test_the_same_features_fire(activation, seed):
    dictionary, x = awkward(seed, activation)
    expected, own = dictionary.encode(x), dictionary._screen
    with mock.patch.object(screen, "MIN_WIDTH", 1):
        found = dictionary.encode(x)
    assert own._chosen is not None
    rounding = 1e-6 * (x.abs() @ dictionary.encoder.abs().T + dictionary.encoder_bias.abs())
    z, dense = (torch.zeros_like(rounding).index_put((f.tokens, f.features), f.values) for f in (found, expected))
    p = torch.addmm(dictionary.encoder_bias, x, dictionary.encoder.T)
    edge = p.topk(dictionary.k).values[:, -1:] if activation.endswith("topk") else own._threshold[: dictionary.width]
    undecided = (p - edge).abs() <= rounding  # The two add in different orders, so there either may be right.
    assert (((z - dense).abs() <= rounding) | undecided).all()
    assert ((z != 0) != (dense != 0)).sum() <= 2
    weights, samples = (dictionary.encoder, dictionary.encoder_bias), (x, torch.randn(5, x.shape[1]), 0 * x)
    for way in InFloats(*weights), *(InIntegers(*weights, sample, m) for sample in samples for m in MULTIPLIERS):
        with mock.patch.multiple(screen, _WHOLE_ROWS=18, _BLOCK_ROWS=24):
            assert all(map(torch.equal, own.fire(way, x.T.contiguous().T), found, strict=True))


@each_multiplier
@given(seed=st.integers(0, 10_000), extreme=st.booleans())
def test_the_bound_holds_and_rules_out_most(multiplier, seed, extreme):
    dictionary, x = awkward(seed, "jump_relu", d=256)
    if extreme:  # Every integer is at its largest, where a sum in 16 bits could overflow.
        x = torch.ones_like(x) * torch.randn(len(x), 1)
        dictionary.encoder.fill_(1)
    rows, by_token, by_feature = InIntegers(dictionary.encoder, dictionary.encoder_bias, x[2:], multiplier)(x)
    values, by_feature = torch.from_numpy(rows(slice(0, len(x)), slice(0, 320))[:, :300]), by_feature[:, :300]
    exact = x.double() @ dictionary.encoder.double().T + dictionary.encoder_bias
    bound = by_token[:, 1:] @ by_feature[1:]
    assert ((values * by_token[:, :1] + by_feature[0] - exact).abs() <= bound + 1e-6 * by_feature[0].abs()).all()
    assert extreme or (bound[2:, 1:] / exact[2:, 1:].std(0)).median() < 1.5


@each_multiplier
@given(
    seed=st.integers(0, 10_000),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(1, 200)),
    share=st.sampled_from([0.02, 0.12, 0.5, 1.0]),
)
def test_products_of_bytes_are_exact_even_where_both_sides_point_the_same_way(multiplier, seed, shape, share):
    """Such rows have the largest sums that their lengths allow. With few dimensions, single values are largest too."""
    torch.manual_seed(seed)
    tokens, width, d = shape
    direction = torch.randn(d).sign() * (torch.rand(d) < share)
    x, w = (direction * torch.randn(n, 1) + 0.1 * torch.randn(n, d) * torch.rand(n, 1) ** 4 for n in (tokens, width))
    x, w = ((rows / multiplier.least_step(rows).clamp(min=1e-30)[:, None]).round() for rows in (x, w))
    found = multiplier.by(w.to(torch.int8), torch.ones(width))(x)(slice(0, tokens), slice(0, 64))
    assert found[:, :width].tolist() == (x.long() @ w.long().T).tolist()


def test_ties_for_the_last_place_go_to_the_lower_feature():
    encoder = torch.tensor([[1.0], [3.0], [2.0], [2.0], [2.0]])
    counts, features, _ = screen.Screen(encoder, torch.zeros(5), torch.tensor(0.0), 3)(torch.tensor([[1.0], [-1.0]]))
    assert (counts.tolist(), features.tolist()) == ([3, 0], [1, 2, 3])
