"""A user's own query, in batches of rows.

The driver spends about 20 µs on each record, whatever is in it. So where a result turns out to be long, the query is
asked again inside one that packs many rows into each record. Neo4j refuses that for some queries, and for a result too
large to hold. The first answer is then read to its end.
"""

import re
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Database, Stream
from llm_connectome.graphdb.values import plain

BATCH = 5000
_QUICK_SECONDS = 2.0
"""A query that takes longer to give its first batch is not worth asking twice."""
Rows = Sequence[Sequence[Any]]


def in_batches(database: Database, query: str, parameters: Mapping[str, Any], timeout: float | None = None) -> Stream:
    """Its `records` are lists of rows."""
    started = time.monotonic()
    columns, records = database.stream(query, parameters, timeout)

    def batches() -> Generator[Rows]:
        with closing(records):
            first = list(islice(records, BATCH))
            is_quick, rest = time.monotonic() - started < _QUICK_SECONDS, _batches(records)
            yield first
            if len(first) == BATCH and is_quick:
                with closing(_packed(database, packed_query(query, columns), parameters, timeout)) as packed:
                    again = None
                    with suppress(ConnectomeError):
                        again = next(packed, None)
                    # Rows in another order, or with random values, must not be joined to those that are out already.
                    if plain(again) == plain(list(map(list, first))):
                        records.close()
                        yield from packed
            yield from rest

    return Stream(columns, batches())


def _batches(records: Iterator[Any]) -> Iterator[Rows]:
    return iter(lambda: list(islice(records, BATCH)), [])


def _packed(database: Database, query: str, parameters: Mapping[str, Any], timeout: float | None) -> Generator[Rows]:
    with closing(database.stream(query, parameters, timeout, fetch_size=2).records) as records:
        yield from chain.from_iterable(records)


def packed_query(query: str, columns: list[str]) -> str:
    """A subquery must name each column, and Neo4j refuses it if a name lands anywhere but on its column."""
    names = ["`{}`".format(column.replace("`", "``")) for column in columns]
    start = max((found.start() for found in re.finditer(r"(?i)\bRETURN\b", query)), default=0)
    ending = query[start:].rstrip().removesuffix(";")
    for column, name in zip(columns, names, strict=True):
        if not column.isidentifier():
            item = rf"(?i:RETURN|DISTINCT|,)\s*{re.escape(column)}(?=\s*(,|$|(?i:ORDER|SKIP|LIMIT)\b))"
            if found := re.search(item, ending):
                ending = f"{ending[: found.end()]} AS {name}{ending[found.end() :]}"
    return f"""CALL () {{ {query[:start]}{ending}
        }} WITH collect([{", ".join(names)}]) AS rows
        UNWIND range(0, size(rows) - 1, {BATCH}) AS start RETURN rows[start..start + {BATCH}]"""
