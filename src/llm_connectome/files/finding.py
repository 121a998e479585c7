"""The files that a path or a glob stands for."""

import os
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from llm_connectome.errors import ConnectomeError


def files_at(spec: str | Path) -> dict[Path, Path]:
    """In name order, each with its path inside what was named. Links are followed, and hidden files left out."""
    path = Path(spec).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise ConnectomeError(f"There is no file or folder {spec}.")
    found = [file for match in matches for file in (_inside(match) if match.is_dir() else [match]) if file.is_file()]
    root = path if path.is_dir() else Path(os.path.commonpath([match.absolute().parent for match in matches]))
    once = {file.resolve(): file for file in sorted(found, key=Path.as_posix, reverse=True)}
    return {file: file.absolute().relative_to(root.absolute()) for file in sorted(once.values(), key=Path.as_posix)}


def _inside(folder: Path) -> Iterator[Path]:
    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = {Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if name[0] != "."}
        folders[:] = sorted(name for place, name in real.items() if place not in seen)  # Links can form a circle.
        seen.update(real)
        yield from (Path(parent, name) for name in names if name[0] != ".")
