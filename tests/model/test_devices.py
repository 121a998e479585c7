"""GPUs that are counted but do not work, or that fill up. All are mocks, so they run on any machine."""

import subprocess
import sys

import pytest
import torch

from llm_connectome import ConnectomeError, Run
from llm_connectome.ingest import graph_stage
from llm_connectome.lesion import study
from llm_connectome.model import devices, train
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver."


@pytest.fixture
def two_gpus(monkeypatch):
    """Those in the set that it gives fail at their first use."""
    broken, ones = {"cuda", "cuda:0", "cuda:1"}, torch.ones

    def on_gpu(*size, device=None, **options):
        if device in broken:
            raise RuntimeError(OLD_DRIVER)
        return ones(*size, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", on_gpu)
    return broken


def test_auto_falls_back_with_one_line(two_gpus, connectome, tiny, home):
    said = " ".join(connectome("ingest", "run", *tiny.arguments, "--layers", 0, "--no-load").err.split())
    assert said.count("too old (found version 11040)), so the work runs on the CPU.") == 1
    assert home.open("run").manifest.device == "cpu"


def test_a_gpu_that_is_named_must_work(two_gpus):
    with pytest.raises(ConnectomeError, match=r"cannot use cuda:1 .*too old"):
        devices.resolve_device("cuda:1")
    two_gpus.remove("cuda:1")
    assert devices.resolve_device("cuda:1") == devices.resolve_device("auto") == "cuda:1"
    with pytest.raises(ConnectomeError, match="a Mac works on its CPU"):
        devices.resolve_device("mps")


def test_training_makes_its_gpu_the_current_one_and_needs_no_triton(two_gpus, connectome, tiny, tmp_path, monkeypatch):
    two_gpus.clear()
    entered, load = [], HookedModel.load
    monkeypatch.setattr(HookedModel, "load", lambda files, dtype, _device: load(files, dtype, "cpu"))
    monkeypatch.setattr(torch.cuda.device, "__enter__", lambda own: entered.append(own.idx))
    monkeypatch.setattr(torch.cuda.device, "__exit__", lambda *_: None)
    monkeypatch.setattr("sparsify.SparseCoder.decode", lambda *_: pytest.fail("That picks Triton wherever it imports."))
    text = "--model", tiny.model_path, "--corpus", tiny.corpus, "--tokens", "4k", "--width", 32, "--k", 2
    connectome("train", tmp_path / "out", *text, "--layers", 0, "--device", "cuda:1")
    assert entered == [1]


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Dictionary, "encode", torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
        (graph_stage, "write_layer", RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")),
        (graph_stage, "write_candidates", RuntimeError("CUDA error: out of memory")),
        (study, "damage", torch.OutOfMemoryError("CUDA out of memory.")),
        (train, "_fit", torch.OutOfMemoryError("CUDA out of memory.")),
    ],
)
def test_a_full_gpu_is_a_plain_message_in_every_stage(
    connectome, tiny, home, tmp_path, monkeypatch, owner, name, error
):
    def fail(*_arguments):
        raise error

    if owner is study:
        Run.ingest("run", **tiny.options, layers=0, load=False)
    command = {
        study: ["lesion", "run", "--no-load"],
        train: ["train", tmp_path / "out", "--model", tiny.model_path, "--corpus", tiny.corpus],
    }.get(owner, ["ingest", "run", *tiny.arguments, "--no-load"])
    monkeypatch.setattr(owner, name, fail)
    assert connectome.refuses(*command).startswith("The GPU ran out of memory.")


def test_full_precision_whichever_way_a_notebook_chose():
    """In a process of its own, since torch has no way to unset these."""
    script = """
import torch
from llm_connectome.model.devices import full_float32
matmul = torch.backends.cuda.matmul
for choice in ("torch.backends.fp32_precision = 'tf32'", "matmul.fp32_precision = 'tf32'",
               "torch.set_float32_matmul_precision('medium')"):
    exec(choice)
    with full_float32():
        assert (matmul.fp32_precision, matmul.allow_tf32) == ("ieee", False), choice
    assert matmul.fp32_precision == "tf32", choice
assert torch.get_float32_matmul_precision() == "medium"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
