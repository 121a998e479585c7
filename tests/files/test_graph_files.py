import gzip
import json

import igraph as ig
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from llm_connectome import ConnectomeError
from llm_connectome.analysis import read_edges, topology
from llm_connectome.survey import toolbox

TRIANGLE_AND_TAIL = [(0, 1), (0, 2), (1, 2), (2, 3)]


def read(tmp_path, text, **options):
    (tmp_path / "edges.txt").write_bytes(text.encode())
    return read_edges(tmp_path / "edges.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        "source,target\n1,2\n1,3\n2,3\n3,10\n",
        "10 3\n3  2\n  3 1\n2 1",
        "\ufeff# A comment\r\n% another\r\n1\t2\t0.5\r\n1\t3\t1e-3\r\n\r\n2\t3\t-4\r\n3\t10\t7\r\n",
        "sep=;\nMy network;;\n;;\nSource;Target;Weight\n1;2;0,5\n1;3;1,25\n2;3;2\n3;10;3\n",
        "left|right\n1.0|2.0\n1|3\n2|3\n3|10\n",
        ",weight,to,from,type\n0,1,a,b,x\n1,1,a,c,x\n2,1,b,c,x\n3,1,c,d,x\n",
        '"A, left","B b"\n"A, left", C\nB b,C\nC,D\n',
        "gene,partner,score\nNA,nan,1\nNA,none,2\nnan,none,3\nnone,null,4\n",
        "i j {}\ni u {}\nj u {}\nu v {}\n",
        "from,to\na,b\na,c\nfrom,to\nb,c\nc,d\n",
        '"gene" "partner"\n"1" "a" "b"\n"2" "a" "c"\n"3" "b" "c"\n"4" "c" "d"\n',
        ",0,1\n0,1,2\n1,1,3\n2,2,3\n3,3,4\n",
        "source,target,year\na,b,0\na,c,0\nb,c,1\nc,d,0\n",
        "0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n",
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).graph.get_edgelist() == TRIANGLE_AND_TAIL


def test_what_is_dropped_is_counted(tmp_path):
    text = "a,b,1\nb,a,9\na,b,2\nc,c,5\na,c,-8\nb,c,3\nc,d,4\nb,d,0\n"
    graph, dropped = read(tmp_path, text)
    assert (graph.get_edgelist(), dropped) == (TRIANGLE_AND_TAIL, {"self_loops": 1, "duplicates": 2, "zero_weights": 1})
    assert read(tmp_path, text, density=0.5).graph.get_edgelist() == [(0, 1), (0, 2), (2, 3)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "has no edges"),
        ("a\nb\n", {}, "1 column"),
        ("0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n2 2 2 2\n3 3 3 3\n", {}, "4 column"),
        ("a,b,c\n1,2,3\n2,3,1\n", {}, "Choose with --source, --target"),
        ("0,1,2\n1,1,3\n2,2,3\n3,3,4\n4,4,5\n5,1,5\n", {}, "row numbers or nodes"),
        ("source,target\n7.20576E+17,7.20577E+17\n", {}, "has lost digits"),
        ("source,target\na,b\n", {"weight": "mass"}, "--weight mass"),
        ("#a,b\nb,c\n", {}, "a comment or an edge"),
        ("a,b\nc,\nd,e\ne,f\n", {}, "line 2, does not have both"),
        ("a,b,1\nb,c,heavy\nc,d,2\n", {}, "line 2: the weight 'heavy'"),
        ("a;b;1,250\nb;c;900\n", {}, "thousands or decimals"),
        ("a,b\n", {"density": 0.5}, "has no weights"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, text, options, message):
    with pytest.raises(ConnectomeError, match=message):
        read(tmp_path, text, **options)


def test_columns_are_chosen_by_name_or_number_and_named(tmp_path, capsys):
    text = "p,q,r,s\n9,1,2,5\n9,1,3,5\n9,2,3,5\n9,3,4,5\n9,1,4,0\n9,2,4,NA\n"
    for columns in {"source": "q", "target": "R", "weight": "s"}, {"source": 2, "target": 3, "weight": 4}:
        graph, dropped = read(tmp_path, text, **columns)
        assert (graph.get_edgelist(), dropped["missing_weights"]) == (TRIANGLE_AND_TAIL, 1)
        assert "source 'q', target 'r', weight 's'" in capsys.readouterr().err


KARATE = nx.karate_club_graph()
MATRIX = nx.to_numpy_array(KARATE)
LABELLED = pd.DataFrame(MATRIX, *2 * [[f"area {n:02}" for n in KARATE]])
EDGES = nx.to_pandas_edgelist(KARATE)
WRITERS = {
    "matrix.txt": lambda file: np.savetxt(file, MATRIX),
    "triangle.csv": lambda file: np.savetxt(file, np.triu(MATRIX), delimiter=","),
    "nan-diagonal.csv": lambda file: np.savetxt(file, MATRIX + np.diag([np.nan] * 34), delimiter=","),
    "numbered.csv": pd.DataFrame(MATRIX).to_csv,
    "numbered-top.csv": lambda file: pd.DataFrame(MATRIX).to_csv(file, index=False),
    "labelled.csv.xz": LABELLED.to_csv,
    "columns-in-other-order.csv": LABELLED.iloc[:, ::-1].to_csv,
    "labels-beside.csv": lambda file: LABELLED.to_csv(file, header=False),
    "r-table.txt": lambda file: LABELLED.to_csv(file, sep=" ", index_label=False),
    "german.csv": lambda file: (LABELLED / 8).to_csv(file, sep=";", decimal=","),
    "melted.csv": lambda file: LABELLED.stack().to_csv(file),
    "matrix.xlsx": LABELLED.to_excel,
    "edges.xlsx": EDGES.to_excel,
    "edges.parquet": EDGES.to_parquet,
    "matrix.parquet": LABELLED.to_parquet,
    "edges.jsonl": lambda file: EDGES.to_json(file, orient="records", lines=True),
    "savetxt.txt": lambda file: np.savetxt(file, EDGES.to_numpy()),
    "edges.npy": lambda file: np.save(file, EDGES[["source", "target"]].to_numpy().T),
    "matrix.npy": lambda file: np.save(file, MATRIX > 0),
    "sparse.npz": lambda file: sparse.save_npz(file, sparse.csr_array(MATRIX)),
    "brain.mat": lambda file: io.savemat(file, {"CIJ": MATRIX, "xyz": np.ones((34, 3)), "names": ["a", "b"]}),
    "matrix.mtx": lambda file: io.mmwrite(file, sparse.coo_array(MATRIX)),
    "graph.graphml.gz": lambda file: nx.write_graphml(KARATE, file),
    "graph.gml": lambda file: nx.write_gml(KARATE, file),
    "graph.net": lambda file: nx.write_pajek(KARATE, file),
    "graph.edgelist": lambda file: nx.write_edgelist(KARATE, file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_graphs_as_libraries_write_them(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read_edges(tmp_path / name).graph.get_edgelist() == sorted(KARATE.edges)
    if not name.endswith(".npy"):
        heavy = sorted((a, b) for a, b, weight in KARATE.edges(data="weight") if weight >= 5)
        assert read_edges(tmp_path / name, density=len(heavy) / 561).graph.get_edgelist() == heavy


@pytest.mark.parametrize("graph", [KARATE, MATRIX, LABELLED, sparse.csr_array(MATRIX), nx.MultiDiGraph(KARATE)])
def test_the_methods_take_other_libraries_graphs(graph):
    assert topology(graph, nulls=0).values["clustering"] == pytest.approx(0.5706, abs=1e-4)


def test_a_file_past_the_limit_is_refused_by_its_limit(connectome, home, tmp_path):
    (tmp_path / "large.txt").write_bytes(b"1 2\n" * 10_002_000)
    message = connectome.refuses("analyze", "--edges", tmp_path / "large.txt")
    assert "10,000,000 edges" in message
    assert "--layers" not in message


@pytest.fixture
def shared(connectome, home, data):
    def analyze(name, *options):
        done = connectome(
            "analyze",
            "--edges",
            data / "inputs/edges" / name,
            "--only",
            "topology",
            "--json",
            "--nulls",
            2,
            "--workers",
            1,
            *options,
        )
        return json.loads(done.out), done.err

    return analyze


@pytest.mark.parametrize(
    "name",
    [
        *("r_write_csv.csv", "pandas_index_bodyid.csv", "multigraph.csv", "hashtags.csv", "pandas_default.csv"),
        *(
            "flywire.csv",
            "nx_default_weighted.edgelist",
            "karate_pattern.mtx",
            "karate.net",
            "karate.graphml",
            "karate.npy",
        ),
    ],
)
def test_the_shared_karate_files(shared, name):
    found, _ = shared(name)
    assert (found["nodes"], found["edges"], round(found["clustering"], 4)) == (34, 78, 0.5706)


def test_the_other_shared_files(shared):
    found, said = shared("melt_nan.csv")
    assert (found["nodes"], found["edges"]) == (11, 55)
    assert "missing weights" in said
    found, _ = shared("ring_of_triangles.txt")
    assert found["omega"] is None
    assert "mean degree" in found["reasons"]["omega"]
    found, said = shared("aconnectome_white_1986_whole.csv")
    assert (found["nodes"], found["edges"], round(found["clustering"], 4)) == (309, 2511, 0.3511)
    assert "weight 'synapses'" in said
    assert shared("aconnectome_white_1986_whole.csv", "--density", 0.02)[0]["edges"] <= round(0.02 * 309 * 154)


@pytest.fixture
def karate(tmp_path):
    lines = (f"{a},{b}\n" for a, b in ig.Graph.Famous("Zachary").get_edgelist())
    (tmp_path / "karate.csv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    return "analyze", "--edges", tmp_path / "karate.csv.gz", "--nulls", 4


def test_the_same_seed_gives_the_same_numbers_at_any_worker_count(connectome, home, karate):
    done = connectome(*karate, "--json", "--workers", 1)
    found = json.loads(done.out)
    assert "Expect about" in done.err
    assert {
        "nodes",
        "edges",
        "clustering",
        "path_length",
        "assortativity",
        "modularity",
        "omega",
        "sigma",
    } < found.keys()
    assert list(found["box_counts"]) == ["2", "3", "4", "5"]
    assert found["nulls"]["configuration"]["clustering"]["count"] == 4
    assert connectome(*karate, "--json", "--workers", 2).out == done.out
    assert connectome(*karate, "--json", "--workers", 1, "--seed", 1).out != done.out


def test_an_interrupted_analysis_continues(connectome, home, karate, monkeypatch):
    command = *karate, "--only", "topology", "--workers", 1
    whole, compute, calls = connectome(*command).out, toolbox._compute, []

    def interrupted_once(*arguments):
        calls.append(arguments[3])
        if len(calls) == 6:
            raise KeyboardInterrupt
        return compute(*arguments)

    monkeypatch.setattr(toolbox, "_compute", interrupted_once)
    connectome.refuses(*command)
    assert connectome(*command).out == whole
    assert (len(calls), len(set(calls))) == (10, 9)
    assert not list((home.path / "pieces").iterdir())


def test_wrong_options(connectome, home, karate):
    assert "coupling needs a run" in connectome.refuses(*karate, "--only", "heat,coupling")
    assert "'topology', 'percolation'" in connectome.refuses(*karate, "--only", "magic")
    assert "either a run or a graph file" in connectome.refuses("analyze")


def test_a_weight_is_not_taken_for_the_missing_end(tmp_path):
    with pytest.raises(ConnectomeError, match="a weight and one other column"):
        read(tmp_path, "target,weight\na,2.5\nb,1\nc,3\na,7\nd,2\n")
