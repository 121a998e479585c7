import pytest
import torch

from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.gpu import TorchBackend
from llm_connectome.schema import activations

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")
BACKENDS = {
    "numba": NumbaBackend,
    "numba in small blocks": lambda: NumbaBackend(slots=50, tile=(3, 4)),
    "torch": lambda: TorchBackend("cpu", memory=1 << 24),
    "torch in small blocks": lambda: TorchBackend("cpu", memory=6000),
    "cuda": lambda: TorchBackend("cuda"),
    "cuda in small blocks": lambda: TorchBackend("cuda", memory=6000),
}


@pytest.fixture(scope="module", params=[pytest.param(n, marks=[needs_gpu] * ("cuda" in n)) for n in BACKENDS])
def backend(request):
    with pytest.MonkeyPatch.context() as patch:
        if "small" in request.param:
            patch.setattr(activations, "CHUNK_ENTRIES", 200)
        yield BACKENDS[request.param]()
