"""Requests from end to end: recall -> matrix -> trees -> rules. Training replays exactly these steps.

Each stage takes several requests that share a catalogue, and finishes them all before the next begins, while its code
and tables are in the CPU's cache. Serving is the case of one. No answer depends on which requests come with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Mask
from shortlist.catalogue import EVENT_COUNT, NEVER, Catalogue
from shortlist.clock import Clock
from shortlist.config import Config
from shortlist.config.model import Scoring
from shortlist.fields import Field
from shortlist.model import Model
from shortlist.query import Query, User, recent_positives
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.trees import sigmoid
from shortlist.recall.fusion import Candidates
from shortlist.recall.popularity import Popularity
from shortlist.recall.registry import load_recall
from shortlist.recall.repeats import most_bought
from shortlist.request import Request
from shortlist.reranker import Reranker, blend, place_among
from shortlist.rules.variety import Variety

AT_ONCE = 32  # requests. Any more, and their matrices crowd the cache
LANDMARK_STRIDE = 8  # of the recalled candidates, one in so many ties the reranker's scale to the ranker's


class Ranked(NamedTuple):
    """A list, and the work behind it."""

    places: Array  # in `candidates`, in the final order
    scores: Array
    candidates: Candidates
    matrix: Floats
    ranker_scores: Array  # of every candidate

    @property
    def items(self) -> Codes:
        items: Codes = self.candidates.items[self.places]
        return items


class Scored(NamedTuple):
    scores: Array
    probabilities: Array | None


@dataclass
class Laps:
    """Seconds spent in each stage."""

    lookup: float = 0
    recall: float = 0
    matrix: float = 0
    trees: float = 0
    rules: float = 0


class Funnel:
    def __init__(self, model: Model) -> None:
        self.model, self.order = model, model.decisions.order
        self.recall = load_recall(model.config.recall, model.routes)
        self.assemble = Assembler(model.config.ranker.features, model.schema, self.recall.routes)
        self.trees = model.ranker.bind(self.assemble.names) if model.ranker else None
        self.reranker = Reranker(model, self.recall.routes)
        self.popularity = [route.name for route in self.recall.routes].index(Popularity.name)

    def rank(self, queries: Sequence[Query], count: int, variety: Variety, laps: Laps | None = None) -> list[Ranked]:
        """For each request, the best `count` of one set of candidates."""
        start = perf_counter()
        candidates = self.recall(queries, [self._leaders(query) for query in queries])
        recalled = perf_counter()
        matrices = self.assemble(queries, candidates)
        assembled = perf_counter()
        scores = list(map(self.scores, queries, candidates, matrices))
        if share := self.model.decisions.blend:
            odds = map(self.reranker.log_odds, queries, (some.items for some in candidates))
            scores = list(map(blend, scores, odds, repeat(share)))
        scored = perf_counter()
        ranked = [
            Ranked(*arrange(its_scores, query.catalogue.genres[some.items], count, variety), some, matrix, its_scores)
            for query, some, matrix, its_scores in zip(queries, candidates, matrices, scores, strict=True)
        ]
        if laps:
            laps.recall += recalled - start
            laps.matrix += assembled - recalled
            laps.trees += scored - assembled
            laps.rules += perf_counter() - scored
        return ranked

    def pages(
        self, queries: Sequence[Query], count: int, variety: Variety, laps: Laps | None = None
    ) -> list[list[Ranked]]:
        """Ranks until each request has `count` items, each further run without the candidates of those before."""
        found = []
        for query, ranked in zip(queries, self.rank(queries, count, variety, laps), strict=True):
            found.append(pages := [ranked])
            lacking = count - len(ranked.places)
            while lacking > 0 and len(ranked.places):
                query = replace(query, allowed=query.allowed.copy(), memo={})
                query.allowed[ranked.candidates.items] = False
                (ranked,) = self.rank([query], lacking, variety, laps)
                pages.append(ranked)
                lacking -= len(ranked.places)
        return found

    def popular(self, query: Query, count: int) -> tuple[Codes, Array]:
        """Items and scores by popularity alone."""
        items = self.recall.routes[self.popularity].nominate(query, count)
        return items, scores_by_rank(np.arange(len(items)))

    def score(self, query: Query, items: Codes, ids: Sequence[str] | None = None) -> Scored:
        """Scores the caller's items, in the order given. No item's score depends on which others were asked about.

        `ids` are the caller's, of which some may be unknown.
        """
        scoring = self.model.decisions.scoring
        if not self.reranker.calibration:
            return Scored(self.scores_after_recall(query, *self.describe(query, items), scoring), None)
        log_odds = self.reranker.log_odds(query, items, ids)
        scores = (
            sigmoid(log_odds)
            if scoring == "reranker"
            else self.scores_after_recall(query, *self.describe(query, items), scoring)
        )
        return Scored(scores, self.reranker.probabilities(log_odds))

    def probabilities(self, query: Query, items: Codes) -> Array | None:
        """Of a click on each item, where the release has learnt from impressions."""
        return self.reranker.probabilities(self.reranker.log_odds(query, items)) if self.reranker.calibration else None

    def scores_after_recall(
        self, query: Query, candidates: Candidates, matrix: Floats, places: Array, scoring: Scoring
    ) -> Array:
        """Of the items at some places of what `describe` gave."""
        items, trees = candidates.items[places], self.reranker.trees
        counts = np.log1p(query.catalogue.stats[items, EVENT_COUNT])
        if scoring == "popularity":
            return np.asarray((counts + 1) / (counts + 2), np.float64)
        if scoring == "reranker" and trees:
            return trees(matrix.take(places, axis=1))
        leaders = self._leaders(query)
        has_rank = (places < candidates.recalled) | (items[:, None] == leaders).any(axis=1)
        if scoring == "both" and trees and not has_rank.all():
            both = np.concatenate([places, np.arange(0, candidates.recalled, LANDMARK_STRIDE)])
            scores, landmark_scores = np.split(self.scores(query, candidates, matrix, both), [len(places)])
            log_odds, landmark_log_odds = np.split(trees.log_odds(matrix.take(both, axis=1)), [len(places)])
            return np.where(has_rank, scores, place_among(log_odds, landmark_log_odds, landmark_scores))
        scores = self.scores(query, candidates, matrix, places)
        if self.order == "ranker":
            return scores
        return np.where(has_rank, scores, scores_by_rank(self.recall.depth + len(leaders) + 1 + 1 / (1 + counts)))

    def describe(self, query: Query, items: Codes = NO_ITEMS) -> tuple[Candidates, Floats, Array]:
        """The candidates with `items` added, their matrix, and the column of each of `items`."""
        (candidates,) = self.recall([query], [items])
        order = np.argsort(candidates.items)
        places = order[np.searchsorted(candidates.items[order], items)]
        return candidates, self.assemble([query], [candidates])[0], places

    def scores(self, query: Query, candidates: Candidates, matrix: Floats, places: Array | None = None) -> Array:
        if self.order == "ranker" and self.trees:
            return self.trees(matrix if places is None else matrix.take(places, axis=1))
        ranks = np.arange(len(candidates.items)).clip(max=candidates.recalled).astype(np.float64)
        if self.order in ("popularity", "most_bought"):
            ranks = candidates.ranks[self.popularity] + ranks / len(ranks)
        if len(leaders := self._leaders(query)):
            matches = candidates.items[:, None] == leaders
            ranks = np.where(matches.any(axis=1), matches.argmax(axis=1), len(leaders) + ranks)
        return scores_by_rank(ranks if places is None else ranks[places])

    def _leaders(self, query: Query) -> Codes:
        """The items that lead where the order is `most_bought`, whether or not recall finds them."""
        return most_bought(query, self.recall.depth) if self.order == "most_bought" else NO_ITEMS


def joined(pages: Sequence[Ranked]) -> tuple[Codes, Array]:
    """The items and scores of consecutive runs, the scores falling throughout."""
    if len(pages) == 1:
        return pages[0].items, pages[0].scores
    scores = pages[0].scores
    for page in pages[1:]:
        scores = np.concatenate([scores, page.scores * scores[-1]])
    return np.concatenate([page.items for page in pages]), scores


def scores_by_rank(ranks: Array) -> Array:
    """For an order that comes without scores of its own."""
    scores: Array = 10 / (11 + ranks)
    return scores


def make_query(
    config: Config,
    request: Request,
    user: User,
    catalogue: Catalogue,
    allowed: Mask | None = None,
    clock: Clock | None = None,
    context: Sequence[Field] = (),
) -> Query:
    """A request with its features. Items that the user has seen are ruled out unless repeats are on.

    Args:
        config: The release's settings.
        request: Its time defaults to that of the newest event known.
        user: The features of the request's user or visitor.
        catalogue: Those of the items.
        allowed: What the rules leave of the catalogue; by default, all that is on offer.
        clock: Turns the request's time into that of the features. A replayed request's is that already.
        context: The fields that the request's context may have.
    """
    time, real_time = request.timestamp, real_time_of(request, catalogue, clock)
    if clock and time is not None:
        time = int(clock.reading(np.array([time]))[0])
    allowed = catalogue.available.copy() if allowed is None else catalogue.available & allowed
    if not config.events.repeats:
        allowed[user.history.items] = False
    if not config.split.uses_request_time:
        time = None if user.last_time == NEVER else user.last_time
    together = config.split.ties_together
    now = catalogue.newest if time is None else time
    query = Query(
        user, recent_positives(user.history, together), catalogue, now, allowed, {}, together, request, real_time
    )
    if context:
        query.set_context(context, request.context)
    return query


def real_time_of(request: Request, catalogue: Catalogue, clock: Clock | None) -> int:
    if request.timestamp is not None:
        return request.timestamp
    return clock.newest if clock else catalogue.newest


def arrange(scores: Array, genres: Array, count: int, variety: Variety) -> tuple[Array, Array]:
    """The places of the final list among scored candidates, and its scores."""
    by_score = np.argsort(-scores, kind="stable")
    places, final = variety.arrange(scores[by_score], genres[by_score], count)
    return by_score[places], final
