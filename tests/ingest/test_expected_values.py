"""pythia-70m on real text, read back out of Neo4j, against an independent dense float64 implementation."""

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from llm_connectome import connect


def assert_edges_agree(found, expected):
    both = expected.merge(found, on=["layer", "source", "target"], suffixes=("", "_found"))
    assert len(both) >= 0.995 * max(len(expected), len(found))
    for column in expected.columns[3:]:
        assert ((both[column] - both[f"{column}_found"]).abs() <= 0.001).mean() >= 0.99, column


def test_the_reference_run(data, database, connectome):
    connectome(
        *("ingest", "reference", "--model", "EleutherAI/pythia-70m", "--corpus", data / "corpus/train.jsonl.gz"),
        *("--transcoders", data / "transcoders/pythia-70m-4k", "--tokens", 50000, "--context", 256),
        *("--layers", "1-3", "--samples", 32, "--in-order"),
    )
    ends = "RETURN a.layer AS layer, a.index AS source, b.index AS target"
    with connect() as db:
        features = db.cypher(
            "MATCH (f:Feature {run: 'reference'}) WHERE f.layer > 1 "
            "RETURN f.layer AS layer, f.index AS index, f.count AS fired, f.supernode AS supernode"
        )
        for name in "coactivates", "feeds":
            expected = pd.read_csv(data / f"expected/{name}.csv.gz")
            values = ", ".join(f"e.{column} AS {column}" for column in expected.columns[3:])
            found = db.cypher(
                f"MATCH (a:Feature {{run: 'reference'}})-[e:{name.upper()}]->(b) WHERE a.layer > 1 {ends}, {values}"
            )
            assert_edges_agree(found, expected)
        drives = db.cypher(
            f"MATCH (a:Feature {{run: 'reference'}})-[e:DRIVES]->(b) {ends}, b.layer AS target_layer, e.share AS found"
        )
    both = (expected := pd.read_csv(data / "expected/drives.csv.gz")).merge(drives)
    assert len(both) >= 0.99 * max(len(expected), len(drives))
    assert ((both["share"] - both["found"]).abs() <= 0.001).mean() >= 0.99
    expected = pd.read_csv(data / "expected/features.csv.gz")
    both = expected.merge(features, on=["layer", "index"])
    assert len(both) >= max(len(expected), len(features)) - 2
    assert (both["count"] - both["fired"]).abs().max() <= 2
    for _, layer in both.fillna(-1).groupby("layer"):
        assert adjusted_rand_score(layer["group"], layer["supernode"]) >= 0.95
