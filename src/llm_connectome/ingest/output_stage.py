"""The stage that finds the tokens that each feature promotes and suppresses."""

from functools import partial

import numpy as np
import pandas as pd

from llm_connectome.console import Advance
from llm_connectome.ingest.capture_stage import layer_inputs
from llm_connectome.ingest.stage import Task, run_stage
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.promotion import prediction_changes
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.tables import OUTPUTS
from llm_connectome.store.attention import sampled_tokens, sampled_windows
from llm_connectome.store.details import read_write_norm
from llm_connectome.store.paths import table_path
from llm_connectome.store.predictions import read_predictions
from llm_connectome.store.run import RunFolder
from llm_connectome.workers import Workers

OUTPUT_TOKENS = 10


class OutputStage:
    """For the layers whose features have a direct path to the output."""

    def __init__(self, run: RunFolder, donors: list[RunFolder]) -> None:
        self._run, text = run, run.manifest.inputs.corpus.sha256
        inputs = {n: layer_inputs(run, n, text) for n in run.manifest.layers if read_write_norm(run, n)}
        self.paths = [table_path(layer, OUTPUTS) for layer in inputs]
        self.missing = {n: own for n, own in inputs.items() if not run.obtain([table_path(n, OUTPUTS)], own, donors)}

    def run(self, workers: Workers) -> None:
        """Where any layer is `missing`, the sample's predictions must be stored."""
        tasks = [Task(partial(_write_outputs, layer, inputs)) for layer, inputs in self.missing.items()]
        run_stage(self._run, workers, OUTPUTS, "Finding what features promote", tasks)


def _write_outputs(number: int, inputs: str, run: RunFolder, advance: Advance) -> None:
    layer = StoredLayer(run, number, NumbaBackend())
    tokens, predicted = sampled_tokens(layer.windows), read_predictions(run, len(sampled_windows(layer.windows)))
    z = layer.activations.on(tokens)[:, layer.kept]
    z.data *= np.repeat(predicted.scale * layer.by_token("write_scale")[tokens], np.diff(z.indptr))
    found = prediction_changes(z, layer.writes(run.manifest.depth)[layer.kept], predicted, OUTPUT_TOKENS, advance)
    table = pd.DataFrame({"index": layer.kept})
    for side, name in enumerate(["promotes", "suppresses"]):
        rows = list(zip(predicted.texts[found.tokens[:, side]], found.sizes[:, side].astype(np.float32), strict=True))
        table[name] = [texts[sizes > 0].tolist() for texts, sizes in rows]
        table[f"{name}_by"] = [sizes[sizes > 0] for _, sizes in rows]
    run.write_table(number, OUTPUTS, inputs, table)
