"""A network that is only declared, and given a table, appears everywhere.

GraphQL's types are made on import, so the checks run in a process that declares it first.
"""

import subprocess
import sys

import igraph as ig
import pandas as pd
import pytest

EDGES = pd.DataFrame(
    [(0, 3, 1, 4, 0.5, 7), (0, 3, 2, 4, -2.0, None), (0, 5, 2, 6, 0.1, 1), (1, 4, 2, 4, 3.0, 2)],
    columns=["layer", "source", "target_layer", "target", "gain", "hits"],
)


def declare_toy():
    from llm_connectome.schema.networks import ApiNames, Column, Filter, Network, declare

    columns = Column("gain", float, "Made up."), Column("hits", int, optional=True)
    names = ApiNames("Toy", "toys", "toy_targets", "toy_sources")
    filters = (Filter("min_hits", "hits", "at_least"),)
    return declare(Network("toy", "PLAYS_WITH", "A toy.", "later", columns, "gain", "gain", names, filters=filters))


def check_everywhere(folder):
    toy = declare_toy()
    from llm_connectome import ConnectomeError, Run, connect
    from llm_connectome.store.home import Home

    run, db = Run.open("toy"), connect()
    run.load()
    for ask in lambda: db.linked(run, 0, 3, "toy"), lambda: db.edges(run, 0, "toy"), lambda: run.analyze(network="toy"):
        with pytest.raises(ConnectomeError, match="no PLAYS_WITH edges yet"):
            ask()
    stored = Home().open("toy")
    for layer, edges in EDGES.groupby("layer"):
        stored.write_table(layer, toy.table, "", edges)
    stored.save()
    assert pd.read_parquet(run.path / "tables/layer-00/plays_with.parquet")["target_layer"].tolist() == [1, 2, 2]
    assert run.load()

    def same(found, expected=EDGES):
        pd.testing.assert_frame_equal(found[EDGES.columns].reset_index(drop=True), expected, check_dtype=False)

    same(
        db.cypher(
            """MATCH (a:Feature {run: 'toy'})-[e:PLAYS_WITH]->(b)
            RETURN a.layer AS layer, a.index AS source, b.layer AS target_layer, b.index AS target,
              e.gain AS gain, e.hits AS hits ORDER BY layer, source, target_layer"""
        )
    )
    query = """{ feature(run: "toy", layer: 2, index: 4) {
        toySources(sign: NEGATIVE) { items { gain feature { layer } } } } }"""
    assert db.graphql(query)["feature"]["toySources"]["items"] == [{"gain": -2, "feature": {"layer": 0}}]
    same(pd.concat(db.edges(run, layer, "toy") for layer in (0, 1)))
    same(db.strongest(run, 0, "toy", min_hits=5), EDGES[:1])
    assert db.linked(run, 0, 3, "toy")[["layer", "gain"]].to_numpy().tolist() == [[2, -2], [1, 0.5]]
    assert db.adjacency(run, 0, "toy", to_layer=2)[3, 4] == -2
    assert db.paths(run, 0, 3, 2, network="toy")[["score", "layers"]].to_numpy().tolist() == [
        [2, [0, 2]],
        [1.5, [0, 1, 2]],
    ]
    assert run.analyze(network="toy", only="topology", nulls=0, workers=1).query("name == 'edges'")[
        "value"
    ].tolist() == [2, 1]

    exported = pd.read_parquet(run.export(f"{folder}/tables") / "plays_with.parquet")
    assert exported["target"].tolist() == ["1/4", "2/4", "2/6", "2/4"]
    same(exported.assign(source=exported["source_index"], target=exported["target_index"]))
    graphs = (
        db.to_igraph(run, network="toy"),
        ig.Graph.Read_GraphML(str(run.export(f"{folder}/a.graphml", table="plays_with"))),
    )
    for graph in graphs:
        assert [graph.vs[edge.target]["layer"] for edge in graph.es.select(gain=-2)] == [2]
    print("all is there")


def test_a_toy_network_with_an_edge_that_skips_a_layer(connectome, tiny, database, tmp_path):
    connectome("ingest", "toy", *tiny.arguments, "--no-load")
    code = f"from tests.test_declared_networks import check_everywhere; check_everywhere({str(tmp_path)!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "all is there\n", done.stderr
