"""Items that turn up within a few steps of each other, in either order.

It has no published source: it is a variant of `itemcf` in which a pair counts less the further apart it lies.
"""

from typing import ClassVar

import numpy as np

from shortlist.config.model import Options
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import Pairs, basket_weights
from shortlist.recall.route import Arrays, Sequences

BY_GAP = 0.8 ** np.arange(-1, 15).clip(0)


class Cooccurrence(NeighbourRoute):
    name = "cooccurrence"
    description = "What people take within a few steps of the user's latest items"
    why = "Often chosen around the same time as {items}"
    decays = (0, 0.5, 0.8, 0.95)
    measure = "How often the candidate comes within a few steps of"
    defaults: ClassVar[Options] = {"decay": 0.8, "neighbours": 250}

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        pairs = Pairs(log, BY_GAP, BY_GAP, basket_weights(log))
        norms = np.sqrt(pairs.item_events + 1)
        rows = pairs.rows(lambda item, columns, sums: sums / (norms[item] * norms[columns]))
        return cls.pack(rows, log, options)
