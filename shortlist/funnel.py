"""Recall -> matrix -> trees. Training replays exactly these steps, and `lists.py` applies the rules to their result.

Each stage takes several requests that share a catalogue, and finishes them all before the next begins, while its code
and tables are in the CPU's cache. Serving is the case of one. No answer depends on which requests come with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Mask
from shortlist.catalogue import EVENT_COUNT, NEVER, UNKNOWN_ITEM, Catalogue
from shortlist.clock import Clock
from shortlist.config import Config
from shortlist.config.model import Scoring
from shortlist.fields import Field
from shortlist.model import Model
from shortlist.query import Query, User, one_step, recent_positives
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.trees import sigmoid
from shortlist.recall.fusion import Candidates
from shortlist.recall.popularity import Popularity
from shortlist.recall.registry import load_recall
from shortlist.recall.repeats import most_bought
from shortlist.request import Request
from shortlist.reranker import Reranker, blend, place_among

AT_ONCE = 32  # requests. Any more, and their matrices crowd the cache
CLOSEST_TEXT, COPY, COPY_RANK = "text.closest", 0.8, 40
LANDMARK_STRIDE = 8  # of the recalled candidates, one in so many ties the reranker's scale to the ranker's


class Ranked(NamedTuple):
    """One request's candidates, with their scores."""

    candidates: Candidates
    matrix: Floats
    scores: Array
    is_eligible: Mask  # for the list. The others were only to be scored

    def scores_of(self, items: Codes) -> Array:
        scores: Array = self.scores[self.candidates.places_of(items)]
        return scores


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
        self._closest = self.assemble.names.index(CLOSEST_TEXT) if CLOSEST_TEXT in self.assemble.names else None
        self.popularity = [route.name for route in self.recall.routes].index(Popularity.name)

    def rank(
        self, queries: Sequence[Query], extras: Sequence[Codes] | None = None, laps: Laps | None = None
    ) -> list[Ranked]:
        """Each request's candidates, scored. Its `extras` are scored too."""
        start, leaders = perf_counter(), list(map(self._leaders, queries))
        candidates = self.recall(
            queries, list(map(np.append, leaders, extras)) if extras and any(map(len, extras)) else leaders
        )
        recalled = perf_counter()
        matrices = self.assemble(queries, candidates)
        assembled = perf_counter()
        ranked = list(map(self._ranked, queries, candidates, matrices, leaders))
        if laps:
            laps.recall += recalled - start
            laps.matrix += assembled - recalled
            laps.trees += perf_counter() - assembled
        return ranked

    def _ranked(self, query: Query, candidates: Candidates, matrix: Floats, leaders: Codes) -> Ranked:
        items, decisions, scores = candidates.items, self.model.decisions, self.scores(query, candidates, matrix)
        is_eligible = np.arange(len(items)) < candidates.recalled
        if len(leaders):
            is_eligible |= np.isin(items, leaders)
        if not is_eligible.all():
            scoring: Scoring = "funnel" if decisions.calibration or decisions.scoring == "funnel" else "both"
            others = np.flatnonzero(~is_eligible)
            scores[others] = self.scores_after_recall(query, candidates, matrix, others, scoring)
        scores = self._with_copies_lifted(query, candidates, matrix, None, scores)
        if decisions.blend:
            scores = blend(scores, self.reranker.log_odds(query, items), decisions.blend)
        return Ranked(candidates, matrix, scores, is_eligible)

    def _with_copies_lifted(
        self, query: Query, candidates: Candidates, matrix: Floats, places: Array | None, scores: Array
    ) -> Array:
        """An item without events that reads like one of the user's stands at least at `COPY_RANK`.

        No model can learn that from a log, which holds few such copies, and the item needs its first events.
        """
        among = slice(None) if places is None else places
        if self._closest is None or not (closest := matrix[self._closest, among]).max(initial=0) >= COPY:
            return scores
        is_copy = (closest >= COPY) & (query.catalogue.stats[candidates.items[among], EVENT_COUNT] == 0)
        if not is_copy.any() or candidates.recalled <= COPY_RANK:
            return scores
        of_all = scores if places is None else self.scores(query, candidates, matrix)
        floor = np.sort(of_all[: candidates.recalled])[-COPY_RANK]
        return np.where(is_copy & (scores < floor), floor * (0.99 + 0.01 * scores / floor), scores)

    def popular(self, query: Query, count: int) -> tuple[Codes, Array]:
        """Items and scores by popularity alone."""
        items = self.recall.routes[self.popularity].nominate(query, count)
        return items, scores_by_rank(np.arange(len(items)))

    def score(self, query: Query, items: Codes, ids: Sequence[str] | None = None) -> Scored:
        """Scores the caller's items, in the order given. No item's score depends on which others were asked about.

        `ids` are the caller's, of which some may be unknown.
        """
        scoring = self.model.decisions.scoring
        log_odds = self.reranker.log_odds(query, items, ids) if self.reranker.calibration else None
        if log_odds is not None and scoring == "reranker":
            scores = sigmoid(log_odds)
        else:
            described = self.describe(query, items)
            scores = self.scores_after_recall(query, *described, scoring)
            scores = self._with_copies_lifted(query, *described, scores) if scoring in ("funnel", "both") else scores
        return Scored(scores, None if log_odds is None else self.reranker.probabilities(log_odds))

    def probabilities(self, query: Query, items: Codes, ids: Sequence[str] | None = None) -> Array | None:
        """Of a click on each item, where the release has learnt from impressions."""
        return (
            self.reranker.probabilities(self.reranker.log_odds(query, items, ids))
            if self.reranker.calibration
            else None
        )

    def scores_after_recall(
        self, query: Query, candidates: Candidates, matrix: Floats, places: Array, scoring: Scoring
    ) -> Array:
        """Of the items at some places of what `describe` gave."""
        items, trees = candidates.items[places], self.reranker.trees
        counts = np.log1p(query.catalogue.stats[items, EVENT_COUNT])
        if scoring == "popularity":
            return np.asarray((counts + 1) / (counts + 2), np.float64)
        if scoring == "reranker" and trees:
            return sigmoid(self.reranker.log_odds_of(matrix.take(places, axis=1)))
        leaders = self._leaders(query)
        has_rank = (places < candidates.recalled) | (items[:, None] == leaders).any(axis=1)
        if scoring == "both" and trees and not has_rank.all():
            both = np.concatenate([places, np.arange(0, candidates.recalled, LANDMARK_STRIDE)])
            scores, landmark_scores = np.split(self.scores(query, candidates, matrix, both), [len(places)])
            log_odds, landmark_log_odds = np.split(self.reranker.log_odds_of(matrix.take(both, axis=1)), [len(places)])
            placed = place_among(log_odds, landmark_log_odds, landmark_scores)
            return np.where(
                has_rank, scores, placed.clip(max=scores_by_rank(np.array(len(leaders)))) if len(leaders) else placed
            )
        scores = self.scores(query, candidates, matrix, places)
        if self.order == "ranker":
            return scores
        return np.where(has_rank, scores, scores_by_rank(self.recall.depth + len(leaders) + 1 + 1 / (1 + counts)))

    def describe(self, query: Query, items: Codes = NO_ITEMS) -> tuple[Candidates, Floats, Array]:
        """The candidates with `items` added, their matrix, and the column of each of `items`."""
        (candidates,) = self.recall([query], [items])
        return candidates, self.assemble([query], [candidates])[0], candidates.places_of(items)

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
    """A request with its features. Its cart is ruled out, and so are seen items unless it or the settings allow them.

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
    seen = request.seen or ("allow" if config.events.repeats else "exclude")
    if seen == "exclude":
        allowed[user.history.items] = False
    elif seen == "only":
        allowed &= np.bincount(user.history.items, user.history.weights, len(allowed)) > 0
    if not config.split.uses_request_time:
        time = None if user.last_time == NEVER else user.last_time
    together = config.split.ties_together
    now = catalogue.newest if time is None else time
    query = Query(
        user, recent_positives(user.history, together), catalogue, now, allowed, {}, together, request, real_time
    )
    if request.cart:
        cart = np.unique(catalogue.codes_of(request.cart))
        query.cart, allowed[cart] = one_step(cart[cart != UNKNOWN_ITEM], now), False
    if context:
        query.set_context(context, request.context)
    return query


def real_time_of(request: Request, catalogue: Catalogue, clock: Clock | None) -> int:
    if request.timestamp is not None:
        return request.timestamp
    return clock.newest if clock else catalogue.newest
