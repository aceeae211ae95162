"""Item-based collaborative filtering: the cosine between two items' sets of users.

After Deshpande and Karypis, "Item-Based Top-N Recommendation Algorithms", 2004.
"""

from typing import ClassVar

import numpy as np

from shortlist.config.model import Options
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import shared_users
from shortlist.recall.route import Arrays, Sequences


class ItemCF(NeighbourRoute):
    name = "itemcf"
    description = "What the people who have the user's items also have"
    why = "Chosen by people who also chose {items}"
    decays = (0, 0.8, 1)
    measure = "How far the same people chose the candidate and"
    defaults: ClassVar[Options] = {"decay": 0.9, "neighbours": 100}

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        pairs = shared_users(log, lambda items: 1 / np.log1p(items))  # someone who has everything says little
        norms = np.sqrt(pairs.item_events)
        rows = pairs.rows(lambda item, columns, sums: sums / (norms[item] * norms[columns]))
        return cls.pack(rows, log, options)
