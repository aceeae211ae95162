"""The built-in views at any moment, for plain Feast. They are computed on reading, by the functions that training uses.

A release stores rows only for the moments that its training asked about. Here there is one after every event.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from shortlist.arrays import Array, Codes, Times, offsets_of, ranges
from shortlist.catalogue import UNKNOWN_ITEM, Trend
from shortlist.columns import EVENTS, ITEM, RECORDED, STAMP, TIME, USER
from shortlist.errors import ReleaseError
from shortlist.feature_repo.copies import lacking_from
from shortlist.feature_repo.journal import ENTRIES_AT_ONCE, Entries, Journal, Kind
from shortlist.feature_repo.stores.values import as_columns
from shortlist.feature_repo.views import history_features
from shortlist.feature_repo.views.genre_preference import GenreHistory
from shortlist.feature_repo.views.impressions import (
    Pairing,
    arrival_order,
    feedback_in,
    item_impressions,
    user_impressions,
)
from shortlist.feature_repo.views.item_stats import item_stats, item_stats_of
from shortlist.feature_repo.views.item_trend import (
    NO_EVENT,
    advance_trend,
    events_at,
    item_trend,
    replaced_events,
    trend_columns,
)
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE
from shortlist.feature_repo.views.user_history import Histories, bounded, event_arrays
from shortlist.impressions import Counts
from shortlist.io.event_types import served, without_impressions
from shortlist.io.events import EVENT_SCHEMA, FULL_SCHEMA
from shortlist.query import event_order
from shortlist.release import Release
from shortlist.workspace import Workspace

EVENTS_AT_ONCE = 2_000_000  # behind all the rows that are computed together


def computed_source(release: Release, view: str, ids: pa.Array, times: pa.Array) -> "ComputedSource | None":
    """The view's rows for these ids. None for a profile, since its stored rows hold every change."""
    if view in (user_impressions.name, item_impressions.name):
        return ComputedImpressions(release, view, pc.unique(ids).cast(pa.string()))
    if view not in (ITEM_PROFILE, USER_PROFILE):
        return Computed(release, view, pc.unique(ids).cast(pa.string()))
    changes = [one for run in _since(release, "item" if view == ITEM_PROFILE else "user") for one in run.changes()]
    changed_at = {change.entity: change.time for change in reversed(changes)}
    for entity, time in zip(ids.cast(pa.string()).to_pylist(), times.to_pylist(), strict=True):
        if changed_at.get(entity, time + 1) <= time:
            raise ReleaseError(
                f"{entity!r} has changed since release {release.id} was made, and only the online store has that. "
                f"Ask `{view}` about an earlier time, or run `shortlist train` first."
            )
    return None


class ComputedSource(ABC):
    """Answers like the offline store's `Source`. Row n counts one user's or item's events up to the nth."""

    _ids: pa.Array
    _stamps: Times

    def index(self, keys: Sequence[str]) -> pa.Table:
        rows = np.arange(len(self._stamps))
        return pa.table({"key0": self._ids, "time": self._stamps, "row": rows, "precedence": rows})

    def take(self, columns: Sequence[str], rows: Array) -> pa.Table:
        """Row -1 is all nulls."""
        wanted = np.unique(rows[rows >= 0])
        table = pa.concat_tables(map(pa.table, self._compute(wanted))).select(columns)
        return table.take(pa.array(np.searchsorted(wanted, rows), mask=rows < 0))

    @abstractmethod
    def _compute(self, rows: Array) -> list[dict[str, pa.Array]]:
        """In parts. `rows` rise."""


class ComputedImpressions(ComputedSource):
    def __init__(self, release: Release, view: str, ids: pa.Array) -> None:
        schema, config, basis = release.schema.impressions, release.config.events, release.basis
        assert schema
        self._key = USER if view == user_impressions.name else ITEM
        log = ds.dataset([release.log / EVENTS, release.log / RECORDED]).to_table(
            FULL_SCHEMA.names, filter=ds.field(self._key).isin(ids)
        )
        fresh = pa.concat_tables([FULL_SCHEMA.empty_table(), *(run.events() for run in _since(release, "event"))])
        clock, _ = basis.clock.advance(fresh[TIME].cast(pa.int64()).to_numpy())
        fresh = fresh.filter(pc.is_in(fresh[self._key], ids))
        log = pa.concat_tables([log, fresh.filter(lacking_from(log, fresh, config, basis.resolution))])

        times, index = (
            log[TIME].cast(pa.int64()).to_numpy(),
            ds.dataset(release.index_file).to_table()[ITEM].combine_chunks(),
        )
        items = _codes_in(ids if self._key == ITEM else index, log[ITEM])
        is_feedback, feedback = feedback_in(log, items, clock.reading(times), config, schema)
        log, arrivals = log.filter(is_feedback), (times + schema.window * served(log))[is_feedback]
        users = _codes_in(pc.unique(log[USER]), log[USER])
        order = arrival_order(users, arrivals, feedback)
        self._pairing, self._items = Pairing(users[order], feedback.take(order), schema.window), feedback.items[order]
        self._entries = np.argsort(arrivals[order], kind="stable") if self._key == ITEM else np.arange(len(order))
        self._ids, self._stamps = log[self._key].take(order[self._entries]), arrivals[order[self._entries]] + 1

    def _compute(self, rows: Array) -> list[dict[str, pa.Array]]:
        if self._key == USER:
            return [self._pairing.user_rows(rows)]
        state, is_wanted = Counts.blank(self._items.max(initial=0) + 1), np.isin(np.arange(len(self._entries)), rows)
        return [
            as_columns(self._pairing.item_rows(state, self._items[self._entries], self._entries, is_wanted)._asdict())
        ]


class Computed(ComputedSource):
    def __init__(self, release: Release, view: str, ids: pa.Array) -> None:
        self._release, self._view, config, basis = release, view, release.config, release.basis
        self._key = ITEM if view in (item_stats.name, item_trend.name) else USER
        files = [release.log / EVENTS, release.log / RECORDED]
        log = ds.dataset(files).to_table(EVENT_SCHEMA.names, filter=ds.field(self._key).isin(ids))
        fresh = pa.concat_tables(
            [EVENT_SCHEMA.empty_table(), *(run.events(EVENT_SCHEMA) for run in _since(release, "event"))]
        )
        clock, _ = basis.clock.advance(fresh[TIME].cast(pa.int64()).to_numpy())
        if view != item_stats.name and len(fresh := fresh.filter(pc.is_in(fresh[self._key], ids))):
            log = pa.concat_tables([log, fresh.filter(lacking_from(log, fresh, config.events, basis.resolution))])
        log = log if basis.counts_every_event else without_impressions(log, config.events)

        self._item_ids = ds.dataset(release.index_file).to_table()[ITEM].combine_chunks()
        owners, users = _codes_in(ids, log[self._key]), _codes_in(pc.unique(log[USER]), log[USER])
        events = event_arrays(log, owners if self._key == ITEM else _codes_in(self._item_ids, log[ITEM]), config.events)
        order = event_order(owners, events, config.split.ties_together)
        events, users, owners = events.take(order), users[order], owners[order]
        self._ids, self._stamps, self._firsts = ids.take(owners), events.times + 1, np.searchsorted(owners, owners)
        self._events = events._replace(times=clock.reading(events.times))
        self._replaced = np.full(len(users), NO_EVENT, np.int32)
        if self._key == ITEM and not basis.counts_every_event:
            by_user = np.argsort(users, kind="stable")
            replaced = replaced_events(users[by_user], self._events.take(by_user))
            self._replaced[by_user] = np.append(by_user, NO_EVENT)[replaced]

    def _compute(self, rows: Array) -> list[dict[str, pa.Array]]:
        if self._view == item_trend.name:
            return [self._trend(rows)]
        groups = np.cumsum(rows - self._firsts[rows]) // EVENTS_AT_ONCE
        batches = np.split(rows, np.flatnonzero(np.diff(groups)) + 1)
        return list(map(self._stats, batches)) if self._key == ITEM else self._of_users(batches)

    def _trend(self, rows: Array) -> dict[str, pa.Array]:
        events, is_wanted = self._events, np.isin(np.arange(len(self._stamps)), rows)
        state = Trend.blank(int(events.items.max(initial=0)) + 1)
        return trend_columns(advance_trend(state, events, events_at(events, self._replaced), is_wanted))

    def _stats(self, rows: Array) -> dict[str, pa.Array]:
        replaced_by, replacing = np.full(len(self._stamps), len(self._stamps)), np.flatnonzero(self._replaced >= 0)
        replaced_by[self._replaced[replacing]] = replacing
        events = ranges(self._firsts[rows], rows + 1)
        places = np.repeat(np.arange(len(rows), dtype=np.int32), rows + 1 - self._firsts[rows])
        counts = replaced_by[events] > rows[places]
        return item_stats_of(self._events.take(events[counts])._replace(items=places[counts]), len(rows))

    def _of_users(self, batches: Sequence[Array]) -> list[dict[str, pa.Array]]:
        parts, genres, genre_count = [], self._genres(), len(self._release.schema.items.genres)
        for rows in batches:
            starts = self._firsts[rows]
            offsets, events = bounded(offsets_of(rows + 1 - starts), self._events.take(ranges(starts, rows + 1)))
            bits = genres.at(events.items, np.repeat(self._stamps[rows] - 1, np.diff(offsets)))
            parts.append(history_features(Histories(offsets, events, bits, genre_count))[self._view])
        return parts

    def _genres(self) -> GenreHistory:
        attributes = self._release.schema.items
        bit_of = {genre: 1 << at for at, genre in enumerate(attributes.genres)}
        column = (attributes.genre_column or attributes.columns[0]) if bit_of else ITEM
        rows = ds.dataset(self._release.features / ITEM_PROFILE).to_table([*{ITEM, STAMP, column}]).sort_by(STAMP)
        cells = ([cell] if isinstance(cell, str) else cell or () for cell in rows[column].to_pylist())
        bits = np.array([sum(bit_of.get(genre, 0) for genre in cell) for cell in cells], np.uint64)
        codes, first = _codes_in(self._item_ids, rows[ITEM]), np.zeros(len(self._item_ids), np.uint64)
        first[codes[::-1]] = bits[::-1]
        return GenreHistory(first, codes, rows[STAMP].cast(pa.int64()).to_numpy(), bits)


def _since(release: Release, kind: Kind) -> list[Entries]:
    workspace = Workspace.of(release)
    if not workspace.journal_file.exists():
        return []
    journal = Journal(workspace)
    return list(journal.entries(release.basis.journal_position, journal.position(), ENTRIES_AT_ONCE, [kind]))


def _codes_in(index: pa.Array, ids: pa.ChunkedArray) -> Codes:
    return np.array(pc.index_in(ids, index).fill_null(UNKNOWN_ITEM), np.int32)
