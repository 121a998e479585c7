"""The `connectome` process."""

import atexit
import os
import sys
from contextlib import suppress


def run() -> None:
    """A command that ends well does not wait for Python to take its modules apart. With torch, that takes a second."""
    ended_well = False

    def leave() -> None:
        if ended_well:
            with suppress(OSError):  # Python then tries again, and reports it.
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(0)

    if not atexit._ncallbacks():  # The first to be registered runs last, so no library's clean-up is left out.
        atexit.register(leave)
    from llm_connectome.cli.main import main

    try:
        main()
    except SystemExit as end:
        ended_well = not end.code
        raise


if __name__ == "__main__":
    run()
