"""Exploration: a few slots go to random candidates, so that training learns of items and positions it would never see.

It is the epsilon-greedy rule, applied to each slot in turn.
"""

import numpy as np

from shortlist.arrays import Array
from shortlist.kernels import kernel

APPEAL_OFFSET = 10  # a candidate is drawn with a weight of 1 / (this + its rank by score)


def explore(places: Array, scores: Array, share: float, seed: list[int]) -> tuple[Array, Array]:
    """A list of the same length as `places`, and the chance that each of its items had, given those above it.

    Args:
        places: The list that the rules have made, as places among the candidates.
        scores: Of all the candidates.
        share: The chance that a slot is drawn at random.
        seed: With the same one, a longer list begins like a shorter one.
    """
    appeal = np.empty(len(scores))
    appeal[np.argsort(-scores, kind="stable")] = 1 / (APPEAL_OFFSET + np.arange(len(scores)))
    return _explore(places, appeal, share, np.random.default_rng(seed).random((len(places), 2)))


@kernel
def _explore(places: Array, appeal: Array, share: float, lots: Array) -> tuple[Array, Array]:
    chosen, chances, best = np.empty_like(places), np.empty(len(places)), 0
    for slot in range(len(places)):
        while not appeal[places[best]]:
            best += 1
        choice, total = places[best], appeal.sum()
        if lots[slot, 0] < share:
            sums = np.cumsum(appeal)
            choice = np.searchsorted(sums, lots[slot, 1] * sums[-1], side="right")
        chosen[slot], chances[slot] = choice, share * appeal[choice] / total + (1 - share) * (choice == places[best])
        appeal[choice] = 0
    return chosen, chances
