"""Items whose attributes resemble the user's latest. It needs no events of an item, so it reaches new ones.

It has no published source: it is content-based filtering, by the cosine between terms weighted by their rarity.
"""

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, NamedRows, offsets_of
from shortlist.catalogue import Catalogue
from shortlist.config.model import Options
from shortlist.likeness import closest_cosines, match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.recall.neighbours import Table, decayed
from shortlist.recall.route import Arrays, Route, Sequences, best, slots

POPULAR_PER_TERM, UNSEEN_PER_TERM = 150, 50
LEADING_TERMS = 8
NEWCOMERS = 1000
DECAY = np.array([0.7])
TELLING_STEPS = 5  # further back, an item counts less than a fifth

SIGNALS = NamedRows()
COSINE = SIGNALS.add(
    "cosine", "How like the user's latest items the candidate is in its attributes, rare ones counting more."
)


class ByAttributes(Route):
    """An index from each term to a few of its items narrows the search; the items added since the fit join them."""

    name = "attributes"
    description = "Items with attributes like those of the user's items"
    why = "Has attributes like those of {items}"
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
        sizes = np.bincount(log.item_terms[log.item_terms >= 0], minlength=log.item_term_count)
        return index_of(log.item_terms, log.item_events, np.sqrt(np.log1p(log.item_count / (sizes + 1))))

    def nominate(self, query: Query, count: int) -> Codes:
        taste = self._taste(query)
        present = np.flatnonzero(taste).astype(np.int32)
        if not len(present):
            return NO_ITEMS
        terms = best(present, taste[present], LEADING_TERMS)
        pool = self._index.top(terms, taste[terms] * self._rarity[terms], query.allowed, 2 * count)
        newest = np.arange(max(self._fitted_items, len(query.allowed) - NEWCOMERS), len(query.allowed), dtype=np.int32)
        return self._matching(query, taste, np.concatenate([pool, newest[query.allowed[newest]]]), count)

    def newcomers(self, query: Query, count: int) -> Codes:
        cold = query.catalogue.cold()
        return self._matching(query, self._taste(query), cold[query.allowed[cold]], count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        match_taste(self._terms(query.catalogue), self._rarity, self._taste(query), items, out[COSINE])

    def reasons(self, query: Query, item: int) -> Codes:
        had, itself = np.unique(self._compared(query)), np.array([item], np.int32)
        cosines = closest_cosines(self._terms(query.catalogue), self._rarity, itself, had, slots(len(self._rarity)))
        return best(had[cosines > 0], cosines[cosines > 0], len(had))

    def _compared(self, query: Query) -> Codes:
        """The user's items that count enough to be named as a reason."""
        items: Codes = query.recent.items[query.recent.lags < TELLING_STEPS]
        return items

    def _terms(self, catalogue: Catalogue) -> Codes:
        return catalogue.terms

    def _matching(self, query: Query, taste: Floats, pool: Codes, count: int) -> Codes:
        cosines = np.empty(len(pool), np.float32)
        match_taste(self._terms(query.catalogue), self._rarity, taste, pool, cosines)
        matching = np.flatnonzero(cosines).astype(np.int32)
        return pool[best(matching, cosines[matching], count)]

    def _taste(self, query: Query) -> Floats:
        if self.name not in query.memo:
            strengths = decayed(query.recent.lags, query.recent.weights, DECAY)[0]
            query.memo[self.name] = taste_in_terms(
                self._terms(query.catalogue), self._rarity, query.recent.items, strengths
            )
        taste: Floats = query.memo[self.name]
        return taste


def index_of(item_terms: Codes, events: Array, rarity: Array) -> dict[str, Array]:
    """The arrays of `ByAttributes`, given each item's number of events and each term's weight."""
    items, places = np.nonzero(item_terms >= 0)
    terms = item_terms[items, places]
    # The faint pull of popularity settles the many ties between items with the same attributes.
    pull = (1 + 0.01 * np.log1p(events)) / np.sqrt((item_terms >= 0).sum(axis=1).clip(1))
    # A term's items without events come last, and its latest ones are kept.
    order = np.lexsort((-events[items], terms))
    items, terms, starts = items[order], terms[order], offsets_of(np.bincount(terms, minlength=len(rarity)))
    from_start, from_end = np.arange(len(items)) - starts[terms], starts[terms + 1] - np.arange(len(items))
    is_kept = np.where(events[items] > 0, from_start < POPULAR_PER_TERM, from_end <= UNSEEN_PER_TERM)
    return {
        "offsets": offsets_of(np.bincount(terms[is_kept], minlength=len(rarity))),
        "items": items[is_kept].astype(np.uint32),
        "weights": pull[items[is_kept]].astype(np.float32),
        "rarity": rarity.astype(np.float32),
        "item_count": np.array([len(item_terms)]),
    }
