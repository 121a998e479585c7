"""Ctrl-C that always works.

Python raises KeyboardInterrupt only between its own instructions, so not inside a compiled kernel, and then waits
for any threads that are in one. Stored files are whole or absent, so nothing is harmed by not waiting.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

GRACE_SECONDS = 3
"""For an orderly end."""
_SHOW_CURSOR = b"\x1b[?25h\n"


def _watch(signals: socket.socket) -> None:
    with signals:
        while received := signals.recv(64):
            if signal.SIGINT in received:
                time.sleep(GRACE_SECONDS)
                if sys.stderr.isatty():  # A progress bar hides it.
                    os.write(2, _SHOW_CURSOR)
                os._exit(128 + signal.SIGINT)


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """The process ends within a few seconds of Ctrl-C."""
    reading, writing = socket.socketpair()
    writing.setblocking(False)
    before = signal.set_wakeup_fd(writing.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(reading,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        writing.close()
