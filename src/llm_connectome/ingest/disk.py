"""Whether there is room for a run, and for what it downloads."""

import shutil
from pathlib import Path

from huggingface_hub import constants

from llm_connectome.errors import ConnectomeError
from llm_connectome.model.formats import DictionarySet
from llm_connectome.model.model_files import ModelFiles


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def _existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def check_disk(folder: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(_existing(folder)).free):
        raise ConnectomeError(
            f"The run needs about {size(needed)} and {folder} has {size(free)} free. "
            "Make room, use fewer --tokens or a smaller --reach, or set CONNECTOME_HOME to a larger disk."
        )


def check_downloads(model: ModelFiles, dictionaries: DictionarySet, runs: Path) -> None:
    """The run's folder gets a copy of the dictionaries' weights, which may be on the same disk."""
    of_model, own = (sum(home.bytes_to_download(name) for home, name in x.files) for x in (model, dictionaries))
    cache = Path(constants.HF_HUB_CACHE)
    copy = own if _existing(cache).stat().st_dev == _existing(runs).stat().st_dev else 0
    if of_model + own + copy > (free := shutil.disk_usage(_existing(cache)).free):
        more = f", the run's copy of the weights about {size(copy)} more," if copy else ","
        raise ConnectomeError(
            f"The downloads take {size(of_model + own)}{more} and {cache} has {size(free)} free. "
            "Make room, take fewer --layers or a narrower --variant, or set HF_HOME to a larger disk."
        )
    check_disk(runs, own)
