"""Documents to token ids. A token that is only context is given as ~id."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.text.chat import ChatTemplate, Marked
from llm_connectome.text.documents import Chat, Document, TokenIds


class Encoded(NamedTuple):
    fed: Array
    system: slice | None = None
    """For a conversation, where its system prompt is. It may be empty."""


def window_start(tokenizer: Any) -> int | None:
    """BOS, or EOS where there is none."""
    return next((int(id_) for id_ in (tokenizer.bos_token_id, tokenizer.eos_token_id) if id_ is not None), None)


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._template = tokenizer, ChatTemplate(tokenizer)

    @cached_property
    def _special(self) -> Array:
        tokenizer = self._tokenizer
        added = (id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special)
        stands_for_text = {tokenizer.unk_token_id} - {tokenizer.bos_token_id, tokenizer.eos_token_id}
        return np.array(list({*added, *tokenizer.all_special_ids} - stands_for_text), np.int64)

    def encode(self, documents: list[Document]) -> list[Encoded]:
        forms = list(map(self._form, documents))
        plain = iter(self._as_text([form for form in forms if isinstance(form, str)]))  # One batch is much faster.

        def encoded(form: str | TokenIds | Marked) -> Encoded:
            if isinstance(form, str):
                return Encoded(np.array(next(plain), np.int32))
            return self._given_ids(form) if isinstance(form, TokenIds) else self._conversation(form)

        return list(map(encoded, forms))

    def _form(self, document: Document) -> str | TokenIds | Marked:
        if isinstance(document, str):
            return self._template.recognised(document) or document
        return self._template.filled(document) if isinstance(document, Chat) else document

    def _as_text(self, texts: list[str]) -> list[list[int]]:
        """With split_special_tokens, text that spells a special token stays text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        return list(self._tokenizer(texts, **options, verbose=False)["input_ids"]) if texts else []

    def _given_ids(self, document: TokenIds) -> Encoded:
        ids = np.frombuffer(document.content, np.int32)
        if ids.max(initial=0) >= len(self._tokenizer):
            raise ConnectomeError(
                f"The corpus has the token id {ids.max():,}, and the model's tokenizer has {len(self._tokenizer):,} "
                "tokens. Were the ids made for another model?"
            )
        ids = ids[1:] if ids[:1].tolist() == [window_start(self._tokenizer)] else ids  # Each window gets its own.
        return Encoded(np.where(np.isin(ids, self._special), ~ids, ids))

    def _conversation(self, marked: Marked) -> Encoded:
        options = {"add_special_tokens": False, "split_special_tokens": False, "return_offsets_mapping": True}
        found = self._tokenizer(marked.text, **options, verbose=False)
        ids, (begins, ends) = np.array(found["input_ids"], np.int32), np.array(found["offset_mapping"]).reshape(-1, 2).T
        message = np.full(len(ids), -1)
        for number, (start, end) in enumerate(marked.messages):
            message[(np.maximum(ends, begins + 1) > start) & (begins < end)] = number
        special = np.isin(ids, self._special) & (message >= 0)
        if marked.as_given:
            message[special] = -1
        elif special.any():  # A message spells one.
            parts = [ids[place : place + 1] for place in range(len(ids))]
            for place in np.flatnonzero(special):
                parts[place] = np.array(self._as_text([marked.text[begins[place] : ends[place]]])[0], np.int32)
            ids, message = np.concatenate(parts), np.repeat(message, list(map(len, parts)))
        if ids[:1].tolist() == [window_start(self._tokenizer)] and message[0] < 0:
            ids, message = ids[1:], message[1:]
        system = np.flatnonzero((message == 0) & marked.has_system)
        return Encoded(
            np.where(message < 0, ~ids, ids), slice(system[0], system[-1] + 1) if len(system) else slice(0, 0)
        )
