"""English that every Python has: the prose of its language reference and of its library's docstrings."""

import ast
import random
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

_DOCUMENT_CHARACTERS = 1500
_HAS_DOCSTRING = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3", "turtledemo", "encodings"}


def demo_documents() -> list[str]:
    """Short documents of whole paragraphs, each paragraph once, in a fixed random order."""
    documents, seen = [], set()
    for text in [*topics.values(), *_docstrings()]:
        document = ""
        for paragraph in (" ".join(part.split()) for part in re.split(r"\n\s*\n", text)):
            if _is_prose(paragraph) and paragraph not in seen:
                seen.add(paragraph)
                document += f"{paragraph}\n"
            if len(document) > _DOCUMENT_CHARACTERS:
                documents.append(document.strip())
                document = ""
        documents.append(document.strip())
    documents = [document for document in documents if len(document) > 300]
    random.Random(0).shuffle(documents)
    return documents


def _is_prose(paragraph: str) -> bool:
    words = paragraph.split()
    plain = sum(word.rstrip(".,;:").isalpha() for word in words)
    return len(words) >= 12 and plain >= 0.85 * len(words) and paragraph.endswith(".")


def _docstrings() -> Iterator[str]:
    """One text a module. The files are parsed, never imported."""
    library = Path(sysconfig.get_path("stdlib"))
    for file in sorted([*library.glob("*.py"), *library.glob("*/*.py")]):
        if file.parent.name not in _NOT_LIBRARY:
            nodes = (node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, _HAS_DOCSTRING))
            yield "\n\n".join(filter(None, map(ast.get_docstring, nodes)))
