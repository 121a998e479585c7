"""A comparison, as `Run.compare` gives it."""

import json
from typing import Any

import pandas as pd

from llm_connectome.schema.comparison import Side
from llm_connectome.store.comparisons import StoredComparison
from llm_connectome.store.run import RunFolder


def _labelled(table: pd.DataFrame, kind: str, run: RunFolder, other: RunFolder) -> pd.DataFrame:
    """A feature that its run did not keep has no label."""
    for prefix, own in ("", run), ("other_", other):
        parts = {n: own.table(n, kind, ["index", "label"]).to_pandas() for n in own.manifest.layers}
        table = table.merge(pd.concat(parts, names=["layer"]).reset_index("layer").add_prefix(prefix), how="left")
    return table


class Comparison:
    """What a run shares with another. `other_` marks the other run's side.

    `summary` has a row a layer. `features` has the pairs of features, and `unmatched` the run's features that got no
    partner. `supernodes` has what becomes of each supernode, and then those that only the other run has.
    """

    def __init__(self, stored: StoredComparison, run: RunFolder, other: RunFolder) -> None:
        self.run, self.other, self.basis = run.name, other.name, stored.basis
        self.same_text = run.manifest.inputs.corpus.sha256 == other.manifest.inputs.corpus.sha256
        own, origin = stored.own, {"run": run.name}
        features = _labelled(own.features, "features", run, other).assign(**origin, kind="feature")
        paired = features["other_index"].notna()
        self.summary = own.summary
        self.features = features[paired].astype({"other_index": int}).reset_index(drop=True)
        self.unmatched = features[~paired][["layer", "index", "count", "status", "label", "run", "kind"]]
        groups = pd.concat([own.supernodes.astype({"index": "Int64"}), *_appearing(stored.theirs)], ignore_index=True)
        self.supernodes = _labelled(groups, "supernodes", run, other).assign(**origin, kind="supernode")

    def changed(self, limit: int | None = 20) -> pd.DataFrame:
        """The features whose rate of firing differs most between the two texts. `change` is log₂ of the ratio."""
        changed = self.features[self.features["change"].abs() > 0]
        return changed.sort_values("change", key=abs, ascending=False, kind="stable", ignore_index=True)[:limit]

    def as_json(self) -> dict[str, Any]:
        tables = {name: getattr(self, name) for name in ("summary", "features", "unmatched", "supernodes")}
        rows = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
        return {"run": self.run, "other": self.other, "basis": self.basis, **rows}

    def __repr__(self) -> str:
        shown = self.summary[["layer", "other_layer", "matched", "matched_null", "overlap", "overlap_null"]]
        return f"{self.run} against {self.other}. {self.basis}\n{shown.round(2).to_string(index=False)}"


def _appearing(theirs: Side) -> list[pd.DataFrame]:
    new = theirs.supernodes[theirs.supernodes["fate"] == "vanishes"]
    place = {"layer": new["other_layer"], "other_layer": new["layer"], "other_index": new["index"]}
    return [pd.DataFrame(place).assign(fate="appears")] if len(new) else []
