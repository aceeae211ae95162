"""One release in memory: its funnels, its features, and the workspace's rules. It turns a request into an answer."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, repeat
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from shortlist.arrays import SECOND, Array, Codes
from shortlist.catalogue import UNKNOWN_ITEM, Catalogue
from shortlist.clock import Clock
from shortlist.config import Config
from shortlist.errors import StoreError, UnknownItemError
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.reader import Reader
from shortlist.feature_repo.writer import Writer
from shortlist.funnel import AT_ONCE, Funnel, Laps, make_query, real_time_of
from shortlist.lists import Rules, make_lists
from shortlist.placements import AnyRequest, with_placement
from shortlist.query import History, Query, User, recent_positives
from shortlist.release import Release
from shortlist.request import Request, ScoreRequest, SimilarRequest, check_context
from shortlist.rules.slots import Slot
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Answer, Recommendation, Source
from shortlist.serving.custom_views import CustomViews
from shortlist.serving.explain import add_explanations
from shortlist.serving.health import StoreHealth
from shortlist.serving.history import ReadableHistory
from shortlist.serving.promotion import checked_funnel
from shortlist.serving.request_rules import RequestRules
from shortlist.serving.trace import trace
from shortlist.similar import SimilarFunnel
from shortlist.workspace import WRITE_LOCK, Workspace

VISITOR_PACE = 30 * SECOND  # between the events of a history that comes without times

Result = TypeVar("Result")


class LoadedRelease:
    def __init__(
        self, release: Release, settings: Config, journal: Journal | None, writer: Writer | None = None
    ) -> None:
        """`settings` are the workspace's. A replica has no `journal`. A `writer` spares loading the items again."""
        self.release, self.workspace, self.funnel = release, Workspace.of(release), checked_funnel(release)
        model = self.funnel.model
        self.config, self._context = model.config, model.schema.context
        self.context_names = {field.name for field in self._context}
        self._for_similar, self._for_carts = SimilarFunnel(model), model.for_carts and Funnel(model.for_carts)
        self.writer = writer or (Writer(release, settings.store, journal) if journal else None)
        self.reader = self.writer.reader if self.writer else Reader(release, settings.store, None)
        self.set_rules(settings)
        self.health = StoreHealth(self.reader, self.writer, settings.store)
        self.custom_views = CustomViews(self.reader, may_write=bool(journal))

    @property
    def catalogue(self) -> Catalogue:
        return self.reader.catalogue

    @property
    def funnels(self) -> list[Funnel]:
        """Those that have a ranker of their own."""
        return [self.funnel, self._for_carts] if self._for_carts else [self.funnel]

    def set_rules(self, settings: Config) -> None:
        rules = RequestRules(self.funnel.model, settings)
        with self.reader.lock:
            self.rules = rules

    def complete(self, request: AnyRequest) -> AnyRequest:
        """With its placement's defaults, and checked against the release."""
        request = with_placement(request, self.rules.placements)
        if request.context:
            check_context(self._context, request.context)
        return request

    def answer(self, request: Request, laps: Laps | None = None) -> Answer:
        """To a request that is `complete`. `laps`, if given, gains the seconds that each stage took."""
        self.custom_views.keep_fresh()
        if isinstance(request, ScoreRequest):
            return self._score(request, laps)
        with self.reader.lock:
            query = (
                self._of_item(request, may_lag=True)
                if isinstance(request, SimilarRequest)
                else self._look_up(request, laps)
            )
            if query is None:
                return self._fallback(request)
            funnel, rules = self._funnel_for(query)
            (listed,) = make_lists(funnel, [query], request.offset + request.k, rules, laps)
            answer = self._listed(query, slots := listed.slots[request.offset :])
            if rules.explored_share and request.user_id is not None:
                answer.chances = [slot.chance for slot in slots]
            if not request.explain:
                return answer
            history = self._history(query)
            barred = {"blocklist": self.rules.blocklist, "hidden": self.reader.newly_hidden()}
            answer.trace = trace(funnel, query, barred, rules.variety, listed, history)
        add_explanations(answer, funnel, query, slots, history, self.reader.lock)
        return answer

    def answer_all(self, requests: Sequence[Request]) -> list[tuple[Source, list[Slot]]]:
        """The lists that `answer` would give, with the users read in bulk, and with no fallback or exploration."""
        with self.reader.lock:
            found = []
            for queries in self.queries(requests):
                for (funnel, rules), alike in groupby(queries, self._funnel_for):
                    lists = make_lists(
                        funnel, some := list(alike), requests[0].offset + requests[0].k, Rules(rules.variety)
                    )
                    found += [
                        (_source_of(query), one.slots[requests[0].offset :])
                        for query, one in zip(some, lists, strict=True)
                    ]
            return found

    def queries(self, requests: Sequence[Request]) -> Iterator[list[Query]]:
        """Of requests that have one time, some at a time. Hold the reader's lock."""
        self.health.sync()
        ids = [request.user_id for request in requests if request.user_id is not None]
        users = self.reader.users(ids)  # first, since it may bring new items in
        self.custom_views.add_to(users, ids, self._real_time(requests[0]))
        self.custom_views.require_all()
        known = iter(users)
        for start in range(0, len(requests), AT_ONCE):
            yield [
                self._of_item(one)
                if isinstance(one, SimilarRequest)
                else self.query(one, None if one.user_id is None else next(known))
                for one in requests[start : start + AT_ONCE]
            ]

    def write(
        self, add: Callable[[Writer], Result], patience: float, is_repeatable: bool, peers: Iterable["LoadedRelease"]
    ) -> Result:
        """Adds to the journal, and brings the online store up to date before returning.

        Args:
            add: Does the adding, under the write lock.
            patience: How many seconds to wait for that lock.
            is_repeatable: Whether the write is safe to repeat. It then also fails if replicas cannot be told of it.
            peers: The releases that answer beside this one. Their stores are brought up to date too.
        """
        if self.writer is None:
            raise StoreError('This instance only reads (`store.role = "reader"`). Send writes to the writer.')
        self.health.sync()
        self.reader.store.backend.check_writable()
        with self.workspace.lock(WRITE_LOCK, patience):
            result = add(self.writer)
            if not self.health.try_applying_journal(self.writer) and is_repeatable:
                self.writer.post_bulletin()
            for peer in peers:
                if peer is not self and peer.writer:
                    peer.health.try_applying_journal(peer.writer)
        return result

    def warm_up(self) -> None:
        """Loads or compiles every kernel, so that the first request does not."""
        with self.reader.lock:
            ids = [self.catalogue.ids[item] for item in self.funnel.popular(self.query(Request()), 3)[0]]
            for request in (Request(), Request(history=ids, new_items=1), Request(history=ids[:1], cart=ids[1:])):
                funnel, rules = self._funnel_for(query := self.query(request))
                make_lists(funnel, [query], 10, rules)
                self.funnel.score(query, np.array([UNKNOWN_ITEM], np.int32))
            if ids:
                self._for_similar.rank([self._of_item(SimilarRequest(item_id=ids[0]))])
            if self.writer:
                self.writer.rehearse()

    def query(self, request: Request, user: User | None = None) -> Query:
        """With the rules applied; by default, for the visitor whose history the request has. Hold the reader's lock."""
        user, time = user or self._visitor(request.history or ()), self._real_time(request)
        allowed = self.rules.allowed(self.catalogue, request, time, self.reader.newly_hidden())
        query = make_query(self.config, request, user, self.catalogue, allowed, self._clock, self._context)
        query.controls = self.rules.controls(query, allowed)
        if len(query.cart.items) and not self._for_carts:  # the next best thing: as if they had just been taken
            both: list[Any] = [user.history, History(query.cart.items, *query.cart[2:])]
            query.user = user._replace(history=History(*map(np.concatenate, zip(*both, strict=True))))
            query.recent = recent_positives(query.user.history, query.ties_together)
        return query

    @property
    def _clock(self) -> Clock | None:
        return self.reader.checkpoint.clock if self.reader.checkpoint else None

    def _history(self, query: Query) -> ReadableHistory:
        return ReadableHistory(query, self.config.events, self._clock)

    def _real_time(self, request: Request) -> int:
        return real_time_of(request, self.catalogue, self._clock)

    def _funnel_for(self, query: Query) -> tuple[Funnel, Rules]:
        """Like items are what `similar` is for, and genres were spread for the home page only."""
        rules = self.rules.of_lists
        if isinstance(query.request, SimilarRequest):
            return self._for_similar, Rules(Variety())
        if len(query.cart.items) and self._for_carts:
            return self._for_carts, rules._replace(variety=self.rules.variety_of_carts)
        return self.funnel, rules

    def _fallback(self, request: Request) -> Answer:
        query = self.query(request)
        query.allowed[query.user.history.items] = False  # a visitor's, also where repeats are on
        items, scores = self.funnel.popular(query, request.offset + request.k)
        return self._answer(items[request.offset :], scores[request.offset :].tolist(), "fallback")

    def _score(self, request: ScoreRequest, laps: Laps | None) -> Answer:
        with self.reader.lock:
            found = self._look_up(request, laps)
            query, (ids, codes) = found or self.query(Request()), self._permitted(request.items)
            funnel = self._funnel_for(query)[0]
            scores, probabilities = funnel.score(query, codes, ids)
            probabilities = probabilities if funnel is self.funnel else self.funnel.probabilities(query, codes, ids)
            order, source = np.argsort(-scores, kind="stable"), _source_of(query) if found else "fallback"
            probabilities = probabilities[order] if found and probabilities is not None else None
            codes, ids = codes[order], [ids[at] for at in order.tolist()]
            answer = self._answer(codes, scores[order].tolist(), source, ids, probabilities)
        if request.explain and found:
            slots = [Slot(item, 0) for item in codes.tolist()]
            add_explanations(answer, funnel, query, slots, self._history(query), self.reader.lock)
        return answer

    def _of_item(self, request: SimilarRequest, may_lag: bool = False) -> Query:
        if may_lag:
            with contextlib.suppress(StoreError):  # what is in memory will do
                self.health.sync(has_fallback=True)
        if request.item_id not in self.catalogue.codes:
            raise UnknownItemError(f"There is no item {request.item_id!r}. Add it, or record an event on it, first.")
        query = self.query(request, self._visitor([request.item_id]))
        query.allowed[query.recent.items] = False
        return query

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

    def _permitted(self, items: Sequence[str]) -> tuple[list[str], Codes]:
        """The distinct ones that are neither hidden nor blocked, known or not."""
        ids = list(dict.fromkeys(items))
        codes = self.catalogue.codes_of(ids)
        barred = self.catalogue.hidden[codes]
        if named := {*self.rules.blocklist, *self.reader.newly_hidden()}:
            barred |= np.array([item in named for item in ids], bool)
        return ([ids[at] for at in np.flatnonzero(~barred)], codes[~barred]) if barred.any() else (ids, codes)

    def _listed(self, query: Query, slots: Sequence[Slot]) -> Answer:
        items, source = np.array([slot.item for slot in slots], np.int32), _source_of(query)
        probabilities = None if source == "similar" else self.funnel.probabilities(query, items)
        return self._answer(items, [slot.score for slot in slots], source, probabilities=probabilities)

    def _answer(
        self,
        items: Codes,
        scores: list[float],
        source: Source,
        ids: list[str] | None = None,
        probabilities: Array | None = None,
    ) -> Answer:
        """`ids` are the caller's, of which some may be unknown."""
        codes, catalogue = items.tolist(), self.catalogue
        titles, chances = (
            map(catalogue.titles.__getitem__, codes),
            repeat(None) if probabilities is None else probabilities.tolist(),
        )
        rows = zip(ids or map(catalogue.ids.__getitem__, codes), scores, titles, repeat(None), chances, strict=False)
        entries = [tuple.__new__(Recommendation, row) for row in rows]  # twice as fast as calling the class
        answer = Answer(entries, self.release.id, source)
        answer.degraded += self.custom_views.outages
        return answer


def _source_of(query: Query) -> Source:
    if isinstance(query.request, SimilarRequest):
        return "similar"
    if len(query.cart.items):
        return "cart"
    if len(query.recent.items):
        return "history"
    return "profile" if len(query.user.terms) else "popular"
