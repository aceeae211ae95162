"""One request from end to end: recall -> matrix -> trees -> rules. Training replays exactly these steps."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Mask
from shortlist.attributes import Schema
from shortlist.catalogue import EVENT_COUNT, NEVER, Catalogue
from shortlist.config import Config
from shortlist.query import Query, User, recent_positives
from shortlist.ranking.binding import load_trees
from shortlist.ranking.matrix import Assembler
from shortlist.recall.fusion import Candidates
from shortlist.recall.popularity import Popularity
from shortlist.recall.registry import load_recall
from shortlist.release import Order, Release
from shortlist.rules.variety import Variety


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


@dataclass
class Laps:
    """Seconds spent in each stage."""

    lookup: float = 0
    recall: float = 0
    matrix: float = 0
    trees: float = 0
    rules: float = 0


class Funnel:
    def __init__(
        self, config: Config, schema: Schema, routes: Path, ranker: Release | None = None, order: Order = "ranker"
    ) -> None:
        """`ranker` is the release whose trees to use. Without one, the funnel ends with the matrix."""
        self.config = config
        self.recall = load_recall(config.recall, routes)
        self.assemble = Assembler(config.ranker.features, schema, self.recall.routes)
        self.trees = load_trees(ranker, self.assemble.names) if ranker else None
        self.order = order
        self.popularity = [route.name for route in self.recall.routes].index(Popularity.name)

    def rank(self, query: Query, count: int, variety: Variety, laps: Laps | None = None) -> Ranked:
        """The best `count` of one set of candidates."""
        start = perf_counter()
        candidates = self.recall(query)
        recalled = perf_counter()
        matrix = self.assemble(query, candidates)
        assembled = perf_counter()
        scores = self.scores(candidates, matrix)
        scored = perf_counter()
        places, final = arrange(scores, query.catalogue.genres[candidates.items], count, variety)
        if laps:
            laps.recall += recalled - start
            laps.matrix += assembled - recalled
            laps.trees += scored - assembled
            laps.rules += perf_counter() - scored
        return Ranked(places, final, candidates, matrix, scores)

    def score(self, query: Query, items: Codes) -> Ranked:
        """Scores the caller's items, in the order given.

        Recall still runs: ranks and z-scores are relative to its candidates, as they were in training. So an item's
        score does not depend on which others were asked about.
        """
        candidates, matrix, places = self.describe(query, items)
        scores = self.scores(candidates, matrix, places)
        if self.order != "ranker":  # what recall did not find has no rank of its own, so popularity orders it
            counts = np.log1p(query.catalogue.stats[items, EVENT_COUNT])
            scores = np.where(
                places < candidates.recalled, scores, scores_by_rank(self.recall.depth + 1 + 1 / (1 + counts))
            )
        return Ranked(places, scores, candidates, matrix, scores)

    def describe(self, query: Query, items: Codes = NO_ITEMS) -> tuple[Candidates, Floats, Array]:
        """The candidates with `items` added, their matrix, and the column of each of `items`."""
        candidates = self.recall(query, items)
        order = np.argsort(candidates.items)
        places = order[np.searchsorted(candidates.items[order], items)]
        return candidates, self.assemble(query, candidates), places

    def scores(self, candidates: Candidates, matrix: Floats, places: Array | None = None) -> Array:
        if self.order == "ranker" and self.trees:
            return self.trees(matrix if places is None else matrix.take(places, axis=1))
        ranks = np.arange(len(candidates.items)).clip(max=candidates.recalled).astype(np.float64)
        if self.order == "popularity":
            ranks = candidates.ranks[self.popularity] + ranks / len(ranks)
        return scores_by_rank(ranks if places is None else ranks[places])


def scores_by_rank(ranks: Array) -> Array:
    """For an order that comes without scores of its own."""
    scores: Array = 10 / (11 + ranks)
    return scores


def make_query(
    config: Config, user: User, catalogue: Catalogue, time: int | None = None, allowed: Mask | None = None
) -> Query:
    """`time` defaults to the newest event known. Items that the user has seen are ruled out unless repeats are on."""
    allowed = catalogue.available.copy() if allowed is None else catalogue.available & allowed
    if not config.events.repeats:
        allowed[user.history.items] = False
    if not config.split.uses_request_time:
        time = None if user.last_time == NEVER else user.last_time
    together = config.split.ties_together
    now = catalogue.newest if time is None else time
    return Query(user, recent_positives(user.history, together), catalogue, now, allowed, {}, together)


def arrange(scores: Array, genres: Array, count: int, variety: Variety) -> tuple[Array, Array]:
    """The places of the final list among scored candidates, and its scores."""
    by_score = np.argsort(-scores, kind="stable")
    places, final = variety.arrange(scores[by_score], genres[by_score], count)
    return by_score[places], final
