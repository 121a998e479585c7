"""Each page of the explorer on the run that `serving` loads, against its own Cypher calls."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import numpy as np
from starlette.testclient import TestClient

from benchmarks.harness import timed
from llm_connectome.graphdb.connection import Database
from llm_connectome.web.app import create_app

CASES = 12


def addresses(db, run, features):
    """For each kind of page, several addresses."""

    def edges(label, relationship):
        query = f"""MATCH (a:{label} {{run: $run, layer: 7}})-[:{relationship}]->(b)
            RETURN a.layer + '/' + a.index + '/' + b.layer + '/' + b.index AS edge LIMIT {CASES}"""
        return db.cypher(query, run=run)["edge"]

    own = {
        "the map": [""] * CASES,
        "a layer": [f"/layers/{n}" for n in range(CASES)],
        "search": [f"/search?q=word{n}" for n in range(CASES)],
        "a feature": [f"/features/{layer}/{index}" for layer, index in features[:CASES]],
        "a supernode": [f"/supernodes/7/{n}" for n in range(CASES)],
        "an edge of features": [f"/edges/drives/{edge}" for edge in edges("Feature", "DRIVES")],
        "an edge of supernodes": [f"/edges/projection/{edge}" for edge in edges("Supernode", "PROJECTS_TO")],
        "paths of supernodes over 10 layers": [f"/paths?from=s5/{n}&to=15" for n in range(CASES)],
        "paths of features over 10 layers": [f"/paths?from=5/{n}&to=15" for layer, n in features if layer == 5][:CASES],
    }
    return {"the runs": ["/"] * CASES} | {name: [f"/runs/{run}{path}" for path in paths] for name, paths in own.items()}


def one_by_one(database, pages):
    with TestClient(create_app(database), "http://127.0.0.1") as http:
        for name, paths in pages.items():
            cold, *_ = (timed(lambda path: http.get(path).raise_for_status(), path)[0] for path in paths)
            warm, own = [], []
            for path in paths:
                with mock.patch.object(Database, "read", autospec=True, side_effect=Database.read) as read:
                    warm.append(timed(http.get, path)[0])
                own.append(sum(timed(Database.read, *call.args)[0] for call in read.call_args_list))
            warm, own = 1000 * np.median(warm), 1000 * np.median(own)
            print(
                f"  {name}: cold {1000 * cold:.0f} ms, warm {warm:.0f} ms, its Cypher {own:.0f} ms, "
                f"{warm / (3 * own + 50):.2f} of 3 × that + 50 ms",
                flush=True,
            )


def all_at_once(url, pages, clients, seconds):
    paths, started = list(itertools.chain.from_iterable(zip(*pages.values(), strict=False))), time.monotonic()

    def client(number):
        with httpx.Client(base_url=url, timeout=120) as http:
            own = itertools.islice(itertools.cycle(paths), 7 * number, None)
            return [
                timed(http.get, p) for p in itertools.takewhile(lambda _: time.monotonic() - started < seconds, own)
            ]

    with ThreadPoolExecutor(clients) as pool:
        times, answers = zip(*itertools.chain.from_iterable(pool.map(client, range(clients))), strict=True)
    errors = sum(answer.is_error or 'role="alert"' in answer.text for answer in answers)
    median, tail = 1000 * np.quantile(times, [0.5, 0.95])
    print(f"{clients} clients on all pages: {len(times):,} requests, {errors} errors, {median:.0f} and {tail:.0f} ms")
