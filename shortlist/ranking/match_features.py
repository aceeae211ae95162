"""Each candidate beside the user's history: what they share, and how far apart they lie."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import HOUR, Array, Codes, Floats, Times
from shortlist.attributes import Schema
from shortlist.catalogue import LOG_POPULARITY, MEAN_DAY, MEAN_RATING, NEVER
from shortlist.kernels import kernel
from shortlist.likeness import count_bits, match_taste, taste_in_terms
from shortlist.query import Query
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.neighbours import decayed
from shortlist.recall.route import Route

DECAYS = np.array([0, 0.7, 0.95])
COMPARED_STATS = np.array([LOG_POPULARITY, MEAN_RATING, MEAN_DAY])
ARRIVALS = ("arrival_after_last_item", "hours_from_nearest_arrival", "age_of_last_item")
NEARBY_EVENTS = 3


class AffinityFeatures(FeatureGroup):
    name = "affinity"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self._evenly = np.ones(len(schema.items.term_codes), np.float32)
        self._evenly.flags.writeable = False  # like a route's mapped arrays, so that both share one compilation

    def names(self) -> list[str]:
        names = ["genre_preference", "strongest_genre", *(f"terms_decay_{decay:g}" for decay in DECAYS)]
        return [f"affinity.{name}" for name in names] if len(self._evenly) else []

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue, recent = query.catalogue, query.recent
        _genre_match(catalogue.genres, query.user.genre_shares, candidates.items, out)
        for row, strengths in enumerate(decayed(recent.lags, recent.weights, DECAYS), start=2):
            taste = taste_in_terms(catalogue.terms, self._evenly, recent.items, strengths)
            match_taste(catalogue.terms, self._evenly, taste, candidates.items, out[row])


@kernel
def _genre_match(genres: Array, shares: Floats, items: Codes, out: Floats) -> None:
    for at, item in enumerate(items):
        bits, count = genres[item], count_bits(genres[item])
        while bits:
            rest = bits & (bits - np.uint64(1))
            share = shares[count_bits((bits ^ rest) - np.uint64(1))]
            out[0, at] += share / count
            out[1, at] = max(out[1, at], share)
            bits = rest


class ContrastFeatures(FeatureGroup):
    """A candidate's popularity, rating and numbers (a year, a price) minus those of the user's latest items.

    Likewise its arrival, which is known even for an item that came after the fit: people read a feed in order.
    """

    name = "contrast"

    def names(self) -> list[str]:
        compared = [
            "log_popularity",
            "mean_rating",
            "mean_day",
            *(f"item_{name}" for name in self.schema.items.numbers),
        ]
        views = [*(f"decay_{decay:g}" for decay in DECAYS), "in_spreads"]
        names = [*(f"{name}_{view}" for name in compared for view in views), *ARRIVALS]
        return [f"contrast.{name}" for name in names]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue, recent = query.catalogue, query.recent
        strengths = decayed(recent.lags, recent.weights, DECAYS)
        _contrast(catalogue.stats, catalogue.values, recent.items, strengths, candidates.items, out[: -len(ARRIVALS)])
        _arrivals(
            catalogue.first_seen, recent.items[:NEARBY_EVENTS], query.now, candidates.items, out[-len(ARRIVALS) :]
        )


@kernel
def _arrivals(first_seen: Times, own: Codes, now: int, items: Codes, out: Floats) -> None:
    out[:] = np.nan
    arrivals = first_seen[own]
    arrivals = arrivals[arrivals != NEVER]
    if not len(arrivals):
        return
    out[2] = (now - arrivals[0]) / HOUR
    for at, item in enumerate(items):
        if first_seen[item] != NEVER:
            nearest = abs(first_seen[item] - arrivals[0])
            for arrival in arrivals:
                nearest = min(nearest, abs(first_seen[item] - arrival))
            out[0, at], out[1, at] = (first_seen[item] - arrivals[0]) / HOUR, nearest / HOUR


@kernel
def _contrast(stats: Floats, values: Floats, own: Codes, strengths: Floats, items: Codes, out: Floats) -> None:
    views = len(strengths) + 1
    for compared in range(len(out) // views):
        is_stat = compared < len(COMPARED_STATS)
        table, column = (stats, COMPARED_STATS[compared]) if is_stat else (values, compared - len(COMPARED_STATS))
        for view in range(len(strengths)):
            weight = total = square = 0.0
            for at, item in enumerate(own):
                value = np.float64(table[item, column])
                if not np.isnan(value):
                    weight += strengths[view, at]
                    total += strengths[view, at] * value
                    square += strengths[view, at] * value * value
            mean, row = total / weight, out[compared * views + view]
            for at, item in enumerate(items):
                row[at] = table[item, column] - mean
            if view == 1:
                spread = np.sqrt(max(square / weight - mean * mean, 0)) + 0.01
                for at in range(len(items)):
                    out[compared * views + views - 1, at] = abs(row[at]) / spread
