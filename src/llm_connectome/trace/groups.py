"""A trace's pruned graph by groups, and the routes through it. A group is one supernode's features at one position."""

import numpy as np
import pandas as pd

ROUTES = 5
_FEATURE_STEP = 0.2
"""A route steps back to a group of features where that adds this much of what the strongest token does."""


def group_table(nodes: pd.DataFrame) -> pd.DataFrame:
    """Of the kept nodes, the most influential first. A group is labelled as its most influential member is."""
    by_group = (
        nodes[nodes["kept"]].sort_values("influence", ascending=False, kind="stable").groupby("group", sort=False)
    )
    table = by_group[["kind", "layer", "supernode", "position", "label"]].first()
    table = table.assign(influence=by_group["influence"].sum(), members=by_group["id"].agg(list))
    return table.sort_values("influence", ascending=False, kind="stable").rename_axis("id").reset_index()


def group_edge_table(nodes: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """`routine` is the share of an edge's |weight| that the connectome has. Only edges between features have one."""
    group, names = pd.factorize(nodes["group"])
    is_feature, size = (nodes["kind"] == "feature").to_numpy(), edges["weight"].abs()
    columns = {end: group[edges[end]] for end in ("source", "target")} | {"known": size * edges["in_connectome"]}
    columns["size"] = size * (is_feature[edges["source"]] & is_feature[edges["target"]])
    table = edges[["weight", "influence"]].assign(**columns).groupby(["source", "target"], as_index=False).sum()
    table = table.assign(source=names[table["source"]], target=names[table["target"]])
    table["routine"] = table.pop("known") / table.pop("size").replace(0, np.nan)
    return table.sort_values("influence", ascending=False, kind="stable", ignore_index=True)


def route_table(groups: pd.DataFrame, edges: pd.DataFrame, logit: str) -> pd.DataFrame:
    """From each of the groups of features that add most to a logit, back through whatever adds most to it, to a token.

    `weight` is what the route's last group adds to the logit, and `routine` is that of each of its edges.
    """
    kinds = groups.set_index("id")["kind"]
    exciting = edges[edges["weight"] > 0].sort_values("weight", ascending=False, kind="stable")
    exciting = exciting.assign(kind=kinds[exciting["source"]].to_numpy())
    into, rows = {target: own for target, own in exciting.groupby("target")}, []  # noqa: C416
    last_steps = into.get(logit, exciting[:0]).query("kind == 'feature'").head(ROUTES)
    for last in last_steps.itertuples():
        steps = [last]
        while steps[-1].kind == "feature" and steps[-1].source in into:
            best = {own.kind: own for own in into[steps[-1].source].drop_duplicates("kind").itertuples()}
            feature, token = best.get("feature"), best.get("embedding")
            if not (
                step := feature if feature and not (token and feature.weight < _FEATURE_STEP * token.weight) else token
            ):
                break
            steps.append(step)
        steps.reverse()
        rows.append((last.weight, [*(step.source for step in steps), logit], [step.routine for step in steps]))
    return pd.DataFrame(rows, columns=["weight", "groups", "routine"])
