"""What the formats share: a listing of a source's dictionaries, and reading tensors safely.

Listing imports no torch, so that a wrong folder is refused at once.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from safetensors import SafetensorError

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.model.source import Source
from llm_connectome.schema.dictionaries import Kind, Reading

if TYPE_CHECKING:
    from torch import Tensor

    from llm_connectome.model.dictionary import Dictionary


class About(NamedTuple):
    """What a dictionary's names and configuration say."""

    kind: Kind = "transcoder"
    """As it is loaded, before any reading."""
    readings: tuple[Reading, ...] = ("as_stated",)
    """The likeliest first. Where there are several, the fit decides."""
    model: str | None = None
    context: int | None = None
    """The length of the windows that it was trained on."""
    layers: tuple[int, ...] | None = None
    """Those that the set is meant to have."""


class Entry(NamedTuple):
    layer: int
    variant: str
    """Tells it from other dictionaries of the same layer."""
    files: list[tuple[Source, str]]
    """The weights, then any configuration."""
    load: Callable[..., "Dictionary"]
    """Takes the local paths of `files`."""
    about: Callable[[], About]
    """It may download a configuration."""
    hook: str = ""
    """For a format that states the hook only in a folder's name."""


class Listing(NamedTuple):
    entries: list[Entry]
    variant: str | None
    """The variant to use. None means that there should be only one."""
    covers_model: bool = True
    """Whether the format's sets have every layer. If not, they have all from their first to their last."""


def folders_with(source: Source, *names: str) -> list[PurePosixPath]:
    return sorted({path.parent for path in map(PurePosixPath, source.files) if path.name in names})


def files_in(source: Source, folder: PurePosixPath, *names: str) -> list[tuple[Source, str]]:
    return [(source, str(folder / name)) for name in names]


def dictionary(**parts: Any) -> "Dictionary":
    from llm_connectome.model.dictionary import Dictionary

    return Dictionary(**parts)


def read_tensors(path: Path, *known: str, on_disk: str = "") -> dict[str, "Tensor"]:
    """In float32, but for the one that stays `on_disk`. One that is not `known` would mean other maths than ours."""
    from safetensors.torch import load_file

    try:
        tensors = dict(_read_npz(path)) if path.suffix == ".npz" else load_file(path)
    except (SafetensorError, BadZipFile, ValueError, EOFError) as error:
        raise ConnectomeError(f"the file is damaged or cut short ({first_line(error)})") from None
    if unknown := sorted(tensors.keys() - {*known, on_disk}):
        raise ConnectomeError(f"it has tensors that its format does not: {', '.join(unknown[:5])}")
    return {name: tensor if name == on_disk else _checked(name, tensor) for name, tensor in tensors.items()}


def _checked(name: str, tensor: "Tensor") -> "Tensor":
    # An infinite threshold is one way to switch a feature off.
    if not (~tensor.isnan() if "threshold" in name else tensor.isfinite()).all():
        raise ConnectomeError(f"its {name} holds NaN or infinity")
    return tensor.float()


def _read_npz(path: Path) -> Iterator[tuple[str, "Tensor"]]:
    import torch

    with np.load(path, allow_pickle=False) as arrays:
        for name in arrays:
            yield name, torch.from_numpy(arrays[name])


def transposed(tensor: "Tensor | None") -> "Tensor | None":
    return None if tensor is None else tensor.T


def stated_k(settings: Mapping[str, Any], tensors: Mapping[str, "Tensor"]) -> int:
    """A TopK's k, from its configuration or its tensor. 0 where there is neither."""
    values = {int(k) for k in [settings.get("k"), *(tensors["k"].flatten() if "k" in tensors else [])] if k}
    if len(values) > 1:
        raise ConnectomeError(f"its files give several values of k: {', '.join(map(str, sorted(values)))}")
    return max(values, default=0)


def decoders(slots: "Tensor", first: int = 0) -> dict[str, "Tensor"]:
    """The parts of a Dictionary, from a cross-layer decoder of F × layers × d whose own layer is at `first`."""
    if slots.ndim != 3 or slots.shape[1] <= first:
        raise ConnectomeError(f"its decoder has shape {tuple(slots.shape)}, with no slot for its own layer")
    return {"decoder": _checked("decoder", slots[:, first]), "onward": slots[:, first + 1 :]}
