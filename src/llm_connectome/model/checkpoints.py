"""A training's state, saved now and then, so that the same command goes on after an interruption."""

import time
from collections.abc import Mapping
from pathlib import Path

import torch

from llm_connectome.model.learner import Learner
from llm_connectome.store.files import atomic

SECONDS_BETWEEN = 30.0
_PATIENCE = 20
"""Large dictionaries are saved less often, so that saving takes at most one part in this many of the time."""


class Checkpoints:
    """`inputs` is the hash of all that decides the training. A state of other inputs is never taken."""

    def __init__(self, folder: Path, inputs: str) -> None:
        self._file, self._due = folder / f"{inputs[:32]}.state", time.monotonic() + SECONDS_BETWEEN

    def restore(self, learners: Mapping[int, Learner]) -> int:
        """Returns the number of batches that they have learned from."""
        if not self._file.exists():
            return 0
        batches, states = torch.load(self._file, "cpu", weights_only=True)
        for layer, learner in learners.items():
            learner.restore(states[layer])
        return int(batches)

    def save_if_due(self, learners: Mapping[int, Learner], batches: int) -> None:
        if (started := time.monotonic()) >= self._due:
            with atomic(self._file) as scratch, scratch.open("wb") as file:
                torch.save((batches, {layer: learner.state() for layer, learner in learners.items()}), file)
            now = time.monotonic()
            self._due = now + max(SECONDS_BETWEEN, _PATIENCE * (now - started))
