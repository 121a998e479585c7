import pandas as pd
import pytest

from tests.matrices.conftest import needs_gpu
from tests.support import stored
from tests.support import tiny as build
from tests.support.fixtures import using

pytestmark = needs_gpu


def test_a_gpu_gives_the_cpus_run(connectome, tiny, tmp_path):
    from llm_connectome.store.home import Home

    runs = []
    for device in "cpu", "auto":
        with using({"CONNECTOME_HOME": tmp_path / device}):
            connectome("ingest", "run", *tiny.arguments, "--device", device, "--no-load")
            runs.append(Home().open("run"))
    assert runs[1].manifest.device == "cuda"
    assert stored.activations(runs[1], 2) == pytest.approx(tiny.z[2], abs=1e-4)
    for table in "coactivates", "aligns_with", "feeds", "couples_to":
        pd.testing.assert_frame_equal(*(run.table(1, table).to_pandas() for run in runs), atol=1e-5)
    for table in "drives", "projects_to", "relays_to":
        pd.testing.assert_frame_equal(*(run.table(0, table).to_pandas() for run in runs), atol=1e-4)
    assert runs[0].table(1, "features")["supernode"] == runs[1].table(1, "features")["supernode"]


def test_lesions_on_a_gpu_are_the_cpus(connectome, tiny, tmp_path):
    from llm_connectome.lesion import lesion

    found = []
    for device in "cpu", "cuda":
        with using({"CONNECTOME_HOME": tmp_path / device}):
            connectome("ingest", "run", *tiny.arguments, "--device", "cpu", "--no-load")
            found.append(lesion("run", device=device, load=False, tokens=600, controls=2, sources=4, supernodes=3))
    assert found[1]["value"].tolist() == pytest.approx(found[0]["value"].tolist(), abs=0.02, nan_ok=True)


def test_a_trace_and_an_intervention_on_a_gpu_are_the_cpus(tiny, home):
    from llm_connectome import Run

    run, text = Run.ingest("run", **tiny.options, device="cpu", load=False), "the star of the planet"
    traces = [run.trace(text, device=device) for device in ("cpu", "cuda")]
    pd.testing.assert_frame_equal(*(trace.edges for trace in traces), atol=1e-4)
    pd.testing.assert_frame_equal(*(trace.intervene("1/3=5").predictions for trace in traces), atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_on_a_gpu(connectome, home, tmp_path, dtype):
    build.make_model("gemma3_text", tmp_path / "model")
    corpus = build.write_jsonl(tmp_path / "a.jsonl", build.documents(2500))
    shared = [
        "--model",
        tmp_path / "model",
        "--corpus",
        corpus,
        "--tokens",
        "100k",
        "--dtype",
        dtype,
        "--device",
        "cuda",
    ]
    connectome("train", tmp_path / "out", *shared, "--width", 64, "--k", 4)
    connectome("ingest", "run", *shared, "--transcoders", tmp_path / "out", "--no-load")
    assert home.open("run").layer(0).fvu < 0.8
