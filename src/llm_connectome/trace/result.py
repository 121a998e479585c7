"""`Trace`: the tables of one text's attribution graph, and the ways to show them."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llm_connectome.console import printable
from llm_connectome.store.files import atomic
from llm_connectome.store.run import RunFolder
from llm_connectome.trace.attribution import Attribution
from llm_connectome.trace.connectome import described, in_connectome
from llm_connectome.trace.groups import group_edge_table, group_table, route_table
from llm_connectome.trace.influence import edge_table, influence, pruned_edges
from llm_connectome.trace.intervention import Intervention
from llm_connectome.trace.limits import check_output
from llm_connectome.trace.prompt import Prompt
from llm_connectome.trace.viewer_file import viewer_graph


class Trace:
    """Why the model predicts what it does after one text. docs/trace.md defines its tables.

    `predictions` has the likeliest next tokens. `nodes` and `edges` are the whole graph, `pruned_edges` those that
    matter most, and `groups`, `group_edges` and `routes` the same by supernode. A notebook shows it as a picture.
    """

    def __init__(
        self,
        run: RunFolder,
        prompt: Prompt,
        predictions: pd.DataFrame,
        found: Attribution,
        intervene: Callable[..., Intervention],
    ) -> None:
        self._run, self._prompt, self._blocks = run, prompt, found.blocks
        self.text, self.tokens, self.predictions = prompt.text, prompt.tokens, predictions.reset_index(drop=True)
        self.intervene = intervene
        """`Run.intervene` on this text."""
        nodes = described(run, found.nodes, prompt.tokens, predictions)
        nodes["influence"] = influence(found.blocks, nodes["probability"].dropna().to_numpy())
        self._pruned = self._marked(nodes, pruned_edges(found.blocks, nodes))
        is_end = nodes.index.isin(np.union1d(self._pruned["source"], self._pruned["target"]))
        self.nodes = nodes.assign(kept=is_end | nodes["kind"].isin(["embedding", "logit"]))
        self._nodes = self.nodes.copy()  # The tables that come later must not depend on what a user does to `nodes`.

    def _marked(self, nodes: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
        return edges.assign(in_connectome=in_connectome(self._run, nodes, edges))

    def _named(self, edges: pd.DataFrame) -> pd.DataFrame:
        return edges.assign(
            **{end: pd.Categorical.from_codes(edges[end], self._nodes["id"]) for end in ("source", "target")}
        )

    @cached_property
    def edges(self) -> pd.DataFrame:
        return self._named(self._marked(self._nodes, edge_table(self._blocks)))

    @cached_property
    def pruned_edges(self) -> pd.DataFrame:
        return self._named(self._pruned)

    @cached_property
    def groups(self) -> pd.DataFrame:
        return group_table(self._nodes)

    @cached_property
    def group_edges(self) -> pd.DataFrame:
        return group_edge_table(self._nodes, self._pruned)

    @cached_property
    def routes(self) -> pd.DataFrame:
        """To the target, or else to the likeliest token."""
        return route_table(self.groups, self.group_edges, self._nodes["id"][self._blocks[-1].first])

    @property
    def error_share(self) -> float:
        """Of the influence on the logits, the share that starts at errors, and not at the tokens."""
        sums = self._nodes.groupby("kind")["influence"].sum()
        return float(sums["error"] / (sums["error"] + sums["embedding"]))

    @property
    def routine_share(self) -> float | None:
        """Of the influence on the pruned edges between features, the share on those that the connectome has."""
        is_feature = (self._nodes["kind"] == "feature").to_numpy()
        edges = self._pruned[is_feature[self._pruned["source"]] & is_feature[self._pruned["target"]]]
        return (
            float(edges["influence"][edges["in_connectome"]].sum() / edges["influence"].sum()) if len(edges) else None
        )

    def shown(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The rows of `groups` and `group_edges` that its picture has."""
        from llm_connectome.trace.drawing import shown_part

        return shown_part(self.groups, self.group_edges, self.routes)

    def _picture(self, format_: str) -> bytes:
        from llm_connectome.report.charts import picture
        from llm_connectome.trace.drawing import TraceDrawing

        return picture([TraceDrawing(*self.shown())], format_)

    def save(self, path: str | Path) -> None:
        """As .json for circuit-tracer's and Neuronpedia's viewers, or its picture as .svg, .png or .pdf."""
        if (format_ := check_output(path := Path(path).expanduser())) == "json":
            graph = viewer_graph(
                self._prompt, self._run.manifest.settings.model, self._nodes, self._pruned, self.shown()[0]
            )
            content = json.dumps(graph, allow_nan=False).encode()
        else:
            content = self._picture(format_)
        with atomic(path) as file:
            file.write_bytes(content)

    def _repr_png_(self) -> bytes:
        return self._picture("png")

    def __repr__(self) -> str:
        groups, lines = (
            self.groups.set_index("id"),
            ["".join(f"[{token}]" for token in self.tokens[1:]), "", "The next token:"],
        )
        lines += [f"  {row.probability:6.3f}  “{row.token}”" for row in self.predictions.head(5).itertuples()]
        target = self._nodes.loc[self._blocks[-1].first]
        lines += [
            "",
            f"Routes to “{target['label']}” (p = {target['probability']:.3g}), by what they add to its logit:",
        ]
        for route in self.routes.itertuples():
            steps = [_in_words(id_, groups.loc[id_]) for id_ in route.groups[:-1]]
            arrows = ("⇢" if routine < 0.5 else "→" for routine in route.routine)
            words = "".join(f"{step} {arrow} " for step, arrow in zip(steps, arrows, strict=True))
            lines.append(f"  {route.weight:+6.2f}  {words}“{target['label']}”")
        lines += ["  No group of features adds much to it."] * (not len(self.routes))
        counts = self._nodes["kind"].value_counts()
        lines += [
            "",
            "s3/2@5 is the features of supernode 2 of layer 3 that fire on token 5, named after the most influential.",
            "⇢ is an edge between features that is particular to this text: the connectome lacks most of it.",
            f"Features fire {counts.get('feature', 0):,} times. "
            f"{self.error_share:.0%} of the influence comes from what the dictionaries miss.",
        ]
        return "\n".join(map(printable, lines))


def _in_words(id_: str, group: Any) -> str:
    return f"“{group['label']}”@{group['position']}" if group["kind"] == "embedding" else f"{id_} [{group['label']}]"
