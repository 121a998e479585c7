"""Rows to documents: which column holds the text, and how a long document is cut."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.tables import Row, is_chat

MAX_CHARACTERS = 100_000
_ROWS_LOOKED_AT = 200
_UP_TO_LAST_SPACE = re.compile(r".+(?=\s)", re.DOTALL)
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}
_ID_COLUMNS = ("input_ids", "token_ids", "tokens")
_TEXT_NAMES = re.compile(
    "text|contents?|body|document|article|passage|paragraph|sentence|story|code|messages|conversations?"
)
_TAG_NAMES = re.compile(
    r"(.*[ _.-])?(id|uuid|key|hash|url|link|path|file|filename|source|domain|label|tags?|category|topic|type|lang|"
    r"language|split|subset|dump|license|licence|author|date|time|timestamp)"
)


@dataclass(frozen=True)
class Chat:
    messages: tuple[tuple[str, str], ...]
    """The role and the content of each."""

    def __len__(self) -> int:
        return sum(len(content) for _, content in self.messages)


@dataclass(frozen=True)
class TokenIds:
    content: bytes
    """As int32."""

    def __len__(self) -> int:
        return len(self.content)  # A token has about as many characters as these have bytes.


Document = str | Chat | TokenIds
"""Its length is in characters."""


def cut_long(pieces: Iterable[str]) -> Iterator[str]:
    """One document, given in pieces, as parts of at most MAX_CHARACTERS. Each cut comes before white space."""
    rest = ""
    for piece in pieces:
        text, start = rest + piece, 0
        while len(text) - start > MAX_CHARACTERS:
            fits = _UP_TO_LAST_SPACE.match(text, start, start + MAX_CHARACTERS + 1)
            stop = fits.end() if fits else start + MAX_CHARACTERS
            if not text[start:stop].isspace():
                yield text[start:stop]
            start = stop
        rest = text[start:]
    if rest.strip():
        yield rest


def documents_of(rows: Iterable[Row], column: str | None, where: str, option: str) -> Iterator[Document]:
    """The documents of a table. Empty and null rows are skipped."""
    rows = (row for row in rows if not all(map(_is_empty, row.values())))
    if not (head := list(islice(rows, _ROWS_LOOKED_AT))):
        return
    name = _text_column(head, column, where, option)
    for row in chain(head, rows):
        # Rows that were written by different programs may spell the name differently.
        key = name if name in row else next((key for key in row if _same(key, name)), None)
        if key is not None and not _is_empty(row[key]):
            yield from _documents(row, key, where, option)
        elif column is None and (other := _holds_text_instead(row, has_key=key is not None)):
            raise ConnectomeError(
                f"{where} has its text in {name!r} in some rows, and in {other!r} in others. "
                f"Give them one name, or take one with {option}."
            )


def _documents(row: Row, name: str, where: str, option: str) -> Iterator[Document]:
    value = _structured(name, row[name])
    if is_chat(value):
        messages = tuple(map(_message, value))
        yield from [Chat(messages)] if any(content.strip() for _, content in messages) else []
    elif _is_ids(value):
        ids, mask = np.array(value), _structured(_ID_COLUMNS[0], row.get("attention_mask"))
        ids = ids[np.array(mask, bool)] if isinstance(mask, list) and len(mask) == len(ids) else ids
        if ((ids < 0) | (ids >= 1 << 31)).any():
            raise ConnectomeError(
                f"{where}: {name!r} has numbers that are no token ids. Choose a column with {option}."
            )
        yield TokenIds(ids.astype(np.int32).tobytes())
    elif isinstance(value, list | dict | bytes):
        raise ConnectomeError(
            f"{where}: a value of {name!r} is a {type(value).__name__}, not text. Choose a column with {option}."
        )
    else:
        yield from cut_long([_clean(str(value))])


def _clean(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)  # JSON can spell half a character.


def _message(turn: dict[str, Any]) -> tuple[str, str]:
    role, content = (turn["role"], turn["content"]) if "role" in turn else (turn["from"], turn["value"])
    if isinstance(content, list):  # Parts, of which some may be images.
        content = "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
    return _ROLES.get(str(role).lower(), str(role).lower()), _clean(str(content or ""))


def _structured(name: str, value: Any) -> Any:
    """In CSV, a list of messages or ids is spelled as JSON, or as Python prints it."""
    if isinstance(value, str) and (
        re.match(r"\[\s*\{\s*.(role|content|from|value)\b", value) or name.lower() in _ID_COLUMNS
    ):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, RecursionError, TypeError):
                if is_chat(parsed := parse(value)) or _is_ids(parsed):
                    return parsed
        if value.startswith("["):
            return [value]  # It is refused as a list, since it is no text either.
    return value


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(id_) is int for id_ in value)


def _is_empty(value: Any) -> bool:
    return value is None or value != value or value == [] or (isinstance(value, str) and not value.strip())


def _same(a: str, b: str) -> bool:
    return a.strip().casefold() == b.strip().casefold()


def _holds_text_instead(row: Row, has_key: bool) -> str | None:
    """Beside an empty text, only a column that is named as text counts: a title is not the missing document."""
    names = (name for name, value in row.items() if not _is_empty(value))
    return next(
        (n for n in names if _TEXT_NAMES.fullmatch(n.strip().lower()) or (not has_key and _is_prose(n, [row[n]]))), None
    )


def _is_prose(name: str, values: list[Any]) -> bool:
    """An id or a tag is not: it is named so, or is one word, or is a few phrases over and over."""
    texts = [value.strip() for value in values if isinstance(value, str) and any(map(str.isalpha, value))]
    if not texts or _TEXT_NAMES.fullmatch(name.strip().lower()):
        return bool(texts)
    has_words = any(re.search(r"\s", text) or not text.isascii() for text in texts)
    repeats = len(texts) >= 20 and 10 * len(set(texts)) <= len(texts) and max(map(len, texts)) < 60
    return has_words and not repeats and not _TAG_NAMES.fullmatch(name.strip().lower())


def _text_column(rows: list[Row], column: str | None, where: str, option: str) -> str:
    """`text` if there is one. Otherwise the only conversations, the only token ids, or the only prose."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    if column in names:
        return column or ""
    values = {name: [_structured(name, row[name]) for row in rows if not _is_empty(row.get(name))] for name in names}
    candidates = [name for name in names if _same(name, column or "text")]
    if candidates and not any(candidates[0] in row and other in row for row in rows for other in candidates[1:]):
        return candidates[0]
    if column is None and not candidates:
        candidates = (
            [name for name in names if any(map(is_chat, values[name]))]
            or [name for name in _ID_COLUMNS if any(map(_is_ids, values.get(name, ())))][:1]
            or _prose_columns(values)
        )
        if len(candidates) == 1 and re.fullmatch(r"[\w.()-]+( [\w.()-]+){0,2}", candidates[0].strip()):
            say(f"{where}: taking the text from the column {candidates[0]!r}.")
            return candidates[0]
        if len(candidates) == 1:
            raise ConnectomeError(
                f"{where}: {candidates[0][:60]!r} does not look like a column's name. Add a header line, "
                f"or confirm the name with {option}."
            )
    listed = ", ".join(repr(name[:40]) for name in (candidates or names)[:20])
    if candidates:
        raise ConnectomeError(f"{where} has several columns that could be the text: {listed}. Choose with {option}.")
    wanted = f"column {column!r}" if column else "column of text"
    raise ConnectomeError(f"{where} has no {wanted}. Its columns are: {listed}. Choose with {option}.")


def _prose_columns(values: dict[str, list[Any]]) -> list[str]:
    """With any nested column that has more words than they do, as a title has less than its paragraphs."""

    def words(value: Any) -> int:
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return len(value.split()) - 1 if isinstance(value, str) else sum(map(words, inner))

    prose = [name for name, own in values.items() if _is_prose(name, own)]
    most = max((words(values[name]) for name in prose), default=None)
    nested = [name for name, own in values.items() if any(isinstance(value, list | dict) for value in own)]
    return prose + [name for name in nested if most is not None and words(values[name]) > most]
