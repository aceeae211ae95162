"""A ridge regression from the decayed history to the next few items.

A variant of the transition model SLIT in Choi and others, "Session-aware Linear Item-Item Models", 2021.
"""

from typing import ClassVar

import numpy as np

from shortlist.config.model import Options
from shortlist.recall.head import head_of, with_tail
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import Pairs, basket_weights
from shortlist.recall.route import Arrays, Sequences

STEPS_BACK = 30
TARGETS = 0.6 ** np.arange(4)  # the next step, and the three after it


class Ridge(NeighbourRoute):
    """Every moment of every history is a training row, but neither X'X nor X'Y needs those rows: both are pair sums."""

    name = "ridge"
    description = "What comes soon after the user's items, by a regression"
    why = "Often chosen soon after {items}"
    decays = (0, 0.5, 0.8, 0.95)
    measure = "How well a regression on what people take next predicts the candidate from"
    defaults: ClassVar[Options] = {"decay": 0.8, "penalty": 1000, "neighbours": 400, "head": 4096}

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        from scipy.linalg import solve

        decay, weights = min(options["decay"], 0.9), basket_weights(log)
        history = decay ** np.arange(STEPS_BACK)
        # Two events share every training row after the later one, each row counting decay ** 2 less than the last.
        steps_left = log.steps[log.offsets[1:] - 1][log.users] - log.steps
        shared_rows = (1 - decay ** (2 * steps_left)) / (1 - decay**2)
        inputs = Pairs(log, history, history, weights, late=shared_rows)
        outputs = Pairs(log, np.r_[0, np.convolve(history, TARGETS)], np.zeros(1), weights)

        head = head_of(log.item_events, options["head"])
        gram = inputs.block(head)
        gram[np.diag_indices_from(gram)] += options["penalty"]
        solved = solve(gram, outputs.block(head), assume_a="pos", overwrite_a=True, check_finite=False)
        diagonal = np.bincount(log.items, weights**2 * shared_rows, log.item_count) + options["penalty"]
        rows = with_tail(head, np.ascontiguousarray(solved), outputs, diagonal, with_self=log.repeats)
        return cls.pack(rows, log, options)
