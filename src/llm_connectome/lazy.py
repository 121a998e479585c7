"""A package's public names, imported on first use. So a command pays only for the libraries that it needs."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def loaded_on_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for a package. `modules` has, for each of ours, its names with spaces between them."""
    owners = {name: module for module, names in modules.items() for name in names.split()}

    def attribute(name: str) -> Any:
        if name not in owners:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"llm_connectome.{owners[name]}"), name)

    return attribute


@contextmanager
def importing(library: str) -> Iterator[None]:
    """For a command's first import of a large library.

    That makes many objects and no garbage, so the collector rests meanwhile, and never looks at them afterwards.
    """
    if library in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
