"""Parts of a long computation, kept until its result is stored, so that an interruption loses at most one."""

import io
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from llm_connectome.schema.activations import Array
from llm_connectome.schema.manifest import StoredFile
from llm_connectome.store.files import value_hash
from llm_connectome.store.folder import Folder

_INDEX = "index.jsonl"
"""A line is added for each piece. There can be too many to write a whole manifest each time."""


class Pieces(Folder):
    """`inputs` and a piece's `key` are anything that JSON can hold, and together decide its content."""

    def __init__(self, parent: Path, *inputs: object) -> None:
        self._inputs = value_hash(*inputs)
        super().__init__(parent / "pieces" / self._inputs[:32], {})
        with suppress(FileNotFoundError):
            for line in (self.path / _INDEX).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # An interruption can cut a line short.
                    name, entry = json.loads(line)
                    self.files[name] = StoredFile.model_validate(entry)

    def find(self, key: object) -> bytes | None:
        with suppress(FileNotFoundError):
            if self.obtain([name := value_hash(key)], self._inputs):
                return (self.path / name).read_bytes()
        return None

    def keep(self, key: object, content: bytes) -> None:
        with suppress(FileNotFoundError):  # Another command finished the same work just now, and cleared it away.
            with self.writing(name := value_hash(key), self._inputs) as file:
                file.write_bytes(content)
            with (self.path / _INDEX).open("a") as index:
                index.write("\n" + json.dumps([name, self.files[name].model_dump(exclude_defaults=True)]))

    def array(self, key: object, compute: Callable[[], Array]) -> Array:
        if (content := self.find(key)) is None:
            np.save(stream := io.BytesIO(), compute())
            self.keep(key, content := stream.getvalue())
        return np.asarray(np.load(io.BytesIO(content)))

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
