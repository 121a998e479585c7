"""What can change while a run's graph stays the same. The Run node records a hash of each."""

from llm_connectome.graphdb.connection import Database, Row
from llm_connectome.graphdb.effects import effects_hash, load_effects
from llm_connectome.graphdb.notes import load_notes, notes_hash
from llm_connectome.graphdb.results import load_results, results_hash
from llm_connectome.store.run import RunFolder

_ADDITIONS = {
    "results_hash": (results_hash, load_results),
    "effects_hash": (effects_hash, load_effects),
    "notes_hash": (notes_hash, load_notes),
}


def outdated_additions(run: RunFolder, node: Row) -> dict[str, str | None]:
    """The hashes that the Run node should have, and has not."""
    wanted = {name: hash_of(run) for name, (hash_of, _) in _ADDITIONS.items()}
    return {name: value for name, value in wanted.items() if node.get(name) != value}


def load_additions(database: Database, run: RunFolder, node: Row) -> bool:
    """Make the database hold exactly the folder's. Returns False where it did already."""
    mark, outdated = "MATCH (r:Run {name: $run}) SET r += $hash", outdated_additions(run, node)
    for name, value in outdated.items():
        database.write(mark, run=run.name, hash={name: "changing"})
        _ADDITIONS[name][1](database, run)
        database.write(mark, run=run.name, hash={name: value})
    return bool(outdated)
