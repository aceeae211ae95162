"""How much each position of a list is looked at, apart from how good the items are that get it.

This is the position-based model of Craswell and others, "An Experimental Comparison of Click Position-Bias Models",
2008: an impression's click rate is its item's times its position's. An item that has had several positions tells the
two apart.
"""

import numpy as np

from shortlist.arrays import Array, Mask
from shortlist.impressions import POSITION_GROUPS, STEP, position_groups

ROUNDS = 60
PRIOR_OF_ITEM, PRIOR_OF_POSITION = 2, 5  # in positives


def fit_examinations(items: Array, positions: Array, is_taken: Mask) -> list[float]:
    """One for each of `POSITION_GROUPS`, scaled so that the average impression has 1."""
    size, usual = len(POSITION_GROUPS), is_taken.mean()
    cells, cell_of = np.unique(items.astype(np.int64) * size + position_groups(positions), return_inverse=True)
    items, groups = np.unique(cells // size, return_inverse=True)[1], cells % size
    shown, taken = np.bincount(cell_of), np.bincount(cell_of, is_taken)
    examinations, taken_at = np.ones(size), np.bincount(groups, taken, size)
    for _ in range(ROUNDS):
        looked_at = np.bincount(items, shown * examinations[groups])
        rates = (np.bincount(items, taken) + PRIOR_OF_ITEM) / (looked_at + PRIOR_OF_ITEM / usual)
        expected = np.bincount(groups, shown * rates[items], size)
        for group in range(size):  # a position with few impressions is like the one above it
            prior = examinations[group - 1] if group > 1 else examinations[group] if expected[group] else 1
            examinations[group] = (taken_at[group] + PRIOR_OF_POSITION) / (expected[group] + PRIOR_OF_POSITION / prior)
        examinations /= np.average(examinations[groups], weights=shown)
    examinations[0] = examinations[0] if expected[0] else 1
    return list((np.round(examinations / STEP).clip(1) * STEP).tolist())
