"""What a trace takes. Checking it imports no torch, so that a refusal comes at once."""

from pathlib import Path

from llm_connectome.errors import ConnectomeError, TooLargeError

MAX_TOKENS = 64
MAX_NODES = 40_000
"""Their edges then take up to 3.2 GB."""
MAX_NEW_TOKENS = 100
_MAX_CHARACTERS = 32 * MAX_TOKENS


def too_long(limit: int, has: str) -> TooLargeError:
    return TooLargeError(f"A trace takes at most {limit} tokens, and this text has {has}. Shorten it.")


def check_text(text: str) -> None:
    if not isinstance(text, str) or not text.strip():
        raise ConnectomeError("Give a text to trace, such as “The capital of France is”.")
    if len(text) > _MAX_CHARACTERS:
        raise too_long(MAX_TOKENS, f"{len(text):,} characters")
    if (words := len(text.split())) > MAX_TOKENS:
        raise too_long(MAX_TOKENS, f"{words} words")
    if text.encode(errors="ignore").decode() != text:
        raise ConnectomeError("That text is not valid Unicode. Check the terminal's encoding.")


def check_output(path: Path) -> str:
    """Its format."""
    if (format_ := path.suffix.lower().lstrip(".")) not in ("json", "svg", "png", "pdf"):
        raise ConnectomeError("A trace is saved as .json, for a viewer, or as a picture: .svg, .png or .pdf.")
    if not path.parent.is_dir() or path.is_dir():
        raise ConnectomeError(f"{path} cannot be written. Name a file in a folder that exists.")
    return format_
