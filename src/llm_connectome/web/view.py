"""One request for a page: its address, its tables and its pictures. The address holds all of a page's state."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import pandas as pd
from markupsafe import Markup
from starlette.datastructures import QueryParams

from llm_connectome.api.context import Request
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.spreadsheet import as_cell
from llm_connectome.graphdb.connection import Row
from llm_connectome.graphdb.listings import Listing
from llm_connectome.schema.frames import with_none

MAX_CSV_ROWS = 100_000
Links = Mapping[str, Callable[[Row], str | None]]
Derived = Mapping[str, Callable[[Row], Any]]
"""Columns that the page works out from the others, in place of any that are lists or maps."""


class Download(Exception):
    """Ends the making of a page, when the request is for one of its tables or pictures as a file."""

    def __init__(self, name: str, media_type: str, content: str) -> None:
        self.name, self.media_type, self.content = name, media_type, content


@dataclass
class Table:
    name: str
    title: str
    size: int
    sort: str | None
    falling: bool
    page: int
    links: Links
    columns: list[str] = field(default_factory=list)
    sortable: Sequence[str] = ()
    rows: list[Row] = field(default_factory=list)
    has_more: bool = False
    cypher: str = ""
    python: str = ""

    @property
    def skip(self) -> int:
        return (self.page - 1) * self.size


def call(method: str, *arguments: Any, **options: Any) -> str:
    """A call in Python, as text."""

    def written(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    return f"{method}({', '.join([*map(written, arguments), *(f'{k}={written(v)}' for k, v in options.items())])})"


def address(run: str, *parts: object, **query: Any) -> str:
    return "/".join(["/runs", quote(run, ""), *map(str, parts)]) + (f"?{urlencode(query, True)}" if query else "")


class View:
    def __init__(self, api: Request, path: str, query: QueryParams) -> None:
        self.api, self._path, self.query = api, path, query

    def url(self, changes: Mapping[str, Any] | None = None, **more: Any) -> str:
        """This page, with some of its state changed. None takes a value away."""
        changes = {**(changes or {}), **more}
        kept = [(key, value) for key, value in self.query.multi_items() if key not in changes and value]
        query = urlencode([*kept, *((key, value) for key, value in changes.items() if value is not None)], True, "/@")
        return f"{quote(self._path)}?{query}".rstrip("?")

    def number(self, name: str, default: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
            raise ConnectomeError(f"In the address, {name} must be a number from 1 to {most:,}.")
        return int(text)

    def picture(self, name: str, svg: Markup) -> tuple[str, Markup]:
        if self.query.get("svg") == name:
            raise Download(f"{name}.svg", "image/svg+xml", str(svg))
        return name, svg

    def listed(
        self,
        name: str,
        title: str,
        listing: Listing,
        python: str,
        links: Links,
        derived: Derived | None = None,
        size: int = 10,
    ) -> Table:
        """The database sorts and pages it. `python` is a call that gives all its rows, in their usual order."""
        table = self._table(name, title, size, links, [column for column in listing.columns if column != "why"])
        skip, limit = (0, MAX_CSV_ROWS + 1) if self._is_download(table) else (table.skip, size + 1)
        rows = self.api.rows(listing.query(table.sort, table.falling), **listing.parameters, skip=skip, limit=limit)
        table.cypher = listing.spelled(table.skip, size, table.sort, table.falling)
        return self._filled(table, rows, python, derived or {})

    def framed(
        self,
        name: str,
        title: str,
        frame: pd.DataFrame,
        python: str,
        links: Links,
        derived: Derived | None = None,
        size: int = 10,
    ) -> Table:
        """For rows that the database does not give."""
        plain = [column for column in frame if not (len(frame) and isinstance(frame[column].iloc[0], list))]
        table = self._table(name, title, size, links, plain)
        if table.sort:
            frame = frame.sort_values(table.sort, ascending=not table.falling, kind="stable")
        frame = frame if self._is_download(table) else frame[table.skip : table.skip + size + 1]
        return self._filled(table, with_none(frame).to_dict("records"), python, derived or {})

    def _table(self, name: str, title: str, size: int, links: Links, sortable: list[str]) -> Table:
        order = self.query.get(f"{name}.sort", "")
        if (sort := order.removeprefix("-")) and sort not in sortable:
            raise ConnectomeError(f"The table {name} sorts by: {', '.join(sortable)}.")
        page = self.number(f"{name}.page", 1, 100_000)
        return Table(name, title, size, sort or None, order.startswith("-"), page, links, sortable=sortable)

    def _is_download(self, table: Table) -> bool:
        return self.query.get("csv") == table.name

    def _filled(self, table: Table, rows: list[Row], python: str, derived: Derived) -> Table:
        table.columns = [*table.sortable, *derived]
        rows = [row | {name: value_of(row) for name, value_of in derived.items()} for row in rows]
        if self._is_download(table):
            if len(rows) > MAX_CSV_ROWS:
                raise ConnectomeError(
                    f"A download has at most {MAX_CSV_ROWS:,} rows. Use the table's Cypher or Python."
                )
            cells = ([as_cell(row[name]) for name in table.columns] for row in rows)
            csv.writer(stream := io.StringIO()).writerows([table.columns, *cells])
            raise Download(f"{table.name}.csv", "text/csv", stream.getvalue())
        table.rows, table.has_more = rows[: table.size], len(rows) > table.size
        order = call(".sort_values", table.sort, ascending=not table.falling, kind="stable") if table.sort else ""
        table.python = f"{python}{order}[{table.skip}:{table.skip + table.size}]"
        return table
