"""The version of what is stored."""

FORMAT_VERSION = 2
"""Of the run folder and the graph. Raising it needs a step in `store/migration.py`."""
