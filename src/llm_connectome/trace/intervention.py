"""Setting features to a value on one text, and what the model then predicts and writes."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from llm_connectome.console import printable
from llm_connectome.errors import ConnectomeError
from llm_connectome.lesion.forward import subtracting
from llm_connectome.model.dictionary import Firing
from llm_connectome.model.run_model import RunModel
from llm_connectome.trace.changes import Change
from llm_connectome.trace.prompt import Prompt, likeliest


@dataclass(frozen=True)
class Intervention:
    text: str
    predictions: pd.DataFrame
    """`token`, and its probability `before` and `after`, for the likeliest tokens of either."""
    continuation_before: str
    continuation_after: str
    firings: int
    """How often the features that were set fired on the text, where they were set."""

    def __repr__(self) -> str:
        rows = (f"  {row.before:6.3f} → {row.after:.3f}  “{row.token}”" for row in self.predictions.itertuples())
        lines = ["The next token, before and after:", *rows]
        if self.continuation_before or self.continuation_after:
            lines += [
                "",
                f"Before: {self.text}[{self.continuation_before}]",
                f"After:  {self.text}[{self.continuation_after}]",
            ]
        return "\n".join(map(printable, lines))


def _set(
    source: RunModel, changes: list[Change], counted: torch.Tensor, firings: list[int]
) -> AbstractContextManager[None]:
    """Around a pass. Of two changes to a feature, the later counts."""

    def difference(layer: int, firing: Firing) -> Firing:
        own, tokens = [change for change in changes if change.layer == layer], len(firing.counts)
        features, device = np.unique(np.concatenate([change.features for change in own])), firing.values.device
        wanted, z = np.full((tokens, len(features)), np.nan, np.float32), np.zeros((tokens, len(features)), np.float32)
        for change in own:
            rows = slice(None) if change.position is None else change.position - 1
            wanted[rows, np.searchsorted(features, change.features)] = change.value
        token, feature, value = (column.cpu().numpy() for column in (firing.tokens, *firing[1:]))
        chosen = np.isin(feature, features)
        z[token[chosen], np.searchsorted(features, feature[chosen])] = value[chosen]
        firings.append(int(np.count_nonzero(z[~np.isnan(wanted)])))
        columns = np.full(tokens, len(features)), np.tile(features, tokens), np.nan_to_num(z - wanted).ravel()
        return Firing._make(torch.from_numpy(column).to(device) for column in columns)

    layers = sorted({change.layer for change in changes})
    return subtracting(source.model, source.dictionaries(layers), layers, counted, difference)


def _continued(source: RunModel, prompt: Prompt, changes: list[Change], count: int) -> tuple[torch.Tensor, str, int]:
    """The logits after the text, its likeliest continuation token by token, and the features' firings on it."""
    model, tokenizer, ids, first, firings = source.model, source.files[0].tokenizer, prompt.ids, None, list[int]()
    for _ in range(max(count, 1)):
        batch, counted = model.batch([ids])
        with _set(source, changes, counted, firings if first is None else []) if changes else nullcontext():
            logits = model.last_logits(batch)
        if not logits.isfinite().all():
            raise ConnectomeError("The model's logits are NaN or infinite with these values. Try smaller ones.")
        first = logits if first is None else first
        if not count or (following := int(logits[: len(tokenizer)].argmax())) == tokenizer.eos_token_id:
            break
        ids = np.append(ids, following)
    assert first is not None
    return first, tokenizer.decode(ids.tolist())[len(tokenizer.decode(prompt.ids.tolist())) :], sum(firings)


def intervene(source: RunModel, prompt: Prompt, changes: list[Change], new_tokens: int) -> Intervention:
    count = min(new_tokens, source.files[0].context_limit - len(prompt.ids))
    (before, usual, _), (after, changed, firings) = (_continued(source, prompt, own, count) for own in ([], changes))
    tokenizer, top = source.files[0].tokenizer, [*before.topk(5).indices.tolist(), *after.topk(5).indices.tolist()]
    tables = [likeliest(logits, tokenizer, top) for logits in (before, after)]
    table = tables[0].rename(columns={"probability": "before"}).join(tables[1]["probability"].rename("after"))
    return Intervention(prompt.text, table[table.index.isin(top)].reset_index(drop=True), usual, changed, firings)
