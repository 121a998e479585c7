"""One TopK dictionary in training, by eai-sparsify's method: sign descent on the squared error, with no schedule.

The optimiser is that of Defazio et al. (2024). It keeps a fast sequence, which takes the steps, and its running mean,
which is the result. Gradients are taken at a point between the two. They are written out here, because autograd would
make a tensor of tokens × k × d for each, and that and the optimiser's copies took nearly half of a step.
As in sparsify, the encoder's product may be rough. So may a gradient, of which only the sign is used.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from llm_connectome.jit import kernel
from llm_connectome.model.cpu_ops import linear, rough_linear, top_k
from llm_connectome.model.torch_threads import in_torch_threads
from llm_connectome.schema.activations import Array

LEARNING_RATE = 2e-3
"""sparsify's own is made for billions of tokens. In a short training it leaves most features dead."""
_MOMENTUM = 0.95


class Learner:
    """It changes the weights of `coder`, a `sparsify.SparseCoder`."""

    def __init__(self, coder: Any) -> None:
        self.coder, self._steps = coder.requires_grad_(False), 0
        self._fast: dict[Tensor, Tensor] = {}

    def step(self, x: Tensor, y: Tensor) -> None:
        """On tokens × d inputs and targets."""
        coder = self.coder
        if not self._steps:
            self._start(x, y)
        if not coder.cfg.transcode:
            coder.set_decoder_norm_to_unit_norm()
        self._steps += 1
        gradients, share = self._gradients(x, y), 1 / self._steps
        self._fast = self._fast or {weights: weights.clone() for weights in gradients}
        groups = [(weights, self._fast[weights], gradient) for weights, gradient in gradients.items()]
        descend = _descend_on_a_cpu if x.is_cpu else _descend
        descend(groups, share, LEARNING_RATE * (_MOMENTUM * (1 - share) - 1))

    def state(self) -> dict[str, Any]:
        """All that a later `step` depends on."""
        fast = {name: self._fast[own] for name, own in self.coder.named_parameters() if own in self._fast}
        return {"steps": self._steps, "weights": self.coder.state_dict(), "fast": fast}

    def restore(self, state: dict[str, Any]) -> None:
        self.coder.load_state_dict(state["weights"])
        self._steps, weights = state["steps"], dict(self.coder.named_parameters())
        self._fast = {weights[name]: own.to(weights[name].device) for name, own in state["fast"].items()}

    def finish(self) -> Any:
        """The coder, with the mean weights."""
        for weights, fast in self._fast.items():
            weights.lerp_(fast, 1 - 1 / _MOMENTUM)
        return self.coder

    def _start(self, x: Tensor, y: Tensor) -> None:
        coder = self.coder
        coder.b_dec.copy_((y if coder.W_skip is None else y - linear(x, coder.W_skip)).mean(0))
        if coder.cfg.transcode:
            coder.encoder.bias.copy_(-coder.encoder.weight @ x.mean(0))

    def _gradients(self, x: Tensor, y: Tensor) -> dict[Tensor, Tensor]:
        coder, encoder, decoder = self.coder, self.coder.encoder, self.coder.W_dec
        read = x if coder.cfg.transcode else x - coder.b_dec
        p = rough_linear(read, encoder.weight, encoder.bias)
        z = p.gather(1, features := top_k(p, coder.cfg.k)).relu_().requires_grad_()
        with torch.enable_grad():
            written = functional.embedding_bag(features, decoder, per_sample_weights=z, mode="sum")
        error = written.detach() - y + (coder.b_dec if coder.W_skip is None else linear(x, coder.W_skip, coder.b_dec))
        (by_z,) = torch.autograd.grad(written, z, error)

        order = features.flatten().argsort(stable=True)
        counts = torch.bincount(features.flatten(), minlength=len(decoder))
        tokens, starts = order // coder.cfg.k, counts.cumsum(0) - counts

        def by_feature(rows: Tensor, weights: Tensor) -> Tensor:
            """For each feature, the weighted sum of the rows of the tokens that chose it."""
            return functional.embedding_bag(tokens, rows, starts, mode="sum", per_sample_weights=weights.take(order))

        found = {decoder: by_feature(error, z.detach()), encoder.weight: by_feature(read, by_z)}
        found |= {encoder.bias: by_feature(x.new_ones(len(x), 1), by_z)[:, 0], coder.b_dec: error.sum(0)}
        if coder.W_skip is not None:
            found[coder.W_skip] = rough_linear(error.T, x.T)
        if not coder.cfg.transcode:  # The bias is also subtracted before the encoder, and a decoder row only turns.
            found[coder.b_dec] -= found[encoder.bias] @ encoder.weight
            found[decoder].addcmul_(torch.linalg.vecdot(found[decoder], decoder)[:, None], decoder, value=-1)
        return found


def _descend(groups: list[tuple[Tensor, Tensor, Tensor]], share: float, rate: float) -> None:
    """Each group has weights, their fast sequence and their gradient."""
    for weights, fast, gradient in groups:
        weights.lerp_(fast, share).add_(gradient.sign_(), alpha=rate)
        fast.sub_(gradient, alpha=LEARNING_RATE)


def _descend_on_a_cpu(groups: list[tuple[Tensor, Tensor, Tensor]], share: float, rate: float) -> None:
    """The same in one pass, since a CPU waits for memory."""
    parts = [
        part
        for group in groups
        for part in zip(*(own.view(-1).chunk(torch.get_num_threads()) for own in group), strict=True)
    ]
    arrays = [[own.numpy() for own in part] for part in parts]
    rates = np.array([share, rate, LEARNING_RATE], arrays[0][0].dtype)
    in_torch_threads(lambda own: _descend_in_one_pass(rates, *own), arrays)


@kernel
def _descend_in_one_pass(rates: Array, weights: Array, fast: Array, gradient: Array) -> None:
    share, rate, fast_rate = rates
    for place in range(len(weights)):
        sign = np.float32(gradient[place] > 0) - np.float32(gradient[place] < 0)
        weights[place] += share * (fast[place] - weights[place]) + rate * sign
        fast[place] -= fast_rate * sign
