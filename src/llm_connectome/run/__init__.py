"""`Run`: the whole job from Python. Each command is a call on it."""

from llm_connectome.run.computing import Run

__all__ = ["Run"]
