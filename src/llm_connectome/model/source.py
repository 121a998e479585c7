"""Where a model or a dictionary comes from: a local folder, or a hub repository."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import huggingface_hub as hub
from huggingface_hub import errors
from safetensors import SafetensorError, safe_open

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError, NotAtHandError
from llm_connectome.files.hub import HubId, HubUnreachableError, ask_hub, parse_hub_id
from llm_connectome.store.files import file_hash


class _Hashed(NamedTuple):
    sha256: str
    stamp: tuple[int, int]
    """The file's size and time of change. While they stay the same, it is not read again."""


class Source:
    """The names of a folder's or a repository's files. Each is downloaded only when asked for.

    Sent to another machine, it keeps its listing, its commit and its hashes, so no task there repeats that work.
    """

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.revision: str | None = None
        self.is_partial = False
        """Whether `files` are only those of a repository that were downloaded before."""
        self._hub, self._folder = parse_hub_id(spec), Path(spec).expanduser()
        self._listed: dict[str, hub.RepoFile] = {}
        self._hashed: dict[str, _Hashed] = {}
        self._downloaded: dict[str, Path] = {}
        if self._hub:
            try:
                self.files = self._list_hub(self._hub)
                return
            except HubUnreachableError:
                if not self._use_cache(self._hub):
                    raise
        if not self._folder.is_dir():
            raise NotAtHandError(f"{spec} is not a folder.")
        # One pattern a depth, because ** does not follow a link to a layer's folder.
        found = (path for depth in range(1, 6) for path in self._folder.glob("/".join("*" * depth)))
        names = (path.relative_to(self._folder).as_posix() for path in found if path.is_file())
        self.files = sorted(name for name in names if "/." not in f"/{name}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_downloaded": {}, "_hub": self._hub and self._hub._replace(revision=self.revision)}

    def _list_hub(self, hub_id: HubId) -> list[str]:
        repo, prefix = hub_id.repo, f"{hub_id.folder}/".lstrip("/")
        self.revision = ask_hub(repo, lambda: hub.model_info(repo, revision=hub_id.revision).sha)
        tree = ask_hub(repo, lambda: list(hub.list_repo_tree(repo, recursive=True, revision=hub_id.revision)))
        files = (file for file in tree if isinstance(file, hub.RepoFile) and file.path.startswith(prefix))
        self._listed = {file.path.removeprefix(prefix): file for file in files}
        return sorted(self._listed)

    def _use_cache(self, hub_id: HubId) -> bool:
        with suppress(errors.CacheNotFound):
            repos = (r for r in hub.scan_cache_dir().repos if (r.repo_id, r.repo_type) == (hub_id.repo, "model"))
            for copy in (copy for repo in repos for copy in repo.revisions):
                if (hub_id.revision or "main") in {copy.commit_hash, *copy.refs}:
                    say(f"The hub cannot be reached. Using the downloaded copy of {hub_id.repo}.")
                    self._hub, self._folder = None, copy.snapshot_path / hub_id.folder
                    self.revision, self.is_partial = copy.commit_hash, True
                    return True
        return False

    def fetch(self, name: str) -> Path:
        if name not in self.files:
            raise ConnectomeError(f"{self.spec} has no file {name}.")
        if not self._hub:
            return self._unchanged(name)
        if name not in self._downloaded:
            # The first download goes by the branch's name, which lets the cache answer to that name offline.
            repo, path, revision = self._hub.repo, self._listed[name].path, self._hub.revision
            revision = self.revision if self._downloaded else revision
            self._downloaded[name] = Path(ask_hub(repo, lambda: hub.hf_hub_download(repo, path, revision=revision)))
        return self._downloaded[name]

    def _unchanged(self, name: str) -> Path:
        path = self._folder / name
        if not path.is_file():
            raise ConnectomeError(f"{path} is not on this machine. Every node needs {self.spec} at the same path.")
        if (known := self._hashed.get(name)) and known.stamp != _stamp(path):
            if file_hash(path) != known.sha256:
                raise ConnectomeError(f"{path} is not the file that the run began with: the files differ.")
            self._hashed[name] = known._replace(stamp=_stamp(path))
        return path

    def sha256(self, name: str) -> str:
        """The hub lists it for a large file, so only a small one is downloaded for this."""
        if name in self._listed and (large := self._listed[name].lfs) and re.fullmatch("[0-9a-f]{64}", large.sha256):
            return large.sha256
        if name not in self._hashed:
            stamp = _stamp(path := self.fetch(name))
            self._hashed[name] = _Hashed(file_hash(path), stamp)
        return self._hashed[name].sha256

    def bytes_to_download(self, name: str) -> int:
        if not self._hub:
            return 0
        cached = hub.try_to_load_from_cache(self._hub.repo, self._listed[name].path, revision=self.revision)
        return 0 if isinstance(cached, str) else self._listed[name].size

    def tensor_shapes(self, name: str) -> dict[str, list[int]]:
        """From a safetensors file's header alone. Empty for any other file, and a damaged one is left to its loader."""
        if PurePosixPath(name).suffix == ".safetensors":
            with suppress(SafetensorError, errors.SafetensorsParsingError):
                if self._hub and self.bytes_to_download(name):
                    repo, path = self._hub.repo, self._listed[name].path
                    header = ask_hub(
                        repo, lambda: hub.parse_safetensors_file_metadata(repo, path, revision=self.revision)
                    )
                    return {key: tensor.shape for key, tensor in header.tensors.items()}
                with safe_open(self.fetch(name), "numpy") as file:
                    return {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
        return {}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
