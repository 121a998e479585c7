"""Conversations in a model's chat template, and which parts of them are the messages."""

import re
from collections.abc import Iterable
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.text.documents import Chat

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
"""They mark the messages while a template is filled in. Unicode keeps them out of real text."""
_DAY = date(2024, 7, 26)
"""Some templates print the date, and a run's tokens must not depend on it."""


class Marked(NamedTuple):
    text: str
    messages: list[tuple[int, int]]
    """Where each starts and ends. The rest is the template's."""
    has_system: bool
    """Whether the first is a system prompt."""
    as_given: bool = False
    """Whether the corpus had it in the template already, so that every special token in it is a real one."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def filled(self, chat: Chat) -> Marked:
        """For a model with no template, the messages are joined by blank lines."""
        turns = [(role, re.sub(f"[{_OPEN}{_CLOSE}]", "\ufffd", content)) for role, content in chat.messages]
        has_system = turns[0][0] == "system" and bool(turns[0][1].strip())
        if not self._tokenizer.chat_template:
            text = "\n\n".join(content for _, content in turns)
            end = len(turns[0][1]) + 2 if has_system else 0
            return Marked(text, [(0, end)] * has_system + [(end, len(text))], has_system)
        try:
            # The marks go inside any white space, which the template may trim.
            marked = self._render(
                (role, re.sub(r"(?s)\S(.*\S)?", f"{_OPEN}\\g<0>{_CLOSE}", own)) for role, own in turns
            )
        except TemplateError as error:
            roles = ", ".join(role for role, _ in turns[:6])
            raise ConnectomeError(
                f"The model's chat template refuses a conversation with the roles {roles}: {first_line(error)}"
            ) from None
        text, messages = "", []
        for part in marked.split(_CLOSE)[:-1]:
            # A template that cuts a message short, as at a thinking tag, leaves what follows its last own tag.
            start = (
                part.rfind(_OPEN) if _OPEN in part else max((m.end() for m in self._special.finditer(part)), default=0)
            )
            start, text = len(text) + len(part[:start].replace(_OPEN, "")), text + part.replace(_OPEN, "")
            messages.append((start, len(text)))
        return Marked(text + marked.rpartition(_CLOSE)[2].replace(_OPEN, ""), messages, has_system)

    def _render(self, turns: Iterable[tuple[str, str]], prompt: bool = False) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        options = {"tokenize": False, "add_generation_prompt": prompt, "strftime_now": _DAY.strftime}
        return str(self._tokenizer.apply_chat_template(messages, **options))

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._tokenizer.get_added_vocab())) or "(?!)")

    def _pieces(self, *roles: str, prompt: bool = False) -> list[str]:
        """The template's own text before, between and after messages of these roles. Empty if it refuses them."""
        try:
            return self._render(((role, _OPEN) for role in roles), prompt).split(_OPEN)
        except TemplateError:
            return []

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str], str] | None:
        """What a templated text starts with, all of the template's pieces, and what follows a system prompt."""
        if not self._tokenizer.chat_template:
            return None
        plain = self._pieces("user", "assistant", "user", "assistant")
        if len(plain) != 5 or not plain[1].strip():
            return None
        system = self._pieces("system", "user", "assistant")
        bos, others = self._tokenizer.bos_token or "", [*self._pieces("user"), *self._pieces("user", prompt=True)]
        openings = {
            form for pieces in (plain, system) for first in pieces[:1] for form in (first, first.removeprefix(bos))
        }
        # Without its default system prompt, a text starts as a later turn of the user's does.
        openings.add(plain[2].removeprefix(plain[4]))
        pieces = {
            form for piece in (*plain, *system, *others, *openings) for form in (piece, piece.rstrip()) if form.strip()
        }
        starts = "|".join(re.escape(opening[:12]) for opening in openings if opening.strip())
        after_system = system[1] if len(system) == 4 and system[1].strip() else ""
        return (
            re.compile(rf"(?s)\s*({re.escape(bos)})?({starts}).*?{re.escape(plain[1].strip())}"),
            re.compile("|".join(map(re.escape, sorted(pieces, key=lambda piece: (-len(piece), piece))))),
            after_system,
        )

    def recognised(self, text: str) -> Marked | None:
        """For a text that is in the template already."""
        if self._patterns is None or not self._patterns[0].match(text):
            return None
        _, pieces, after_system = self._patterns
        found = list(pieces.finditer(text))
        starts, ends = [0, *(piece.end() for piece in found)], [*(piece.start() for piece in found), len(text)]
        messages = [(start, end) for start, end in zip(starts, ends, strict=True) if text[start:end].strip()]
        has_system = bool(after_system and messages) and text.startswith(after_system, messages[0][1])
        return Marked(text, messages, has_system, as_given=True)
