"""One command at a time may change a run."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from llm_connectome.errors import ConnectomeError


@contextmanager
def run_lock(folder: Path, name: str, command: str) -> Iterator[None]:
    """The system frees the lock when its holder dies. A file beside it tells others who holds it."""
    lock, holder = FileLock(folder / f"{name}.lock", blocking=False), folder / f"{name}.holder"
    try:
        lock.acquire()
    except Timeout:
        who = ""
        with suppress(OSError):
            who = holder.read_text(encoding="utf-8", errors="replace")[:200]
        raise ConnectomeError(f"Another command is working on run {name}{who}. Wait for it, or stop it.") from None
    try:
        since = f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}"
        with suppress(OSError):  # On a full disk, `drop` must still work.
            holder.write_text(
                f": {command}, as process {os.getpid()} on {socket.gethostname()}, since {since}", encoding="utf-8"
            )
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()
