"""A stage of an ingest: tasks that write files of the run, here or on a cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from llm_connectome.console import Advance, progress
from llm_connectome.model.devices import return_freed_memory
from llm_connectome.schema.manifest import StoredFile
from llm_connectome.store.run import RunFolder
from llm_connectome.workers import Workers


class Task(NamedTuple):
    work: Callable[[RunFolder, Advance], None]
    """`advance` gets 1 in all. It may be run twice."""
    size: float = 1


def run_stage(run: RunFolder, workers: Workers, stage: str, description: str, tasks: Sequence[Task]) -> None:
    """Only this process writes the manifest, so the files of a task that dies do not count."""
    return_freed_memory()
    with progress(description, sum(task.size for task in tasks)) as advance:
        results = workers.run_large(
            {number: partial(_written_by, run, task.work) for number, task in enumerate(tasks)},
            lambda number, share: advance(share * tasks[number].size),
        )
        for _ in tasks:
            with run.timed(stage):
                run.files |= next(results)[1]


def _written_by(run: RunFolder, work: Callable[[RunFolder, Advance], None], advance: Advance) -> dict[str, StoredFile]:
    before = dict(run.require_here().files)
    work(run, advance)
    return {path: entry for path, entry in run.files.items() if entry is not before.get(path)}
