"""Which backend a device gets."""

from llm_connectome.matrices.backend import Backend


def backend_for(device: str) -> Backend:
    """Numba for "cpu", torch for a CUDA device. Torch is imported only where it is needed."""
    if device == "cpu":
        from llm_connectome.matrices.cpu import NumbaBackend

        return NumbaBackend()
    from llm_connectome.matrices.gpu import TorchBackend

    return TorchBackend(device)
