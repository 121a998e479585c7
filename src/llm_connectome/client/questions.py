"""The client's questions about runs, features and supernodes, and their metrics.

Each returns a DataFrame in a stable order, and pages by itself. `limit=None` means every row.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from llm_connectome.client.base import BaseClient, Call
from llm_connectome.schema.comparison import SUMMARY
from llm_connectome.schema.features import Features, Origin, Scope, feature_indices
from llm_connectome.schema.networks import Label
from llm_connectome.schema.scoreboard import COLUMNS, scoreboard_table
from llm_connectome.schema.settings import checked_layers


def same(names: str, under: str = "") -> dict[str, str]:
    """Columns that are named after their fields."""
    return {name: under + name for name in names.split()}


def node(kind: str, run: str, layer: int, index: int) -> Call:
    return kind, {"run": run, "layer": layer, "index": index}


_COLUMNS: dict[Label, dict[str, str]] = {
    "Feature": same("layer index label count frequency degree hub community participation top_tokens notes")
    | {"supernode": "supernode.index"}
    | same("label_coverage promotes suppresses max_activation histogram"),
    "Supernode": same("layer index label size top_tokens promotes suppresses"),
}


class Questions(BaseClient):
    def runs(self) -> pd.DataFrame:
        """The runs that are completely loaded.

        db.runs() gives, in part:

                    name                  model  tokens  depth
            0       demo  EleutherAI/pythia-70m  100000      6
            1  demo-code  EleutherAI/pythia-70m  100000      6
        """
        return self._list(
            [("runs", {})], same("name model transcoders corpus tokens depth density measure dictionary kind")
        )

    def layers(self, run: str) -> pd.DataFrame:
        """A run's layers, with how far each can be trusted: L0, FVU and reliability.

        db.layers("demo") gives, in part:

               layer  features  supernodes    fvu  reliability
            0      0      2010         122  0.037        0.884
            1      1      2014         100  0.263        0.879
        """
        columns = {"layer": "index"} | same("width features edges supernodes l0 fvu reliability concentration_80")
        more = same("concentration_80_null fvu_typical fvu_without_features")
        return self._list([("run", {"name": run}), ("layers", {})], columns | more)

    def search(
        self, run: str, text: str, layer: int | None = None, *, supernodes: bool = False, limit: int | None = 50
    ) -> pd.DataFrame:
        """Features, or supernodes, by falling `score`, each with the `reason` that it was found.

        It looks at what they fire on and promote, at phrases in their examples, at notes, and for ids such as 2/25.
        Case and a plural s do not matter. In a word, ? stands for a character and a last * for any ending:
        db.search("demo", "19?? year") finds features about years.

        db.search("demo", "exception") gives, in part:

               layer  index          label  score
            0      2    229      exception  0.888
            1      1    231  exception · -  0.736
        """
        field = "searchSupernodes" if supernodes else "searchFeatures"
        call = field, {"run": run, "text": text, "layer": layer}
        return self._nodes([call], "Supernode" if supernodes else "Feature", limit, "score reason")

    def _nodes(self, calls: list[Call], label: Label, limit: int | None = None, more: str = "") -> pd.DataFrame:
        found = self._pages(calls, _COLUMNS[label] | same(more), limit)
        found = found.astype({"supernode": "Int64"}) if label == "Feature" else found
        return self._marked(found, calls[0][1]["run"], label)

    def hubs(self, run: str, layer: int | None = None) -> pd.DataFrame:
        """By layer, then by falling degree.

        db.hubs("demo", 3) gives, in part:

               layer  index                          label  degree
            0      3   1515      to · in · of · for · from      63
            1      3    584  the · This · of · that · Each      59
        """
        return self._nodes([("hubs", {"run": run, "layer": layer})], "Feature")

    def feature(self, run: str, layer: int, index: int) -> pd.Series:
        """One feature's properties.

        db.feature("demo", 3, 1661) gives, in part:

            label        exception
            count              432
            degree               5
            supernode           41
        """
        found = self._list([node("feature", run, layer, index)], _COLUMNS["Feature"])
        return self._marked(found, run, "Feature").iloc[0]

    def examples(self, run: str, layer: int, index: int) -> pd.DataFrame:
        """Where a feature fires most strongly, and then in each `quarter` of its range.

        `tokens` and `activations` give the same text token by token, where the run's folder is at hand.

        db.examples("demo", 3, 1661) gives, in part:

                    token                                   after  activation
            0   exception   is raised.\\nThis works identically to        6.42
            1   exception           will be raised if it is not a        6.38
        """
        columns = same("before token after activation held_out quarter tokens activations position")
        found = self._list([node("feature", run, layer, index), ("examples", {"first": 100})], columns)
        return found.astype({"quarter": "Int64", "position": "Int64"})

    def supernodes(self, run: str, layer: int | None = None) -> pd.DataFrame:
        """By layer, then by falling size.

        db.supernodes("demo", 3) gives, in part:

               layer  index                                            label  size
            0      3      0                              the · a · This · an   149
            1      3      1  class · list · value · object · method · number   147
        """
        return self._nodes([("supernodes", {"run": run, "layer": layer})], "Supernode")

    def members(self, run: str, layer: int, supernode: int) -> pd.DataFrame:
        """A supernode's features, by falling degree.

        db.members("demo", 3, 0) gives, in part:

               layer  index                          label  degree
            0      3    584  the · This · of · that · Each      59
            1      3    988                   the (→ name)      48
        """
        return self._nodes([node("supernode", run, layer, supernode), ("members", {})], "Feature")

    def lesions(self, run: str) -> pd.DataFrame:
        """All that `connectome lesion` measured, with 95% intervals as low and high, and the mean of any null.

        db.lesions("demo") gives, in part:

               study  layer                   name  value
            0  edges      3       drives_confirmed  0.844
            1  edges      3  drives_confirmed_at_1  0.978
        """
        rows = self._ask([("lesions", {"run": run})], "study layer name value low high reason nulls { mean }")
        rows = [row | {"null": row["nulls"][0]["mean"] if row["nulls"] else None} for row in rows]
        numbers = ["value", "low", "high", "null"]
        return pd.DataFrame(rows, columns=["study", "layer", "name", *numbers, "reason"]).astype(
            dict.fromkeys(numbers, float)
        )

    def scoreboard(self, run: str) -> pd.DataFrame:
        """How well lesions confirm each network. A missing `layer` or `distance` stands for all.

        db.scoreboard("demo") gives, in part:

              network  edges  confirmed  top10
            0   FEEDS     65      0.615    0.0
            1  DRIVES     77      0.844    0.1
        """
        return scoreboard_table(self._list([("scoreboard", {"run": run})], same(" ".join(COLUMNS))).to_dict("records"))

    def comparison(self, run: str, other: str) -> pd.DataFrame:
        """What each layer shares with another run, once `connectome compare` has matched them.

        db.comparison("demo", "demo-reseeded") gives, in part:

               layer  matched  matched_by_token  overlap
            0      0    0.466             0.466    0.306
            1      1    0.435             0.295    0.373
        """
        calls: list[Call] = [("comparison", {"run": run, "other": other}), ("layers", {})]
        return self._list(calls, same(" ".join(column.name for column in SUMMARY))).astype(
            {c.name: c.type for c in SUMMARY}
        )

    def matches(self, run: str, other: str, layer: int | None = None, *, supernodes: bool = False) -> pd.DataFrame:
        """Each feature or supernode with its match in another run. Features come by falling |change|.

        db.matches("demo", "demo-code") gives, in part:

               layer  index                            label  change          status
            0      4   1544                 . (after raised)  -6.366  too rare there
            1      3     12  will · al · would · width · vas   6.060          shared
        """
        calls: list[Call] = [("comparison", {"run": run, "other": other})]
        layers = self.comparison(run, other)["layer"] if layer is None else [layer]
        field = "supernodes" if supernodes else "features"
        parts = [self._ask([*calls, (field, {"layer": own})], "columns")["columns"] for own in layers]
        found = pd.DataFrame({name: [value for part in parts for value in part[name]] for name in parts[0]})
        if not supernodes:
            found = found.astype({"other_count": "Int64", "change": float, "score": float})
            found = found.sort_values("change", key=abs, ascending=False, kind="stable", ignore_index=True)
        return self._marked(found.astype({"other_index": "Int64"}), run, "Supernode" if supernodes else "Feature")

    def metric(self, runs: str | Iterable[str], name: str, network: str = "coactivation") -> pd.DataFrame:
        """A metric by layer, in one run or several, with a mean, sd and z column for each kind of null.

        A run that does not have the metric yet gets rows with no `value`, and the `reason`.

        db.metric("demo", "modularity") gives, in part:

               layer  value  configuration_mean
            0      0  0.561               0.225
            1      1  0.621               0.226
        """
        arguments = {
            "runs": list(runs) if np.iterable(runs) and not isinstance(runs, str) else [runs],
            "name": name,
            "of": network,
        }
        rows = self._ask([("metric", arguments)], "run layer depth value reason nulls { kind mean sd z }")
        for row in rows:
            row |= {f"{null['kind']}_{key}": null[key] for null in row.pop("nulls") for key in ("mean", "sd", "z")}
        return pd.DataFrame(rows)

    def curves(self, runs: str | Iterable[str], name: str, network: str = "coactivation") -> pd.DataFrame:
        """A curve by layer, one row a point. `null` names the control, and is missing for the run's own.

        db.curves("demo", "box_counts") gives, in part:

               layer    x      y
            0      0  2.0  506.4
            1      0  3.0  253.2
        """
        arguments = {
            "runs": list(runs) if np.iterable(runs) and not isinstance(runs, str) else [runs],
            "name": name,
            "of": network,
        }
        found = self._list([("curves", arguments)], same("run layer depth null x y reason"))
        return found.explode(["x", "y"], ignore_index=True).astype({"x": float, "y": float})

    def features(self, run: str, layer: int, indices: Features | None = None) -> pd.DataFrame:
        """A layer's kept features, or some of them, by index.

        db.features("demo", 3) gives, in part:

               layer  index                               label  count
            0      3      0  same · True · equal · le · current    385
            1      3      1            a · the · list · an · as   2217
        """
        chosen = feature_indices(indices, self._scope(run), layer)
        table = self._table("featureTable", run=run, layer=layer, features=chosen)
        table.insert(0, "layer", layer)
        table["supernode"] = table["supernode"].astype("Int64").mask(table["supernode"] < 0)
        return self._marked(table, run, "Feature")

    def _dictionary(self, run: str) -> str | None:
        found: str | None = self._ask([("run", {"name": run})], "dictionary")["dictionary"]
        return found

    def _marked(self, table: pd.DataFrame, run: str, label: Label) -> pd.DataFrame:
        """A table of nodes says what it is of, so that no other call takes its numbers for something else."""
        origin = {"run": str(run), "kind": label.lower()}
        table = table.assign(**origin)
        table.attrs = origin | {"dictionary": self._dictionaries[str(run)]}
        return table

    def _scope(self, run: str) -> Scope:
        def shares_features(other: Origin) -> bool:
            own = self._dictionary(run)
            if other.run == str(run) and None in (own, other.dictionary):
                return True
            return own is not None and own == (other.dictionary or self._dictionary(other.run or ""))

        def width(layer: int) -> int:
            widths = {
                row["index"]: row["width"] for row in self._ask([("run", {"name": run}), ("layers", {})], "index width")
            }
            return int(widths[checked_layers(run, list(widths), [layer])[0]])

        return Scope(str(run), shares_features, width, lambda layer: self.features(run, layer)["index"].to_numpy())
