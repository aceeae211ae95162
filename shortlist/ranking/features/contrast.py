"""A candidate's popularity, rating and numbers (a year, a price) minus those of the user's latest items.

Likewise its arrival, which is known even for an item that came after the fit: people read a feed in order.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import HOUR, Array, Codes, Floats, NamedRows, Times
from shortlist.attributes import Schema
from shortlist.catalogue import LOG_POPULARITY, MEAN_DAY, MEAN_RATING, NEVER, STATS
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.neighbours import decay_in_words, decayed
from shortlist.recall.route import Route

DECAYS = np.array([0, 0.7, 0.95])
SPREAD_DECAY = 0.7  # the one of them at which a difference is also given in standard deviations
COMPARED_STATS = (LOG_POPULARITY, MEAN_RATING, MEAN_DAY)
STATS_IN_WORDS = ("popularity", "mean rating", "typical date of being chosen")
NEARBY_EVENTS = 3


class ContrastFeatures(DeclaredGroup):
    name = "contrast"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features = NamedRows("contrast.")
        add = self.features.add
        quantities = {STATS[stat]: words for stat, words in zip(COMPARED_STATS, STATS_IN_WORDS, strict=True)}
        quantities |= {f"item_{column}": f"`{column}`" for column in schema.items.ranked_numbers}
        self._differences = np.empty((len(quantities), len(DECAYS)), np.int64)
        self._in_spreads = np.empty(len(quantities), np.int64)
        for quantity, (name, words) in enumerate(quantities.items()):
            self._differences[quantity] = [
                add(f"{name}_decay_{decay:g}", f"The candidate's {words}, minus that of {decay_in_words(decay)}.")
                for decay in DECAYS
            ]
            self._in_spreads[quantity] = add(
                f"{name}_in_spreads",
                f"By how many standard deviations the candidate's {words} differs from the user's latest items.",
            )
        self._arrival_after_last_item = add(
            "arrival_after_last_item", "Hours from the first event of the user's last item to the candidate's first."
        )
        self._hours_from_nearest_arrival = add(
            "hours_from_nearest_arrival",
            f"The fewest hours between the candidate's first event and that of one of the user's last {NEARBY_EVENTS} "
            "items.",
        )
        self._age_of_last_item = add(
            "age_of_last_item", "Hours from the first event of the user's last item to the request."
        )

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue, recent, items = query.catalogue, query.recent, candidates.items
        strengths = decayed(recent.lags, recent.weights, DECAYS)
        rows = self._differences, self._in_spreads
        _contrast(catalogue.stats, catalogue.values, recent.items, strengths, items, *rows, out)
        arrival_rows = self._arrival_after_last_item, self._hours_from_nearest_arrival, self._age_of_last_item
        _arrivals(catalogue.first_seen, recent.items, query.now, items, *arrival_rows, out)


@kernel
def _contrast(
    stats: Floats,
    values: Floats,
    recent_items: Codes,
    strengths: Floats,
    items: Codes,
    difference_rows: Array,
    in_spreads_rows: Array,
    out: Floats,
) -> None:
    for quantity in range(len(difference_rows)):
        is_stat = quantity < len(COMPARED_STATS)
        table, column = (stats, COMPARED_STATS[quantity]) if is_stat else (values, quantity - len(COMPARED_STATS))
        for decay in range(len(DECAYS)):
            weight = total = square = np.float64(0)  # with no value to compare, the mean is 0 / 0, and so missing
            for at, item in enumerate(recent_items):
                value = np.float64(table[item, column])
                if not np.isnan(value):
                    weight += strengths[decay, at]
                    total += strengths[decay, at] * value
                    square += strengths[decay, at] * value * value
            mean, differences = total / weight, out[difference_rows[quantity, decay]]
            for at, item in enumerate(items):
                differences[at] = table[item, column] - mean
            if DECAYS[decay] == SPREAD_DECAY:
                spread = np.sqrt(max(square / weight - mean * mean, 0)) + 0.01
                in_spreads = out[in_spreads_rows[quantity]]
                for at in range(len(items)):
                    in_spreads[at] = abs(differences[at]) / spread


@kernel
def _arrivals(
    first_seen: Times,
    recent_items: Codes,
    now: int,
    items: Codes,
    after_last_item: int,
    from_nearest: int,
    age_of_last_item: int,
    out: Floats,
) -> None:
    out[after_last_item] = out[from_nearest] = out[age_of_last_item] = np.nan
    arrivals = first_seen[recent_items[:NEARBY_EVENTS]]
    arrivals = arrivals[arrivals != NEVER]
    if not len(arrivals):
        return
    out[age_of_last_item] = (now - arrivals[0]) / HOUR
    for at, item in enumerate(items):
        if first_seen[item] != NEVER:
            nearest = abs(first_seen[item] - arrivals[0])
            for arrival in arrivals:
                nearest = min(nearest, abs(first_seen[item] - arrival))
            out[after_last_item, at] = (first_seen[item] - arrivals[0]) / HOUR
            out[from_nearest, at] = nearest / HOUR
