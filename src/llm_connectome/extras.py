"""The check for the `models` extra, which a plain install lacks."""

from importlib.util import find_spec

from llm_connectome.errors import ConnectomeError

MODEL_PACKAGES = ("torch", "transformers", "tokenizers", "huggingface_hub", "datasets", "sparsify", "yaml")


def _is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ImportError:  # An import hook refuses it.
        return False


def require_models_extra(operation: str) -> None:
    """Raise a ConnectomeError that names `operation` if a package of the extra is missing. It imports none of them."""
    for package in MODEL_PACKAGES:
        if not _is_installed(package):
            raise ConnectomeError(
                f"{operation} needs the `models` extra, and {package} is not installed. "
                "Run `pip install 'llm-connectome[models]'`."
            )
