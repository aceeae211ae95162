"""Reciprocal-rank fusion: many routes' nominations into one list of candidates.

From Cormack, Clarke and Buettcher, "Reciprocal Rank Fusion Outperforms Condorcet", 2009, with a weight for each route.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats
from shortlist.config.model import RecallConfig
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.recall.route import Route, best, checked_codes, nominations_of, slots

LAST_RESORT = 1e-6  # the least weight of an essential route


class Candidates(NamedTuple):
    """The recalled items, best first, then any that the caller added."""

    items: Codes
    recalled: int  # how many
    fused: Floats  # the sum of each item's votes
    ranks: Floats  # a row a route, from 0; the depth of the lists where the route did not nominate the item
    nominations: list[Codes]  # each route's
    ids: Sequence[str] | None = None  # where some are unknown, and so share one code

    def places_of(self, items: Codes) -> Array:
        order = np.argsort(self.items)
        places: Array = order[np.searchsorted(self.items[order], items)]
        return places

    @classmethod
    def given(cls, items: Codes, route_count: int, ids: Sequence[str] | None = None) -> "Candidates":
        """Without recall."""
        ranks = np.zeros((route_count, len(items)), np.float32)
        return cls(items, 0, np.zeros(len(items), np.float32), ranks, [NO_ITEMS] * route_count, ids)


class Recall:
    def __init__(self, routes: Sequence[Route], config: RecallConfig) -> None:
        self.routes = list(routes)
        self.depth = config.candidates
        self._newcomers = min(config.newcomers, config.candidates // 10)
        self.by_content = [route for route in routes if type(route).newcomers is not Route.newcomers]
        self._ballots = [_ballot(routes, config, starts_visit) for starts_visit in (False, True)]

    def __call__(self, queries: Sequence[Query], extras: Sequence[Codes] | None = None) -> list[Candidates]:
        """Each request's candidates. Those of its `extras` that were not recalled follow, allowed or not."""
        ballots = [self._ballots[query.starts_visit] for query in queries]
        nominations: list[list[Codes]] = [[] for _ in queries]
        for at, route in enumerate(self.routes):
            route.prepare(queries)
            for query, (voters, _), found in zip(queries, ballots, nominations, strict=True):
                found.append(nominations_of(route, query, self.depth) if voters[at] else NO_ITEMS)
        requests = zip(queries, ballots, nominations, extras or [NO_ITEMS] * len(queries), strict=True)
        return [self._fuse(query, votes, found, extra) for query, (_, votes), found, extra in requests]

    def newcomers(self, query: Query, count: int) -> Codes:
        """Up to so many from each route that goes by content."""
        if not self.by_content or not query.allowed[query.catalogue.cold()].any():
            return NO_ITEMS
        found = [checked_codes(route, route.newcomers(query, count), query)[:count] for route in self.by_content]
        items = np.array(list(dict.fromkeys(np.concatenate(found).tolist())), np.int32)
        allowed: Codes = items[query.allowed[items]]
        return allowed

    def votes_for(self, query: Query, candidates: Candidates, place: int) -> dict[Route, float]:
        """What each route that nominated one candidate added to its fused score."""
        ranks = zip(self.routes, self._ballots[query.starts_visit][1], candidates.ranks[:, place], strict=True)
        return {route: float(votes[int(rank)]) for route, votes, rank in ranks if rank < self.depth}

    def _fuse(self, query: Query, votes: Floats, nominations: list[Codes], extra: Codes) -> Candidates:
        nominated, sizes = np.concatenate(nominations), np.array([len(items) for items in nominations])
        scratch = slots(len(query.allowed))
        items = best(*_tally(nominated, sizes, votes, scratch), self.depth)
        if self._newcomers and len(items) == self.depth and len(newcomers := self.newcomers(query, self._newcomers)):
            newcomers = newcomers[(newcomers[:, None] != items).all(axis=1)]
            items = np.concatenate([items[: self.depth - len(newcomers)], newcomers])
        return Candidates(*_annotate(items, extra, nominated, sizes, votes, scratch), nominations)


def _ballot(routes: Sequence[Route], config: RecallConfig, starts_visit: bool) -> tuple[list[bool], Floats]:
    """Who nominates, and what each rank is worth. A route without weight only informs the ranker."""
    given = config.weights_for(starts_visit)
    weights = [max(given.get(route.name, 1), LAST_RESORT * route.essential) for route in routes]
    return [weight > 0 for weight in weights], np.outer(weights, votes_by_rank(config)).astype(np.float32)


def votes_by_rank(config: RecallConfig) -> Array:
    """What each place in a route's list is worth, before the route's weight."""
    return 1 / (config.fusion_offset + 1 + np.arange(config.candidates))


@kernel
def _tally(nominated: Codes, sizes: Array, votes: Floats, slot_of: Codes) -> tuple[Codes, Floats]:
    items, totals = np.empty(len(nominated), np.int32), np.zeros(len(nominated), np.float32)
    count = start = 0
    for route, size in enumerate(sizes):
        for rank in range(min(size, votes.shape[1])):
            item = nominated[start + rank]
            is_new = slot_of[item] == 0
            items[count] = item
            count += is_new
            slot_of[item] += count * is_new
            totals[slot_of[item] - 1] += votes[route, rank]
        start += size
    for at in range(count):
        slot_of[items[at]] = 0
    return items[:count], totals[:count]


@kernel
def _annotate(
    recalled: Codes, extra: Codes, nominated: Codes, sizes: Array, votes: Floats, slot_of: Codes
) -> tuple[Codes, int, Floats, Floats]:
    items, count = np.empty(len(recalled) + len(extra), np.int32), 0
    for group in (recalled, extra):
        for item in group:
            if slot_of[item] == 0:
                items[count] = item
                count += 1
                slot_of[item] = count
    fused, ranks = np.zeros(count, np.float32), np.full((len(sizes), count), votes.shape[1], np.float32)
    start = 0
    for route, size in enumerate(sizes):
        for rank in range(min(size, votes.shape[1])):
            slot = slot_of[nominated[start + rank]] - 1
            if slot >= 0:
                fused[slot] += votes[route, rank]
                ranks[route, slot] = rank
        start += size
    for at in range(count):
        slot_of[items[at]] = 0
    return items[:count], len(recalled), fused, ranks
