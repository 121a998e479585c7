"""A run's two twins: how they are made, what they cost, and what the run keeps of their results.

Both get dictionaries that are trained alike, with a new seed. One is on the run's model, and the other on the same
architecture with untrained weights.
"""

import shutil
from pathlib import Path
from statistics import fmean, median
from typing import Any

from filelock import FileLock

from llm_connectome.console import duration, quietly, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.ingest import preflight
from llm_connectome.ingest.disk import check_disk, size
from llm_connectome.ingest.texts import TextReader
from llm_connectome.model.model_files import read_json
from llm_connectome.model.run_model import RunModel
from llm_connectome.model.train import train
from llm_connectome.model.train_plan import TrainingPlan
from llm_connectome.schema.comparison import TWIN, TWINS, twin_name
from llm_connectome.schema.networks import COACTIVATION
from llm_connectome.schema.results import StoredResult
from llm_connectome.schema.settings import (
    GRAPH_METHODS,
    AnalysisSettings,
    ControlSettings,
    TextSettings,
    TrainSettings,
    check_run_name,
    validated,
)
from llm_connectome.store.files import value_hash
from llm_connectome.store.home import Home
from llm_connectome.store.results import all_results, write_result
from llm_connectome.store.run import RunFolder
from llm_connectome.survey.costs import Shape
from llm_connectome.survey.toolbox import expected_seconds
from llm_connectome.text.corpus import Corpus

_MOST_TRAINING = 1_000_000
_FLOPS = 1.2e11
"""Of two cores, over a whole stage."""


class Twins:
    """Making one checks that they can be made, and writes nothing."""

    def __init__(self, run: RunFolder, settings: ControlSettings, home: Home) -> None:
        self._run, self._settings, self._home = run, settings, home
        self.names = {twin: check_run_name(twin_name(run.name, twin)) for twin in TWINS}
        self._model = RunModel(run.manifest, "cpu").files[0]
        recorded, given = self._recorded(), {"tokens": settings.train_tokens, "width": settings.width, "k": settings.k}
        own = validated(TrainSettings, dict(recorded or self._guessed()) | {k: v for k, v in given.items() if v})
        self.alike = own == recorded
        """Whether the run's own dictionary was trained as theirs are."""
        text = {"shuffle": Corpus.ingested(own).shuffle, "layers": run.manifest.layers}
        self._training = own.model_copy(update=text | {"seed": (own.seed + 1) % 2**31})
        self._folder = home.path / "twins" / value_hash(self._model.pin.sha256, self._training.model_dump())[:16]
        with quietly():
            found = TextReader(run.manifest.settings, self._model).read(None, [run])["ingested"]
        if found.pin.sha256 != run.manifest.inputs.corpus.sha256:
            raise ConnectomeError(
                f"The corpus no longer gives the text of run {run.name}, so its twins would read another. "
                "Repeat its ingest command with --replace first."
            )

    def _recorded(self) -> TrainSettings | None:
        """How `connectome train` made the run's dictionary, where it did so for this model, and its text is here."""
        own = self._run.manifest.settings
        config = Path(own.transcoders) / "config.json"
        record = read_json(config).get("trained_with") if config.is_file() else None
        if not record or record["model"] != own.model:
            return None
        found = validated(TrainSettings, record)
        try:
            Corpus.ingested(found).check()
        except ConnectomeError:
            say(f"The run's dictionary was trained on {found.corpus}, which is not here.")
            return None
        return found

    def _guessed(self) -> TrainSettings:
        manifest, layers = self._run.manifest, list(map(self._run.layer, self._run.manifest.layers))
        kind = "autoencoder" if manifest.kind.endswith("autoencoder") else "transcoder"
        shape = {"width": int(median(n.width for n in layers)), "k": max(1, round(fmean(n.l0 for n in layers)))}
        text = manifest.settings.model_dump(include=set(TextSettings.model_fields))
        return validated(TrainSettings, text | shape | {"kind": kind, "tokens": min(manifest.tokens, _MOST_TRAINING)})

    def show_cost(self) -> None:
        manifest, own, d = self._run.manifest, self._training, self._model.width or 0
        layers, widths = len(manifest.layers), dict.fromkeys(manifest.layers, own.width)
        weights = 12 * d * d * (manifest.layers[-1] + 1) + layers * d * (own.width + d)
        tokens, edges = (
            manifest.tokens + manifest.held_out_tokens,
            manifest.settings.density_at(own.width) * own.width**2 / 2,
        )
        analysis = expected_seconds(
            GRAPH_METHODS, Shape(own.width, int(edges)), AnalysisSettings(nulls=self._settings.nulls)
        )
        seconds = {
            "train": 2 * weights * own.tokens / _FLOPS,
            "ingest": 2 * weights * (tokens + 3 * min(tokens, 1 << 17)) / _FLOPS
            + preflight.graph_seconds(tokens, widths),
            "analyse": layers * sum(analysis) / 2,
        }
        disk = 2 * (
            layers * (8 * tokens * own.k + 16 * own.width * d) + preflight.graph_bytes(manifest.settings, widths)
        )
        disk += sum(source.fetch(name).stat().st_size for source, name in self._model.files)
        say(
            f"Each twin gets {own.kind}s {own.width:,} wide with k = {own.k}, trained on {own.tokens:,} tokens. "
            + ("So was the run's own dictionary." if self.alike else "The run's own dictionary was made otherwise.")
            + f"\nOn 2 cores, expect about {', '.join(f'{duration(2 * s)} to {step}' for step, s in seconds.items())}"
            f", and {size(disk)} of disk. Finished work is kept, and not done again."
        )
        check_disk(self._home.runs, disk * (not self._folder.exists()))

    def ingest_options(self, twin: str) -> dict[str, Any]:
        """Trains its dictionary first, unless that is done."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "lock"):
            model = str(self._untrained_model()) if twin == "untrained" else self._training.model
            if not (dictionary := self._folder / twin).exists():
                say(f"Training the dictionary of {self.names[twin]}.")
                settings = self._training.model_copy(update={"model": model})
                train(TrainingPlan.checked(dictionary, settings), self._settings.device)
        own = {"model": model, "transcoders": dictionary, "variant": None, "max_fvu": float("inf")}
        return dict(self._run.manifest.settings) | own | self._settings.model_dump(include={"device", "replace"})

    def _untrained_model(self) -> Path:
        """As its architecture starts before any training, embeddings included."""
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        if not (folder := self._folder / "untrained-model").exists():
            shutil.rmtree(scratch := folder.with_suffix(".partial"), ignore_errors=True)
            config = AutoConfig.from_pretrained(self._model.folder, trust_remote_code=False)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(self._training.seed)
                model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            model.save_pretrained(scratch)
            self._model.tokenizer.save_pretrained(scratch)
            scratch.rename(folder)
        return folder

    def record(self, run: RunFolder) -> None:
        """Copy their figures into the run's folder, whose lock the caller holds, so that its report needs no other."""
        for twin, name in self.names.items():
            results = all_results(self._home.open(name))
            for layer in run.manifest.layers:
                found = results[layer, COACTIVATION.name].put(trained_alike=self.alike)
                write_result(
                    run, StoredResult(layer=layer, network=TWIN + twin, method="control", settings={}, result=found)
                )
