"""Documents to windows of token ids."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from llm_connectome.console import Advance, no_progress, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import MIN_COUNT
from llm_connectome.store.tokens import Windows, counted, token_ids
from llm_connectome.text.corpus import Numbered
from llm_connectome.text.encoding import Encoded, Encoder

HELD_OUT_TOKENS = 128
"""Of each held-out document."""
_BATCH = 32
_TELLING_TOKENS = 32
"""A held-out window that opens with as many tokens of an ingested one is left out."""
_HELD_BACK_SHARE, _HELD_BACK_MOST, _HELD_BACK_LEAST = 0.1, 32_768, 10


class Drawn(NamedTuple):
    number: int
    characters: int
    encoded: Encoded


class WindowCutter:
    """Takes windows from a stream of documents. A second take goes on with the next document."""

    def __init__(self, tokenizer: Any, documents: Iterator[Numbered], context: int) -> None:
        self._encoder, self._documents, self._length = Encoder(tokenizer), documents, context - 1
        self._ready: deque[Drawn] = deque()
        self._system_prompts: set[bytes] = set()
        """Up to two. While all conversations have the same, it is context."""
        self.taken: list[tuple[int, Array]] = []
        """The documents of the last `take_tokens`, by their numbers."""
        self.rest: Array = np.empty(0, np.int32)
        """What it left of the last one."""
        self.characters_a_token = 0.0

    def take_tokens(self, tokens: int, advance: Advance = no_progress) -> Windows:
        """Exactly that many tokens, or all that there are."""
        drawn, counts = list[Drawn](), np.zeros(2, np.int64)  # Without system prompts, and with them.
        while counts[int(self._systems_count)] < tokens and (document := self._next()):
            fed, system = document.encoded
            drawn.append(document)
            counts += (size := counted(fed)) - (counted(fed[system]) if system else 0), size
            advance(size)
        self.characters_a_token = sum(d.characters for d in drawn) / max(counts[int(self._systems_count)], 1)
        self.taken = []
        for place, document in enumerate(drawn):
            if tokens <= 0:
                self._ready.extendleft(reversed(drawn[place:]))
                break
            fed, self.rest = _parted(self._fed(document), tokens)
            self.taken.append((document.number, fed))
            tokens -= counted(fed)
        return self.cut(self.taken)

    def take_openings(self, documents: int, ingested: Windows, advance: Advance = no_progress) -> Windows:
        drawn: list[Drawn] = []
        while len(drawn) < documents and (document := self._next()):
            fed, system = document.encoded
            size = HELD_OUT_TOKENS + (system.stop - system.start if system else 0)
            drawn.append(document._replace(encoded=Encoded(_parted(fed, size)[0].copy(), system)))
            advance(1)
        return unseen(self.cut([(d.number, _parted(self._fed(d), HELD_OUT_TOKENS)[0]) for d in drawn]), ingested)

    def hold_back(self, most: int) -> tuple[Windows, Windows]:
        """For a corpus that `take_tokens` used up: its text without the last part, and up to `most` tokens of that.

        What the budget left of the last document serves first, so that the budget is met where it can be.
        """
        total = sum(counted(fed) for _, fed in self.taken)
        wanted, back = min(most, _HELD_BACK_MOST, int(_HELD_BACK_SHARE * total)), list[tuple[int, Array]]()
        if counted(self.rest) >= _HELD_BACK_LEAST:
            back = [(self.taken[-1][0], _parted(self.rest, most)[0])]
        elif wanted >= _HELD_BACK_LEAST:
            left = wanted
            while left > 0:
                number, fed = self.taken.pop()
                if (size := counted(fed)) > left + wanted:  # It is too long to give up whole.
                    kept, fed = _parted(fed, size - left)
                    self.taken.append((number, kept))
                back.insert(0, (number, fed))
                left -= counted(fed)
        ingested = self.cut(self.taken)
        return ingested, unseen(self.cut(back), ingested)

    @property
    def _systems_count(self) -> bool:
        return len(self._system_prompts) > 1

    def _fed(self, document: Drawn) -> Array:
        fed, system = document.encoded
        if system and not self._systems_count:
            fed = fed.copy()
            fed[system] = ~token_ids(fed[system])
        return fed

    def _next(self) -> Drawn | None:
        while not self._ready:
            if not (batch := list(islice(self._documents, _BATCH))):
                return None
            encoded = self._encoder.encode([document for _, document in batch])
            for (number, document), own in zip(batch, encoded, strict=True):
                if own.system is not None and not self._systems_count:
                    self._system_prompts.add(own.fed[own.system].tobytes())
                if counted(own.fed):
                    self._ready.append(Drawn(number, len(document), own))
        return self._ready.popleft()

    def cut(self, documents: Iterable[tuple[int, Array]]) -> Windows:
        pieces = (
            (n, fed[start : start + self._length]) for n, fed in documents for start in range(0, len(fed), self._length)
        )
        windows = [(number, piece) for number, piece in pieces if piece.max() >= 0]
        return Windows.of([piece for _, piece in windows], [number for number, _ in windows])


def _parted(fed: Array, tokens: int) -> tuple[Array, Array]:
    """Up to and with that many counted tokens, and the rest. With no more than that, the first part is all."""
    places = np.flatnonzero(fed >= 0)
    end = places[tokens - 1] + 1 if tokens < len(places) else len(fed)
    return fed[:end], fed[end:]


def unseen(held_out: Windows, ingested: Windows) -> Windows:
    """Without the windows that open as an ingested one does, as a near copy of a document would."""

    def opening(windows: Windows, number: int) -> bytes:
        start, end = windows.starts[number : number + 2]
        return windows.ids[start : min(end, start + _TELLING_TOKENS)].tobytes()

    seen = {opening(ingested, number) for number in range(len(ingested))}
    kept = [number for number in range(len(held_out)) if opening(held_out, number) not in seen]
    if len(kept) < len(held_out):
        say(f"Leaving out {len(held_out) - len(kept):,} held-out windows that open like text that the run ingested.")
    return Windows.of([held_out[number] for number in kept], held_out.documents[kept].tolist())


def token_bytes(tokenizer: Any, ids: Iterable[int]) -> dict[int, bytes]:
    """What each token adds to a text. It is bytes because a token can be part of a character."""
    ids = list(ids)
    # Decoding after another token keeps the leading space that some tokenizers drop at the start.
    anchor = tokenizer("a", add_special_tokens=False)["input_ids"]
    skip = len(tokenizer.decode(anchor))
    texts = tokenizer.batch_decode([[*anchor, id_] for id_ in ids], clean_up_tokenization_spaces=False)
    # Byte-level vocabularies spell the unprintable bytes, in order, with the characters from U+0100 on.
    letters = {ord(letter) for letter in ByteLevel.alphabet()}
    byte_of = {chr(code): code for code in letters if code < 256}
    byte_of |= {chr(256 + n): byte for n, byte in enumerate(b for b in range(256) if b not in letters)}
    spelled = {}
    for id_, text in zip(ids, texts, strict=True):
        spelled[id_] = text[skip:].encode()
        if "\ufffd" in text:
            piece = tokenizer.convert_ids_to_tokens(id_)
            if fallback := re.fullmatch("<0x([0-9A-Fa-f]{2})>", piece):
                spelled[id_] = bytes.fromhex(fallback[1])
            elif set(piece) <= byte_of.keys():
                spelled[id_] = bytes(map(byte_of.__getitem__, piece))
    return spelled


def check_enough(tokens: int, wanted: int, corpus: str) -> None:
    if tokens == 0:
        raise ConnectomeError(f"{corpus} has no text.")
    if tokens <= MIN_COUNT:
        raise ConnectomeError(
            f"Only {tokens} tokens of {corpus} were read, and a feature must fire on {MIN_COUNT} to be kept. "
            "Use more text."
        )
    if tokens < wanted:
        say(f"The corpus gives only {tokens:,} tokens, fewer than the {wanted:,} asked for.")
