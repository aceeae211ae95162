"""Items whose attributes resemble the user's latest. It needs no events of an item, so it reaches new ones.

It has no published source: it is content-based filtering, by the cosine between terms weighted by their rarity.
"""

import numpy as np

from shortlist.arrays import NO_ITEMS, Codes, Floats, NamedRows
from shortlist.config.model import Options
from shortlist.likeness import match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.recall.neighbours import Table, decayed, table_of
from shortlist.recall.route import Arrays, Route, Sequences, best

POPULAR_PER_TERM, UNSEEN_PER_TERM = 150, 50
LEADING_TERMS = 8
NEWCOMERS = 1000
DECAY = np.array([0.7])

SIGNALS = NamedRows()
COSINE = SIGNALS.add(
    "cosine", "The mean cosine of the candidate's attributes to the user's latest items', where rare ones weigh more."
)


class ByAttributes(Route):
    """An index from each term to a few of its items narrows the search; the items added since the fit join them."""

    name = "attributes"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        self._index = Table(arrays["offsets"], arrays["items"], arrays["weights"])
        self._rarity, self._fitted_items = arrays["rarity"], int(arrays["item_count"][0])

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.item_term_count > 0

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        events = log.item_events
        items, places = np.nonzero(log.item_terms >= 0)
        terms = log.item_terms[items, places]
        sizes = np.bincount(terms, minlength=log.item_term_count)
        # The faint pull of popularity settles the many ties between items with the same attributes.
        pull = (1 + 0.01 * np.log1p(events)) / np.sqrt((log.item_terms >= 0).sum(axis=1).clip(1))
        rows = []
        for members in np.split(items[np.lexsort((-events[items], terms))], np.cumsum(sizes)[:-1]):
            popular, unseen = members[events[members] > 0], members[events[members] == 0]
            kept = np.concatenate([popular[:POPULAR_PER_TERM], unseen[-UNSEEN_PER_TERM:]])
            rows.append((kept.astype(np.int32), pull[kept].astype(np.float32)))
        return table_of(rows, POPULAR_PER_TERM + UNSEEN_PER_TERM) | {
            "rarity": np.sqrt(np.log1p(log.item_count / (sizes + 1))).astype(np.float32),
            "item_count": np.array([log.item_count]),
        }

    def nominate(self, query: Query, count: int) -> Codes:
        taste = self._taste(query)
        present = np.flatnonzero(taste).astype(np.int32)
        if not len(present):
            return NO_ITEMS
        terms = best(present, taste[present], LEADING_TERMS)
        pool = self._index.top(terms, taste[terms] * self._rarity[terms], query.allowed, 2 * count)
        newest = np.arange(max(self._fitted_items, len(query.allowed) - NEWCOMERS), len(query.allowed), dtype=np.int32)
        pool = np.concatenate([pool, newest[query.allowed[newest]]])
        cosines = np.empty(len(pool), np.float32)
        match_taste(query.catalogue.terms, self._rarity, taste, pool, cosines)
        matching = np.flatnonzero(cosines).astype(np.int32)
        return pool[best(matching, cosines[matching], count)]

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        match_taste(query.catalogue.terms, self._rarity, self._taste(query), items, out[COSINE])

    def _taste(self, query: Query) -> Floats:
        if self.name not in query.memo:
            strengths = decayed(query.recent.lags, query.recent.weights, DECAY)[0]
            query.memo[self.name] = taste_in_terms(query.catalogue.terms, self._rarity, query.recent.items, strengths)
        taste: Floats = query.memo[self.name]
        return taste
