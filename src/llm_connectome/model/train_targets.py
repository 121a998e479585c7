"""What a dictionary is trained on, in units that are the same for every model.

The optimiser moves each weight by a fixed step, and MLP outputs differ a hundredfold between models and layers.
So a transcoder trains on standardised inputs. Its skip starts as a linear fit, and what that leaves of the output has a
fixed scale. An autoencoder trains on the centred stream at that scale. All of it is folded into the weights afterwards.
"""

from typing import Any, Protocol

import sparsify
import torch
from torch import Tensor

from llm_connectome.schema.settings import TrainSettings

_TARGET_SD = 0.5
_KEEP_EVERY = 4
_RIDGE = 0.1
"""Times the number of dimensions, so that a fit to few tokens does not follow their noise."""


class Target(Protocol):
    def observe(self, x: Tensor, y: Tensor) -> None:
        """Take tokens × d inputs and outputs into account, before `calibrate`."""

    def calibrate(self) -> None: ...

    def new_coder(self, settings: TrainSettings) -> Any:
        """A sparsify coder to start from."""

    def scaled(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The input and the target to train on."""

    def fold_into(self, coder: Any) -> None:
        """Turn a coder that was trained on those into one for the model itself."""


def _coder(settings: TrainSettings, like: Tensor, transcode: bool) -> Any:
    """`like` has the input's width and device. A seed gives the same weights on every device."""
    shape = {"num_latents": settings.width, "k": settings.k, "skip_connection": transcode, "transcode": transcode}
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(settings.seed)
        coder = sparsify.SparseCoder(len(like), sparsify.SparseCoderConfig(**shape), dtype=torch.float32)
    return coder.requires_grad_(False).to(like.device)


class StreamTarget:
    """Medians set the centre and the scale, since a few tokens of a residual stream are a hundred times the rest."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []

    def observe(self, x: Tensor, y: Tensor) -> None:
        self._rows.append(y[::_KEEP_EVERY].float().cpu())
        self._device = y.device

    def calibrate(self) -> None:
        rows, self._rows = torch.cat(self._rows), []
        centre = rows.median(0).values
        self.scale = float((rows - centre).square().mean(1).median().sqrt().clamp(min=1e-6)) / _TARGET_SD
        self.centre = centre.to(self._device)

    def new_coder(self, settings: TrainSettings) -> Any:
        return _coder(settings, self.centre, transcode=False)

    def scaled(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (y := (y.float() - self.centre) / self.scale), y

    def fold_into(self, coder: Any) -> None:
        """Its decoder rows keep unit length, so its activations are in the stream's own units."""
        coder.encoder.bias *= self.scale
        coder.b_dec.copy_(self.scale * coder.b_dec + self.centre)


class MlpTarget:
    def __init__(self) -> None:
        self._moments: Tensor | None = None
        """Of a constant and the inputs, with a constant, the inputs and the outputs."""
        self._output_squares = 0.0

    def observe(self, x: Tensor, y: Tensor) -> None:
        rows = torch.cat([torch.ones_like(x[:, :1]), x, y], dim=1).double()
        left, outputs = rows.split([1 + x.shape[1], y.shape[1]], dim=1)
        self._moments = left.T @ rows + (0 if self._moments is None else self._moments)
        self._output_squares += float(outputs.square().sum())

    def calibrate(self) -> None:
        assert self._moments is not None
        tokens, d = self._moments[0, 0], len(self._moments) - 1
        mean = self._moments[0, 1:] / tokens
        covariance = self._moments[1:, 1:] / tokens - torch.outer(mean[:d], mean)
        variance = covariance.diagonal()
        sd = (variance + 1e-3 * variance.median()).sqrt()
        xx, xy = covariance[:, :d] / torch.outer(sd, sd), covariance[:, d:] / sd[:, None]
        linear = torch.linalg.solve(xx + _RIDGE * d / tokens * torch.eye(d, device=xx.device), xy)
        left = self._output_squares / tokens - mean[d:].square().sum() - (linear * xy).sum()
        self.x_mean, self.x_sd, self.y_mean, self.linear = (t.float() for t in (mean[:d], sd, mean[d:], linear))
        self.scale = float((left.clamp(min=1e-12) / xy.shape[1]).sqrt()) / _TARGET_SD
        self._moments = None

    def new_coder(self, settings: TrainSettings) -> Any:
        coder = _coder(settings, self.x_mean, transcode=True)
        coder.W_skip.copy_(self.linear.T / self.scale)
        return coder

    def scaled(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x.float() - self.x_mean) / self.x_sd, (y.float() - self.y_mean) / self.scale

    def fold_into(self, coder: Any) -> None:
        coder.encoder.weight /= self.x_sd
        coder.encoder.bias -= coder.encoder.weight @ self.x_mean
        coder.W_dec *= self.scale
        coder.W_skip.copy_(self.scale * coder.W_skip / self.x_sd)
        coder.b_dec.copy_(self.scale * coder.b_dec + self.y_mean - coder.W_skip @ self.x_mean)
