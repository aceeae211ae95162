"""One release in memory: its funnel, its features, and the workspace's rules. It turns a request into an answer."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import repeat
from time import perf_counter
from typing import TypeVar

import numpy as np

from shortlist.arrays import HOUR, SECOND, Array, Codes, Mask
from shortlist.catalogue import UNKNOWN_ITEM, Catalogue
from shortlist.clock import Clock
from shortlist.config import Config
from shortlist.errors import StoreError, UnknownItemError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.stores.backend import digest
from shortlist.feature_repo.writer import Writer
from shortlist.funnel import AT_ONCE, Laps, Ranked, joined, make_query, real_time_of
from shortlist.query import History, Query, User
from shortlist.recall.itemcf import ItemCF
from shortlist.recall.registry import load_route
from shortlist.recall.route import Route
from shortlist.release import Release
from shortlist.request import Request, ScoreRequest, SimilarRequest, check_context
from shortlist.rules.exploration import explore
from shortlist.rules.filters import Condition, passing
from shortlist.serving.answers import Answer, Recommendation, Source
from shortlist.serving.custom_views import CustomViews
from shortlist.serving.explain import add_explanations, trace
from shortlist.serving.health import StoreHealth
from shortlist.serving.promotion import checked_funnel
from shortlist.similar import similar_items
from shortlist.workspace import WRITE_LOCK, Workspace

CACHED_FILTERS = 64
VISITOR_PACE = 30 * SECOND  # between the events of a history that comes without times

Result = TypeVar("Result")


class LoadedRelease:
    def __init__(self, release: Release, settings: Config, journal: Journal | None) -> None:
        """`settings` are the workspace's. A replica has no `journal`, and so no writer."""
        self.release, self.workspace, self.funnel = release, Workspace.of(release), checked_funnel(release)
        self.config = self.funnel.model.config
        self.itemcf: Route | None = next(
            (route for route in self.funnel.recall.routes if isinstance(route, ItemCF)), None
        )
        if self.itemcf is None and (release.routes / ItemCF.name).exists():  # `similar` reads it where recall does not
            self.itemcf = load_route(ItemCF, self.config.recall, release.routes)
        self.writer = Writer(release, settings.store, journal) if journal else None
        self.reader = self.writer.reader if self.writer else Reader(release, settings.store, None)
        self.set_rules(settings)
        self.health = StoreHealth(self.reader, self.writer, settings.store)
        self.custom_views, self._context = (
            CustomViews(self.reader, may_write=bool(journal)),
            self.funnel.model.schema.context,
        )

    @property
    def catalogue(self) -> Catalogue:
        return self.reader.catalogue

    def set_rules(self, settings: Config) -> None:
        with self.reader.lock:
            self.variety = self.funnel.model.variety(settings.rules)
            self.blocklist, self._explored_share = settings.rules.blocklist, settings.serving.explore
            self._masks: dict[tuple[tuple[str, Condition], ...], Mask] = {}
            self._masks_hold_for: tuple[Catalogue, int] | None = None

    def answer(self, request: Request, laps: Laps | None = None) -> Answer:
        """`laps`, if given, gains the seconds that each stage took."""
        if request.context:
            check_context(self._context, request.context)
        self.custom_views.keep_fresh()
        if isinstance(request, ScoreRequest):
            return self._score(request, laps)
        return self._similar(request) if isinstance(request, SimilarRequest) else self._recommend(request, laps)

    def lists_for(self, user_ids: list[str], request: Request) -> list[tuple[list[str], Array]]:
        """Each user's item ids and scores: what `answer` gives, with the users fetched in bulk and no fallback."""
        with self.reader.lock:
            self.health.sync()
            users = self.reader.users(user_ids)  # first, since it may bring new items in
            self.custom_views.add_to(users, user_ids, self._real_time(request))
            self.custom_views.require_all()
            ids, lists = self.catalogue.ids, list[tuple[Codes, Array]]()
            for start in range(0, len(users), AT_ONCE):
                queries = [self.query(request, user) for user in users[start : start + AT_ONCE]]
                lists += map(joined, self.funnel.pages(queries, request.k, self.variety))
            return [([ids[item] for item in items.tolist()], scores) for items, scores in lists]

    def write(self, add: Callable[[Writer], Result], patience: float, is_repeatable: bool = False) -> Result:
        """Adds to the journal, and brings the online store up to date before returning.

        Args:
            add: Does the adding, under the write lock.
            patience: How many seconds to wait for that lock.
            is_repeatable: Whether the write is safe to repeat. It then also fails if replicas cannot be told of it.
        """
        if self.writer is None:
            raise StoreError('This instance only reads (`store.role = "reader"`). Send writes to the writer.')
        self.health.sync()
        self.reader.store.backend.check_writable()
        with self.workspace.lock(WRITE_LOCK, patience):
            result = add(self.writer)
            if not self.health.try_applying_journal(self.writer) and is_repeatable:
                self.writer.post_bulletin()
        return result

    def warm_up(self) -> None:
        """Loads or compiles every kernel, so that the first request does not."""
        with self.reader.lock:
            ids = [self.catalogue.ids[item] for item in self.funnel.popular(self.query(Request()), 3)[0]]
            for history in ([], ids, ids[:1]):
                query = self.query(Request(history=history))
                self.funnel.pages([query], 10, self.variety)
                self.funnel.score(query, np.array([UNKNOWN_ITEM], np.int32))
            if ids:
                similar_items(query, self.itemcf, 10)
            if self.writer:
                self.writer.rehearse()

    def query(self, request: Request, user: User | None = None) -> Query:
        """With the rules applied; by default, for the visitor whose history the request has. Hold the reader's lock."""
        user = user or self._visitor(request.history or ())
        allowed = self._allowed(request)
        return make_query(self.config, request, user, self.catalogue, allowed, self._clock, self._context)

    @property
    def _clock(self) -> Clock | None:
        return self.reader.checkpoint.clock if self.reader.checkpoint else None

    def _real_time(self, request: Request) -> int:
        return real_time_of(request, self.catalogue, self._clock)

    def _recommend(self, request: Request, laps: Laps | None) -> Answer:
        offset = request.offset
        with self.reader.lock:
            if (query := self._look_up(request, laps)) is None:
                query = self.query(request)
                query.allowed[query.user.history.items] = False  # a visitor's, also where repeats are on
                items, scores = self.funnel.popular(query, offset + request.k)
                return self._answer(items[offset:], scores[offset:], "fallback")
            (pages,) = self.funnel.pages([query], offset + request.k, self.variety, laps)
            chances = self._explore(query, pages)
            items, scores = (column[offset:] for column in joined(pages))
            answer = self._answer(
                items, scores, _source_of(query), probabilities=self.funnel.probabilities(query, items)
            )
            answer.chances = chances and chances[offset:]
            if request.explain:
                answer.trace = trace(self.funnel, query, self.blocklist, pages)
        if request.explain:
            skips = offset - np.cumsum([0, *(len(page.places) for page in pages)]).clip(max=offset)
            shown = [(page, page.places[skip:]) for page, skip in zip(pages, skips, strict=False)]
            add_explanations(answer, self.funnel, query, shown, self.reader.lock)
        return answer

    def _explore(self, query: Query, pages: list[Ranked]) -> list[float] | None:
        """Changes the first of `pages`. A draw holds until the next event or hour, so that pages join up."""
        if not self._explored_share or (user := query.request.user_id) is None:
            return None
        first, seed = (
            pages[0],
            [*digest(user), query.user.event_count, query.real_time // HOUR, *self.release.id.encode()],
        )
        places, chances = explore(first.places, first.ranker_scores, self._explored_share, seed)
        pages[0] = first._replace(places=places, scores=first.ranker_scores[places])
        return [*chances.tolist(), *(1.0 for page in pages[1:] for _ in page.places)]

    def _score(self, request: ScoreRequest, laps: Laps | None) -> Answer:
        with self.reader.lock:
            query = self._look_up(request, laps)
            ids, codes = self._permitted(request.items)
            scores, probabilities = self.funnel.score(query or self.query(Request()), codes, ids)
            order, source = np.argsort(-scores, kind="stable"), _source_of(query) if query else "fallback"
            probabilities = probabilities[order] if query and probabilities is not None else None
            answer = self._answer(
                codes[order], scores[order], source, [ids[at] for at in order.tolist()], probabilities
            )
            if not (request.explain and query):
                return answer
            candidates, matrix, places = self.funnel.describe(query, codes[order])
        add_explanations(
            answer, self.funnel, query, [(Ranked(places, scores, candidates, matrix, scores), places)], self.reader.lock
        )
        return answer

    def _similar(self, request: SimilarRequest) -> Answer:
        with self.reader.lock:
            with contextlib.suppress(StoreError):  # what is in memory will do
                self.health.sync(has_fallback=True)
            if request.item_id not in self.catalogue.codes:
                raise UnknownItemError(
                    f"There is no item {request.item_id!r}. Add it, or record an event on it, first."
                )
            query = self.query(request, self._visitor([request.item_id]))
            return self._answer(*similar_items(query, self.itemcf, request.k), "similar")

    def _look_up(self, request: Request, laps: Laps | None) -> Query | None:
        """The request with its features from the online store; None if that is down."""
        start = perf_counter()
        try:
            self.health.sync(has_fallback=True)
            ids = [] if request.user_id is None else [request.user_id]
            users = self.reader.users(ids) if ids else []
        except StoreError as error:
            self.health.failed(error)
            return None
        self.custom_views.add_to(users, ids, self._real_time(request))
        query = self.query(request, *users)
        if laps:
            laps.lookup += perf_counter() - start
        return query

    def _visitor(self, item_ids: Sequence[str]) -> User:
        """Someone who has just touched these items, in this order."""
        items = self.catalogue.codes_of(item_ids)
        items = items[items != UNKNOWN_ITEM]
        times = self.catalogue.newest - VISITOR_PACE * np.arange(len(items) - 1, -1, -1)
        history = History(items, times, np.ones(len(items), np.float32), np.full(len(items), np.nan, np.float32))
        return self.reader.retrieval.visitor(history, self.catalogue)

    def _allowed(self, request: Request) -> Mask | None:
        """Rules act before recall, so that a narrow filter still gives a full list."""
        catalogue, mask = self.catalogue, None
        if request.filters or self.blocklist:
            if self._masks_hold_for != (catalogue, catalogue.profile_version) or len(self._masks) > CACHED_FILTERS:
                self._masks, self._masks_hold_for = {}, (catalogue, catalogue.profile_version)
            is_live = request.filters.keys() - catalogue.attributes.columns  # a custom view's values move, and expire
            if (key := tuple(request.filters.items())) not in self._masks or is_live:
                self._masks[key] = passing(catalogue, request.filters, self._real_time(request))
                self._masks[key][catalogue.codes_of(self.blocklist)] = False
            mask = self._masks[key]
        if excluded := request.exclude + self.reader.newly_hidden():
            mask = np.ones(catalogue.size, bool) if mask is None else mask.copy()
            mask[catalogue.codes_of(excluded)] = False
        return mask

    def _permitted(self, items: Sequence[str]) -> tuple[list[str], Codes]:
        """The distinct ones that are neither hidden nor blocked, known or not."""
        ids = list(dict.fromkeys(items))
        codes = self.catalogue.codes_of(ids)
        barred = self.catalogue.hidden[codes]
        if named := {*self.blocklist, *self.reader.newly_hidden()}:
            barred |= np.array([item in named for item in ids], bool)
        return ([ids[at] for at in np.flatnonzero(~barred)], codes[~barred]) if barred.any() else (ids, codes)

    def _answer(
        self,
        items: Codes,
        scores: Array,
        source: Source,
        ids: list[str] | None = None,
        probabilities: Array | None = None,
    ) -> Answer:
        """`ids` are the caller's, of which some may be unknown."""
        codes, catalogue = items.tolist(), self.catalogue
        titles = map(catalogue.titles.__getitem__, codes)
        chances = repeat(None) if probabilities is None else probabilities.tolist()
        rows = zip(
            ids or map(catalogue.ids.__getitem__, codes), scores.tolist(), titles, repeat(None), chances, strict=False
        )
        entries = [tuple.__new__(Recommendation, row) for row in rows]  # twice as fast as calling the class
        answer = Answer(entries, self.release.id, source)
        answer.degraded += self.custom_views.outages
        return answer


def _source_of(query: Query) -> Source:
    if len(query.recent.items):
        return "history"
    return "profile" if len(query.user.terms) else "popular"
