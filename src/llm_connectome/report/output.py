"""Writing the page and the figures. Only what an earlier report wrote is ever overwritten."""

import csv
from pathlib import Path

import pandas as pd

from llm_connectome import report
from llm_connectome.console import progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.spreadsheet import as_cell
from llm_connectome.report.charts import FORMATS, picture
from llm_connectome.report.page import SECTIONS, SIGNATURE, render
from llm_connectome.report.runs import RunResults
from llm_connectome.schema.frames import with_none
from llm_connectome.store.files import atomic, write_text

_MARK = ".llm-connectome-figures"
_CHARTS = (report.supernode_map, *(make for makers in SECTIONS.values() for make in makers))


def check_page_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm", "") and not path.is_dir():
        raise ConnectomeError(f"The report is a web page, so {path.name} should end in .html. See also --figures.")
    if path.exists() and not path.is_file():
        raise ConnectomeError(f"{path} is not a file. Name one, such as report.html.")
    if path.exists():
        with path.open("rb") as file:
            if (head := file.read(1000)) and SIGNATURE.encode() not in head:
                raise ConnectomeError(f"{path} exists, and is not a report. Name a new file, or delete it first.")
    path.parent.mkdir(parents=True, exist_ok=True)


def check_figures_path(folder: Path, format_: str) -> None:
    if format_ not in FORMATS:
        raise ConnectomeError(f"--format must be one of {', '.join(FORMATS)}.")
    if folder.exists() and not (folder.is_dir() and ((folder / _MARK).exists() or not any(folder.iterdir()))):
        raise ConnectomeError(f"{folder} has other things in it. Name a new folder for the figures.")
    folder.mkdir(parents=True, exist_ok=True)


def write_page(runs: list[RunResults], path: Path) -> None:
    write_text(path, render(runs))


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    rows = with_none(table).to_numpy().tolist()
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(as_cell, row) for row in (table.columns, *rows))


def write_figures(runs: list[RunResults], folder: Path, format_: str) -> None:
    """Each figure with its data, and each table. An earlier figure that these runs lack is removed."""
    (folder / _MARK).touch()
    with progress("Writing the figures", len(_CHARTS)) as advance:
        for chart in (make(*runs) for make in _CHARTS):
            image, data = folder / f"{chart.name}.{format_}", folder / f"{chart.name}.csv"
            if chart.panels:
                with atomic(image) as scratch:
                    scratch.write_bytes(picture(chart.panels, format_))
                _write_csv(data, chart.data)
            else:
                image.unlink(missing_ok=True)
                data.unlink(missing_ok=True)
            advance(1)
    for table in report.findings, report.comparison, report.ranges:
        _write_csv(folder / f"{table.__name__}.csv", table(*runs))
