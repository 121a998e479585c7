"""Control lesions: other features that fire as often and as strongly."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.activations import Array

NEAREST = 8


def matched_sets(features: pd.DataFrame, lesioned: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """`count` sets with one stand-in for each lesioned feature, in its order.

    `features` has `frequency` and `size` by feature index. A stand-in is drawn from the 8 features nearest in
    the logarithms of both that are neither lesioned nor in the set already.
    """
    points = np.log(features[["frequency", "size"]].clip(lower=1e-30))
    pool = points.drop(index=lesioned)
    if len(pool) < len(lesioned):
        raise ConnectomeError("A lesion of more than half of a layer's features leaves too few for its controls.")
    tree, wanted, sets = KDTree(pool), points.loc[lesioned].to_numpy(), []
    for _ in range(count):
        chosen, free = np.zeros(len(lesioned), np.int64), np.ones(len(pool), bool)
        for place in rng.permutation(len(lesioned)):
            reach, near = NEAREST, np.empty(0, int)
            while len(near) < NEAREST and reach < 4 * len(pool) + NEAREST:
                near = np.atleast_1d(tree.query(wanted[place], min(reach, len(pool)))[1])
                near, reach = near[free[near]], 4 * reach
            chosen[place] = rng.choice(near[:NEAREST])
            free[chosen[place]] = False
        sets.append(pool.index.to_numpy()[chosen])
    return sets
