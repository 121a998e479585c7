"""Notes from a user's tables or a Neuronpedia export."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.feature_rows import FeatureRow, feature_rows, is_blank
from llm_connectome.files.finding import files_at
from llm_connectome.files.spreadsheet import without_controls
from llm_connectome.files.tables import TABLE_KINDS, suffix_of
from llm_connectome.schema.features import INDEX_COLUMNS, ORIGIN, Scope, check_origin, origin_of
from llm_connectome.schema.tables import NODE_TABLES
from llm_connectome.store.notes import Note
from llm_connectome.store.run import RunFolder

MAX_NOTE_CHARACTERS = 10_000
_NOTE_COLUMNS = ("note", "notes", "description", "explanation", "comment", "annotation")
_LABEL_COLUMNS = ("label", "text")
"""A user's own only where there is no other column of words."""
_OUR_COLUMNS = {
    *INDEX_COLUMNS,
    *ORIGIN,
    *NODE_TABLES["features"].names,
    "id",
    "layer",
    "terms",
    "note_terms",
    "search_terms",
    "search_scores",
    "score",
    "reason",
    "transcoder",
}


def parse_notes(
    spec: str | Path, run: RunFolder, scope: Scope, encoding: str, column: str | None, confirmed: bool
) -> list[Note]:
    """All the notes on the run's layers in a file, a folder or a glob, or an error and none."""
    if not (files := [file for file in files_at(spec) if suffix_of(file) in TABLE_KINDS]):
        raise ConnectomeError(f"Notes come as {', '.join(TABLE_KINDS)}, and {spec} has none of those.")
    widths = {layer: run.layer(layer).width for layer in run.manifest.layers}
    notes, sources, origins, elsewhere, lists_notes = [], set(), [], 0, False
    for rows in (list(feature_rows(file, encoding)) for file in files):
        for origin in (origin_of(row.cells) for row in rows):
            if origin not in origins:
                check_origin(origin, scope)
                origins.append(origin)
        lists_notes |= any("notes" in row.cells or "top_tokens" in row.cells for row in rows)
        for row, text in _notes_of(rows, run, column):
            if row.layer not in widths:
                elsewhere += 1
                continue
            note = Note(
                layer=row.layer, index=row.index, note=text, transcoder=run.manifest.transcoder_hashes[row.layer]
            )
            _check(note, widths[row.layer], row.cells.get("transcoder"), row.source, row.where)
            if row.source:
                sources.add(" ".join(filter(None, [row.cells.get("modelid"), row.source])))
            notes.append(note)
    if not notes and (elsewhere or not lists_notes):  # An export of a run that has no notes is not a mistake.
        raise ConnectomeError(f"{spec} has no notes on the layers of run {run.name}: {', '.join(map(str, widths))}.")
    _check_sources(sorted(sources), run, confirmed)
    if elsewhere:
        say(f"Passing over {elsewhere:,} notes on layers that the run does not have.")
    return notes


def _notes_of(rows: list[FeatureRow], run: RunFolder, column: str | None) -> Iterator[tuple[FeatureRow, str]]:
    @cache
    def computed_labels(layer: int) -> set[tuple[int, str]]:
        """Also those that format 1 gave, which the bare table keeps."""
        kinds = (False, True) if layer in run.manifest.layers else ()
        tables = (run.table(layer, "features", ["index", "label"], bare=bare).to_pydict() for bare in kinds)
        return {pair for table in tables for pair in zip(table["index"], table["label"], strict=True)}

    for name in _note_columns(rows, run.name, column):
        for row in rows:
            value = row.cells.get(name)
            for text in map(_text, value if isinstance(value, list) else [value]):
                if text and not (name == "label" and (row.index, text) in computed_labels(row.layer)):
                    yield row, text


def _note_columns(rows: list[FeatureRow], run: str, column: str | None) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    if not rows or (column and column.strip().lower() in names):
        return [column.strip().lower()] if column else []
    filled = [name for name in names if any(not is_blank(row.cells.get(name)) for row in rows)]
    others = [
        name
        for name in filled
        if name not in {*_OUR_COLUMNS, *_NOTE_COLUMNS, *_LABEL_COLUMNS}
        and any(re.search(r"[^\W\d_eE]", str(row.cells.get(name) or "")) for row in rows)
    ]
    is_ours = bool({"top_tokens", "degree", "kind"} & set(names))
    own = [name for name in _NOTE_COLUMNS if name in filled]
    # In a table of ours, `notes` came from the run, and so does not say that another column is not the user's.
    if column is None and own and not (others and is_ours and own == ["notes"]):
        return own
    labels = [name for name in _LABEL_COLUMNS if name in names]
    if column is None and not others and len(labels) <= 1 and (labels or set(_NOTE_COLUMNS) & set(names)):
        # A table of another run has that run's computed labels, which cannot be told from edited ones.
        return labels if all(origin_of(row.cells).get("run", run) == run for row in rows) else []
    listed = ", ".join([*own, *others, *labels] or names)[:200]
    file = rows[0].where.rpartition(", row")[0]
    raise ConnectomeError(f"{file} needs layer, index and note. Name the notes' column with --column: {listed}.")


def _text(value: Any) -> str:
    """Control characters are spelled out, as CSV has them, so that a note stays the same in every format."""
    text = "" if is_blank(value) else str(value).replace("\r\n", "\n")
    return without_controls(re.sub("[\ud800-\udfff]", "\ufffd", text)).strip()


def _check(note: Note, width: int, transcoder: str | None, source: str | None, where: str) -> None:
    other = "The notes were made for other transcoders."
    if transcoder and transcoder != note.transcoder:
        raise ConnectomeError(f"{where}: it records another transcoder for layer {note.layer}. {other}")
    if note.index >= width:
        raise ConnectomeError(f"{where}: layer {note.layer} has {width:,} features, so no index {note.index}. {other}")
    stated = re.search(r"\b(\d+)k\b", source or "")
    if stated and not 0.9 < 1000 * int(stated[1]) / width < 1.1:
        raise ConnectomeError(f"{where}: {source} is {stated[0]} wide, and layer {note.layer} is {width:,}. {other}")
    if len(note.note) > MAX_NOTE_CHARACTERS:
        raise ConnectomeError(f"{where}: a note may have at most {MAX_NOTE_CHARACTERS:,} characters.")


def _check_sources(sources: list[str], run: RunFolder, confirmed: bool) -> None:
    if len(sources) > 1:
        raise ConnectomeError(f"The export mixes several dictionaries ({', '.join(sources[:4])}). Keep only one.")
    if sources and not confirmed:
        settings = run.manifest.settings
        own = " ".join(chain([settings.transcoders], filter(None, [settings.variant])))
        raise ConnectomeError(
            f"The export is for {sources[0]}, and run {run.name} uses {own}. A source id does not state the L0 "
            "variant, and under another one the indices name unrelated features.\n"
            "Compare a few features' examples, then pass --same-transcoders."
        )
