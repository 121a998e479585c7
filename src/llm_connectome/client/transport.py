"""How a client's GraphQL gets answered: in this process, or by a server."""

import json
from typing import Any, Protocol

import httpx

from llm_connectome.api.execution import execute
from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.graphdb.connection import Database


class Transport(Protocol):
    def send(self, query: str, variables: dict[str, Any]) -> dict[str, Any]: ...

    def close(self) -> None: ...


class InProcess:
    def __init__(self, database: Database) -> None:
        self._database = database

    def send(self, query: str, variables: dict[str, Any]) -> dict[str, Any]:
        return execute(self._database, query, variables, seconds=self._database.timeout)

    def close(self) -> None:
        self._database.close()


class OverHttp:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise ConnectomeError(
                "connect(url) takes the address of `connectome serve`, such as http://host:8000. "
                "To use another Neo4j, set CONNECTOME_NEO4J_URI and call connect()."
            )
        self._url = url.rstrip("/").removesuffix("/graphql") + "/graphql"
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(120, connect=10))

    def send(self, query: str, variables: dict[str, Any]) -> dict[str, Any]:
        try:
            response = self._http.post(self._url, content=json.dumps({"query": query, "variables": variables}))
            answer = response.json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ConnectomeError(
                f"The server does not answer ({first_line(error)}). Is `connectome serve` running?"
            ) from None
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or not answer.keys() & {"data", "errors"}:
            raise ConnectomeError("That address answers, but not as `connectome serve` does.")
        return answer

    def close(self) -> None:
        self._http.close()
