"""The features around some features, and the edges among them."""

from collections.abc import Sequence

from llm_connectome.errors import ConnectomeError
from llm_connectome.graphdb.connection import Reader, Row
from llm_connectome.schema.features import Key
from llm_connectome.schema.networks import Network

MAX_HOPS = 6
_EACH = "UNWIND $keys AS key MATCH (a:Feature {run: $run, layer: key[0], index: key[1]})"


def _types(networks: Sequence[Network]) -> str:
    if not networks:
        raise ConnectomeError("Name at least one network.")
    return "|".join(sorted({network.relationship for network in networks}))


def around(
    database: Reader, run: str, seeds: Sequence[Key], hops: int, networks: Sequence[Network], most: int
) -> list[Key]:
    """The seeds and all within `hops` edges of them, in either direction. More than `most` is refused."""
    if not 0 <= hops <= MAX_HOPS:
        raise ConnectomeError(f"`hops` must be from 0 to {MAX_HOPS}.")
    query = f"""{_EACH} MATCH (a)-[:{_types(networks)}]-(b)
        WITH DISTINCT b LIMIT $limit RETURN collect([b.layer, b.index]) AS keys"""
    found = frontier = set(seeds)
    for _ in range(hops):
        (row,) = database.rows(query, run=run, keys=list(map(list, frontier)), limit=most + 1)
        frontier = {(layer, index) for layer, index in row["keys"]} - found
        found = found | frontier
        if len(found) > most:
            break
    if len(found) > most:
        raise ConnectomeError(f"That neighbourhood has more than {most:,} features. Ask for fewer hops or networks.")
    return sorted(found)


def edges_among(database: Reader, run: str, keys: Sequence[Key], networks: Sequence[Network], limit: int) -> list[Row]:
    query = f"""{_EACH} WITH collect(a) AS chosen UNWIND chosen AS a
        MATCH (a)-[e:{_types(networks)}]->(b) WHERE b IN chosen
        WITH a, e, b ORDER BY a.layer, a.index, type(e), b.layer, b.index LIMIT $limit
        RETURN collect(e {{.*, type: type(e), source: [a.layer, a.index], target: [b.layer, b.index]}}) AS edges"""
    return list(database.rows(query, run=run, keys=list(map(list, keys)), limit=limit)[0]["edges"])
