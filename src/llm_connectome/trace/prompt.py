"""A text as the model is given it, and what the model predicts after it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.predictions import token_texts
from llm_connectome.schema.activations import Array
from llm_connectome.store.tokens import as_texts, token_ids
from llm_connectome.text.encoding import Encoder
from llm_connectome.text.windows import token_bytes
from llm_connectome.trace.limits import MAX_TOKENS, too_long

PREDICTIONS = 10


class Prompt(NamedTuple):
    text: str
    ids: Array
    """Without BOS, which is at position 0. So position p holds ids[p − 1]."""
    tokens: list[str]
    """With BOS, so by position."""

    @staticmethod
    def of(text: str, model: ModelFiles, context: int) -> Prompt:
        """Tokenized as a document of the corpus is."""
        tokenizer = model.tokenizer
        ids = token_ids(Encoder(tokenizer).encode([text])[0].fed)
        if len(ids) > (limit := min(MAX_TOKENS, context - 1)):
            raise too_long(limit, str(len(ids)))
        spelled = token_bytes(tokenizer, [model.bos, *ids.tolist()])
        return Prompt(text, ids, as_texts(spelled[id_] for id_ in [model.bos, *ids.tolist()]))


def one_token(text: str, tokenizer: Any) -> int:
    ids = token_ids(Encoder(tokenizer).encode([text])[0].fed).tolist()
    if len(ids) != 1:
        pieces = ", ".join(f"“{token}”" for token in token_texts(tokenizer, ids[:8])) or "nothing"
        raise ConnectomeError(
            f"A target is one token, and “{text[:40]}” is {pieces}. A word usually starts with a space."
        )
    return int(ids[0])


def likeliest(logits: Tensor, tokenizer: Any, also: list[int]) -> pd.DataFrame:
    """By token id, falling."""
    probabilities = logits.double().softmax(0).cpu().numpy()
    ids = np.union1d(np.argsort(-probabilities, kind="stable")[:PREDICTIONS], np.array(also, int))
    table = pd.DataFrame({"token": token_texts(tokenizer, ids.tolist()), "probability": probabilities[ids]}, ids)
    return table.rename_axis("id").sort_values("probability", ascending=False, kind="stable")
