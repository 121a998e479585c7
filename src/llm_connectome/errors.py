"""The one error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class ConnectomeError(Exception):
    """A fault that the user can mend. The message names the cause and the remedy."""


class TooLargeError(ConnectomeError):
    """Past a stated limit on size. The message's first sentence gives the limit."""


class NotAtHandError(ConnectomeError):
    """The files of a model or a dictionary are not on this machine, and cannot be fetched."""


class NoTraceError(ConnectomeError):
    """A run's model or dictionary has no attribution graphs."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so in several ways: its allocator for a GPU or the CPU, cuBLAS, and the driver."""
    signs = "out of memory", "ALLOC_FAILED", "can't allocate memory"
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(s in str(error) for s in signs))


@contextmanager
def memory_errors(remedy: str) -> Iterator[None]:
    """Around work with torch. `remedy` says how that work can take less."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if isinstance(error, MemoryError) or "CPU" in str(error).partition("\n")[0]:
            raise ConnectomeError(f"The machine ran out of memory. {remedy}.") from None
        raise ConnectomeError(f"The GPU ran out of memory. {remedy}, or use --device cpu.") from None


def first_line(error: BaseException) -> str:
    """The gist of a library's error, short enough to quote inside our own message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def no_such_run(name: str, names: list[str]) -> ConnectomeError:
    others = f"there are: {', '.join(names)}." if names else "there are none yet. Try `connectome demo`."
    return ConnectomeError(f"There is no run named {name[:80]!r}; {others}")


def not_compared(run: str, other: str) -> ConnectomeError:
    return ConnectomeError(
        f"Run {run} has not been compared with {other}, as they are now. Run `connectome compare {run} {other}`."
    )
