"""Training by hand-written gradients, against autograd with sparsify's own model and optimiser."""

import copy

import pytest
import sparsify
import torch
from schedulefree import ScheduleFreeWrapper
from sparsify.sign_sgd import SignSGD
from sparsify.utils import eager_decode

from llm_connectome.model import learner as learning
from llm_connectome.model.learner import LEARNING_RATE, Learner


@pytest.mark.parametrize("transcode", [True, False])
@pytest.mark.parametrize("descent", ["_descend_on_a_cpu", "_descend"])
def test_it_takes_the_steps_that_sparsify_does(transcode, descent, monkeypatch):
    monkeypatch.setattr(learning, "_descend_on_a_cpu", getattr(learning, descent))
    monkeypatch.setattr(sparsify.sparse_coder, "decoder_impl", eager_decode)
    torch.manual_seed(0)
    config = sparsify.SparseCoderConfig(num_latents=48, k=4, skip_connection=transcode, transcode=transcode)
    learner = Learner(copy.deepcopy(plain := sparsify.SparseCoder(12, config, dtype=torch.float64)))
    (optimiser := ScheduleFreeWrapper(SignSGD(plain.parameters(), LEARNING_RATE), momentum=0.95)).train()
    for step, x in enumerate(torch.randn(30, 100, 12, dtype=torch.float64)):
        y = x.roll(1, 1).relu() if transcode else x
        if step == 0:  # Away from the mean, where the bias's gradient is rounding error and its sign is chance.
            learner._start(x + 0.1, y + 0.1)
            plain.load_state_dict(learner.coder.state_dict())
            monkeypatch.setattr(learner, "_start", lambda *_: None)
        learner.step(x, y)
        if not transcode:
            plain.set_decoder_norm_to_unit_norm()
        plain(x, y).fvu.backward()
        if not transcode:
            plain.remove_gradient_parallel_to_decoder_directions()
        optimiser.step()
        optimiser.zero_grad()
    optimiser.eval()
    torch.testing.assert_close(learner.finish().state_dict(), plain.state_dict())
