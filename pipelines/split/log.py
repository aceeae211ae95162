"""The whole log in arrays, sorted by user and time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import MINUTE, Array, Codes, Mask, Times, offsets_of, search_runs
from shortlist.columns import (
    BASKET,
    CONTEXT,
    EVENT_TYPE,
    EVENTS,
    ITEM,
    ITEM_CHANGES,
    ITEM_HISTORY,
    ITEMS,
    KNOWN_FROM,
    POSITION,
    QUANTITY,
    RATING,
    RECORDED,
    REQUEST_ID,
    TIME,
    USER,
    USER_CHANGES,
    USER_HISTORY,
    USERS,
)
from shortlist.config import Config
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.copies import resolution_of
from shortlist.feature_repo.stores.backend import digest
from shortlist.feature_repo.views.user_history import event_arrays
from shortlist.io.event_types import impressions, labelled, served, shown, without_impressions
from shortlist.pipelines.compute.memory import Need
from shortlist.pipelines.split.impressions import NONE, Impressions, Rows, gather_impressions
from shortlist.pipelines.split.versions import Delays, Versions
from shortlist.query import History, event_order


@dataclass(frozen=True)
class Log:
    """Codes follow a hash of the ids, so neither an id's order nor the file's can break a tie in a model's favour."""

    user_ids: pa.Array
    item_ids: pa.Array  # code 0 is the blank for unknown items
    users: Codes
    events: History
    moments: Times  # an event sees those with an earlier moment: its time, nudged on where ties follow the file
    real_times: Times  # as the log has them. `events.times` come to be those of the clock by which features age
    contexts: pa.DictionaryArray | None  # of each event, as JSON
    item_versions: Versions
    user_versions: Versions
    repeats: bool
    ties_together: bool
    baskets: Codes  # a number for each event's basket, rising
    impressions: Impressions | None = None  # where there are enough to learn from

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def offsets(self) -> Array:
        return offsets_of(np.bincount(self.users, minlength=len(self.user_ids)))

    @cached_property
    def step_starts(self) -> Array:
        """Where each step begins, and where the last ends. A step is the events of one user at one moment."""
        changes = (np.diff(self.users) != 0) | (np.diff(self.moments) != 0)
        return np.concatenate([[0], np.flatnonzero(changes) + 1, [len(self)]])

    @cached_property
    def is_label(self) -> Mask:
        """The positives that a list could have held: where repeats are off, not those of an item seen before."""
        pair = self.users.astype(np.int64) * len(self.item_ids) + self.events.items
        positive: Mask = self.events.weights > 0
        if self.repeats:
            return positive
        _, first, group = np.unique(pair, return_index=True, return_inverse=True)
        is_first: Mask = self.moments == self.moments[first][group]
        return positive & is_first

    @cached_property
    def labels_before(self) -> Array:
        return offsets_of(self.is_label)

    def position(self, users: Array, moments: Times | int) -> Array:
        """The end of what each user had done before the moment."""
        return search_runs(self.moments, self.offsets[users], self.offsets[users + 1], moments)

    @cached_property
    def lead(self) -> int:
        """How long before a request a custom view's row must be stamped, to be read for it.

        A row with the very time of an event may have been made from that event. Where the log's times are cut to whole
        minutes or more, though, the event came after the time that it shows.
        """
        return _lead(self.real_times)

    def context_at(self, events: Array) -> list[dict[str, str]]:
        if self.contexts is None:
            return [{}] * len(events)
        return list(map(json.loads, self.contexts.take(events).to_pylist()))

    def listed_items(self) -> Codes:
        """Those of the user's item table, which are known from the start."""
        table = self.item_versions.first
        return codes_in(self.item_ids, table.filter(pc.is_null(table[KNOWN_FROM]))[ITEM])

    def with_item_order(self, ids: pa.Array) -> "Log":
        """Under another item index. Every step keeps its positions."""
        codes, contexts = codes_in(ids, self.item_ids), self.contexts
        events, impressions = (
            self.events._replace(items=codes[self.events.items]),
            self.impressions and self.impressions.with_codes(codes),
        )
        if self.ties_together:
            sizes, order = np.diff(self.step_starts), np.arange(len(self))
            tied = order[np.repeat(sizes > 1, sizes)]
            order[tied] = tied[event_order(self.users[tied], events.take(tied), ties_together=True)]
            events, contexts = events.take(order), contexts and contexts.take(order)
        return replace(self, item_ids=ids, events=events, contexts=contexts, impressions=impressions)


def load_log(folder: Path, config: Config) -> Log:
    files = [pq.ParquetFile(folder / name) for name in (EVENTS, RECORDED)]

    def all_rows(*columns: str) -> Iterator[pa.Table]:
        for file in files:
            yield from map(pa.table, file.iter_batches(4_000_000, columns=[*columns, EVENT_TYPE]))

    def batches(*columns: str) -> Iterator[pa.Table]:
        return (without_impressions(table, config.events) for table in all_rows(*columns))

    need = Need.of_training(sum(file.metadata.num_rows for file in files), pq.read_metadata(folder / ITEMS).num_rows)
    need.workers_that_fit(config.compute)  # refuses a log that is too large, before loading it
    together = config.split.ties_together
    times = np.concatenate([table[TIME].cast(pa.int64()).to_numpy() for table in batches(TIME)])
    moments = times if together else _nudged(times)
    item_versions, user_versions = load_versions(folder, folder, delays_of(times, moments))
    del times
    with_impressions = any(shown(table, config.events).any() for table in all_rows())
    named = all_rows if with_impressions else batches
    item_ids = pa.concat_arrays([pa.array([""]), _in_hash_order([*map(_distinct, named(ITEM)), item_versions.ids])])
    user_ids = _in_hash_order([*map(_distinct, named(USER)), user_versions.ids])
    gathered = _load_impressions(all_rows, user_ids, item_ids, config.events) if with_impressions else None
    users, parts = [], []
    for table in batches(USER, ITEM, TIME, RATING, QUANTITY):
        users.append(codes_in(user_ids, table[USER]))
        parts.append(event_arrays(table, codes_in(item_ids, table[ITEM]), config.events))
    owners, events = np.concatenate(users), History(*map(np.concatenate, zip(*parts, strict=True)))
    del users, parts
    basket_ids = _numbers_of(batches(BASKET), BASKET) if config.events.basket else None
    order = np.lexsort((moments, owners))
    events, contexts = events.take(order), None
    if gathered and gathered.contexts:
        is_event = np.concatenate([~impressions(table, config.events) for table in all_rows()])
        contexts = gathered.contexts.filter(is_event).dictionary_decode().dictionary_encode().take(order)
    elif config.events.context:
        contexts = _contexts(batches(CONTEXT)).take(order)
    moments = moments[order]
    timing = moments, moments if together else events.times
    baskets = _basket_numbers(owners[order], events.times, moments, None if basket_ids is None else basket_ids[order])
    tables, repeats = (item_versions, user_versions), config.events.repeats
    return Log(
        user_ids, item_ids, owners[order], events, *timing, contexts, *tables, repeats, together, baskets, gathered
    )


def _load_impressions(
    all_rows: Callable[..., Iterator[pa.Table]], user_ids: pa.Array, item_ids: pa.Array, config: EventsConfig
) -> Impressions:
    parts, requests = [], _numbers_of(all_rows(REQUEST_ID), REQUEST_ID)
    for table in all_rows(USER, ITEM, TIME, RATING, QUANTITY, POSITION):
        positions = np.array(table[POSITION].fill_null(0))
        items, times, weights, _ = event_arrays(table, codes_in(item_ids, table[ITEM]), config)
        kinds = shown(table, config), labelled(table, config), served(table)
        parts.append((codes_in(user_ids, table[USER]), items, times, positions, weights, *kinds))
    columns = list(map(np.concatenate, zip(*parts, strict=True)))
    window = round(config.window_minutes * MINUTE) if config.window_minutes else None
    contexts = _contexts(all_rows(CONTEXT)) if config.context else None
    return gather_impressions(Rows._make([*columns[:3], requests, *columns[3:]]), contexts, window)


def _basket_numbers(users: Codes, times: Times, moments: Times, ids: Codes | None) -> Codes:
    """A basket is a user's consecutive events with one basket id, or else of one time. Two of one moment are one."""
    is_other = np.diff(times) != 0
    if ids is not None:
        is_other = np.where((ids[1:] == NONE) & (ids[:-1] == NONE), is_other, np.diff(ids) != 0) & (
            np.diff(moments) != 0
        )
    return np.append(0, np.cumsum(is_other | (np.diff(users) != 0))).astype(np.int32)


def _numbers_of(tables: Iterable[pa.Table], column: str) -> Codes:
    """One for each distinct id, and `NONE` for a row without one."""
    ids = pa.chunked_array([table[column].combine_chunks() for table in tables], pa.string())
    return np.array(pc.index_in(ids, pc.unique(ids).drop_null().sort()).fill_null(NONE), np.int32)


def _contexts(tables: Iterable[pa.Table]) -> pa.DictionaryArray:
    texts = pa.chunked_array([table[CONTEXT].combine_chunks() for table in tables], pa.string())
    return texts.fill_null("{}").dictionary_encode().combine_chunks()


def delays_of(times: Times, moments: Times) -> Delays:
    until_all_have_had_their_moment = int((moments - times).max(initial=0)) + 1
    return Delays(until_all_have_had_their_moment, until_all_have_had_their_moment * _lead(times))


def _lead(times: Times) -> int:
    return int(resolution_of(times) == 1)


def load_versions(tables: Path, changes: Path, delays: Delays) -> tuple[Versions, Versions]:
    """Of the items and of the users, from the tables in one folder and the changes in another."""

    def load(name: str, changes_name: str, history_name: str) -> Versions:
        table = pq.read_table(tables / name)
        history = table[:0].append_column("listed", pa.array([], pa.bool_()))  # format 1 has none
        history = pq.read_table(tables / history_name) if (tables / history_name).exists() else history
        return Versions.of(table, pq.read_table(changes / changes_name), history, delays)

    return load(ITEMS, ITEM_CHANGES, ITEM_HISTORY), load(USERS, USER_CHANGES, USER_HISTORY)


def codes_in(index: pa.Array, ids: pa.Array | pa.ChunkedArray) -> Codes:
    return np.array(pc.index_in(ids, index), np.int32)


def _distinct(table: pa.Table) -> pa.ChunkedArray:
    return pa.chunked_array([pc.unique(table.column(0))])


def _in_hash_order(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    ids = pc.unique(pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())).to_pylist()
    return pa.array(sorted(ids, key=digest), pa.string())


def _nudged(times: Times) -> Times:
    """Each event's time, or a microsecond after the event before it, whichever is later."""
    order, steps = np.argsort(times, kind="stable"), np.arange(len(times))
    moments = np.empty_like(times)
    moments[order] = np.maximum.accumulate(times[order] - steps) + steps
    return moments
