"""What a model's norms do, measured on the modules themselves."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from llm_connectome.store.weights import Norm


def probe(norm: nn.Module | None, dimensions: int) -> Norm:
    """Measure a norm's gain and whether it centres: Gemma stores gain − 1, and others the gain itself."""
    if norm is None:
        return Norm(np.ones(dimensions), centred=False)
    norm = copy.deepcopy(norm).to("cpu", torch.float32)
    x = torch.tensor([1.0, -1.0]).repeat(dimensions)[:dimensions]
    x -= x.mean()
    x /= x.square().mean().sqrt()
    # Large inputs drown the epsilon, and differences cancel the bias. `forward` passes by any hooks.
    plus, minus, up, down = norm.forward(1024 * torch.stack([x, -x, x**0, -(x**0)])).double()
    gain = (plus - minus) / (2 * x)
    return Norm(gain.numpy(), centred=bool((up - down).norm() < gain.norm()))


def _centre(x: Tensor, centred: bool) -> Tensor:
    return x.float() - x.float().mean(-1, keepdim=True) if centred else x.float()


def scale_of(norm: nn.Module, x: Tensor, centred: bool) -> Tensor:
    """1 / sqrt(variance + ε) on each token."""
    epsilon = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", torch.finfo(torch.float32).eps)
    return torch.rsqrt(_centre(x, centred).square().mean(-1) + epsilon)


def normalize(norm: nn.Module, x: Tensor, centred: bool) -> Tensor:
    return _centre(x, centred) * scale_of(norm, x, centred)[..., None]
