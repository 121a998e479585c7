"""Notes and progress, both on stderr."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from html import escape

from rich.console import Console

Advance = Callable[[float], None]

# C0 and C1 controls, line separators, and the marks that reorder text on screen.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on instead of showing."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


_QUIET = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """For work that will be done again, or whose notes would only repeat."""
    before = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(before)


def say(message: str) -> None:
    if not _QUIET.get():
        print("\n".join(printable(line) for line in message.split("\n")), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def no_progress(_amount: float) -> None:
    """The `Advance` of a caller that shows none."""


def scaled(advance: Advance, share: float) -> Advance:
    """For a part of the work that counts to 1."""
    return lambda amount: advance(share * amount)


@contextmanager
def progress(description: str, total: float) -> Iterator[Advance]:
    """Show how far a stage is and the time left: a bar on a terminal or in a notebook, a line at times in a log."""
    console = Console(file=sys.stderr)
    description = printable(description)
    started = time.monotonic()
    if console.is_jupyter:
        with closing(_NotebookBar(description, total)) as shown:
            yield shown.advance
    elif console.is_terminal:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        with Progress(
            *columns,
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
        ) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        yield _LogLines(description, total).advance
    if (elapsed := time.monotonic() - started) >= 1 and not console.is_jupyter:
        say(f"{description}: done in {duration(elapsed)}")


class _LogLines:
    _SECONDS_BETWEEN = 15.0

    def __init__(self, description: str, total: float) -> None:
        self._description, self._total, self._done = description, total, 0.0
        self._started = self._shown = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now - self._shown >= self._SECONDS_BETWEEN and 0 < self._done < self._total:
                self._shown = now
                left = (now - self._started) * (self._total - self._done) / self._done
                self._show(f"{self._description}: {self._done / self._total:.0%}, about {duration(left)} left")

    def _show(self, line: str) -> None:
        say(line)


class _NotebookBar(_LogLines):
    """One output that is updated in place. It needs no widgets."""

    _SECONDS_BETWEEN = 0.3

    def __init__(self, description: str, total: float) -> None:
        from IPython.display import DisplayHandle

        super().__init__(description, total)
        self._handle, self._visible = DisplayHandle(), False

    def _show(self, line: str) -> None:
        bar = f'<progress value="{self._done}" max="{self._total}"></progress> {escape(line)}'
        show: Callable[..., object] = self._handle.update if self._visible else self._handle.display
        show({"text/html": bar, "text/plain": line}, raw=True)
        self._visible = True

    def close(self) -> None:
        if self._visible:
            ending = "stopped after" if sys.exception() else "done in"
            self._show(f"{self._description}: {ending} {duration(time.monotonic() - self._started)}")
