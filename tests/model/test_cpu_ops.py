import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from llm_connectome.model import cpu_ops
from llm_connectome.model.cpu_ops import linear, top_k
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.model_files import ModelFiles
from tests.support import tiny


@given(st.integers(0, 1000), st.integers(1, 700), st.integers(1, 60), st.booleans())
def test_top_k_is_that_of_a_stable_sort(seed, width, k, ties):
    p, k = np.random.default_rng(seed).normal(size=(5, width)).astype(np.float32), min(k, width)
    p[0], p[1] = 0, np.sort(p[1])
    p = p.round() if ties else p
    assert top_k(torch.from_numpy(p), k).tolist() == np.sort(np.argsort(-p, kind="stable")[:, :k]).tolist()


def test_top_k_stays_in_bounds_on_nan():
    p = torch.full((3, 200), torch.nan)
    p[1, :5], p[2] = 1, -torch.inf
    assert top_k(p, 8).max() < 200


@given(st.integers(0, 20), st.integers(1, 70), st.booleans(), st.booleans())
def test_linear_is_a_full_float32_product(tokens, width, biased, transposed):
    torch.manual_seed(tokens)
    x, weight, bias = torch.randn(2, tokens, 33), torch.randn(width, 33), torch.randn(width) if biased else None
    expected = x.double() @ weight.double().T + (bias if biased else 0)
    found = linear(x, weight.T.contiguous().T if transposed else weight, bias)
    assert found.numpy() == pytest.approx(expected.numpy(), abs=2e-5)


@given(st.integers(1, 20), st.integers(1, 70))
def test_a_rough_product_is_within_three_roundings_to_bfloat16(tokens, width):
    torch.manual_seed(tokens)
    x, weight = torch.randn(33, tokens).T, torch.randn(33, width).T
    assert ((cpu_ops.rough_linear(x, weight) - x @ weight.T).abs() <= 3 * 2**-8 * x.abs() @ weight.abs().T).all()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_model_is_close_while_it_is_rough_and_exact_again_afterwards(tmp_path, family):
    tiny.make_model(family, tmp_path)
    hooked, ids = HookedModel.load(ModelFiles(str(tmp_path)), "float32", "cpu"), torch.arange(9)[None]
    exact = hooked.model(ids).logits
    with cpu_ops.roughly(hooked.mlps):
        assert (hooked.model(ids).logits - exact).norm() < 0.02 * exact.norm()
    assert torch.equal(hooked.model(ids).logits, exact)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_gradients_through_a_hooked_model_are_those_of_the_plain_one(tmp_path, family):
    plain = tiny.make_model(family, tmp_path)
    hooked, gradients = HookedModel.load(ModelFiles(str(tmp_path)), "float32", "cpu").model, []
    for model in plain, hooked:
        stream = model.get_input_embeddings()(torch.arange(9)[None]).requires_grad_()
        model(inputs_embeds=stream).logits.square().sum().backward()
        weight = next(p for name, p in model.named_parameters() if "mlp" in name and p.ndim == 2).requires_grad_()
        model(torch.arange(9)[None]).logits.square().sum().backward()
        gradients.append(torch.cat([stream.grad.flatten(), weight.grad.flatten()]).numpy())
    assert gradients[1] == pytest.approx(gradients[0], rel=1e-3, abs=0.05)


@pytest.fixture(autouse=True)
def _onednn_on_any_processor(monkeypatch):
    monkeypatch.setattr(cpu_ops, "ONEDNN_PAYS", torch.backends.mkldnn.is_available())
