import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from llm_connectome.console import no_progress
from llm_connectome.matrices import gpu_sums
from llm_connectome.matrices.coactivation import as_activations
from llm_connectome.matrices.measures import moments
from tests.matrices.conftest import needs_gpu

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def sums(z, scale, device, across=True):
    side = (own := as_activations(z)), moments(own)
    pairs = gpu_sums.PairSums(torch.device(device), 1 << 20, 1 << 20)
    (strip,) = pairs.strips(side, side if across else None, no_progress, (lambda a, b: scale[a:b]) if across else None)
    return strip.cells.cpu().numpy()


def uneven(tokens):
    """Signed features whose sizes span 24 powers of ten, and tokens with none to all 40 of them."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(tokens, 40)) * np.logspace(-12, 12, 40) * (rng.random((tokens, 40)) < rng.random((tokens, 1)))
    z[0], z[1] = 0, np.logspace(-12, 12, 40)
    return z.astype(np.float32), rng.lognormal(0, 2, tokens).astype(np.float32)


@pytest.mark.parametrize("device", DEVICES)
def test_sums_are_precise_at_any_size_and_the_same_in_any_order(device):
    z, scale = uneven(3000)
    found, order = sums(z, scale, device), np.random.default_rng(1).permutation(len(z))
    assert np.array_equal(found, sums(z[order], scale[order], device))
    assert np.array_equal(found, sums(z, scale, "cpu"))
    z, scale, fires = z.astype(np.longdouble), scale.astype(np.longdouble), (z != 0) * 1
    norms = np.linalg.norm(z, axis=0)
    assert np.abs((found[:, :, 0] - z.T @ z) / np.outer(norms, norms)).max() < 1e-14
    assert np.array_equal(found[:, :, 1], fires.T @ fires)
    assert np.abs((found[:, :, 2] - fires.T @ (z * scale[:, None])) / norms / np.linalg.norm(scale)).max() < 1e-14


def check_the_kernel(device):
    from llm_connectome.matrices.gpu_kernel import add_in_triton

    for across in True, False:
        found = []
        for kernel in None, add_in_triton:
            gpu_sums._kernel_for = {torch.device(device): kernel}.get
            found.append(sums(*uneven(40), device, across))
        assert found[0].any()
        assert np.array_equal(*found)


@pytest.mark.parametrize("device", DEVICES)
def test_the_triton_kernel_gives_torchs_sums(device):
    """Without a GPU, Triton interprets it. That has to be chosen before Triton is imported."""
    pytest.importorskip("triton")
    code = f"from tests.matrices.test_gpu_sums import check_the_kernel; check_the_kernel({device!r})"
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2], check=True)


@needs_gpu
def test_a_gpu_does_without_triton(monkeypatch, capsys):
    expected = sums(*uneven(300), "cuda")
    assert not capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "llm_connectome.matrices.gpu_kernel", None)
    monkeypatch.setattr(gpu_sums, "_kernel_for", gpu_sums._kernel_for.__wrapped__)
    assert np.array_equal(sums(*uneven(300), "cuda"), expected)
    assert "Triton does not work here" in capsys.readouterr().err
