"""A connection to Neo4j, with its failures put into plain words."""

import logging
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import neo4j
from neo4j.exceptions import AuthError, ConfigurationError, DriverError, IncompleteCommit, Neo4jError, TransientError

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.graphdb.local.server import USERNAME, LocalServer
from llm_connectome.schema.environment import Environment

READ_SECONDS = 120.0
WRITE_SECONDS = 900.0
_FETCH = 5_000
_RETRY_SECONDS = {"local": 10, "other": 60}
"""A cluster can take half a minute to elect a leader."""
logging.getLogger("neo4j").addHandler(logging.NullHandler())  # Or the driver prints each of its retries.
Row = dict[str, Any]


class DatabaseDownError(ConnectomeError):
    """The server cannot be reached, or went away."""


class CommitUnknownError(DatabaseDownError):
    """It went away during a commit, which may or may not have happened."""


class Result(NamedTuple):
    columns: list[str]
    records: list[neo4j.Record]


class Stream(NamedTuple):
    columns: list[str]
    records: Generator[Any]


class Reader(ABC):
    @abstractmethod
    def read(self, query: str, parameters: Mapping[str, Any], timeout: float | None = None) -> Result:
        """Run a query that cannot write."""

    def rows(self, query: str, /, **parameters: Any) -> list[Row]:
        result = self.read(query, parameters)
        return [dict(zip(result.columns, record, strict=True)) for record in result.records]


class Database(Reader):
    """The server in CONNECTOME_NEO4J_URI, or else the local one, which is started when first needed.

    It is safe to share between threads.
    """

    def __init__(self, environment: Environment | None = None, timeout: float = READ_SECONDS) -> None:
        self.environment = environment or Environment()
        self.server = None if self.environment.neo4j_uri else LocalServer(self.environment)
        self.timeout = timeout
        self.restart = True
        """Whether a read starts the local server again when it finds it stopped."""
        self._name = "neo4j" if self.server else self.environment.neo4j_database
        self._driver: neo4j.Driver | None = None
        self._bookmarks = None if self.server else neo4j.GraphDatabase.bookmark_manager()
        """With them, a read on any member of a cluster waits for the writes that came before it."""
        self._uri = ""
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._driver:
                self._driver.close()
            self._driver = None

    @property
    def exists(self) -> bool:
        """False for a local server that has never been started."""
        return self.server is None or self.server.ports is not None

    def check(self) -> None:
        self.rows("RETURN 1")

    def read(self, query: str, parameters: Mapping[str, Any], timeout: float | None = None) -> Result:
        """It rides out a restart of the server."""
        return self._riding_out(partial(self._read, query, parameters, timeout))

    def stream(
        self, query: str, parameters: Mapping[str, Any], timeout: float | None = None, fetch_size: int = _FETCH
    ) -> Stream:
        """As `read`, with `fetch_size` records in memory at a time. Close them if you stop early."""

        def started() -> Stream:
            records = self._records(query, parameters, timeout, fetch_size)
            return Stream(list(next(records)), records)

        return self._riding_out(started)

    def _riding_out[T](self, work: Callable[[], T]) -> T:
        used = self._driver
        try:
            return work()
        except DatabaseDownError:
            if used is None:
                raise
            self._reconnect(used)
            return work()

    def write(self, query: str, **parameters: Any) -> list[Row]:
        """One transaction, which happens once.

        The driver tries it again wherever it is known to have been rolled back: after a deadlock, a change of a
        cluster's leader, or a connection lost before the commit.
        """
        with self._session(neo4j.WRITE_ACCESS, WRITE_SECONDS) as session:
            work = neo4j.unit_of_work(timeout=WRITE_SECONDS)(lambda tx: list(map(dict, tx.run(query, parameters))))
            return list(session.execute_write(work))

    def _read(self, query: str, parameters: Mapping[str, Any], timeout: float | None) -> Result:
        columns, *records = self._records(query, parameters, timeout, _FETCH)
        return Result(list(columns), records)

    def _records(
        self, query: str, parameters: Mapping[str, Any], timeout: float | None, fetch_size: int
    ) -> Generator[Any]:
        """The columns' names come first."""
        timeout = timeout or self.timeout
        with self._session(neo4j.READ_ACCESS, timeout, fetch_size) as session:
            result = session.run(neo4j.Query(query, timeout=timeout), dict(parameters))
            yield result.keys()
            yield from result

    def _reconnect(self, failed: neo4j.Driver) -> None:
        """A driver finds a restarted server by itself, unless that is the local one and has moved or stopped."""
        with self._lock:
            if self.server and self._driver is failed:
                ports = self.server.start() if self.restart else self.server.ports
                if ports and ports.uri != self._uri:
                    self._driver = self._open(ports.uri, USERNAME, self.server.password)
                    failed.close()

    def _connect(self) -> neo4j.Driver:
        with self._lock:
            if self._driver is None and self.server:
                self._driver = self._open(self.server.start().uri, USERNAME, self.server.password)
            elif self._driver is None:
                settings = self.environment
                password = settings.neo4j_password.get_secret_value() if settings.neo4j_password else None
                self._driver = self._open(settings.neo4j_uri or "", settings.neo4j_username, password)
            return self._driver

    def _open(self, uri: str, username: str, password: str | None) -> neo4j.Driver:
        try:
            driver = neo4j.GraphDatabase.driver(
                uri,
                auth=(username, password) if password else None,
                connection_timeout=5,
                max_transaction_retry_time=_RETRY_SECONDS["local" if self.server else "other"],
                telemetry_disabled=True,
                notifications_min_severity="OFF",
            )
        except ConfigurationError, ValueError:
            raise ConnectomeError(
                "CONNECTOME_NEO4J_URI must look like bolt://host:7687 or neo4j+s://host. The user and "
                "password go in CONNECTOME_NEO4J_USERNAME and CONNECTOME_NEO4J_PASSWORD."
            ) from None
        self._uri = uri
        return driver

    @contextmanager
    def _session(self, mode: str, timeout: float, fetch_size: int = _FETCH) -> Iterator[neo4j.Session]:
        driver = self._connect()
        try:
            with driver.session(
                database=self._name, default_access_mode=mode, fetch_size=fetch_size, bookmark_manager=self._bookmarks
            ) as session:
                yield session
        except Neo4jError as error:
            raise self._explain(error, timeout) from None
        except IncompleteCommit as error:
            raise CommitUnknownError(str(self._down(error))) from None
        except DriverError as error:
            raise self._down(error) from None
        except (UnicodeEncodeError, OverflowError) as error:
            raise ConnectomeError(f"Neo4j takes only valid Unicode and 64-bit numbers: {first_line(error)}") from None

    def _down(self, error: Exception) -> DatabaseDownError:
        remedy = "Run the command again." if self.server else "Check the server and CONNECTOME_NEO4J_URI."
        return DatabaseDownError(
            f"Neo4j at {urlsplit(self._uri).netloc} does not answer ({first_line(error)}). {remedy}"
        )

    def _explain(self, error: Neo4jError, timeout: float) -> ConnectomeError:
        code = (error.code or "").rpartition(".")[2]
        if isinstance(error, AuthError) or code == "AuthenticationRateLimit":
            return ConnectomeError(
                "Neo4j refused the sign-in. Check CONNECTOME_NEO4J_USERNAME and CONNECTOME_NEO4J_PASSWORD."
            )
        if code == "AccessMode" or "AccessMode" in (error.message or "") or "read access mode" in str(error):
            return ConnectomeError("That query writes, and queries here are read-only.")
        if code.startswith("TransactionTimedOut"):
            return ConnectomeError(f"The query passed its time limit of {timeout:g} s. Ask for less.")
        if "Memory" in code:
            return ConnectomeError("The query needs more memory than Neo4j allows one. Ask for less.")
        if code in ("TransactionLogError", "TransactionStartFailed", "TransactionCommitFailed"):
            remedy = "run the command again" if self.server else "restart the server"
            return DatabaseDownError(f"Neo4j can no longer write. Is its disk full? Make room, and {remedy}.")
        if code == "Terminated" or (isinstance(error, TransientError) and code == "DatabaseUnavailable"):
            return self._down(error)
        # A syntax error lists every word that could have come next, before it says where it is.
        message = re.sub(r"(expected .{60}).*( \(line \d+)", r"\1…\2", error.message or "", flags=re.DOTALL)
        return ConnectomeError(f"Neo4j: {first_line(Exception(message))}")
