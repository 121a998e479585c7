"""The user's notes, as properties of Feature nodes."""

import re
from typing import Any

from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.search_terms import token_terms
from llm_connectome.store.files import value_hash
from llm_connectome.store.notes import read_notes
from llm_connectome.store.run import RunFolder

_NOTE_BATCH = 5_000


def _note_terms(notes: list[str]) -> list[str]:
    """Words with and without the punctuation around them."""
    return token_terms([*re.findall(r"\w+", " ".join(notes)), *notes])


def _note_rows(run: RunFolder) -> list[list[Any]]:
    by_feature: dict[tuple[int, int], list[str]] = {}
    for note in read_notes(run.path):
        by_feature.setdefault((note.layer, note.index), []).append(note.note)
    return [[*key, notes, _note_terms(notes)] for key, notes in sorted(by_feature.items())]


def notes_hash(run: RunFolder) -> str | None:
    return value_hash(rows) if (rows := _note_rows(run)) else None


def load_notes(database: Database, run: RunFolder) -> None:
    """The folder's notes are written before any others go, so an interruption leaves none out that was there."""
    rows = _note_rows(run)
    for start in range(0, len(rows), _NOTE_BATCH):
        database.write(
            """UNWIND $rows AS row MATCH (f:Feature {run: $run, layer: row[0], index: row[1]})
            SET f.notes = row[2], f.note_terms = row[3]""",
            run=run.name,
            rows=rows[start : start + _NOTE_BATCH],
        )
    for layer in run.manifest.layers:
        database.write(
            """MATCH (f:Feature {run: $run, layer: $layer}) WHERE f.notes IS NOT NULL AND NOT f.index IN $noted
            REMOVE f.notes, f.note_terms""",
            run=run.name,
            layer=layer,
            noted=[index for own, index, *_ in rows if own == layer],
        )
