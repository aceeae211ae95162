"""Recommendations from the served release, and the writes that move them."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Codes, Mask
from shortlist.catalogue import UNKNOWN_ITEM
from shortlist.clock import now
from shortlist.columns import ITEM
from shortlist.config import Config
from shortlist.errors import InputError, StoreError, UnknownItemError
from shortlist.feature_repo.stores.rows import digest
from shortlist.funnel import Laps
from shortlist.io.ids import id_text
from shortlist.query import Query
from shortlist.serving import browse, limits, writes
from shortlist.serving.answers import Answer, Explanation, Listing, Receipt, SampledUser
from shortlist.serving.arguments import Filters, Id, When, check_explained, limits_of, microseconds_of
from shortlist.serving.engine import Engine, Limits, joined, source_of
from shortlist.serving.erasure import erase_everywhere
from shortlist.serving.explain import explanations, trace
from shortlist.serving.journal import Journal
from shortlist.serving.served_lists import ServedLists
from shortlist.serving.session import Session
from shortlist.similar import similar_items
from shortlist.workspace import Workspace


class Recommender:
    """Safe to share between threads. It stays with the release that it opened until `refresh` is called."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._served = ServedLists(session.workspace)

    @classmethod
    def open(cls, workspace: str | Path = ".", release: str | None = None) -> "Recommender":
        """Opens the served release, or the one named."""
        return cls(Session(workspace, release))

    @property
    def release(self) -> str:
        return self.session.engine.release.id

    @property
    def workspace(self) -> Workspace:
        return self.session.workspace

    @property
    def config(self) -> Config:
        """The settings that the release was trained with."""
        return self.session.engine.config

    def refresh(self) -> bool:
        """Takes up edited rules and a newly promoted release. Returns whether the release changed."""
        return self.session.refresh(warm_up)

    def warm_up(self) -> None:
        """Loads or compiles every kernel, so that the first request does not."""
        warm_up(self.session.engine)

    def recommend(
        self,
        user_id: Id | None = None,
        k: int = 10,
        *,
        timestamp: When | None = None,
        history: Sequence[Id] | None = None,
        offset: int = 0,
        exclude: Sequence[Id] = (),
        filters: Filters | None = None,
        explain: bool = False,
        laps: Laps | None = None,
    ) -> Answer:
        """The best `k` items for a user, or for a visitor who has just touched the items of `history`, oldest first."""
        limits.check_number("k", k, 1, limits.MAX_K)
        limits.check_number("offset", offset, 0, limits.MAX_OFFSET)
        check_explained(explain, k)
        engine, own = self.session.engine, limits_of(exclude, filters)
        with engine.live.lock:
            query = self._query(engine, user_id, history, timestamp, own, laps)
            if query is None:
                unseen = Limits([*own.exclude, *map(id_text, () if history is None else history)], own.filters)
                entries = engine.entries(*engine.popular(self._allowed(engine, unseen), offset + k))
                return self._logged(user_id, Answer(entries[offset:], engine.release.id, "fallback"))
            pages = list(engine.pages(query, offset + k, laps))
            items, scores = joined(pages)
            answer = Answer(engine.entries(items[offset:], scores[offset:]), engine.release.id, source_of(query))
            if explain:
                answer.trace = trace(engine, query, own, pages)
        if explain:
            skips = offset - np.cumsum([0, *(len(page.places) for page in pages)]).clip(max=offset)
            shown = [(page, page.places[skip:]) for page, skip in zip(pages, skips, strict=False)]
            _attach(answer, [one for page, places in shown for one in explanations(engine, query, page, places)])
        return self._logged(user_id, answer)

    def score(
        self,
        user_id: Id | None,
        items: Sequence[Id],
        *,
        timestamp: When | None = None,
        history: Sequence[Id] | None = None,
        explain: bool = False,
        laps: Laps | None = None,
    ) -> Answer:
        """Ranks the caller's own candidates, seen and unknown ones too. Only hidden and blocked items are left out."""
        limits.check_size("items", items, limits.MAX_CANDIDATES)
        check_explained(explain, len(items))
        engine = self.session.engine
        with engine.live.lock:
            query = self._query(engine, user_id, history, timestamp, Limits(), laps)
            ids, codes = self._permitted(engine, items)
            ranked = engine.funnel.score(query or engine.query(engine.visitor([]), None, None), codes)
            order = np.argsort(-ranked.scores, kind="stable")
            entries = engine.entries(codes[order], ranked.scores[order], [ids[at] for at in order.tolist()])
            answer = Answer(entries, engine.release.id, source_of(query) if query else "fallback")
        if explain and query:
            _attach(answer, explanations(engine, query, ranked, ranked.places[order]))
        return self._logged(user_id, answer)

    def similar(
        self, item_id: Id, k: int = 10, *, exclude: Sequence[Id] = (), filters: Filters | None = None
    ) -> Answer:
        """The `k` items most like one item."""
        limits.check_number("k", k, 1, limits.MAX_K)
        engine, own, item = self.session.engine, limits_of(exclude, filters), id_text(item_id)
        with engine.live.lock:
            with contextlib.suppress(StoreError):  # what is in memory will do
                self.session.sync(engine, has_fallback=True)
            if item not in engine.catalogue.codes:
                raise UnknownItemError(f"There is no item {item!r}. Add it, or record an event on it, first.")
            query = engine.query(engine.visitor([item]), None, self._allowed(engine, own))
            entries = engine.entries(*similar_items(query, engine.itemcf, k))
        return self._logged(None, Answer(entries, engine.release.id, "similar"))

    def search_items(self, text: str = "", limit: int = 20) -> list[Listing]:
        """Items on offer whose title or id holds every word of `text`, the most popular first."""
        limits.check_number("limit", limit, 1, limits.MAX_LISTED)
        engine = self.session.engine
        with engine.live.lock:
            self.session.sync(engine)
            catalogue = engine.catalogue
            on_offer = np.flatnonzero(engine.query(engine.visitor([]), None, self._allowed(engine, Limits())).allowed)
        return browse.search_items(engine.live.retrieval, catalogue, on_offer, text, limit)

    def sample_users(self, limit: int = 20) -> list[SampledUser]:
        """Some users with events, to try requests on."""
        limits.check_number("limit", limit, 1, limits.MAX_LISTED)
        return browse.sample_users(self.session.engine.live.retrieval, limit)

    def lists_for(self, user_ids: list[str], k: int) -> list[tuple[list[str], Array]]:
        """Each user's item ids and scores: what `recommend` gives, with the users fetched in bulk and no fallback."""
        engine = self.session.engine
        with engine.live.lock:
            self.session.sync(engine)
            users = engine.live.users(user_ids)  # first, since it may bring new items in
            allowed, ids = self._allowed(engine, Limits()), engine.catalogue.ids
            lists = (joined(list(engine.pages(engine.query(user, None, allowed), k))) for user in users)
            return [([ids[item] for item in items.tolist()], scores) for items, scores in lists]

    def record(self, events: Any) -> Receipt:
        """Takes a DataFrame, an Arrow table or a list of dicts, with the log's columns. All are recorded, or none."""
        checked = writes.checked_events(events, self.config)
        return self.record_checked([checked.events])[0]._replace(ignored=checked.ignored)

    def record_checked(self, batches: Iterable[pa.Table]) -> list[Receipt]:
        """Several tables of clean events in one write, which costs little more than one. All are recorded, or none."""
        return self.session.write(lambda journal: journal.add_events(batches))

    def update_items(self, items: Any) -> int:
        """Adds or changes items, from a table with the id and any of the attributes, `title` and `hidden`.

        Returns how many rows changed something.
        """
        return self._update("item", items)

    def update_users(self, users: Any) -> int:
        """Adds or changes profiles, from a table with the id and any of the attributes."""
        return self._update("user", users)

    def hide(self, *item_ids: Id) -> int:
        """No answer holds a hidden item, in this release or any other, until it is restored."""
        return self.update_items([{ITEM: id_text(item), "hidden": True} for item in item_ids])

    def restore(self, *item_ids: Id) -> int:
        return self.update_items([{ITEM: id_text(item), "hidden": False} for item in item_ids])

    def erase(self, user_id: Id) -> None:
        """Removes a user from the journal and from every release, and keeps their past out of later training."""
        user = id_text(user_id)

        def erase(journal: Journal) -> None:
            self._served.forget(user)
            erase_everywhere(self.session.workspace, journal, self.session.settings.store, {digest(user): now()})

        self.session.write(erase, is_repeatable=True)

    def _update(self, kind: Literal["item", "user"], source: Any) -> int:
        engine = self.session.engine
        retrieval = engine.live.retrieval
        changes = writes.profile_changes(source, kind, retrieval, engine.config)

        def add(journal: Journal) -> int:
            try:
                engine.live.catch_up()  # what changes nothing is judged against the very latest
            except StoreError:
                return journal.add_changes(kind, changes)
            return journal.add_changes(kind, list(writes.effective(changes, kind, retrieval)))

        return self.session.write(add, is_repeatable=True)

    def _query(
        self,
        engine: Engine,
        user_id: Id | None,
        history: Sequence[Id] | None,
        timestamp: When | None,
        own: Limits,
        laps: Laps | None,
    ) -> Query | None:
        """None if the online store is down."""
        if user_id is not None and history is not None:
            raise InputError("Give `user_id` or `history`, not both. Record a known user's events instead.")
        limits.check_size("history", () if history is None else history, limits.MAX_HISTORY)
        start, time = perf_counter(), None if timestamp is None else microseconds_of(timestamp)
        try:
            self.session.sync(engine, has_fallback=True)
        except StoreError:
            return None
        try:
            if user_id is None:
                user = engine.visitor([] if history is None else [id_text(item) for item in history])
            else:
                (user,) = engine.live.users([id_text(user_id)])
        except StoreError as error:
            self.session.failed(error)
            return None
        query = engine.query(user, time, self._allowed(engine, own))
        if laps:
            laps.lookup += perf_counter() - start
        return query

    def _allowed(self, engine: Engine, own: Limits) -> Mask | None:
        hidden = self.session.newly_hidden(engine)
        return engine.allowed(Limits([*own.exclude, *hidden], own.filters) if hidden else own)

    def _permitted(self, engine: Engine, items: Sequence[Id]) -> tuple[list[str], Codes]:
        code_of = engine.catalogue.codes.get  # an id that the catalogue holds is spelt right already
        ids = list(dict.fromkeys(item if type(item) is str and code_of(item) else id_text(item) for item in items))
        codes = engine.catalogue.codes_of(ids)
        barred = engine.catalogue.hidden[codes]
        if named := {*engine.blocklist, *self.session.newly_hidden(engine)}:
            barred |= np.array([item in named for item in ids], bool)
        return ([ids[at] for at in np.flatnonzero(~barred)], codes[~barred]) if barred.any() else (ids, codes)

    def _logged(self, user_id: Id | None, answer: Answer) -> Answer:
        if self.session.settings.serving.log_lists:
            self._served.add(None if user_id is None else id_text(user_id), answer)
        return answer


def warm_up(engine: Engine) -> None:
    with engine.live.lock:
        popular = engine.popular(None, 3)[0]
        ids = [engine.catalogue.ids[item] for item in popular]
        for history in ([], ids, ids[:1]):
            query = engine.query(engine.visitor(history), None, None)
            list(engine.pages(query, 10))
            engine.funnel.score(query, np.array([UNKNOWN_ITEM], np.int32))
        if ids:
            similar_items(query, engine.itemcf, 10)
        engine.live.rehearse()


def _attach(answer: Answer, found: Sequence[Explanation]) -> None:
    answer[:] = [entry._replace(explanation=own) for entry, own in zip(answer, found, strict=True)]
