"""A run's model, held for any number of traces and interventions."""

import numpy as np
import pandas as pd
import torch

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError, NoTraceError, memory_errors
from llm_connectome.model.attention import FAMILIES, FOLLOWED
from llm_connectome.model.devices import full_float32, resolve_device
from llm_connectome.model.run_model import RunModel
from llm_connectome.store.run import RunFolder
from llm_connectome.trace.attribution import Attribution, attribute
from llm_connectome.trace.changes import Change
from llm_connectome.trace.frozen import FrozenModel
from llm_connectome.trace.intervention import Intervention, intervene
from llm_connectome.trace.prompt import Prompt, likeliest, one_token

_PROBABILITY = 0.95
"""The likeliest tokens become nodes until they hold this much."""


class Tracer:
    """The model runs in float32 whatever the run used, since the sums are checked to that precision."""

    def __init__(self, run: RunFolder, device: str, model: str | None, dictionary: str | None) -> None:
        self._manifest = run.manifest
        self._source = RunModel.moved(
            run.manifest, resolve_device(device), "float32", model=model, transcoders=dictionary
        )

    def prompt(self, text: str) -> Prompt:
        return Prompt.of(text, self._source.files[0], self._manifest.settings.context or 0)

    @memory_errors("Shorten the text")
    @full_float32()
    def attribution(self, prompt: Prompt, target: str | None) -> tuple[pd.DataFrame, Attribution]:
        """With the predictions, by token id."""
        source, (files, dictionaries) = self._source, self._source.files
        if files.family not in FAMILIES:
            raise NoTraceError(f"{FOLLOWED}, and not in {files.family}, so it has no trace. Features can still be set.")
        wanted = [] if target is None else [one_token(target, files.tokenizer)]
        held, ids = (
            source.dictionaries(dictionaries.needed_for(self._manifest.layers)),
            source.model.batch([prompt.ids])[0],
        )
        with torch.inference_mode(), progress("Tracing", 1) as advance:
            frozen = FrozenModel(source.model, files.family, held, ids)
            predictions = likeliest(frozen.logits, files.tokenizer, wanted)
            enough = np.searchsorted(predictions["probability"].cumsum(), _PROBABILITY) + 1
            logits = wanted or predictions.index[:enough].tolist()
            return predictions, attribute(frozen, files.is_parallel, prompt.ids, logits, advance)

    @memory_errors("Shorten the text")
    def intervention(self, prompt: Prompt, changes: list[Change], new_tokens: int) -> Intervention:
        if any(own.position is not None and not 1 <= own.position <= len(prompt.ids) for own in changes):
            raise ConnectomeError(f"This text's positions go from 1 to {len(prompt.ids)}.")
        found = intervene(self._source, prompt, changes, new_tokens)
        if not found.firings and not any(change.value for change in changes):
            say("None of these features fires there, so setting them to 0 changes nothing.")
        return found
