"""Journal entries into online rows, through the same feature functions that made the training rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Codes, Mask, offsets_of
from shortlist.catalogue import Catalogue
from shortlist.clock import Clock
from shortlist.columns import ITEM, USER
from shortlist.config import Config
from shortlist.feature_repo.copies import UNPAIRED, Held, Sent, kinds_of, pair_off, windows
from shortlist.feature_repo.item_features import NO_EVENT, advance_trend, events_at, replaced_events, trend_columns
from shortlist.feature_repo.names import ITEM_PROFILE, ITEM_TREND, USER_PROFILE
from shortlist.feature_repo.retrieval import Retrieval, rows_of
from shortlist.feature_repo.store import SPOKEN_FOR, Columns
from shortlist.feature_repo.stores.rows import Row, digest
from shortlist.feature_repo.stores.values import from_arrow
from shortlist.feature_repo.user_features import event_arrays, user_features
from shortlist.io.events import without_impressions
from shortlist.query import History, event_order
from shortlist.release import Basis
from shortlist.serving.feed import Changes
from shortlist.serving.journal import Change

RECORD = np.dtype([("item", "<i4"), ("time", "<i8"), ("weight", "<f4")])


@dataclass
class Update:
    """One write to the online store, as it is put together."""

    retrieval: Retrieval
    catalogue: Catalogue
    config: Config
    basis: Basis
    stamp: int
    rows: list[Row] = field(default_factory=list)
    new_items: dict[str, int] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)

    def add_events(self, table: pa.Table, clock: Clock) -> Clock:
        """Returns the clock once they have arrived."""
        if not self.basis.counts_every_event:
            table = without_impressions(table, self.config.events)
        if not len(table):
            return clock
        item_ids, items = _numbered(table[ITEM].to_pylist())
        user_ids, users = _numbered(table[USER].to_pylist())
        codes, histories = self._codes_for(item_ids), self.retrieval.histories(user_ids)
        fresh = event_arrays(table, codes[items], self.config.events)
        is_new = ~self._copies(table, fresh, users, user_ids, histories, clock)
        items, users, fresh = items[is_new], users[is_new], fresh.take(is_new)
        clock, readings = clock.advance(fresh.times)
        self.stamp = max(self.stamp, clock.newest + 1)

        owners = np.concatenate([np.repeat(np.arange(len(histories)), [len(one.items) for one in histories]), users])
        merged = History(*map(np.concatenate, zip(*histories, fresh._replace(times=readings), strict=True)))
        self._advance_trend(item_ids, codes, items, owners, merged)
        merged = merged.take(event_order(owners, merged, self.config.split.ties_together))
        genres = np.pad(self.catalogue.genres, (0, len(self.new_items))) if self.new_items else self.catalogue.genres
        genre_count = len(self.catalogue.attributes.genres)
        for view, columns in user_features(
            offsets_of(np.bincount(owners)), merged, genres[merged.items], genre_count
        ).items():
            self._write(view, user_ids, plain(columns))
        return clock

    def change_items(self, changes: Sequence[Change]) -> None:
        self.changes = Changes(profiles=self._codes_for(self._change(ITEM_PROFILE, changes)).tolist())

    def change_users(self, changes: Sequence[Change]) -> None:
        self._change(USER_PROFILE, changes)

    def erase(self, users: Iterable[bytes]) -> None:
        self.rows += [row for user in users for row in self.retrieval.store.deletions(user)]

    def _advance_trend(self, ids: list[str], codes: Codes, items: Codes, owners: Array, merged: History) -> None:
        """The fresh events are the last of `merged`, and `items` gives the place of each one's item in `ids`."""
        fresh, replaced = np.arange(len(owners) - len(items), len(owners)), np.full(len(owners), NO_EVENT, np.int32)
        if not self.basis.counts_every_event:
            by_user = np.flatnonzero(np.isin(merged.items, codes))
            by_user = by_user[np.argsort(owners[by_user], kind="stable")]
            replaced[by_user] = np.append(by_user, NO_EVENT)[replaced_events(owners[by_user], merged.take(by_user))]
        trend, events = self.retrieval.trend(ids), merged.take(fresh)._replace(items=items)
        advance_trend(trend, events, events_at(merged, replaced[fresh]), keep=np.zeros(len(items), bool))
        self._write(ITEM_TREND, ids, plain(trend_columns(trend)))
        self.changes = Changes(trend=codes.tolist())

    def _copies(
        self, table: pa.Table, fresh: History, users: Array, ids: list[str], histories: list[History], clock: Clock
    ) -> Mask:
        """Which of the events the release holds already. Only one from before its end can be among them."""
        is_copy, end = np.zeros(len(users), bool), self.basis.clock.newest
        earliest, latest = windows(fresh.times, self.basis.resolution)
        late = np.flatnonzero(earliest <= end)
        if self.basis.counts_every_event or not len(late):
            return is_copy
        kinds = kinds_of(table, self.config.events) if self.config.events.type else np.full(len(users), np.nan, "f4")
        sent = Sent(fresh.items, clock.reading(earliest), clock.reading(latest), kinds)
        readings, (last_reading,) = clock.reading(fresh.times), self.basis.clock.reading(np.array([end]))
        late = late[np.argsort(users[late], kind="stable")]
        for events in np.split(late, np.flatnonzero(np.diff(users[late])) + 1):
            user, history = ids[users[events[0]]], histories[users[events[0]]]
            spoken_for = self._spoken_for(user)
            held = _without(history.take(history.times <= last_reading), spoken_for)
            places = pair_off(sent.take(events), Held(*held[:3]))
            is_copy[events] = places != UNPAIRED
            added = fresh._replace(times=readings).take(events[places == UNPAIRED])
            self._speak_for(user, np.concatenate([spoken_for, *map(_records, (held.take(places[places >= 0]), added))]))
        return is_copy

    def _spoken_for(self, user: str) -> Array:
        """The user's events from before the release's end that are not the release's, or have had their copy."""
        (found,) = self.retrieval.store.rows.read([SPOKEN_FOR + digest(user)])
        return np.frombuffer(found[1] if found else b"", RECORD)

    def _speak_for(self, user: str, records: Array) -> None:
        self.rows.append(Row(SPOKEN_FOR + digest(user), self.stamp, records.tobytes()))

    def _change(self, view: str, changes: Sequence[Change]) -> list[str]:
        ids = list(dict.fromkeys(change.entity for change in changes))
        profiles = dict(zip(ids, rows_of(self.retrieval.fetch([view], ids)[view]), strict=True))
        schema = self.retrieval.store.arrow_schema(view)
        for entity, attributes, *_ in changes:
            profiles[entity] = changed_profile(profiles[entity], attributes, schema)
        self._write(view, ids, {name: [row[name] for row in profiles.values()] for name in schema.names})
        return ids

    def _codes_for(self, ids: Sequence[str]) -> Codes:
        known, new = self.catalogue.codes, self.new_items
        size = self.catalogue.size
        return np.array([known.get(item) or new.setdefault(item, size + len(new)) for item in ids], np.int32)

    def _write(self, view: str, ids: Sequence[str], columns: Columns) -> None:
        self.rows += self.retrieval.store.layouts[view].encode(ids, columns, [self.stamp] * len(ids))


def changed_profile(row: Mapping[str, Any], attributes: Mapping[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """Applies what this release's schema has a place for: the journal outlives any one choice of columns."""
    fitting = {
        name: value
        for name, value in attributes.items()
        if name in schema.names and (value is None or isinstance(value, _python_type(schema.field(name).type)))
    }
    # Hiding or restoring an id that was never listed does not put it on offer.
    return {**row, **fitting, "listed": bool(row.get("listed")) or set(attributes) != {"hidden"}}


def plain(columns: Mapping[str, pa.Array]) -> Columns:
    return {name: from_arrow(column) for name, column in columns.items()}


def _python_type(kind: pa.DataType) -> type:
    return list if pa.types.is_list(kind) else {pa.string(): str, pa.bool_(): bool}.get(kind, float)


def _records(events: History) -> Array:
    return np.asarray(np.rec.fromarrays(list(events[:3]), dtype=RECORD))


def _without(events: History, records: Array) -> History:
    """Each record takes away one event that it is equal to."""
    times = records["time"].copy()
    equal = pair_off(Sent(records["item"].copy(), times, times, records["weight"].copy()), Held(*events[:3]))
    return events.take(np.delete(np.arange(len(events.items)), equal[equal != UNPAIRED]))


def _numbered(ids: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct ids in order of arrival, and each one's place among them."""
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(entity, len(places)) for entity in ids], np.int32)
    return list(places), numbers
