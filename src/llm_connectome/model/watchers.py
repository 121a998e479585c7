"""Seeing, and replacing, the tensor that enters or leaves a module."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

Watcher = Callable[[Tensor], Tensor | None]
"""Sees a tensor. What it returns replaces that."""


class StopForwardError(Exception):
    """Raised by a watcher when the rest of the model is not needed."""


@contextmanager
def hook(module: nn.Module, side: str, watcher: Watcher) -> Iterator[None]:
    """On a module's first argument, for the side "input", or else on the first thing that it returns."""

    def before(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = next(iter([*args, *kwargs.values()]), None)
        if not isinstance(first, Tensor) or (changed := watcher(first)) is None:
            return None
        return ((changed, *args[1:]), kwargs) if args else (args, kwargs | {next(iter(kwargs)): changed})

    def after(_module: nn.Module, _args: Any, output: Any) -> Any:
        first = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(first, Tensor) or (changed := watcher(first)) is None:
            return None
        return type(output)([changed, *output[1:]]) if isinstance(output, tuple | list) else changed

    if side == "input":
        handle = module.register_forward_pre_hook(before, with_kwargs=True)
    else:
        handle = module.register_forward_hook(after)
    with handle:
        yield
