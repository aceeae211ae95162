"""The one place where journal entries become feature rows, through the same functions that made the training rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Codes, Mask, offsets_of
from shortlist.catalogue import Catalogue
from shortlist.clock import Clock
from shortlist.columns import ITEM, TIME, USER
from shortlist.config import Config
from shortlist.feature_repo.change_log import ChangedItems
from shortlist.feature_repo.copies import Sent, kinds_of, pair_with_history, windows
from shortlist.feature_repo.journal import Change, Entries
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.stores.values import as_columns, from_arrow
from shortlist.feature_repo.views import history_features
from shortlist.feature_repo.views.impressions import Pairing, feedback_in, item_impressions, user_impressions
from shortlist.feature_repo.views.item_trend import (
    NO_EVENT,
    advance_trend,
    events_at,
    item_trend,
    replaced_events,
    trend_columns,
)
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE, apply_changes
from shortlist.feature_repo.views.user_history import Histories, bounded, event_arrays
from shortlist.impressions import Feedback, ImpressionSchema
from shortlist.io.event_types import impressions
from shortlist.query import History, event_order
from shortlist.release import Basis


class Update:
    """What some entries change. It writes nothing itself: the writer stores it, and `verify` checks against it."""

    def __init__(
        self,
        retrieval: Retrieval,
        catalogue: Catalogue,
        config: Config,
        basis: Basis,
        clock: Clock,
        read_spoken_for: Callable[[str], bytes],
    ) -> None:
        """All but `config` and `basis` are as they were before the entries."""
        self._retrieval, self._catalogue, self._config, self._basis = retrieval, catalogue, config, basis
        self._read_spoken_for = read_spoken_for
        self.clock = clock
        self.rows: dict[str, tuple[list[str], dict[str, list[Any]]]] = {}  # by view: ids, and each field's cells
        self.spoken_for: dict[str, bytes] = {}  # by user; see `pair_with_history`
        self.erased: list[bytes] = []
        self.new_items: dict[str, int] = {}  # with their codes
        self.changed = ChangedItems()

    def apply(self, entries: Entries) -> "Update":
        if entries.kind == "event" and entries.rows:
            self._add_events(entries.events())
        elif entries.kind == "item":
            ids = self._change(ITEM_PROFILE, entries.changes())
            self.changed = ChangedItems(profiles=self._codes_for(ids).tolist())
        elif entries.kind == "user":
            self._change(USER_PROFILE, entries.changes())
        elif entries.kind == "erasure":
            self.erased = entries.erased()
        return self

    def _add_events(self, table: pa.Table) -> None:
        schema, config = self._retrieval.schema.impressions, self._config.events
        is_event = ~impressions(table, config) | self._basis.counts_every_event
        # An impression from before the release's end is among its own, or else waits for the next release.
        counts = is_event | bool(schema) & (table[TIME].cast(pa.int64()).to_numpy() > self._basis.clock.settled)
        if not counts.all():
            table, is_event = table.filter(counts), is_event[counts]
        if not len(table):
            return
        item_ids, items = _numbered(table[ITEM].to_pylist())
        fresh = event_arrays(table, self._codes_for(item_ids)[items], config)
        events = table if is_event.all() else table.filter(is_event)
        user_ids, users = _numbered(events[USER].to_pylist())
        histories, is_new = self._retrieval.histories(user_ids), np.ones(len(table), bool)
        is_new[is_event] = ~self._copies(events, fresh.take(is_event), users, user_ids, histories)
        fresh = fresh._replace(times=fresh.times.copy())
        self.clock, fresh.times[is_new] = self.clock.advance(fresh.times[is_new])
        if len(events):
            self._add_to_histories(user_ids, histories, users[is_new[is_event]], fresh.take(is_event & is_new))
        if schema:
            self._add_feedback(table.filter(is_new), fresh.take(is_new), schema)

    def _add_to_histories(self, user_ids: list[str], histories: list[History], users: Array, fresh: History) -> None:
        """`users` has the place in `user_ids` of each fresh event's user."""
        owners = np.concatenate([np.repeat(np.arange(len(histories)), [len(one.items) for one in histories]), users])
        merged = History(*map(np.concatenate, zip(*histories, fresh, strict=True)))
        self._advance_trend(fresh.items, owners, merged)
        in_order = merged.take(event_order(owners, merged, self._config.split.ties_together))
        offsets, merged = bounded(offsets_of(np.bincount(owners)), in_order)
        genres = np.pad(self._catalogue.genres, (0, len(self.new_items))) if self.new_items else self._catalogue.genres
        genre_count = len(self._catalogue.attributes.genres)
        for view, columns in history_features(Histories(offsets, merged, genres[merged.items], genre_count)).items():
            self._put(view, user_ids, columns)

    def _add_feedback(self, table: pa.Table, events: History, schema: ImpressionSchema) -> None:
        is_feedback, fresh = feedback_in(table, events.items, events.times, self._config.events, schema)
        if not is_feedback.any():
            return
        user_ids, users = _numbered(table[USER].filter(is_feedback).to_pylist())
        held = self._retrieval.feedback(user_ids)
        owners = np.concatenate([np.repeat(np.arange(len(held)), [len(one.items) for one in held]), users])
        order, held_count = np.argsort(owners, kind="stable"), len(owners) - len(users)
        merged = Feedback(*map(np.concatenate, zip(*held, fresh, strict=True))).take(order)
        pairing = Pairing(owners[order], merged, schema.window, is_fresh=order >= held_count)
        self._put(user_impressions.name, user_ids, pairing.user_rows(np.cumsum(np.bincount(owners)) - 1))

        codes, places = np.unique(fresh.items, return_inverse=True)
        counts = self._retrieval.counts(ids := self._ids_of(codes))
        pairing.item_rows(counts, places, np.argsort(order)[held_count:], keep=np.zeros(len(places), bool))
        self._put(item_impressions.name, ids, as_columns(counts._asdict()))
        self.changed = self.changed._replace(impressions=codes.tolist())

    def _advance_trend(self, fresh_items: Codes, owners: Array, merged: History) -> None:
        """The fresh events are the last of `merged`."""
        codes, places = np.unique(fresh_items, return_inverse=True)
        ids, items = self._ids_of(codes), places.astype(np.int32)
        fresh, replaced = np.arange(len(owners) - len(items), len(owners)), np.full(len(owners), NO_EVENT, np.int32)
        if not self._basis.counts_every_event:
            by_user = np.flatnonzero(np.isin(merged.items, codes))
            by_user = by_user[np.argsort(owners[by_user], kind="stable")]
            replaced[by_user] = np.append(by_user, NO_EVENT)[replaced_events(owners[by_user], merged.take(by_user))]
        trend, events = self._retrieval.trend(ids), merged.take(fresh)._replace(items=items)
        advance_trend(trend, events, events_at(merged, replaced[fresh]), keep=np.zeros(len(items), bool))
        self._put(item_trend.name, ids, trend_columns(trend))
        self.changed = ChangedItems(trend=codes.tolist())

    def _copies(self, table: pa.Table, fresh: History, users: Array, ids: list[str], histories: list[History]) -> Mask:
        """Which of the events the release holds already. Only one from before its end can be among them."""
        is_copy, clock, end = np.zeros(len(users), bool), self.clock, self._basis.clock.newest
        earliest, latest = windows(fresh.times, self._basis.resolution)
        late = np.flatnonzero(earliest <= end)
        if self._basis.counts_every_event or not len(late):
            return is_copy
        kinds = kinds_of(table, self._config.events) if self._config.events.type else np.full(len(users), np.nan, "f4")
        sent = Sent(fresh.items, clock.reading(earliest), clock.reading(latest), kinds)
        fresh, (end,) = fresh._replace(times=clock.reading(fresh.times)), self._basis.clock.reading(np.array([end]))
        late = late[np.argsort(users[late], kind="stable")]
        for events in np.split(late, np.flatnonzero(np.diff(users[late])) + 1):
            user, history = ids[users[events[0]]], histories[users[events[0]]]
            is_copy[events], self.spoken_for[user] = pair_with_history(
                sent.take(events), fresh.take(events), history.take(history.times <= end), self._read_spoken_for(user)
            )
        return is_copy

    def _change(self, view: str, changes: Sequence[Change]) -> list[str]:
        ids, schema = list(dict.fromkeys(change.entity for change in changes)), self._retrieval.store.arrow_schema(view)
        profiles = dict(zip(ids, self._retrieval.profiles(view, ids), strict=True))
        apply_changes(profiles, (change[:2] for change in changes), schema)
        self.rows[view] = ids, {name: [row[name] for row in profiles.values()] for name in schema.names}
        return ids

    def _codes_for(self, ids: Sequence[str]) -> Codes:
        known, new, size = self._catalogue.codes, self.new_items, self._catalogue.size
        return np.array([known.get(item) or new.setdefault(item, size + len(new)) for item in ids], np.int32)

    def _ids_of(self, codes: Codes) -> list[str]:
        known, new = self._catalogue.ids, list(self.new_items)
        return [known[code] if code < len(known) else new[code - len(known)] for code in codes.tolist()]

    def _put(self, view: str, ids: list[str], columns: Mapping[str, pa.Array]) -> None:
        self.rows[view] = ids, {name: from_arrow(column) for name, column in columns.items()}


def _numbered(ids: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct ids in order of arrival, and each one's place among them."""
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(entity, len(places)) for entity in ids], np.int32)
    return list(places), numbers
