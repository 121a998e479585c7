"""Pages and questions on a run of the paper's 1B size, against hand-written Cypher, and the server under load."""

import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import igraph as ig
import numpy as np

from benchmarks import large_run, pages, release
from benchmarks.harness import overhead, peak_gb, scratch_home, speedup, timed
from llm_connectome import connect
from llm_connectome.api import folders, paths
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.loader import load_run
from llm_connectome.store.home import Home
from tests.support.plans import ask_everything, scans

RUN, CLIENTS, SECONDS = "large", 16, 60
FEATURE = """query($layer: Int!, $index: Int!) { feature(run: "large", layer: $layer, index: $index) {
    label degree
    neighbours(first: 20) { items { pearson feature { index label } } }
    targets(first: 20) { items { weight effective feature { index label } } } } }"""
FEATURE_BY_HAND = """MATCH (f:Feature {run: 'large', layer: $layer, index: $index})
    RETURN f.label, f.degree,
      COLLECT { MATCH (f)-[e:COACTIVATES]-(n) RETURN [e.pearson, n.index, n.label] ORDER BY e.rank LIMIT 20 },
      COLLECT { MATCH (f)-[e:FEEDS]->(n) RETURN [e.weight, e.effective, n.index, n.label]
        ORDER BY e.weight DESC LIMIT 20 }"""
# As much as the limits allow, and then too much.
HEAVY = """{ features(run: "large", layer: 3, first: 600) {
    items { targets(first: 30) { items { feature { label } } } } } }"""
OVERSIZED = HEAVY.replace("30", "1000")


def one_record_an_edge(database, layer):
    nodes = database.rows(
        "MATCH (f:Feature {run: $run, layer: $layer}) "
        "RETURN f.index AS index, f.label AS label, f.degree AS degree, f.supernode AS supernode",
        run=RUN,
        layer=layer,
    )
    edges = database.rows(
        """MATCH (a:Feature {run: $run, layer: $layer})-[e:COACTIVATES]->(b)
        RETURN a.index AS source, b.index AS target, e.pearson AS pearson, e.jaccard AS jaccard, e.cosine AS cosine,
          e.npmi AS npmi, e.count AS count, e.rank AS rank""",
        run=RUN,
        layer=layer,
    )
    return ig.Graph.DictList(nodes, edges, vertex_name_attr="index")


def sample(name, work, cases):
    """The median seconds, after as many calls again to warm up."""
    cases = list(cases)
    times = np.array([timed(work, *case)[0] for case in cases * 2][len(cases) :])
    print(
        f"  {name}: median {1000 * np.median(times):.1f} ms, 95th percentile {1000 * np.quantile(times, 0.95):.1f} ms",
        flush=True,
    )
    return np.median(times)


def questions(database, db, full):
    seconds = sample("a feature, by GraphQL", lambda layer, index: db.graphql(FEATURE, layer=layer, index=index), full)
    floor = sample(
        "a feature, by hand", lambda layer, index: database.rows(FEATURE_BY_HAND, layer=layer, index=index), full
    )
    overhead("a feature with 20 neighbours and 20 targets", seconds, "hand-written Cypher", floor)
    starts = [(RUN, 5, index, 15) for layer, index in full if layer == 5][:20]
    layers, first = [(RUN, layer) for layer in range(4)], {}
    for source, found in ("folder", folders.folder_of), ("database", lambda *_: None):
        with mock.patch.object(folders, "folder_of", found):
            paths._HOPS.clear()
            folders._folder.cache_clear()
            first[source] = timed(db.paths, *starts[0])[0], sample(f"strongest, {source}", db.virtual_weights, layers)
    for place, name in enumerate(["the first paths over 10 layers", "a layer's 100 strongest virtual weights"]):
        speedup(name, first["folder"][place], "without the run's folder", first["database"][place])
    sample("paths over 10 layers", db.paths, starts)
    sample("search", db.search, [(RUN, f"word{number}") for number in range(30)])
    sample("a supernode's couplings", db.couplings, [(RUN, 7, number) for number in range(30)])
    seconds = sample("a layer to igraph", db.to_igraph, [(RUN, layer) for layer in range(5)])
    baseline = sample("one record an edge", one_record_an_edge, [(database, layer) for layer in range(2)])
    speedup("a layer to igraph", seconds, "one record an edge", baseline)


def under_load(full, addresses):
    command = [sys.executable, "-m", "llm_connectome", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "/graphql" in line).split()[-1]
            pages.all_at_once(url.removesuffix("/graphql"), addresses, CLIENTS, SECONDS)
            started = time.monotonic()

            def client(number):
                results = []
                with httpx.Client(timeout=60) as http:
                    for layer, index in itertools.cycle(full[number::CLIENTS]):
                        if (now := time.monotonic() - started) > SECONDS:
                            break
                        request = {"query": FEATURE, "variables": {"layer": layer, "index": index}}
                        seconds, response = timed(http.post, url, json=request)
                        results.append((now > SECONDS / 2, seconds, response.is_error or "errors" in response.json()))
                return results

            with ThreadPoolExecutor(CLIENTS) as pool:
                answers = pool.map(client, range(CLIENTS))
                time.sleep(SECONDS / 2)
                while time.monotonic() - started < SECONDS:
                    assert "errors" in httpx.post(url, json={"query": OVERSIZED}, timeout=60).json()
                    assert "errors" not in httpx.post(url, json={"query": HEAVY}, timeout=60).json()
                results = np.array([result for answer in answers for result in answer])
        finally:
            server.terminate()
    print(f"{CLIENTS} clients for {SECONDS} s: {len(results):,} requests, {results[:, 2].sum():.0f} errors")
    for late, name in enumerate(("alone", "beside a client that sends only the largest queries")):
        median, tail = 1000 * np.quantile(results[results[:, 0] == late, 1], [0.5, 0.95])
        print(f"  {name}: median {median:.0f} ms, 95th percentile {tail:.0f} ms", flush=True)


def measure(database, db):
    found = db.cypher(
        """MATCH (f:Feature {run: 'large'}) WHERE f.layer IN [5, 9, 20] AND f.degree >= 20
        AND COUNT { (f)-[:FEEDS]->() } >= 20 RETURN f.layer, f.index ORDER BY f.index, f.layer LIMIT 600"""
    )
    full = found.to_numpy().tolist()
    pages.one_by_one(database, addresses := pages.addresses(db, RUN, full))
    with mock.patch.object(Database, "read", autospec=True, side_effect=Database.read) as read:
        ask_everything(db, RUN, *next(key for key in full if key[0] == 20), "word1")
    calls = dict(call.args[1:3] for call in read.call_args_list)
    print(f"of {len(calls)} query plans, {len(scans(database, calls))} scan a whole label", flush=True)
    questions(database, db, full)
    under_load(full, addresses)


def main():
    baseline = release.loading_seconds()
    with scratch_home(), Database() as database, connect() as db:
        run = large_run.build(Home(), RUN)
        database.check()
        seconds, _ = timed(load_run, database, run)
        edges = db.cypher("MATCH ()-[e]->() RETURN count(e)").iloc[0, 0]
        overhead(f"loading {edges:,} relationships", seconds, "0.2.0's time for its own", baseline, peak_gb())
        measure(database, db)
