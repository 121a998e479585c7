"""The command line, and the one place that turns errors into messages."""

import errno
import gc
import io
import os
import sys

from llm_connectome.cli.app import app_for
from llm_connectome.cli.interrupts import prompt_interrupts
from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError

_FULL_COLLECTION_EVERY = 100
"""Collections of the middle generation. At Python's own 10, full ones take a quarter of the time of importing torch."""


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_EVERY)
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_HUB_VERBOSITY": "error",
        "TRANSFORMERS_VERBOSITY": "error",
        **({} if sys.stderr.isatty() else {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}),
    }.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A token may be outside the locale's characters.
    try:
        with prompt_interrupts():
            app_for("".join(sys.argv[1:2]))(prog_name="connectome")
    except ConnectomeError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        say("Error: The machine ran out of memory. Finished work is kept. Try fewer --layers or --workers.")
        sys.exit(1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = " Make room and repeat the command: finished work is kept." if full else ""
        say(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.{remedy}")
        sys.exit(1)
