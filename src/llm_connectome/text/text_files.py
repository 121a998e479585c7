"""Which local files are a corpus, and their documents."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.finding import files_at
from llm_connectome.files.tables import (
    MAX_FILE_BYTES,
    TABLE_KINDS,
    checked_text,
    open_text,
    read_rows,
    suffix_of,
    too_large,
)
from llm_connectome.text.documents import MAX_CHARACTERS, Document, cut_long, documents_of

_PROSE = (".txt", ".md", ".markdown", ".rst", ".text", ".tex", ".raw", ".tokens")
_CODE = (
    *(".c", ".cc", ".cpp", ".cs", ".css", ".cu", ".go", ".h", ".hpp", ".hs", ".java", ".jl", ".js", ".jsx", ".kt"),
    *(".lean", ".lua", ".m", ".ml", ".php", ".pl", ".py", ".r", ".rb", ".rs", ".scala", ".sh", ".sql", ".swift"),
    *(".ts", ".tsx"),
)
_KINDS = (*_PROSE, *_CODE, *TABLE_KINDS)
_NOT_TEXT = (".7z", ".doc", ".docx", ".epub", ".ipynb", ".odt", ".pdf", ".rar", ".rtf", ".tar", ".tgz", ".xls", ".zip")
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|contributing|authors|credits|sources|datasheet|metadata|"
    r"manifest|checksums|dataset_(infos?|dict)|requirements)"
    r"([._-](mit|apache|cc|gpl|bsd|en|zh)[\w.-]*)?(\.\w+)*|state\.json|cache-\w+\.arrow"
)
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "heldout": "heldout"}
_SPLITS |= dict.fromkeys(["validation", "valid", "val", "dev", "eval"], "validation")


def is_text_file(path: Path) -> bool:
    return suffix_of(path) in (*_PROSE, *TABLE_KINDS)


def find_files(spec: str, split: str | None, split_option: str) -> list[Path]:
    """The files of a path or a glob, in name order. It says what it leaves out of a folder."""
    found, named = files_at(spec), Path(spec).expanduser()
    if named.is_file():
        if split:
            raise ConnectomeError(f"{split_option} is for data sets and their folders, and {spec} is one file.")
        files = [named] if suffix_of(named) not in _NOT_TEXT else []
    else:
        asked_for = () if named.exists() or re.search(r"[*?\[]", named.suffix) else (suffix_of(named),)
        kinds = {*_KINDS, *filter(None, asked_for)}.difference(_NOT_TEXT)
        files = _without(found, [file for file in found if suffix_of(file) not in kinds], "of other kinds")
        about = [
            file for file in files if suffix_of(file) not in _CODE and _ABOUT_THE_DATA.fullmatch(file.name.lower())
        ]
        files = _without(files, about if len(about) < len(files) else [], "that describe the data")
        files = _of_split({file: found[file] for file in _code_or_tables(files)}, split, split_option)
    if not files:
        raise ConnectomeError(
            f"{spec} has no text that can be read. "
            f"Use plain text, source code or {', '.join(TABLE_KINDS)}, or name one file."
        )
    for file in files:
        if suffix_of(file) not in set(TABLE_KINDS) - {".json"} and file.stat().st_size > MAX_FILE_BYTES:
            raise too_large(file)
    return files


def _without(files: Iterable[Path], left_out: list[Path], why: str) -> list[Path]:
    if left_out:
        names = ", ".join(file.name for file in left_out[:5]) + ", …" * (len(left_out) > 5)
        say(f"Leaving out {len(left_out):,} file(s) {why}: {names}")
    gone = set(left_out)
    return [file for file in files if file not in gone]


def _code_or_tables(files: list[Path]) -> list[Path]:
    """A data set's scripts are not its text, nor are a program's settings. The larger part tells which a folder is."""
    code = [file for file in files if suffix_of(file) in _CODE]
    tables = [file for file in files if suffix_of(file) in TABLE_KINDS]
    code_size, other_size = (sum(file.stat().st_size for file in own) for own in (code, set(files) - set(code)))
    if code and (code_size > other_size or 2 * len(code) > len(files) > 3):
        return _without(files, tables, "of data among source code")
    return _without(files, code, "of source code beside the data")


def _split_of(inside: Path) -> str | None:
    """From a folder or a file that is named as data sets name them: test/, wiki.test.raw, test-00000-of-00001."""
    if suffix_of(inside) in _CODE:
        return None
    words = (word for part in inside.parts for word in re.split(r"[-._\d]+", part.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


def _of_split(files: Mapping[Path, Path], split: str | None, option: str) -> list[Path]:
    splits = {file: _split_of(inside) for file, inside in files.items()}
    present = sorted(set(filter(None, splits.values())))
    # Among articles, "train-robbery.txt" names no split. In a data set, most of the bytes are in one.
    named = sum(file.stat().st_size * (1 if splits[file] else -1) for file in files) > 0
    if split == "all" or (split is None and not (named and (len(present) > 1 or present == ["train"]))):
        return list(files)
    if (wanted := _SPLITS.get((split or "train").lower())) not in present:
        raise ConnectomeError(
            f"The corpus has no split {split or 'train'!r}. Choose with {option}: {', '.join([*present, 'all'])}."
        )
    return _without(
        files,
        [file for file in files if splits[file] != wanted],
        f"outside the {wanted} split ({option} all takes them)",
    )


def read_file(file: Path, column: str | None, encoding: str, column_option: str) -> Iterator[Document]:
    if suffix_of(file) in TABLE_KINDS:
        yield from documents_of(read_rows(file, encoding, column or "text"), column, str(file), column_option)
        return
    with open_text(file, encoding) as stream:
        first = stream.readline(10 * MAX_CHARACTERS)
        with suppress(ValueError, RecursionError):
            if suffix_of(file) not in _CODE and first.startswith("{") and json.loads(first):
                raise ConnectomeError(
                    f"{file} holds JSON, whose keys and brackets are not text. End its name in .jsonl."
                )
        yield from cut_long(checked_text(chain([first], iter(lambda: stream.read(MAX_CHARACTERS), ""))))
