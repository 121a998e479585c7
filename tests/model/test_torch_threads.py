import threading

import pytest
import torch

from llm_connectome.model import torch_threads
from llm_connectome.model.torch_threads import in_torch_threads


@pytest.mark.parametrize("parallel", [torch_threads._PARALLEL, None], ids=["OpenMP", "plain threads"])
def test_results_keep_their_order_and_a_failure_is_raised(parallel, monkeypatch):
    monkeypatch.setattr(torch_threads, "_PARALLEL", parallel)
    assert in_torch_threads(lambda n: n * n, range(50)) == [n * n for n in range(50)]
    with pytest.raises(ZeroDivisionError):
        in_torch_threads(lambda n: 1 / (n - 7), range(50))


@pytest.mark.skipif(torch_threads._PARALLEL is None, reason="This torch has no GOMP_parallel.")
def test_two_items_run_at_once():
    both, before = threading.Barrier(2, timeout=20), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert sorted(in_torch_threads(lambda _: both.wait(), range(2))) == [0, 1]
    finally:
        torch.set_num_threads(before)
