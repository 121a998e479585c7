"""The one class that every format loads into. x is a row vector, F the width."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from llm_connectome.errors import ConnectomeError
from llm_connectome.model import screen
from llm_connectome.model.cpu_ops import linear, top_k
from llm_connectome.model.sites import NORM_BEFORE_MLP, STREAM_AFTER, Site, kind_at
from llm_connectome.schema.dictionaries import Kind, Reading

Activation = Literal["relu", "jump_relu", "topk", "signed_topk", "groupmax"]
"""topk and groupmax apply a ReLU too, and signed_topk does not."""
_ENCODED_CELLS = {"cpu": 1 << 25, "cuda": 1 << 29}


class Firing(NamedTuple):
    """The values of z that are not 0, token by token, with features ascending."""

    counts: Tensor
    features: Tensor
    values: Tensor

    @property
    def tokens(self) -> Tensor:
        """The token of each value."""
        return torch.repeat_interleave(self.counts)


@dataclass(frozen=True)
class Dictionary:
    """One layer's transcoder, autoencoder, or part of a cross-layer transcoder."""

    encoder: Tensor
    """F × d."""
    encoder_bias: Tensor
    decoder: Tensor
    """F × d: what a feature writes in its own layer."""
    decoder_bias: Tensor
    reads: Site
    writes: Site
    activation: Activation
    threshold: Tensor | None = None
    k: int = 0
    skip: Tensor | None = None
    """The output gains x @ skip."""
    centre: Tensor | None = None
    """Subtracted from x before the encoder, and not before the skip."""
    onward: Tensor | None = None
    """F × later layers × d, for a cross-layer transcoder. It stays in its file, and rows are read as they fire."""
    centred: bool = False
    """Whether it predicts its target less that target's mean over the dimensions."""

    def __post_init__(self) -> None:
        if self.encoder.ndim != 2 or self.decoder.ndim != 2:
            raise ConnectomeError("its encoder or decoder is not a matrix")
        (width, d_in), d_out = self.encoder.shape, self.decoder.shape[1]
        shapes = {"encoder_bias": (width,), "decoder": (width, d_out), "decoder_bias": (d_out,), "skip": (d_in, d_out)}
        for name, tensor in self._tensors().items():
            if tensor.shape != shapes.get(name, tensor.shape) or (
                name == "threshold" and tensor.numel() not in (1, width)
            ):
                raise ConnectomeError(
                    f"its {name} has shape {tuple(tensor.shape)}, which does not fit an encoder of {width} × {d_in}"
                )
        if self.activation == "jump_relu":
            if self.threshold is None:
                raise ConnectomeError("it is a JumpReLU with no threshold")
        elif self.activation != "relu" and (
            not 0 < self.k <= width or (self.activation == "groupmax" and width % self.k)
        ):
            raise ConnectomeError(f"k = {self.k} does not fit its {width} features")

    def _tensors(self) -> dict[str, Tensor]:
        """Those that are held in memory."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "onward"}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    @property
    def kind(self) -> Kind:
        kind = kind_at(self.reads, self.writes)
        return kind if self.onward is None else "cross_layer_transcoder"

    @property
    def later_layers(self) -> int:
        """How many it writes to."""
        return 0 if self.onward is None else self.onward.shape[1]

    def read_as(self, reading: Reading | None) -> Dictionary:
        match reading:
            case "mlp_autoencoder":
                return replace(self, reads=self.writes)
            case "residual_autoencoder":
                return replace(self, reads=STREAM_AFTER, writes=STREAM_AFTER)
            case "after_gain":
                return replace(self, reads=Site(NORM_BEFORE_MLP, "output"))
            case "centred":  # To centre x is to centre the rows that multiply it.
                bias = self.encoder_bias - (0 if self.centre is None else self.encoder @ self.centre)
                encoder = self.encoder - self.encoder.mean(1, keepdim=True)
                return replace(self, encoder=encoder, encoder_bias=bias, centre=None, centred=True)
        return self

    @property
    def width(self) -> int:
        return len(self.encoder)

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors().values())

    def to(self, device: torch.device) -> Dictionary:
        """Each matrix is laid out there as its product reads it."""
        moved = {name: tensor.to(device).contiguous() for name, tensor in self._tensors().items()}
        if "skip" in moved:
            moved["skip"] = moved["skip"].T.contiguous().T
        return replace(self, **moved)  # type: ignore[arg-type]

    @cached_property
    def _screen(self) -> screen.Screen:
        is_top = self.activation.endswith("topk")
        least = torch.tensor(-torch.inf if self.activation == "signed_topk" else 0.0)
        threshold = least if is_top or self.threshold is None else self.threshold.flatten()
        return screen.Screen(self.encoder, self.encoder_bias, threshold, self.k * is_top)

    def encode(self, x: Tensor) -> Firing:
        x = x if self.centre is None else x - self.centre
        if self.activation != "groupmax" and screen.suits(self.encoder, x):
            return Firing(*self._screen(x))
        p = linear(x, self.encoder, self.encoder_bias)
        if self.activation in ("relu", "jump_relu"):
            token, features = torch.nonzero(p > (0 if self.threshold is None else self.threshold), as_tuple=True)
            values = p[token, features]
            fires = values != 0  # A negative threshold lets 0 through.
            return Firing(torch.bincount(token[fires], minlength=len(x)), features[fires], values[fires])
        if self.activation == "groupmax":
            size = self.width // self.k
            features = p.unflatten(1, (self.k, size)).argmax(2) + size * torch.arange(self.k, device=p.device)
        else:
            features = top_k(p, self.k)
        values = p.gather(1, features)
        fires = values != 0 if self.activation == "signed_topk" else values > 0
        chosen = fires.flatten().nonzero()[:, 0]
        return Firing(fires.sum(1), features.take(chosen), values.take(chosen))

    def encode_in_parts(self, x: Tensor) -> Iterator[tuple[Tensor, Firing]]:
        """Consecutive rows of x and their firings, so that a wide dictionary takes no more memory than a narrow one."""
        cells = min(_ENCODED_CELLS[x.device.type], len(x) << 14)
        return ((part, self.encode(part)) for part in x.split(max(1, cells // self.width)))

    def fire(self, x: Tensor) -> Firing:
        """`encode`, in bounded memory."""
        return Firing._make(map(torch.cat, zip(*(firing for _, firing in self.encode_in_parts(x)), strict=True)))

    def contribution(self, firing: Firing, ahead: int = 0) -> Tensor:
        """z @ decoder: what the features write, so many layers after their own."""
        features, rows, offsets = firing.features, self.decoder, firing.counts.cumsum(0) - firing.counts
        if ahead:
            used, features = features.unique(return_inverse=True)
            rows = self.rows(ahead, used)
        return functional.embedding_bag(features, rows, offsets, mode="sum", per_sample_weights=firing.values)

    def rows(self, ahead: int, features: Tensor | None = None) -> Tensor:
        """Decoder rows for so many layers after its own: of all features on the CPU, or of some on their device."""
        if not ahead:
            return self.decoder.cpu() if features is None else self.decoder[features]
        assert self.onward is not None
        rows = self.onward[slice(None) if features is None else features.cpu(), ahead - 1].float()
        if not rows.isfinite().all():
            raise ConnectomeError("The decoder of the cross-layer transcoder holds NaN or infinity.")
        return rows if features is None else rows.to(features.device)

    def lengths(self) -> Tensor:
        """Of all that a unit of each feature writes."""
        return torch.stack([self.rows(n).square().sum(1) for n in range(self.later_layers + 1)]).sum(0).sqrt()

    def baseline(self, x: Tensor) -> Tensor:
        """What it predicts with no feature firing. The whole prediction is this plus the contribution."""
        return self.decoder_bias.expand(len(x), -1) if self.skip is None else linear(x, self.skip.T, self.decoder_bias)
