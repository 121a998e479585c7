"""The running top k of each row, or of each column, of a matrix that arrives in pieces."""

from typing import NamedTuple

import numpy as np

from llm_connectome.jit import inlined, kernel
from llm_connectome.schema.activations import Array


class BestPartners(NamedTuple):
    """For each node, the partners of highest score so far, best first, with ties to the lower partner."""

    floor: Array
    """By node: the score of its last place. It only rises, and a score of 0 never gets in."""
    score: Array
    partner: Array
    sums: Array
    """nodes × places × any number of values that travel with them."""

    @staticmethod
    def empty(nodes: int, places: int, sums: int) -> BestPartners:
        shape = nodes, places
        return BestPartners(np.zeros(nodes), np.zeros(shape), np.zeros(shape, np.int64), np.zeros((*shape, sums)))

    def found(self) -> tuple[Array, Array, Array]:
        """The node, partner and sums of each pair."""
        filled = np.nonzero(self.score)
        return filled[0], self.partner[filled], self.sums[filled]


@inlined
def offer(best: BestPartners, node: int, partner: int, score: float, sums: Array) -> None:
    scores, partners, last = best.score, best.partner, best.score.shape[1] - 1
    place = last + 1
    while place > 0 and (scores[node, place - 1], -partners[node, place - 1]) < (score, -partner):
        place -= 1
        if place < last:
            scores[node, place + 1], partners[node, place + 1] = scores[node, place], partners[node, place]
            for term in range(len(sums)):
                best.sums[node, place + 1, term] = best.sums[node, place, term]
    if place <= last:
        scores[node, place], partners[node, place] = score, partner
        for term in range(len(sums)):
            best.sums[node, place, term] = sums[term]
        best.floor[node] = scores[node, last]


@kernel
def offer_all(best: BestPartners, nodes: Array, partners: Array, scores: Array, sums: Array) -> None:
    for pair in range(len(nodes)):
        if scores[pair] >= best.floor[nodes[pair]]:
            offer(best, nodes[pair], partners[pair], scores[pair], sums[pair])
