"""The user's notes on features: notes.jsonl in the run folder.

Notes cannot be computed again, so the file stands outside the manifest, and none is ever deleted:
those that a run can no longer hold are set aside in a file that `annotate` reads.
"""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.store.files import share, stamped, write_text
from llm_connectome.store.run import RunFolder

NOTES = "notes.jsonl"


class Note(BaseModel):
    model_config = ConfigDict(frozen=True)

    layer: int
    index: int
    note: str
    transcoder: str
    """The hash of the layer's transcoder. Under another, the index names an unrelated feature."""


def read_notes(folder: Path) -> list[Note]:
    if not (folder / NOTES).exists():
        return []
    try:
        return [Note.model_validate_json(line) for line in (folder / NOTES).read_bytes().splitlines() if line.strip()]
    except ValidationError:
        raise ConnectomeError(f"{folder / NOTES} is damaged. Move it away, mend it, and `annotate` with it.") from None


def _write(file: Path, notes: Iterable[Note]) -> None:
    write_text(file, "".join(note.model_dump_json() + "\n" for note in dict.fromkeys(notes)))


def write_notes(folder: Path, notes: Iterable[Note]) -> None:
    _write(folder / NOTES, notes)


def _aside(home: Path, name: str) -> Path:
    file = home / "notes" / f"{stamped(name)}.jsonl"
    say(f"Notes of run {name} are set aside in {file}")
    return file


def set_notes_aside(folder: Path, home: Path, name: str) -> None:
    if (folder / NOTES).exists():
        share(folder / NOTES, _aside(home, name))


def inherit_notes(run: RunFolder, folder: Path, home: Path) -> None:
    """Add the notes in `folder` that are about this run's transcoders, and set the others aside."""
    hashes, notes = run.manifest.transcoder_hashes, read_notes(folder)
    if others := [note for note in notes if hashes.get(note.layer) != note.transcoder]:
        _write(_aside(home, run.name), others)
    if len(others) < len(notes):
        write_notes(run.path, [*read_notes(run.path), *(n for n in notes if hashes.get(n.layer) == n.transcoder)])
