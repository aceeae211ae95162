"""Recommendations from the served release, and the writes that move them."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from shortlist.clock import now
from shortlist.columns import ITEM
from shortlist.config import Config
from shortlist.errors import StoreError
from shortlist.feature_repo.erasure import erase_everywhere
from shortlist.feature_repo.journal import Receipt
from shortlist.feature_repo.stores.backend import digest
from shortlist.feature_repo.writer import Writer
from shortlist.funnel import Laps
from shortlist.io.ids import id_text
from shortlist.request import Boost, Request, ScoreRequest, Seen, SimilarRequest
from shortlist.rules.filters import Condition
from shortlist.serving import browse, writes
from shortlist.serving.answers import Answer, ListedRelease, Listing, SampledUser
from shortlist.serving.loaded_release import LoadedRelease, Result
from shortlist.serving.manager import ReleaseManager
from shortlist.serving.other_releases import OtherReleases
from shortlist.workspace import Workspace

Id = str | int | float
When = datetime | str | int | float
Filters = Mapping[str, Condition | Mapping[str, Any]]
Boosts = Boost | Mapping[str, Any] | Sequence[Boost | Mapping[str, Any]]
Pins = Sequence[Id] | Mapping[Any, int]


class Recommender:
    """Safe to share between threads. It stays with the release and the experiment that it found, until `refresh`."""

    def __init__(self, manager: ReleaseManager, write_patience: float = 60) -> None:
        """Programs call `open`. `write_patience` is how many seconds a write waits for another process's."""
        self.manager, self._patience = manager, write_patience
        self._served, self.others = manager.served_lists, OtherReleases(manager)

    @classmethod
    def open(cls, workspace: str | Path = ".", release: str | None = None) -> "Recommender":
        """Opens a trained workspace.

        Args:
            workspace: The folder with shortlist.toml.
            release: The id of a release to stay with. By default it follows the served one, and any experiment.
        """
        return cls(ReleaseManager(workspace, release))

    @property
    def release(self) -> str:
        """The id of the release that answers, outside an experiment."""
        return self.manager.current.release.id

    @property
    def workspace(self) -> Workspace:
        return self.manager.workspace

    @property
    def config(self) -> Config:
        """The settings that the release was trained with."""
        return self.manager.current.config

    def refresh(self) -> bool:
        """Takes up edited rules, an experiment, and a newly promoted release. Returns whether the release changed."""
        self.others.let_go()
        return self.manager.refresh()

    def warm_up(self) -> None:
        """Loads or compiles every kernel, so that the first request does not."""
        for loaded in self.manager.loaded.values():
            loaded.warm_up()

    def recommend(
        self,
        user_id: Id | None = None,
        k: int | None = None,
        *,
        timestamp: When | None = None,
        history: Sequence[Id] | None = None,
        visitor_id: Id | None = None,
        context: Mapping[str, Any] | None = None,
        offset: int | None = None,
        exclude: Sequence[Id] = (),
        filters: Filters | None = None,
        cart: Sequence[Id] | None = None,
        seen: Seen | None = None,
        max_per: Mapping[str, int] | None = None,
        boost: Boosts | None = None,
        pin: Pins | None = None,
        new_items: int | None = None,
        placement: str | None = None,
        release: str | None = None,
        explain: bool | None = None,
    ) -> Answer:
        """The best items for a user or a visitor.

        Args:
            user_id: Whom the list is for. An unknown user gets popular items.
            k: How many items; 10 by default.
            timestamp: When the request is made; by default, at the newest event.
            history: In place of `user_id`, the items that a visitor has just touched, oldest first.
            visitor_id: In place of `user_id`, an id that keeps a visitor in one arm of an experiment.
            context: Any of the fields of `events.context`, as in `{"device": "phone"}`.
            offset: How many of the best items to skip, for a later page.
            exclude: Items to leave out.
            filters: Conditions by item attribute, as in `{"genres": {"any_of": ["Drama"]}}`.
            cart: Asks for what goes with these items, and for none of them. A product page is a cart of one.
            seen: "exclude", "only" or "allow" the user's own items. By default, as `events.repeats` says.
            max_per: The most items with one value of an attribute, as in `{"brand": 2}`.
            boost: One or more of `{"by": 2, "filters": {...}}` and `{"by": 2, "number": "margin"}`.
            pin: Items for the first positions, or a position from 1 for each, as in `{"50": 3}`.
            new_items: How many of the first `k` slots go to new items.
            placement: The name of some defaults for all of these, under `[placements]` in shortlist.toml.
            release: The id of a release to ask in place of the served one, outside any experiment and log.
            explain: Whether to add each item's reasons, and a trace of the funnel.
        """
        rules = {"exclude": exclude, "filters": filters, "max_per": max_per, "boost": boost, "pin": pin}
        kind = {"cart": cart, "seen": seen, "new_items": new_items, "placement": placement, "context": context}
        someone = {"user_id": user_id, "history": history, "visitor_id": visitor_id, "timestamp": timestamp}
        return self.answer(Request.of(k=k, offset=offset, release=release, explain=explain, **someone, **rules, **kind))

    def score(
        self,
        user_id: Id | None,
        items: Sequence[Id | dict[str, Any]],
        *,
        timestamp: When | None = None,
        history: Sequence[Id] | None = None,
        visitor_id: Id | None = None,
        context: Mapping[str, Any] | None = None,
        cart: Sequence[Id] | None = None,
        placement: str | None = None,
        release: str | None = None,
        explain: bool | None = None,
    ) -> Answer:
        """Ranks the caller's own candidates, seen and unknown ones too. Only hidden and blocked items are left out.

        Args:
            user_id: Whom they are ranked for, or None for a visitor.
            items: The candidates: each an id, or a dict with `item_id` and its fields of the context.
            timestamp: When the request is made; by default, at the newest event.
            history: The items that a visitor has just touched, oldest first.
            visitor_id: An id that keeps a visitor in one arm of an experiment.
            context: Any of the fields of `events.context` that describe the whole request.
            cart: Ranks them by how well they go with these items.
            placement: The name of some defaults, under `[placements]` in shortlist.toml.
            release: The id of a release to ask in place of the served one, outside any experiment and log.
            explain: Whether to add each item's reasons.
        """
        someone = {"user_id": user_id, "history": history, "visitor_id": visitor_id, "timestamp": timestamp}
        kind = {"cart": cart, "placement": placement, "context": context}
        return self.answer(ScoreRequest.of(items=items, release=release, explain=explain, **someone, **kind))

    def similar(
        self,
        item_id: Id,
        k: int | None = None,
        *,
        offset: int | None = None,
        exclude: Sequence[Id] = (),
        filters: Filters | None = None,
        max_per: Mapping[str, int] | None = None,
        boost: Boosts | None = None,
        pin: Pins | None = None,
        placement: str | None = None,
        release: str | None = None,
        explain: bool | None = None,
    ) -> Answer:
        """Substitutes for one item. For what goes with it, give it to `recommend` as the cart.

        Args:
            item_id: That item. An unknown one is an error.
            k: How many items; 10 by default.
            offset: How many of the best items to skip, for a later page.
            exclude: Items to leave out.
            filters: Conditions by item attribute.
            max_per: The most items with one value of an attribute, as in `{"brand": 2}`.
            boost: One or more of `{"by": 2, "filters": {...}}` and `{"by": 2, "number": "margin"}`.
            pin: Items for the first positions, or a position from 1 for each, as in `{"50": 3}`.
            placement: The name of some defaults for all of these, under `[placements]` in shortlist.toml.
            release: The id of a release to ask in place of the served one, outside any experiment and log.
            explain: Whether to add each item's reasons, and a trace of the funnel.
        """
        rules = {"exclude": exclude, "filters": filters, "max_per": max_per, "boost": boost, "pin": pin}
        return self.answer(
            SimilarRequest.of(
                item_id=item_id, k=k, offset=offset, placement=placement, release=release, explain=explain, **rules
            )
        )

    def answer(self, request: Request, laps: Laps | None = None) -> Answer:
        """What `recommend`, `score`, `similar` and the HTTP service all come down to.

        Args:
            request: Of any kind.
            laps: If given, it gains the seconds that each stage took.
        """
        if request.release is not None:
            named = self.others.get(request.release)
            return named.answer(named.complete(request), laps)
        loaded, request, experiment, arm = self.manager.assign(request)
        is_external = arm and not arm.release
        answer = Answer([], loaded.release.id, "external") if is_external else loaded.answer(request, laps)
        answer.arm = arm.name if arm else None
        if arm or self.manager.settings.serving.log_lists:
            self._served.add(request, answer, experiment, self.manager.settings.serving)
        return answer

    def search_items(self, text: str = "", limit: int = 20) -> list[Listing]:
        """Items on offer, the most popular first.

        Args:
            text: Words that the title or the id must all hold.
            limit: The most items to return.
        """
        return browse.search_items(self.manager.current, text, limit)

    def sample_users(self, limit: int = 20) -> list[SampledUser]:
        """Some users with events, to try requests on.

        Args:
            limit: The most users to return.
        """
        return browse.sample_users(self.manager.current.reader.retrieval, browse.checked_limit(limit))

    def releases(self) -> list[ListedRelease]:
        """The releases that a request can name, newest first."""
        return browse.list_releases(self.manager.current)

    def placements(self) -> dict[str, dict[str, Any]]:
        """The placements that a request can name, each with its defaults."""
        return {name: dict(fields) for name, fields in self.manager.settings.placements.items()}

    def record(self, events: Any) -> Receipt:
        """Records all of the events or none. They move the very next answer.

        Args:
            events: A DataFrame, an Arrow table or a list of dicts, with the log's columns.
        """
        checked = writes.checked_events(events, self.config)
        return self.record_checked([checked.events])[0]._replace(ignored=checked.ignored)

    def record_checked(self, batches: Iterable[pa.Table]) -> list[Receipt]:
        """Several tables in one write, which costs little more than one. All are recorded, or none.

        Args:
            batches: Events that have been cleaned.
        """
        loaded = self.manager.current

        def add(writer: Writer) -> list[Receipt]:
            receipts = writer.journal.add_events(
                self._served.complete(events, loaded.config.events) for events in batches
            )
            self._hand_over_served_lists(writer)
            return receipts

        return self._write(loaded, add)

    def _write(self, loaded: LoadedRelease, add: Callable[[Writer], Result], is_repeatable: bool = False) -> Result:
        return loaded.write(add, self._patience, is_repeatable, self.manager.loaded.values())

    def _hand_over_served_lists(self, writer: Writer) -> None:
        """Those whose window has closed, going by the events: while none arrive, no list seems shown in vain."""
        schema, serving, checkpoint = (
            writer.reader.store.schema.impressions,
            self.manager.settings.serving,
            writer.reader.checkpoint,
        )
        if schema and serving.log_lists and serving.count_served and checkpoint:
            with contextlib.suppress(StoreError):  # they stay due, and the events are safe
                self._served.hand_over(writer.journal, checkpoint.clock.newest - schema.window, rounds=1)

    def update_items(self, items: Any) -> int:
        """Adds or changes items. Returns how many rows changed something.

        Args:
            items: A table or a list of dicts, with the id and any of the attributes, `title` and `hidden`.
        """
        return self._change("item", items)

    def update_users(self, users: Any) -> int:
        """Adds or changes profiles. Returns how many rows changed something.

        Args:
            users: A table or a list of dicts, with the id and any of the attributes.
        """
        return self._change("user", users)

    def hide(self, *item_ids: Id) -> int:
        """Keeps items out of every answer, in every release. Returns how many were not hidden yet.

        Args:
            item_ids: The items, known or not.
        """
        return self.update_items([{ITEM: id_text(item), "hidden": True} for item in item_ids])

    def restore(self, *item_ids: Id) -> int:
        """Puts hidden items back on offer. Returns how many were hidden.

        Args:
            item_ids: The items.
        """
        return self.update_items([{ITEM: id_text(item), "hidden": False} for item in item_ids])

    def erase(self, user_id: Id) -> list[str]:
        """Removes a user from the journal and from every release, and keeps their past out of later training.

        Returns the places where your custom views may still hold the user, and which only you can reach.

        Args:
            user_id: The user, known or not.
        """
        user = id_text(user_id)

        def erase(writer: Writer) -> list[str]:
            self._served.forget(user)
            return erase_everywhere(self.workspace, writer.journal, self.manager.settings.store, {digest(user): now()})

        return self._write(self.manager.current, erase, is_repeatable=True)

    def _change(self, kind: Literal["item", "user"], source: Any) -> int:
        loaded = self.manager.current
        changes = writes.profile_changes(source, kind, loaded.reader.store, loaded.config)
        changes = writes.with_encoded_vectors(changes, loaded.reader.retrieval) if kind == "item" else changes
        return self._write(loaded, lambda writer: writer.add_changes(kind, changes), is_repeatable=True)
