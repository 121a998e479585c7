"""Turn a language model into a connectome, and ask it questions."""

from typing import TYPE_CHECKING

from llm_connectome.errors import ConnectomeError
from llm_connectome.lazy import loaded_on_use

if TYPE_CHECKING:
    from llm_connectome.client.client import connect
    from llm_connectome.matrices.coactivation import coactivation_edges
    from llm_connectome.run import Run

__all__ = ["ConnectomeError", "Run", "coactivation_edges", "connect"]

__getattr__ = loaded_on_use(
    __name__, {"run": "Run", "client.client": "connect", "matrices.coactivation": "coactivation_edges"}
)
