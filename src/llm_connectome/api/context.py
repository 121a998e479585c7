"""The state of one GraphQL request: its budget, and the batching of nested fields."""

import base64
import json
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import strawberry

from llm_connectome.api import limits
from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb import queries
from llm_connectome.graphdb.connection import Database, Reader, Result, Row
from llm_connectome.graphdb.runs import check_network, complete_run
from llm_connectome.schema.networks import Label, Network
from llm_connectome.schema.settings import checked_layers

Rows = list[tuple[queries.Position, Row]]


@strawberry.type(description="Part of a list, in a stable order.")
class Page[T]:
    items: list[T]
    next: str | None = strawberry.field(description="Pass it as `after` for the next page. Null on the last.")


class Request(Reader):
    """Reads the database until the request's time is up."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self._deadline = time.monotonic() + seconds
        self._rows, self._tables = limits.REQUEST_ROWS, limits.REQUEST_TABLES
        self._runs: dict[str, Row] = {}

    def read(self, query: str, parameters: Mapping[str, Any], timeout: float | None = None) -> Result:
        return self._database.read(query, parameters, math.ceil(self.seconds_left()))

    def seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise ConnectomeError(f"The request passed its time limit of {self._seconds:g} s. Ask for less.")
        return left

    @property
    def database(self) -> Database:
        """With no time limit."""
        return self._database

    @property
    def home(self) -> Path:
        return self._database.environment.home

    def run(self, name: str) -> Row:
        if name not in self._runs:
            self._runs[name] = complete_run(self, name)
        return self._runs[name]

    def layers(self, run: str, wanted: Iterable[int] | None) -> list[int]:
        return checked_layers(run, self.run(run)["layers"], wanted)

    def having(self, run: str, *networks: Network) -> Self:
        """Refuse to answer with no edges where a run only lacks their network."""
        for network in networks:
            check_network(self.run(run), network)
        return self

    def nodes(self, label: Label, run: str, keys: Sequence[tuple[int, int]]) -> list[Row]:
        """By (layer, index). One that the run does not have is an error."""
        self.spend(len(keys))
        self._runs[run], rows = queries.nodes(self, label, run, keys)
        for (layer, index), row in zip(keys, rows, strict=True):
            if row is None:
                self.layers(run, [layer])
                hint = " Features that fire on fewer than 10 tokens are not kept." if label == "Feature" else ""
                raise ConnectomeError(f"Layer {layer} of run {run} has no {label.lower()} {index}.{hint}")
        return [row for row in rows if row]

    @contextmanager
    def off_the_clock(self) -> Iterator[Reader]:
        """For filling a cache: work that is bounded by the run's size, and done once."""
        started = time.monotonic()
        yield self._database
        self._deadline += time.monotonic() - started

    def afford(self, rows: int) -> None:
        if rows > self._rows:
            raise ConnectomeError(
                f"The request could return more than {limits.REQUEST_ROWS:,} rows. Lower `first`, or nest fewer lists."
            )

    def spend(self, rows: int) -> None:
        self.afford(rows)
        self._rows -= rows

    def spend_table(self) -> None:
        self._tables -= 1
        if self._tables < 0:
            raise ConnectomeError(f"A request may ask for at most {limits.REQUEST_TABLES} tables.")

    def listed[T](
        self,
        fetch: Callable[..., Rows],
        make: Callable[[Row, Batch], T],
        run: str,
        layer: int | None,
        first: int,
        after: str | None,
        **parameters: Any,
    ) -> Page[T]:
        layers = self.layers(run, None if layer is None else [layer])
        self.spend(check_first(first))
        rows = fetch(self, run=run, layers=layers, after=read_cursor(after), limit=first + 1, **parameters)
        return to_page(rows, first, make, Batch(self))


class Batch:
    """Objects that one query fetched. The first to need a nested field fetches it for them all.

    So a request makes one Cypher call a nested field, however many rows there are, with no event loop.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self._keys: dict[str, dict[Hashable, None]] = {}
        self._fetched: dict[Hashable, Any] = {}

    def add(self, kind: str, key: Hashable) -> None:
        self._keys.setdefault(kind, {})[key] = None

    def shared[T](self, kind: str, field: Hashable, fetch: Callable[[list[Any]], Iterable[T]], key: Hashable) -> T:
        """`fetch` takes the keys of all the objects of a kind, and gives a value for each."""
        if (kind, field) not in self._fetched:
            keys = list(self._keys[kind])
            try:
                self._fetched[kind, field] = dict(zip(keys, fetch(keys), strict=True))
            except ConnectomeError as error:
                self._fetched[kind, field] = error
        if isinstance(values := self._fetched[kind, field], ConnectomeError):
            raise values
        return values[key]  # type: ignore[no-any-return]

    def related[T](
        self,
        kind: str,
        key: Hashable,
        relation: queries.Relation,
        make: Callable[[Row, Batch], T],
        first: int,
        after: str | None = None,
        **parameters: Any,
    ) -> Page[T]:
        def fetch(keys: list[Any]) -> list[Page[T]]:
            self.request.afford(check_first(first) * len(keys))
            found = queries.related(
                self.request, relation, keys, after=read_cursor(after), limit=first + 1, **parameters
            )
            batch = Batch(self.request)
            return [to_page(rows, first, make, batch) for rows in found]

        page = self.shared(kind, (relation, first, after, *parameters.values()), fetch, key)
        self.request.spend(len(page.items))
        return page


def check_first(first: int) -> int:
    if not 1 <= first <= limits.PAGE_ROWS:
        raise ConnectomeError(f"`first` must be from 1 to {limits.PAGE_ROWS:,}. Page through the rest with `after`.")
    return first


def to_page[T](rows: Rows, first: int, make: Callable[[Row, Batch], T], batch: Batch) -> Page[T]:
    """`rows` has one more than `first` where the list goes on."""
    cursor = write_cursor(rows[first - 1][0]) if len(rows) > first else None
    return Page(items=[make(row, batch) for _, row in rows[:first]], next=cursor)


def write_cursor(position: queries.Position) -> str:
    return base64.urlsafe_b64encode(json.dumps(position).encode()).decode()


def read_cursor(cursor: str | None) -> queries.Position | None:
    if cursor is None:
        return None
    try:
        position = json.loads(base64.urlsafe_b64decode(cursor))
        if position and isinstance(position, list) and all(abs(value) < 2**63 for value in position):
            return position
    except ValueError, TypeError, RecursionError:
        pass
    raise ConnectomeError("`after` is not a cursor. Pass the `next` of the page before.")
