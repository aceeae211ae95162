"""From ranked candidates to the list that a caller gets, with all the rules applied.

The list does not depend on how much of it is asked for, so pages join up.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shortlist.arrays import HOUR, NO_ITEMS, Array, Codes
from shortlist.catalogue import SLOWEST_TREND
from shortlist.funnel import Funnel, Laps, Ranked
from shortlist.query import Query
from shortlist.ranking.trees import logit, sigmoid
from shortlist.rules.exploration import explore
from shortlist.rules.slots import Slot, merged
from shortlist.rules.variety import Variety

NEW_CANDIDATES = 40  # from each route by content, where a request has slots for new items


class Rules(NamedTuple):
    """Those of the workspace."""

    variety: Variety
    explored_share: float = 0


class Listed(NamedTuple):
    slots: list[Slot]
    first: Ranked  # the first run of the funnel


def make_lists(
    funnel: Funnel, queries: Sequence[Query], count: int, rules: Rules, laps: Laps | None = None
) -> list[Listed]:
    """For each request, up to `count` items. It runs the funnel again where one set of candidates is not enough."""
    firsts = funnel.rank(queries, [_extras(funnel, query) for query in queries], laps)
    start = perf_counter()
    lists = [
        Listed(_fill(funnel, query, first, count, rules), first) for query, first in zip(queries, firsts, strict=True)
    ]
    if laps:
        laps.rules += perf_counter() - start
    return lists


def _extras(funnel: Funnel, query: Query) -> Codes:
    """What must be scored, whether or not recall finds it."""
    if not (controls := query.controls):
        return NO_ITEMS
    extras = [np.array(list(controls.pins.values()), np.int32)]
    if controls.new_items:
        catalogue = query.catalogue
        is_new = query.allowed & catalogue.are_new(np.arange(catalogue.size, dtype=np.int32))
        extras += [
            funnel.recall.newcomers(query, NEW_CANDIDATES),
            catalogue.hottest(SLOWEST_TREND, is_new, NEW_CANDIDATES),
        ]
    return np.concatenate(extras)


def _fill(funnel: Funnel, query: Query, first: Ranked, count: int, rules: Rules) -> list[Slot]:
    items, controls = first.candidates.items, query.controls
    is_free, caps = first.is_eligible.copy(), controls.caps if controls else None
    pins, new = {}, []
    if controls:
        for position, item in controls.pins.items():
            (place,) = np.flatnonzero(items == item)
            pins[position], is_free[place] = Slot(item, first.scores.item(place), "pinned"), False
        if caps:
            caps.take(np.array(list(controls.pins.values()), np.int32))
    if controls and controls.new_items:
        among = np.flatnonzero(
            query.catalogue.are_new(items) & query.allowed[items] & ~np.isin(items, [*controls.pins.values()])
        )
        places = _arranged(query, first, among, controls.new_items, rules.variety)
        new, is_free[places] = _slots(first, places, "new item"), False

    among = np.flatnonzero(is_free)
    slots = _slots(first, places := _arranged(query, first, among, count, rules.variety))
    if rules.explored_share and not caps and query.request.user_id is not None:
        slots = _explored(query, first, among, places, rules.explored_share)
    if len(slots) < count:
        slots += _further(funnel, query, [*slots, *new, *pins.values()], count - len(slots), rules.variety)
    return merged(slots, pins, new, query.request.k, count) if pins or new else slots


def _arranged(query: Query, ranked: Ranked, among: Array, count: int, variety: Variety) -> Array:
    """The best of the candidates at some places."""
    items, scores, controls = ranked.candidates.items[among], ranked.scores[among], query.controls
    if controls and controls.boosts is not None:
        scores = sigmoid(logit(scores) + controls.boosts[items])
    places: Array = among[variety.arrange(query.catalogue, items, scores, count, controls.caps if controls else None)]
    return places


def _slots(ranked: Ranked, places: Array, rule: str | None = None) -> list[Slot]:
    pairs = zip(ranked.candidates.items[places].tolist(), ranked.scores[places].tolist(), strict=True)
    return [Slot(item, score, rule) for item, score in pairs]


def _explored(query: Query, first: Ranked, among: Array, places: Array, share: float) -> list[Slot]:
    """A draw holds until the user's next event or the next hour, so that pages join up."""
    seed = [*str(query.request.user_id).encode(), query.user.event_count, query.real_time // HOUR]
    drawn, chances = explore(np.searchsorted(among, places), first.scores[among], share, seed)
    slots = zip(_slots(first, among[drawn]), chances.tolist(), strict=True)
    return [slot._replace(chance=chance, rule="explored" if chance < 1 - share else None) for slot, chance in slots]


def _further(funnel: Funnel, query: Query, used: Sequence[Slot], count: int, variety: Variety) -> list[Slot]:
    """Each run leaves out what is listed already, and what the caps have no room for. Scores are those of `score`."""
    caps, unused, found = query.controls.caps if query.controls else None, query.allowed.copy(), NO_ITEMS
    unused[[slot.item for slot in used]] = False
    while len(found) < count and unused.any():
        if not (allowed := unused & caps.fit() if caps else unused).any() and caps:
            caps.widen()
            continue
        (ranked,) = funnel.rank([again := replace(query, allowed=allowed.copy(), memo={})])
        places = _arranged(again, ranked, np.flatnonzero(ranked.is_eligible), count - len(found), variety)
        if not len(places):
            break
        found, unused[ranked.candidates.items[places]] = np.append(found, ranked.candidates.items[places]), False
    scores = funnel.rank([query], [found])[0].scores_of(found) if len(found) else np.empty(0)
    return list(map(Slot, found.tolist(), scores.tolist()))
