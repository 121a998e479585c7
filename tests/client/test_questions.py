"""The client's answers, and so the schema's, against the run folder."""

import asyncio
import json

import numpy as np
import pandas as pd
import pytest

from llm_connectome import ConnectomeError, Run, connect
from llm_connectome.api import limits, paths
from llm_connectome.graphdb import tables
from llm_connectome.graphdb.connection import Database
from llm_connectome.schema.networks import networks_of
from tests.support.plans import ask_everything, scans


@pytest.fixture
def small_pages(monkeypatch):
    for module, name in (limits, "PAGE_ROWS"), (tables, "PAGE_FEATURES"), (tables, "PAGE_EDGES"):
        monkeypatch.setattr(module, name, 7)


@pytest.fixture
def hub(table):
    return table(1, "features").sort_values("degree").iloc[-1]["index"]  # A NumPy integer, as users have them.


@pytest.mark.usefixtures("small_pages")
def test_lists_page_to_their_end_in_order(db, table, hub):
    edges = table(1, "coactivates").query("source == @hub or target == @hub")
    assert db.neighbours("tiny", 1, hub)["index"].tolist() == (edges["source"] + edges["target"] - hub).tolist()
    assert len(edges) > 7 == len(db.neighbours("tiny", 1, hub, limit=7))
    hubs = pd.concat(
        table(n, "features").query("hub").sort_values("degree", ascending=False, kind="stable") for n in range(3)
    )
    assert db.hubs("tiny")["index"].tolist() == hubs["index"].tolist()
    assert db.supernodes("tiny", 2)["label"].tolist() == table(2, "supernodes")["label"].tolist()
    assert sorted(db.members("tiny", 0, 0)["index"]) == table(0, "features").query("supernode == 0")["index"].tolist()
    assert (
        db.virtual_weights("tiny", 0, limit=30)["weight"].tolist() == table(0, "feeds")["weight"].nlargest(30).tolist()
    )
    expected = table(1, "feeds").sort_values(["source", "target"], ignore_index=True).assign(layer=1, target_layer=2)
    pd.testing.assert_frame_equal(db.edges("tiny", 1, "virtual"), expected)
    assert db.features("tiny", 1)["index"].tolist() == table(1, "features")["index"].tolist()


def test_one_feature(db, table):
    feeds, aligned = table(0, "feeds"), table(0, "aligns_with")
    source, target, other = feeds["source"].mode()[0], feeds["target"].mode()[0], aligned["source"].mode()[0]
    assert db.feature("tiny", 0, source)["top_tokens"] == list(
        table(0, "features").set_index("index")["top_tokens"][source]
    )
    assert (
        db.examples("tiny", 0, source)["token"].tolist()
        == table(0, "examples").query("feature == @source")["token"].tolist()
    )
    least = feeds["weight"].quantile(0.3)
    expected = feeds[(feeds["source"] == source) & (feeds["weight"] >= least) & (feeds["effective"] < 0)]
    assert (
        db.targets("tiny", 0, source, min_weight=least, sign="negative")["index"].tolist()
        == expected["target"].tolist()
        != []
    )
    assert db.sources("tiny", 1, target)["index"].tolist() == feeds.query("target == @target")["source"].tolist()
    expected = aligned.query("(source == @other or target == @other) and cosine > 0")
    assert db.aligned("tiny", 0, other, sign="positive")["cosine"].tolist() == expected["cosine"].tolist()
    assert db.sources("tiny", 0, source).empty


def test_couplings_and_the_pairs_behind_them(db, table, loaded):
    couples = table(0, "couples_to")
    best = db.couplings("tiny", 0, order="mass", limit=1).iloc[0]
    assert best["mass"] == couples["mass"].max()
    pairs = db.pairs("tiny", 0, best["source"], best["target"])
    assert (len(pairs), pairs["weight"].sum()) == (best["edges"], pytest.approx(best["mass"]))
    assert set(loaded.membership(1)[pairs["target"]]) == {best["target"]}
    into = couples[couples["target"] == best["target"]].sort_values("lift", ascending=False)
    assert (
        db.couplings("tiny", 1, best["target"], upstream=True, min_edges=1)["source"].tolist()
        == into["source"].tolist()
    )
    assert len(db.couplings("tiny", 0, sign="negative")) == len(couples.query("edges >= 5 and signed_mass < 0"))
    matrix = db.coupling_matrix("tiny", 0, "lift")
    assert matrix.shape == (loaded.layer(0).supernodes, loaded.layer(1).supernodes)
    assert (matrix.to_numpy()[couples["source"], couples["target"]] == couples["lift"]).all()
    assert np.count_nonzero(matrix) == len(couples)


def test_virtual_weights_that_never_or_do_coactivate(db, tiny, table):
    together = (tiny.z[0] != 0).T.astype(int) @ (tiny.z[1] != 0)
    feeds = table(0, "feeds")
    never = db.virtual_weights("tiny", 0, never_together=True, limit=None)
    assert len(never) == (together[feeds["source"], feeds["target"]] == 0).sum() > 0
    assert not together[never["source"], never["target"]].any()
    assert len(db.virtual_weights("tiny", 0, min_pearson=0.05, limit=None)) == (feeds["pearson"] >= 0.05).sum() > 0


@pytest.mark.parametrize("supernodes", [False, True])
def test_paths_match_an_exhaustive_cypher_match(db, table, supernodes):
    label, kind, strength, sign = (
        ("Supernode", "COUPLES_TO", "share", "signed_mass")
        if supernodes
        else ("Feature", "FEEDS", "weight", "effective")
    )
    every = db.cypher(
        f"""MATCH (a:{label} {{run: 'tiny', layer: 0}})-[x:{kind}]->(b)-[y:{kind}]->(c)
        RETURN a.index AS a, c.index AS c, [a.index, b.index, c.index] AS indices, x.{strength} * y.{strength} AS score,
          sign(x.{sign} * y.{sign}) AS sign ORDER BY score DESC"""
    )
    a, c = every[["a", "c"]].value_counts().index[0]
    for ends, rule in ((0, a, 2), "a == @a"), ((0, a, 2, c), "a == @a and c == @c"), ((2, c, 0), "c == @c"):
        found, expected = (
            db.paths("tiny", *ends, supernodes=supernodes, network="virtual", limit=8),
            every.query(rule).head(8),
        )
        assert found["score"].tolist() == pytest.approx(expected["score"].tolist())
        assert (found["indices"][0], found["sign"][0]) == (expected["indices"].iloc[0], expected["sign"].iloc[0])


@pytest.mark.parametrize(("label", "kind"), [("Feature", "DRIVES"), ("Supernode", "PROJECTS_TO")])
def test_paths_follow_the_effective_network_and_may_skip_a_layer(db, label, kind):
    every = db.cypher(
        f"""MATCH (a:{label} {{run: 'tiny', layer: 0}})-[steps:{kind}*1..2]->(c {{layer: 2}})
        RETURN a.index AS a, size(steps) AS steps, all(e IN steps WHERE e.share > 0) AS excites,
          reduce(product = 1.0, e IN steps | product * e.share) AS gain ORDER BY abs(gain) DESC"""
    )
    a = every.query("steps == 1 and excites")["a"].iloc[0]
    for sign, rule in (None, "excites"), ("negative", "gain < 0"), ("any", "gain != 0"):
        found = db.paths("tiny", 0, a, 2, supernodes=label == "Supernode", sign=sign, limit=100)
        expected = every[every["a"] == a].query(rule).head(100)
        assert len(expected)
        assert (found["score"] * found["sign"]).tolist() == pytest.approx(expected["gain"].tolist())
        assert found["strengths"].map(len).tolist() == expected["steps"].tolist()


@pytest.mark.parametrize(
    ("method", "arguments", "filters"),
    [
        ("projections", [], {}),
        ("couplings", [], {"order": "mass", "min_edges": 2, "sign": "negative"}),
        ("strongest", [1, "coactivation"], {}),
        ("strongest", [0, "drives"], {"min_share": 0.1}),
        ("virtual_weights", [0], {"max_pearson": 0}),
    ],
)
def test_a_whole_list_is_the_same_as_its_pages(db, method, arguments, filters):
    whole, paged = (getattr(db, method)("tiny", *arguments, limit=limit, **filters) for limit in (None, 5000))
    assert 0 < len(whole) < 5000
    pd.testing.assert_frame_equal(whole, paged)


def test_drivers_driven_and_projections(db, table):
    drives = pd.concat(table(n, "drives").assign(layer=n) for n in (0, 1)).sort_values("share", key=lambda x: -x.abs())
    edge = drives.query("layer == 0 and target_layer == 2").iloc[0].astype(int)
    into, out = (
        drives.query("target_layer == 2 and target == @edge.target"),
        drives.query("layer == 0 and source == @edge.source"),
    )
    for found, expected in (
        (db.drivers("tiny", 2, edge.target), into[["layer", "source", "share"]]),
        (
            db.driven("tiny", 0, edge.source, sign="negative"),
            out.query("share < 0")[["target_layer", "target", "share"]],
        ),
    ):
        assert found[["layer", "index", "share"]].to_numpy().tolist() == expected.to_numpy().tolist() != []
    found = db.projections("tiny", 0, 0)
    assert sorted(found["share"]) == sorted(table(0, "projects_to").query("source == 0")["share"])
    top = found.iloc[0]
    assert len(db.pairs("tiny", 0, 0, top["target"], to_layer=top["target_layer"])) == top["edges"]
    assert db.to_igraph("tiny", network="drives").ecount() == len(drives)


def test_search(db, table):
    def having(column, wanted):
        terms = features[column].map(lambda tokens: [token.strip().lower() for token in tokens])
        return set(features["index"][terms.map(lambda words: any(map(wanted, words)))])

    features, words = table(0, "features"), table(0, "feature_profiles")
    features["words"] = words["words"]
    for text, wanted in {
        "FRANCE": lambda word: word == "france",
        "years": lambda word: word == "year",
        "19??": lambda word: len(word) == 4 and word.startswith("19"),
        "pro*": lambda word: word.startswith("pro"),
        "\\": lambda word: word == "\\",
        '" AND': lambda word: word in ('"', "and"),
    }.items():
        found = db.search("tiny", text, 0, limit=None).set_index("index")
        for verb, expected in {
            "fires on": having("top_tokens", wanted) | having("words", wanted),
            "promotes": having("promotes", wanted),
        }.items():
            assert set(found.index[found["reason"].str.contains(verb)]) == expected, (text, verb)
        assert len(found)
        assert found["score"].is_monotonic_decreasing
    best = db.search("tiny", "france").iloc[0]
    assert (best["label"].startswith("France"), best["reason"].startswith("fires on “france”")) == (True, True)


def test_search_by_id_by_phrase_and_through_members(db, table):
    assert db.search("tiny", "1/3")[["layer", "index", "reason"]].iloc[0].tolist() == [1, 3, "has that id"]
    assert db.search("tiny", "2/1", supernodes=True)[["layer", "index"]].iloc[0].tolist() == [2, 1]
    examples = table(1, "examples").query("number == 0")
    example = examples[examples["token"].str.fullmatch(" [a-z]+") & examples["before"].str.contains(" [a-z]+$")].iloc[0]
    phrase = example["before"].split()[-1] + example["token"]
    found = db.search("tiny", f'"{phrase}"', 1, limit=None)
    assert example["feature"] in set(found["index"])
    assert set(found["reason"]) == {f"has examples with “{phrase}”"}
    members = db.search("tiny", "star", 0, limit=None).groupby("supernode")["score"].sum()
    groups = db.search("tiny", "star", 0, supernodes=True).set_index("index")
    assert groups["score"].to_dict() == pytest.approx((members / groups["size"] ** 0.5).to_dict(), abs=1e-4)
    assert "members match" in groups["reason"].iloc[0]


def test_examples_have_every_tokens_activation_where_the_folder_is_at_hand(db, table, monkeypatch, tmp_path):
    found, expected = db.examples("tiny", 1, 3), table(1, "examples").query("feature == 3")
    assert found["activations"].tolist() == expected["activations"].map(list).tolist()
    assert found["quarter"].notna().any()
    assert all(text in repr(db.show_examples("tiny", 1, 3)) for text in ("Promotes:", "From 0% to 25%", "label covers"))
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path))
    with connect() as elsewhere:
        assert elsewhere.examples("tiny", 1, 3)["tokens"].isna().all()
        assert elsewhere.show_examples("tiny", 1, 3).html.count("<mark") == len(expected)


def test_graphs(db, table, hub):
    def pairs(graph):
        return {frozenset(graph.vs[list(edge.tuple)]["name"]) for edge in graph.es}

    layer, span = db.to_igraph("tiny", layer=1), db.to_igraph("tiny", layers=range(3))
    assert layer.degree() == layer.vs["degree"] == table(1, "features")["degree"].tolist()
    assert sorted(layer.es["rank"]) == list(range(1, layer.ecount() + 1))
    assert span.ecount() == sum(len(table(n, "coactivates")) for n in range(3)) + sum(
        len(table(n, "feeds")) for n in (0, 1)
    )
    virtual = db.to_igraph("tiny", layer=1, network="virtual")
    assert virtual.is_directed()
    assert {tuple(virtual.vs[list(edge.tuple)]["layer"]) for edge in virtual.es} == {(1, 2)}
    assert pairs(db.to_igraph("tiny", layer=1, supernode=0)) == pairs(layer.subgraph(layer.vs.select(supernode=0)))
    for hops in 0, 1, 2:
        expected = span.subgraph(span.neighborhood(f"1/{hub}", hops))
        found = db.to_igraph("tiny", features=[(1, hub)], hops=hops)
        assert (found.vs["name"], pairs(found)) == (expected.vs["name"], pairs(expected))
    query = """query($i: Int!) { subgraph(run: "tiny", around: {layer: 1, index: $i}, hops: 2) {
      edges { source { layer index } target { layer index } } } }"""
    edges = db.graphql(query, i=hub)["subgraph"]["edges"]
    assert {frozenset("{layer}/{index}".format(**end) for end in edge.values()) for edge in edges} == pairs(found)
    hubs = db.to_igraph("tiny", features=db.cypher("MATCH (h:Hub {run: 'tiny', layer: 1}) RETURN h"))
    assert pairs(hubs) == pairs(
        db.cypher_graph("MATCH p = (:Hub {run: 'tiny', layer: 1})-[:COACTIVATES]->(:Hub) RETURN p")
    )
    assert db.to_igraph("tiny", features=[]).vcount() == 0


def test_adjacency(db, table):
    for network, name, value in ("coactivation", "coactivates", "pearson"), ("virtual", "feeds", "effective"):
        edges, dense = table(0, name), np.zeros((96, 96 if network == "coactivation" else 104))
        dense[edges["source"], edges["target"]] = edges[value]
        dense = dense + dense.T if network == "coactivation" else dense
        assert (db.adjacency("tiny", 0, network).toarray() == dense).all()
        rows, columns = range(60, 20, -1), range(30, 90)
        assert (db.adjacency("tiny", 0, network, rows, columns).toarray() == dense[np.ix_(rows, columns)]).all()


def test_metrics_by_depth_in_several_runs(db, connectome, tiny, loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path))
    connectome("load", loaded.path, "--name", "other")
    try:
        results = json.loads(connectome("analyze", "other", "--nulls", 3, "--workers", 1, "--json").out)
        fvu = db.metric(["tiny", "other"], "fvu")
        assert fvu[["run", "depth"]].to_numpy().tolist() == [[run, d] for run in ("tiny", "other") for d in (0, 0.5, 1)]
        clustering = db.metric("other", "clustering")
        assert clustering["configuration_z"].tolist() == [
            r["nulls"]["configuration"]["clustering"]["z"] for r in results
        ]
        for ask, name in (db.metric, "clustering"), (db.curves, "heat_capacity"):
            lacking = ask(["tiny", "other"], name).query("run == 'tiny'")
            assert lacking["reason"].str.contains("connectome analyze").tolist() == [True] * 3
        heat = db.curves("other", "heat_capacity").query("layer == 1")
        assert heat[heat["null"].isna()]["y"].tolist() == results[1]["curves"]["heat_capacity"]["y"]
        assert set(heat["null"].dropna()) == {"configuration"}
        assert db.metric("other", "fractal")["value"].dropna().isin([0, 1]).all()
    finally:
        connectome("drop", "other", "--yes")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda db: db.hubs("x"), "no run named 'x'; there are: tiny"),
        (lambda db: db.feature("tiny", 9, 0), "no layer 9; it has: 0, 1, 2"),
        (lambda db: db.examples("tiny", 0, 999), "has no feature 999"),
        (lambda db: db.metric("tiny", "omega"), "connectome analyze.*fvu"),
        (lambda db: db.to_igraph("tiny", layer=2, network="virtual"), "no layer 3"),
        (lambda db: db.to_igraph("tiny", layer=0, network="x"), "no network 'x'"),
        (lambda db: db.to_igraph("tiny", features=[1, 2]), "pairs"),
        (lambda db: db.targets("tiny", 0, 1, min_wieght=1), "no option 'min_wieght' here; there are: min_weight"),
        (lambda db: db.paths("tiny", 0, 1, 0), "must differ"),
        (lambda db: db.paths("tiny", 0, 1, 2_000_000_000), "no layer 2000000000"),
        (lambda db: db.targets("tiny", 0, 1, sign="up"), "'UP' does not exist"),
        (lambda db: db.cypher_graph("RETURN 1"), "no nodes"),
    ],
)
def test_mistakes_are_explained(db, ask, message):
    with pytest.raises(ConnectomeError, match=message):
        ask(db)


def test_a_served_client_agrees_and_both_work_inside_an_event_loop(db, url, hub):
    async def as_in_jupyter():
        with connect(url) as served:
            for client in db, served:
                yield client.neighbours("tiny", 1, hub), client.to_igraph("tiny", layers=[0, 1]).get_edge_dataframe()
            with pytest.raises(ConnectomeError, match="takes no Cypher"):
                served.cypher("RETURN 1")

    async def collect():
        return [answer async for answer in as_in_jupyter()]

    for local, remote in zip(*asyncio.run(collect()), strict=True):
        pd.testing.assert_frame_equal(local, remote)


def test_cypher_calls_do_not_grow_with_rows(db, cypher_calls):
    query = """query($n: Int!) { hubs(run: "tiny", first: $n) { items {
        examples { token }
        neighbours(first: 4) { items { feature { targets(first: 3) { items { feature { label } } } } } }
        supernode { couplings(first: 2, minEdges: 1) { items { pairs(first: 2) { items { weight } } } } } } }
      runs { layers { hubs { index } } } }"""
    counts = []
    for rows in 2, 60:
        cypher_calls.clear()
        assert len(db.graphql(query, n=rows)["hubs"]["items"]) == rows
        counts.append(len(cypher_calls))
    assert counts == [11, 11]


def test_no_plan_scans_all_features(db, cypher_calls, hub):
    ask_everything(db, "tiny", 1, hub, "star")
    with Database() as database:
        assert scans(database, cypher_calls) == []
        assert scans(database, [("MATCH (f:Feature) WHERE f.degree > 1 RETURN f", {})]) != []


def test_pictures_keep_text_as_text(db, tmp_path):
    feature = db.search("tiny", "script").iloc[0]
    shown = db.show_examples("tiny", feature["layer"], feature["index"]).html
    assert "<mark" in shown
    assert "&lt;/" in shown
    assert "</script" not in shown
    assert "\x1b" not in shown
    graph = db.to_igraph("tiny", features=[(feature["layer"], feature["index"])], hops=1)
    graph.vs[0]["label"] = '"></iframe><script>'
    db.draw(graph).save(tmp_path / "picture.html")
    assert (tmp_path / "picture.html").read_text().count("<") == 4


def test_every_method_takes_the_same_selections(db, table):
    features = db.features("tiny", 1)
    hubs, run = features[features["hub"]], Run.open("tiny")
    indices, whole = hubs["index"].tolist(), db.adjacency("tiny", 1).toarray()
    assert len(features) < 104
    for chosen in (
        *(indices, np.array(indices), hubs["index"], set(indices), hubs, hubs.set_index("index")),
        *([(1, index) for index in indices], ",".join(f"1/{index}" for index in indices)),
        *(np.isin(np.arange(104), indices), features["hub"], features.sort_values("degree")["hub"]),
        features.set_index("index")["hub"],
    ):
        assert (
            db.adjacency("tiny", 1, sources=chosen, targets=chosen).toarray() == whole[np.ix_(indices, indices)]
        ).all()
        assert db.features(run, 1, chosen)["index"].tolist() == indices
        assert db.to_igraph("tiny", layer=1, features=chosen).vs["index"] == indices
        assert set(db.edges("tiny", 1, "virtual", chosen)["source"]) == set(table(1, "feeds")["source"]) & set(indices)
        assert (run.activations(1, chosen) != run.activations(1)[:, indices]).nnz == 0
    assert db.to_igraph("tiny", features=hubs.iloc[0]).vs["index"] == indices[:1]
    for wrong, message in (
        (np.ones(5, bool), "A mask for layer 1"),
        ([1.5], "pairs"),
        ([104], "from 0 to 103"),
        (db.hubs("tiny"), "some are of layer 0"),
        (db.supernodes("tiny", 1), "table of supernodes"),
        (db.supernodes("tiny", 1)["index"], "table of supernodes"),
    ):
        with pytest.raises(ConnectomeError, match=message):
            db.adjacency("tiny", 1, sources=wrong)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_a_saved_picture_is_what_its_name_says(db, tmp_path, hub, suffix, start):
    picture = db.draw(db.to_igraph("tiny", features=[(1, hub)], hops=1))
    picture.save(tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)
    for shown, name in (picture, "b.jpg"), (db.show_examples("tiny", 1, hub), f"b.{suffix}"):
        with pytest.raises(ConnectomeError, match=r"must end in \.html"):
            shown.save(tmp_path / name)


@pytest.mark.usefixtures("small_pages")
def test_the_run_folder_only_speeds_up_strongest_edges_and_paths(db, tmp_path, monkeypatch, cypher_calls):
    def answers(client):
        paths._HOPS.clear()
        found = [client.strongest("tiny", 0, own.name, limit=30) for own in networks_of("Feature")]
        found.append(client.projections("tiny", limit=30))
        found += [
            client.virtual_weights("tiny", 0, limit=20, **own) for own in ({"min_pearson": 0.3}, {"sign": "negative"})
        ]
        found.append(client.couplings("tiny", 1, order="mass", min_edges=3))
        return [*found, *(client.paths("tiny", 0, None, 2, network=name) for name in ("drives", "virtual"))]

    quick = answers(db)
    assert any("$ends" in query for query, _ in cypher_calls)
    cypher_calls.clear()
    monkeypatch.setenv("CONNECTOME_HOME", str(tmp_path))
    with connect() as elsewhere:
        for found, expected in zip(quick, answers(elsewhere), strict=True):
            pd.testing.assert_frame_equal(found, expected)
    assert not any("$ends" in query for query, _ in cypher_calls)
