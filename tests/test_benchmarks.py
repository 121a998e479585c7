"""The GPU benchmark gets few chances to run, so all of it but the device is tried here at a small size."""

from benchmarks import gpu
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.gpu import TorchBackend


def test_the_gpu_benchmark_with_torch_on_a_cpu(home, tmp_path, monkeypatch, capsys):
    for name, value in {"LAYERS": 3, "D": 32, "WIDTH": 256, "L0": 8, "TOKENS": 3000, "WORDS": 500}.items():
        monkeypatch.setattr(gpu, name, value)
    backends = {"cpu": NumbaBackend(), "torch": TorchBackend("cpu", memory=1 << 24)}
    monkeypatch.setattr(gpu, "backend_for", backends.get)
    run = gpu.captured(gpu.make_inputs(tmp_path, "cpu"), "cpu")
    assert [len(table) > 0 for table in gpu.all_edges(run, "torch", range(3))] == [True] * 10
    gpu.compare(run, "torch")
    assert capsys.readouterr().out.count("with values within") == 4
