"""The methods written the slow, obvious way, on dense float64 arrays."""

from itertools import combinations

import numpy as np
import pandas as pd


def kept_features(z):
    return [i for i in range(z.shape[1]) if np.count_nonzero(z[:, i]) >= 10 and np.ptp(z[:, i]) > 0]


def all_pairs(z):
    z = np.asarray(z, np.float64)
    tokens, rows = len(z), []
    for i, j in combinations(kept_features(z), 2):
        a, b = z[:, i], z[:, j]
        n_i, n_j, both = (a != 0).sum(), (b != 0).sum(), ((a != 0) & (b != 0)).sum()
        if both in (0, tokens):
            npmi = 1.0 if both else -1.0
        else:
            npmi = np.log(tokens * both / (n_i * n_j)) / -np.log(both / tokens)
        cosine = a @ b / np.sqrt((a @ a) * (b @ b))
        rows.append((i, j, np.corrcoef(a, b)[0, 1], both / (n_i + n_j - both), cosine, npmi, both))
    return pd.DataFrame(rows, columns=["source", "target", "pearson", "jaccard", "cosine", "npmi", "count"])


def coactivation(z, density=None, measure="pearson", threshold=None, count=None):
    pairs = all_pairs(z)
    score = (pairs[measure].abs() if measure == "pearson" else pairs[measure]).astype(float).round(12)
    ranked = pairs.iloc[np.argsort(-score.to_numpy(), kind="stable")]
    if count is None:
        count = round(density * len(pairs)) if threshold is None else (score >= round(threshold, 12)).sum()
    return ranked.head(count).reset_index(drop=True)


def random_activations(seed, tokens=120, width=14, whole_numbers=False):
    """With the awkward features: dead, rare, constant, always on, a duplicate, and a negative one."""
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 3, (tokens, width)) if whole_numbers else rng.exponential(size=(tokens, width))
    z = values * (rng.random((tokens, width)) < rng.uniform(0.05, 0.6, width))
    z[:, 0], z[9:, 1], z[:, 2], z[:, 3], z[:, 4], z[:, 6] = 0, 0, 0.1, values[:, 3], z[:, 5], -z[:, 6]
    return z[:, rng.permutation(width)].astype(np.float32)


def drives(z, writes, reads, scale):
    """Every DRIVES edge of dense activations by layer. `scale[l, k]` is by token."""
    kept = {n: ((own != 0).sum(0) >= 10) & (own.std(0) > 0) for n, own in z.items()}
    parts = []
    for (l, k), s in scale.items():  # noqa: E741
        fires = z[k] != 0
        supplied, count = (writes[l] @ reads[k].T) * ((z[l] * s[:, None]).T @ fires), (z[l] != 0).T.astype(int) @ fires
        i, j = np.nonzero((count >= 5) & kept[l][:, None] & kept[k] & (supplied != 0))
        values = {"share": supplied[i, j] / z[k].sum(0)[j], "attribution": supplied[i, j] / len(s)}
        values["pearson"] = [np.corrcoef(z[l][:, a], z[k][:, b])[0, 1] for a, b in zip(i, j, strict=True)]
        parts.append(
            pd.DataFrame({"layer": l, "source": i, "target_layer": k, "target": j, **values, "count": count[i, j]})
        )
    edges = (
        pd.concat(parts, ignore_index=True)
        .sort_values(ENDS)
        .sort_values("share", key=lambda x: -x.abs(), kind="stable")
    )
    keep = (edges.groupby(ENDS[2:]).cumcount() < 16) | (edges.groupby(ENDS[:2]).cumcount() < 8)
    return edges[keep].sort_values(ENDS, ignore_index=True)


ENDS = ["layer", "source", "target_layer", "target"]
