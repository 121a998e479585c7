"""What a training is to do. Checking it imports no torch, so that a mistake shows at once."""

from pathlib import Path
from typing import NamedTuple

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.schema.settings import TrainSettings
from llm_connectome.text.corpus import Corpus


class TrainingPlan(NamedTuple):
    out: Path
    settings: TrainSettings
    model: ModelFiles
    corpus: Corpus

    @staticmethod
    def checked(out: Path, settings: TrainSettings) -> TrainingPlan:
        out = out.expanduser().resolve()
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            raise ConnectomeError(f"{out} exists already. Name a new folder, or delete it first.")
        if settings.k > settings.width:
            raise ConnectomeError(f"--k {settings.k} is more than --width {settings.width}.")
        (corpus := Corpus.ingested(settings)).check()
        return TrainingPlan(out, settings, ModelFiles.checked(settings), corpus)
