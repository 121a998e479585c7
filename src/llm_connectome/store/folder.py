"""The one rule for stored work.

A file counts only while an index lists it with its checksum, and with the hash of what it was computed from. That
gives resuming, the repair of damaged files, and the reuse of another folder's work.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from llm_connectome.schema.manifest import StoredFile
from llm_connectome.store.files import atomic, file_hash, share


class Folder:
    def __init__(self, path: Path, files: dict[str, StoredFile]) -> None:
        """`files` is the index. Saving it is left to the subclass."""
        self.path, self.files = path, files
        self._verified: set[str] = set()

    def is_whole(self, path: str, inputs: str | None = None) -> bool:
        """Whether the file is there, undamaged and, if `inputs` is given, made from them."""
        entry = self.files.get(path)
        if entry is None or inputs not in (None, entry.inputs):
            return False
        if path not in self._verified:
            with suppress(FileNotFoundError):
                if file_hash(self.path / path) == entry.sha256:
                    self._verified.add(path)
        return path in self._verified

    def obtain(self, paths: Sequence[str], inputs: str, donors: Iterable[Folder] = ()) -> bool:
        """Whether these files, made from `inputs`, are here or could be taken from another folder."""
        if all(self.is_whole(path, inputs) for path in paths):
            return True
        for donor in donors:
            entries = [donor.files.get(path) for path in paths]
            if all(entry and entry.inputs == inputs for entry in entries) and self.take(paths, donor):
                return True
        return False

    def take(self, paths: Iterable[str], donor: Folder) -> bool:
        """Copy files from another folder. The copy is what gets checked, since the donor may change meanwhile."""
        for path in paths:
            try:
                share(donor.path / path, self.path / path)
            except FileNotFoundError:
                return False
            self.files[path] = donor.files[path]
            self._verified.discard(path)
            if not self.is_whole(path):
                del self.files[path]
                return False
        return True

    @contextmanager
    def writing(self, path: str, inputs: str) -> Iterator[Path]:
        """Yield a scratch path for a file. It counts once the index is saved."""
        with atomic(self.path / path) as scratch:
            yield scratch
            entry = StoredFile(sha256=file_hash(scratch), inputs=inputs)
        self.files[path] = entry
        self._verified.add(path)
