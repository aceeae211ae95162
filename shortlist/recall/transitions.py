"""What people went to straight after an item.

It has no published source: it is a first-order Markov chain, summed over the last few steps.
"""

from typing import ClassVar

import numpy as np

from shortlist.config.model import Options
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import Pairs, basket_weights
from shortlist.recall.route import Arrays, Sequences

PRIOR_EVENTS = 10  # keeps one transition out of a rare item from looking certain


class Transitions(NeighbourRoute):
    name = "transitions"
    description = "What people take right after the user's latest items"
    why = "Often chosen right after {items}"
    decays = (0, 0.5, 0.8)
    measure = "How often people went straight to the candidate from"
    defaults: ClassVar[Options] = {"decay": 0.5, "neighbours": 200}

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        pairs = Pairs(log, ahead=np.array([0, 1]), behind=np.zeros(1), weights=basket_weights(log))
        rows = pairs.rows(lambda item, columns, sums: sums / (sums.sum() + PRIOR_EVENTS), with_self=log.repeats)
        return cls.pack(rows, log, options)
