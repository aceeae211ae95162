"""EASE: each item regressed on all the others that the same users have, in closed form.

From Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019.
"""

from typing import ClassVar

import numpy as np

from shortlist.config.model import Options
from shortlist.query import Query, Recent
from shortlist.recall.head import head_of, with_tail
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import shared_users
from shortlist.recall.route import Arrays, Sequences


class Ease(NeighbourRoute):
    name = "ease"
    description = "What goes with the user's items, by a regression on who has what (EASE)"
    why = "Goes with {items}"
    decays: ClassVar[tuple[float, ...]] = (0.5, 0.9, 1)
    measure = "How well a regression on all that people have predicts the candidate from"
    defaults: ClassVar[Options] = {"decay": 0.95, "penalty": 600, "neighbours": 200, "head": 4096}

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        from scipy.linalg import inv

        pairs = shared_users(log, np.ones_like)
        head = head_of(pairs.item_events, options["head"])
        gram = pairs.block(head)
        gram[np.diag_indices_from(gram)] += options["penalty"]
        precision = inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
        solved = np.ascontiguousarray(precision / -np.diag(precision))
        rows = with_tail(head, solved, pairs, pairs.item_events + options["penalty"], with_self=False)
        return cls.pack(rows, log, options)

    def events(self, query: Query) -> Recent:
        return query.past
