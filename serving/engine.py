"""One open release: its funnel, its live features and the workspace's rules. Callers hold `live.lock`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np

from shortlist.arrays import SECOND, Array, Codes, Mask
from shortlist.catalogue import UNKNOWN_ITEM, Catalogue
from shortlist.config import Config
from shortlist.config.operations import RulesConfig
from shortlist.feature_repo.retrieval import to_user
from shortlist.feature_repo.user_features import user_features
from shortlist.funnel import Laps, Ranked, make_query, scores_by_rank
from shortlist.query import History, Query, User
from shortlist.recall.itemcf import ItemCF
from shortlist.recall.registry import load_route
from shortlist.release import Decisions, Release
from shortlist.rules.filters import Condition, passing
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Recommendation, Source
from shortlist.serving.fresh import plain
from shortlist.serving.journal import Journal
from shortlist.serving.live import LiveFeatures
from shortlist.serving.releases import checked_funnel

CACHED_FILTERS = 64
VISITOR_PACE = 30 * SECOND  # between the events of a history that comes without times


@dataclass
class Limits:
    """What one request rules out, beside what the workspace does."""

    exclude: Sequence[str] = ()
    filters: Mapping[str, Condition] = field(default_factory=dict)


class Engine:
    def __init__(self, release: Release, settings: Config, journal: Journal | None) -> None:
        """`settings` are the workspace's."""
        self.funnel = checked_funnel(release)
        self.release, self.config, self.decisions = release, release.config, release.read(Decisions)
        has_itemcf = (release.routes / ItemCF.name).exists()  # `similar` reads it, also where recall does not
        self.itemcf = load_route(ItemCF, self.config.recall, release.routes) if has_itemcf else None
        self.live = LiveFeatures(release, journal, settings.store)
        self.set_rules(settings.rules)

    @property
    def catalogue(self) -> Catalogue:
        return self.live.catalogue

    def set_rules(self, rules: RulesConfig) -> None:
        auto = Variety(self.decisions.variety, self.decisions.max_genre_run)
        self.variety = Variety.of(rules, auto, has_genres=bool(self.catalogue.attributes.genres))
        self.blocklist = rules.blocklist
        self._masks: dict[tuple[tuple[str, Condition], ...], Mask] = {}
        self._masks_hold_for: tuple[Catalogue, int] | None = None

    def allowed(self, limits: Limits) -> Mask | None:
        """Rules act before recall, so that a narrow filter still gives a full list."""
        catalogue, mask = self.catalogue, None
        if limits.filters or self.blocklist:
            if self._masks_hold_for != (catalogue, catalogue.profile_version) or len(self._masks) > CACHED_FILTERS:
                self._masks, self._masks_hold_for = {}, (catalogue, catalogue.profile_version)
            if (key := tuple(limits.filters.items())) not in self._masks:
                self._masks[key] = passing(catalogue, limits.filters)
                self._masks[key][catalogue.codes_of(self.blocklist)] = False
            mask = self._masks[key]
        if limits.exclude:
            mask = np.ones(catalogue.size, bool) if mask is None else mask.copy()
            mask[catalogue.codes_of(limits.exclude)] = False
        return mask

    def query(self, user: User, time: int | None, allowed: Mask | None) -> Query:
        if time is not None and self.live.head:
            time = int(self.live.head.clock.reading(np.array([time]))[0])
        return make_query(self.config, user, self.catalogue, time, allowed)

    def visitor(self, item_ids: Sequence[str]) -> User:
        """Someone who has just touched these items, in this order. No store knows them, but the same function does."""
        retrieval, catalogue = self.live.retrieval, self.catalogue
        items = catalogue.codes_of(item_ids)
        items = items[items != UNKNOWN_ITEM]
        views = {view: {name: [None] for name in layout.features} for view, layout in retrieval.store.layouts.items()}
        if len(items):
            times = catalogue.newest - VISITOR_PACE * np.arange(len(items) - 1, -1, -1)
            history = History(items, times, np.ones(len(items), np.float32), np.full(len(items), np.nan, np.float32))
            computed = user_features(
                np.array([0, len(items)]), history, catalogue.genres[items], len(catalogue.attributes.genres)
            )
            views |= {view: plain(columns) for view, columns in computed.items()}
        return to_user(retrieval.schema, views, 0)

    def pages(self, query: Query, count: int, laps: Laps | None = None) -> Iterator[Ranked]:
        """Runs the funnel until there are `count` items, each further run without the candidates of those before."""
        while count > 0:
            ranked = self.funnel.rank(query, count, self.variety, laps)
            yield ranked
            count -= len(ranked.places)
            if not len(ranked.places) or count <= 0:
                return
            query = replace(query, allowed=query.allowed.copy(), memo={})
            query.allowed[ranked.candidates.items] = False

    def popular(self, allowed: Mask | None, count: int) -> tuple[Codes, Array]:
        """Needs nothing from the online store."""
        query = self.query(self.visitor([]), None, allowed)
        items = self.funnel.recall.routes[self.funnel.popularity].nominate(query, count)
        return items, scores_by_rank(np.arange(len(items)))

    def entries(self, items: Codes, scores: Array, ids: Iterable[str] | None = None) -> list[Recommendation]:
        """`ids` are the caller's own, of which some may be unknown."""
        codes, catalogue = items.tolist(), self.catalogue
        ids, titles = ids or map(catalogue.ids.__getitem__, codes), map(catalogue.titles.__getitem__, codes)
        rows = zip(ids, scores.tolist(), titles, repeat(None))
        return [tuple.__new__(Recommendation, row) for row in rows]  # twice as fast as calling the class


def joined(pages: Sequence[Ranked]) -> tuple[Codes, Array]:
    """The items and scores of consecutive runs, the scores falling throughout."""
    if len(pages) == 1:
        return pages[0].items, pages[0].scores
    scores = pages[0].scores
    for page in pages[1:]:
        scores = np.concatenate([scores, page.scores * scores[-1]])
    return np.concatenate([page.items for page in pages]), scores


def source_of(query: Query) -> Source:
    if len(query.recent.items):
        return "history"
    return "profile" if len(query.user.terms) else "popular"
