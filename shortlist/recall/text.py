"""Items whose titles and descriptions share rare words with the user's. It reaches an item that has only a title.

It is the cosine of TF-IDF vectors, where a word counts once for an item: Salton and Buckley, "Term-Weighting Approaches
in Automatic Text Retrieval", 1988.
"""

import numpy as np

from shortlist.arrays import DAY, Codes, Floats, NamedRows, Times
from shortlist.catalogue import Catalogue
from shortlist.config.model import Options
from shortlist.kernels import kernel
from shortlist.likeness import closest_cosines, match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.recall.by_attributes import ByAttributes, index_of
from shortlist.recall.route import Arrays, Sequences, best, slots

LATEST_POSITIVES, CHECKED_NEWCOMERS = 1000, 10  # the latter for each that is wanted
TASTE_HALF_LIFE, APPEAL_HALF_LIFE, PRIOR_ITEMS = 180 * DAY, 60 * DAY, 2

SIGNALS = NamedRows()
COSINE = SIGNALS.add("cosine", "How like the user's latest items the candidate is in its words.")
LASTING = SIGNALS.add("lasting_cosine", "How like the user's items of recent months the candidate is in its words.")
CLOSEST = SIGNALS.add("closest", "How like the closest of the user's items the candidate is in its words.")
APPEAL = SIGNALS.add("appeal", "How popular the items with the candidate's words have lately been.")


class Text(ByAttributes):
    name = "text"
    description = "Items with words like those of the user's items"
    why = "Worded like {items}"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return bool((np.bincount(log.item_words[log.item_words >= 0]) > 1).any())

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        heat = np.log1p(
            np.bincount(log.items, np.exp2((log.times - log.times.max()) / APPEAL_HALF_LIFE), log.item_count)
        )
        items, places = np.nonzero((log.item_words >= 0) & (log.item_events > 0)[:, None])
        words, size, usual = log.item_words[items, places], len(log.word_weights), heat[log.item_events > 0].mean()
        appeal = np.bincount(words, heat[items] - usual, size) / (np.bincount(words, minlength=size) + PRIOR_ITEMS)
        return index_of(log.item_words, log.item_events, log.word_weights) | {"appeal": appeal.astype(np.float32)}

    def newcomers(self, query: Query, count: int) -> Codes:
        """Those that are close to one of the user's items, or to many."""
        words, cold = query.catalogue.words, query.catalogue.cold()
        cold, (had, taste) = cold[query.allowed[cold]], self._past(query)
        pool = best(cold, _shares_known(words, self._rarity, taste, cold), CHECKED_NEWCOMERS * count)
        closest, lasting = (
            closest_cosines(words, self._rarity, had, pool, slots(len(taste))),
            np.empty(len(pool), np.float32),
        )
        match_taste(words, self._rarity, taste, pool, lasting)
        return best(pool[closest > 0], (closest + lasting)[closest > 0], count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        words, (had, taste) = query.catalogue.words, self._past(query)
        super().describe(query, items, out)
        match_taste(words, self._rarity, taste, items, out[LASTING])
        out[CLOSEST] = closest_cosines(words, self._rarity, had, items, slots(len(taste)))
        _appeal(words, self._rarity, self.arrays["appeal"], items, out[APPEAL])

    def _compared(self, query: Query) -> Codes:
        return self._past(query)[0]

    def _terms(self, catalogue: Catalogue) -> Codes:
        return catalogue.words

    def _past(self, query: Query) -> tuple[Codes, Floats]:
        """The user's positives, and the mean of their words."""
        if (key := f"{self.name}.past") not in query.memo:
            items, strengths = _faded_positives(*query.user.history[:3])
            query.memo[key] = items, taste_in_terms(query.catalogue.words, self._rarity, items, strengths)
        past: tuple[Codes, Floats] = query.memo[key]
        return past


@kernel
def _faded_positives(items: Codes, times: Times, weights: Floats) -> tuple[Codes, Floats]:
    """None fades to nothing, so that all their words stay known."""
    latest = np.flatnonzero(weights > 0)[-LATEST_POSITIVES:]
    fades = np.exp2((times[latest] - times[latest[-1]]) / TASTE_HALF_LIFE) if len(latest) else np.empty(0)
    return items[latest], (weights[latest] * (fades + 0.01)).astype(np.float32)


@kernel
def _shares_known(words: Codes, weights: Floats, taste: Floats, items: Codes) -> Floats:
    """How much of each item's text the user has met. No single one of their items can be closer to it than this."""
    shares = np.zeros(len(items), np.float32)
    for at, item in enumerate(items):
        known = total = np.float32(0)
        for word in words[item]:
            if word < 0:
                break
            total += weights[word] ** 2
            known += weights[word] ** 2 * (taste[word] > 0)
        shares[at] = known / (total + np.float32(1))  # among those that are wholly known, the longest first
    return shares


@kernel
def _appeal(words: Codes, weights: Floats, appeal: Floats, items: Codes, out: Floats) -> None:
    for at, item in enumerate(items):
        total = weight = np.float32(0)
        for word in words[item]:
            if word < 0:
                break
            total, weight = total + weights[word] * appeal[word], weight + weights[word]
        out[at] = total / weight if weight else 0
