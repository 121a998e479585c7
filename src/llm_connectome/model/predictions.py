"""What the model predicts on each token of some windows."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from llm_connectome.model.cpu_ops import top_k
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.norms import probe
from llm_connectome.schema.activations import Array
from llm_connectome.store.predictions import Predictions
from llm_connectome.store.tokens import as_text
from llm_connectome.text.windows import token_bytes

LIKELIEST = 32


def token_texts(tokenizer: Any, ids: list[int]) -> list[str]:
    """A model can have more rows than its tokenizer has tokens. Those are spelled as their numbers."""
    spelled = token_bytes(tokenizer, [id_ for id_ in ids if id_ < len(tokenizer)])
    return [as_text(spelled[id_]) if id_ in spelled else f"<{id_}>" for id_ in ids]


class PredictionRecorder:
    """Runs batches through the whole model, and keeps each token's likeliest successors."""

    def __init__(self, model: HookedModel, hooks: ExitStack) -> None:
        self._model, self._scales, self._found = model, list[Tensor](), list[list[Array]]()
        hooks.enter_context(model.watching_scale(model.final_norm, self._scales.append))

    def run(self, ids: Tensor, counted: Tensor, tokens: Array) -> None:
        """`tokens` are the numbers in the text of the counted positions."""
        logits = self._model.logits_at(ids, counted.clone).float()
        likeliest = top_k(logits, min(LIKELIEST, logits.shape[1]))
        with torch.inference_mode():  # In place, a softmax takes half the time.
            logits.sub_(logits.gather(1, likeliest).amax(1, keepdim=True)).exp_()
            probabilities = logits.gather(1, likeliest) / logits.sum(1, keepdim=True)
        scale = self._scales.pop().flatten()[counted] if self._scales else torch.ones(len(counted))
        self._found.append([tokens, *(own.cpu().numpy() for own in (likeliest, probabilities, scale))])

    def result(self, tokenizer: Any) -> Predictions:
        """In the text's order."""
        model, (tokens, *columns) = self._model, map(np.concatenate, zip(*self._found, strict=True))
        order = tokens.argsort()
        chosen, chances, scaling = (column[order] for column in columns)
        used, places = np.unique(chosen, return_inverse=True)
        rows = model.head.weight[torch.from_numpy(used).to(model.device)].float().cpu().numpy()
        rows = probe(model.final_norm, rows.shape[1]).through(rows).astype(np.float32)
        texts = np.array(token_texts(tokenizer, used.tolist()), object)
        return Predictions(places.astype(np.int32), chances, scaling, used, texts, rows)
