"""What goes into one basket with the items of a cart. Only the model for carts has these routes.

They are `itemcf` and `ease` with baskets in place of users.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from shortlist.arrays import DAY, Codes, Floats, offsets_of
from shortlist.config.model import Options
from shortlist.query import Query, Recent
from shortlist.recall.ease import Ease
from shortlist.recall.neighbours import NeighbourRoute
from shortlist.recall.pairs import Pairs
from shortlist.recall.route import Arrays, Sequences

HALF_LIFE = 90 * DAY  # what goes together changes with the season
PRIOR_BASKETS = 1


class Together(NeighbourRoute):
    name = "together"
    description = "What shares a basket with the cart's items"
    why = "Often in one basket with {items}"
    decays = (1,)
    meanings = {  # noqa: RUF012
        "sum": "How often the candidate shares a basket with the cart's items, summed over them.",
        "closest": "How often the candidate shares a basket with its closest partner in the cart.",
        "share": "The share of the cart's items that often share a basket with the candidate.",
    }
    signals = tuple(meanings)
    defaults: ClassVar[Options] = {"decay": 1, "neighbours": 300}

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return len(log.baskets) > 0

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        baskets = _by_basket(log)
        # Two items of a large basket have less to do with each other.
        worth = np.exp2((log.times - log.times.max()) / HALF_LIFE) / np.sqrt(np.diff(baskets.offsets))[baskets.users]
        pairs = Pairs(baskets, np.ones(1), np.ones(1), np.sqrt(worth + 1e-6), taper=False)
        norms = np.sqrt(np.bincount(log.items, worth, log.item_count) + PRIOR_BASKETS)
        return cls.pack(pairs.rows(lambda item, columns, sums: sums / (norms[item] * norms[columns])), log, options)

    def events(self, query: Query) -> Recent:
        return query.cart

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        cart = query.cart.items
        each = np.zeros((len(cart) + 1, len(items)), np.float32)
        self._table.add_sums(cart, np.eye(len(cart), dtype=np.float32), items, each, len(query.allowed))
        out[:] = each.cumsum(axis=0)[-1], each.max(axis=0), np.count_nonzero(each, axis=0) / max(len(cart), 1)


class BasketEase(Ease):
    name = "basket_ease"
    description = "What goes with the cart, by a regression on baskets"
    why = "Often in one basket with {items}"
    decays = (1,)
    signals, meanings = ("sum",), {"sum": "How well a regression on baskets predicts the candidate from the cart."}
    defaults: ClassVar[Options] = {"decay": 1, "penalty": 300, "neighbours": 200, "head": 2500}

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return len(log.baskets) > 0

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return super().fit(_by_basket(log), options, earlier)

    def events(self, query: Query) -> Recent:
        return query.cart


def _by_basket(log: Sequences) -> Sequences:
    """Each basket as a user of one step."""
    sizes = np.unique(log.baskets, return_counts=True)[1]
    return replace(log, offsets=offsets_of(sizes), steps=np.zeros(len(log.items), np.int32))
