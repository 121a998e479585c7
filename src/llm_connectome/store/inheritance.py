"""Results when a run is replaced, or meets another copy of itself.

They can take hours to compute, so those that a run cannot keep are set aside under $CONNECTOME_HOME/results, with
a manifest that says what they were of. A later form of the run that they are true of takes them back.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.store.files import stamped
from llm_connectome.store.paths import RESULTS, ResultKey
from llm_connectome.store.results import held_results, is_true_of, remove_results, study_of
from llm_connectome.store.run import RunFolder

_NEVER = datetime.min.replace(tzinfo=UTC)


def _whole_results(run: RunFolder) -> list[str]:
    return [path for path in sorted(run.files) if ResultKey.at(path) and run.is_whole(path)]


def _by_study(paths: Iterable[str]) -> dict[object, list[str]]:
    studies: dict[object, list[str]] = {}
    for path in paths:
        studies.setdefault(study_of(path), []).append(path)
    return studies


def _written(run: RunFolder, paths: list[str]) -> datetime:
    return max(run.files[path].written or _NEVER for path in paths)


def set_results_aside(run: RunFolder, paths: list[str], home: Path) -> None:
    if paths:
        aside = RunFolder(home / RESULTS / stamped(run.name), run.manifest.model_copy(update={"files": {}}))
        aside.take(paths, run)
        aside.save()
        say(f"{len(paths):,} results of run {run.name} no longer apply. They are set aside in {aside.path}")


def set_stale_results_aside(run: RunFolder, home: Path) -> None:
    """Those that were computed from files which have changed since."""
    stale = [path for path in _whole_results(run) if not is_true_of(run, run.files[path])]
    set_results_aside(run, stale, home)
    remove_results(run, stale)


def inherit_results(run: RunFolder, donor: RunFolder, home: Path, donor_wins_ties: bool) -> list[str]:
    """Take those of the donor's results that are true of the run. Of two for the same study, the newer stays.

    Returns the donor's results that the run does not have in the end.
    """
    own, left, displaced, taken = _by_study(held_results(run)), [], [], []
    for study, paths in _by_study(_whole_results(donor)).items():
        rivals = own.get(study, [])
        if {p: run.files[p].sha256 for p in rivals} == {p: donor.files[p].sha256 for p in paths}:
            continue
        newer = not rivals or (_written(donor, paths), donor_wins_ties) > (_written(run, rivals), False)
        if newer and all(is_true_of(run, donor.files[path]) for path in paths):
            displaced += rivals
            taken += paths
        else:
            left += paths
    set_results_aside(run, displaced, home)
    remove_results(run, displaced)
    run.take(taken, donor)
    run.save()
    return left


def take_back_results(run: RunFolder, home: Path) -> None:
    """Those that an earlier form of the run set aside, for the studies that it lacks."""
    held = set(map(study_of, held_results(run)))
    for folder in sorted((home / RESULTS).glob(f"{run.name}-*"), reverse=True):
        with suppress(ConnectomeError):
            aside = RunFolder.open(folder)
            for study, paths in _by_study(aside.files if aside.manifest.id == run.manifest.id else []).items():
                if study not in held and all(is_true_of(run, aside.files[p]) for p in paths) and run.take(paths, aside):
                    held.add(study)
    run.save()
