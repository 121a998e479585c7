"""All the runs under $CONNECTOME_HOME: finding, locking, replacing and deleting them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError, no_such_run
from llm_connectome.schema.environment import Environment
from llm_connectome.schema.settings import check_run_name
from llm_connectome.store.inheritance import inherit_results, set_results_aside, take_back_results
from llm_connectome.store.locks import run_lock
from llm_connectome.store.notes import inherit_notes, set_notes_aside
from llm_connectome.store.paths import ResultKey
from llm_connectome.store.run import MANIFEST, RunFolder


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Environment().home
        self.runs = self.path / "runs"

    def folder(self, name: str) -> Path:
        return self.runs / check_run_name(name)

    def replacement(self, name: str) -> Path:
        """Where a run's successor is computed while the run itself stays whole."""
        return self.runs / f".{check_run_name(name)}.new"

    def _retired(self, name: str) -> Path:
        return self.runs / f".{check_run_name(name)}.old"

    def names(self) -> list[str]:
        return sorted(path.name for path in self.runs.glob("[!.]*") if path.is_symlink() or (path / MANIFEST).exists())

    def find(self, name: str) -> RunFolder | None:
        if self.folder(name).is_symlink() and not self.folder(name).exists():
            raise ConnectomeError(
                f"Run {name} is a link to {self.folder(name).readlink()}, which is not there. Bring that folder "
                f"back, or remove the link with `connectome drop {name}`."
            )
        if not (self.folder(name) / MANIFEST).exists():
            return None
        run = RunFolder.open(self.folder(name))
        if run.name != name:
            raise ConnectomeError(
                f"The folder {run.path} holds a run named {run.name!r}. Move it out of {self.runs}, and "
                f"bring it in with `connectome load FOLDER --name {name}`."
            )
        return run

    def open(self, name: str) -> RunFolder:
        if run := self.find(name):
            return run
        raise no_such_run(name, self.names())

    def locate(self, name_or_folder: str) -> Path:
        """The folder meant. A copy of a run in the working folder has the run's name, and is what brings news."""
        path = Path(name_or_folder).expanduser()
        is_folder = (path / MANIFEST).exists()
        if name_or_folder not in self.names():
            return path if is_folder or "/" in name_or_folder else self.open(name_or_folder).path
        own = self.open(name_or_folder)
        if is_folder and RunFolder.open(path).manifest.id != own.manifest.id:
            say(f"Taking the run named {own.name}. Write ./{own.name} for the folder of that name here.")
            return own.path
        return path if is_folder else own.path

    def readable_runs(self) -> list[RunFolder]:
        """Every folder that might have work to reuse, unfinished ones included."""
        runs = []
        for manifest in sorted(self.runs.glob(f"*/{MANIFEST}")):
            with suppress(ConnectomeError):
                runs.append(RunFolder.open(manifest.parent))
        return runs

    @contextmanager
    def lock(self, name: str, command: str) -> Iterator[None]:
        """Hold a run against every other command."""
        with run_lock(self.path / "locks", check_run_name(name), command):
            self._finish_swap(name)
            yield

    def swap_in(self, run: RunFolder) -> None:
        """Make a finished replacement the run of its name, with the notes and results that are true of it."""
        place = self.folder(run.name)
        if run.path == place:
            return
        if old := self.find(run.name):
            inherit_notes(run, place, self.path)
            set_results_aside(old, inherit_results(run, old, self.path, donor_wins_ties=False), self.path)
            take_back_results(run, self.path)
        if place.is_symlink():
            say(f"Run {run.name} was a link to {place.readlink()}. That folder stays as it is, and the link goes.")
        if place.exists():
            place.rename(self._retired(run.name))
        run.path = run.path.rename(place)
        self._finish_swap(run.name)

    def _finish_swap(self, name: str) -> None:
        if os.path.lexists(retired := self._retired(name)):
            if not os.path.lexists(self.folder(name)) and self.replacement(name).exists():
                self.replacement(name).rename(self.folder(name))
            retired.unlink() if retired.is_symlink() else shutil.rmtree(retired)

    def delete(self, name: str) -> None:
        if self.replacement(name).exists():
            shutil.rmtree(self.replacement(name))
        if self.folder(name).is_symlink():  # The folder that it points to is not ours.
            self.folder(name).unlink()
        elif self.folder(name).exists():
            set_notes_aside(self.folder(name), self.path, name)
            self.folder(name).rename(self._retired(name))  # So that no half-deleted run is ever seen.
            self._finish_swap(name)

    def import_run(self, source: RunFolder, name: str, replace: bool) -> RunFolder:
        """Copy a finished run into this home, under the lock of `name`. The source stays as it is."""
        source.require_computed()
        for path in source.graph_paths():
            source.reading(path)
        existing = self.find(name)
        if existing and not replace:
            if not _same_run(existing, source):
                raise ConnectomeError(
                    f"A different run named {name} is here already. Pass --name to keep both, or --replace."
                )
            _take_all(existing, source, [p for p in source.files if not (ResultKey.at(p) or existing.is_whole(p))])
            if older := inherit_results(existing, source, self.path, donor_wins_ties=True):
                say(f"Run {name} has newer results than {len(older):,} of the copy's, and keeps its own.")
            inherit_notes(existing, source.path, self.path)
            return existing
        manifest = source.manifest.model_copy(update={"name": name, "files": {}}, deep=True)
        if existing or name != source.name:
            manifest.id = existing.manifest.id if existing else uuid4().hex
        shutil.rmtree(self.replacement(name), ignore_errors=True)
        run = RunFolder(self.replacement(name), manifest)
        _take_all(run, source, list(source.files))
        inherit_notes(run, source.path, self.path)
        self.swap_in(run)
        return run


def _same_run(run: RunFolder, copy: RunFolder) -> bool:
    """One of the two may have gained a network since they parted."""
    shared = set(run.graph_paths()) & set(copy.graph_paths())
    return (
        (run.manifest.status, run.manifest.settings) == ("computed", copy.manifest.settings)
        and not run.manifest.inputs.changed_from(copy.manifest.inputs)
        and all(run.manifest.fact(path) == copy.manifest.fact(path) for path in shared)
    )


def _take_all(run: RunFolder, source: RunFolder, paths: list[str]) -> None:
    """Take those of the files that are whole: a folder may have travelled without its activations."""
    with progress("Copying the run", len(paths)) as advance:
        for path in paths:
            run.take([path], source)
            advance(1)
    run.save()
