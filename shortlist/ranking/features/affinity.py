"""What each candidate shares with the user's history: genres, and the terms of all attributes."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import Array, Codes, Floats, NamedRows
from shortlist.attributes import Schema
from shortlist.kernels import kernel
from shortlist.likeness import count_bits, match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.neighbours import decay_in_words, decayed
from shortlist.recall.route import Route

DECAYS = np.array([0, 0.7, 0.95])

FEATURES = NamedRows("affinity.")
GENRE_PREFERENCE = FEATURES.add(
    "genre_preference", "The share of the user's positives that have a genre, averaged over the candidate's genres."
)
STRONGEST_GENRE = FEATURES.add(
    "strongest_genre", "The largest share of the user's positives that any one of the candidate's genres has."
)
TERMS_BY_DECAY = tuple(
    FEATURES.add(
        f"terms_decay_{decay:g}", f"How alike the candidate's attributes are to those of {decay_in_words(decay)}."
    )
    for decay in DECAYS
)


class AffinityFeatures(DeclaredGroup):
    name = "affinity"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = FEATURES if schema.items.term_codes else NamedRows()
        self._evenly = np.ones(len(schema.items.term_codes), np.float32)
        self._evenly.flags.writeable = False  # like a route's mapped arrays, so that both share one compilation

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue, recent = query.catalogue, query.recent
        _genre_match(catalogue.genres, query.user.genre_shares, candidates.items, out)
        for row, strengths in zip(TERMS_BY_DECAY, decayed(recent.lags, recent.weights, DECAYS), strict=True):
            taste = taste_in_terms(catalogue.terms, self._evenly, recent.items, strengths)
            match_taste(catalogue.terms, self._evenly, taste, candidates.items, out[row])


@kernel
def _genre_match(genres: Array, shares: Floats, items: Codes, out: Floats) -> None:
    for at, item in enumerate(items):
        bits, count = genres[item], count_bits(genres[item])
        while bits:
            rest = bits & (bits - np.uint64(1))  # without the lowest genre
            share = shares[count_bits((bits ^ rest) - np.uint64(1))]
            out[GENRE_PREFERENCE, at] += share / count
            out[STRONGEST_GENRE, at] = max(out[STRONGEST_GENRE, at], share)
            bits = rest
