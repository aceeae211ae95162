"""Writes the feature views' Parquet: rows for the moments that training asks about, and for the end of each part.

Feast joins on `<=`, so a row is stamped a microsecond after the last event that it counts.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import Array, Codes, Mask, Times, is_last_of_each, offsets_of, ranges
from shortlist.attributes import Schema, genre_bits
from shortlist.catalogue import Trend
from shortlist.columns import ITEM, KNOWN_FROM, STAMP, USER
from shortlist.config.operations import ComputeConfig
from shortlist.feature_repo.views import history_features
from shortlist.feature_repo.views.genre_preference import GenreHistory
from shortlist.feature_repo.views.impressions import item_impressions, user_impressions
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
from shortlist.feature_repo.views.user_history import Histories, bounded
from shortlist.files import replacing
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.prepare.impression_rows import ImpressionRows
from shortlist.pipelines.prepare.vocabulary import term_matrix, terms_of_rows
from shortlist.pipelines.split.folds import UNFITTED, Fold
from shortlist.pipelines.split.log import codes_in
from shortlist.pipelines.split.timeline import Timeline
from shortlist.release import Release

Part = Literal["train", "held_out"]
EVENTS_PER_GROUP = 1_000_000  # of histories in one Parquet row group, which is the least that a retrieval reads
ROWS_PER_GROUP = 65_536


class FeatureRows:
    def __init__(
        self,
        release: Release,
        schema: Schema,
        timeline: Timeline,
        folds: Sequence[Fold],
        ray_address: str | None = None,
    ) -> None:
        self._release, self._schema, self._timeline, self._folds = release, schema, timeline, folds
        self._log, self._ray_address = timeline.log, ray_address

    @cached_property
    def item_terms(self) -> Codes:
        """Before any change."""
        return term_matrix(self._schema.items, self._log.item_versions.first, ITEM, self._log.item_ids)

    @cached_property
    def _genres(self) -> GenreHistory:
        versions, attributes = self._log.item_versions, self._schema.items
        later = genre_bits(terms_of_rows(attributes, versions.later), len(attributes.genres))
        changed, stamps = codes_in(self._log.item_ids, versions.later[ITEM]), self._timeline.change_stamps(versions)
        return GenreHistory(genre_bits(self.item_terms, len(attributes.genres)), changed, stamps, later)

    @cached_property
    def _replaced(self) -> Codes:
        return replaced_events(self._log.users, self._log.events)

    @cached_property
    def _impressions(self) -> ImpressionRows | None:
        return ImpressionRows(self._timeline, schema) if (schema := self._schema.impressions) else None

    def write(self, part: Part) -> None:
        """A row belongs to the part of the last event that it counts, so train rows owe nothing to the others."""
        in_part = self._timeline.known(self._timeline.train) == (part == "train")
        self._write_users(part, in_part)
        self._save(item_trend.name, part, self._trend(in_part))
        self._save(ITEM_PROFILE, part, [self._profiles(ITEM, part)])
        self._save(USER_PROFILE, part, [self._profiles(USER, part)])
        self._write_impressions(part)
        fitted = {fold.fitted for fold in self._folds} - {UNFITTED}
        if periods := {period for period in fitted if (period <= self._timeline.train) == (part == "train")}:
            self.write_stats(part, periods)

    def write_index(self) -> None:
        """The item index and the vocabulary, without which the rows cannot be read."""
        pq.write_table(pa.table({ITEM: self._log.item_ids}), self._release.index_file)
        self._release.write(self._schema)

    def write_stats(self, name: str, periods: Iterable[int]) -> None:
        """A snapshot of `item_stats` for each period."""
        timeline, tables = self._timeline, {}
        for period in sorted(periods):
            counted = timeline.known(period)
            counted[self._replaced[counted & (self._replaced != NO_EVENT)]] = False
            events, stamp = self._log.events.take(counted), timeline.stamp(period)
            seen = np.unique(events.items)
            columns = {field: column.take(seen) for field, column in item_stats_of(events, int(seen[-1]) + 1).items()}
            tables[stamp] = self._table(ITEM, seen, np.full(len(seen), stamp), columns)
        self._save(item_stats.name, name, tables.values())

    def _write_users(self, part: Part, in_part: Mask) -> None:
        log, timeline = self._log, self._timeline
        everyone: Array = np.arange(len(log.user_ids))
        asked = [(everyone, timeline.ends(period)) for period in (timeline.train, timeline.test)]
        for requests in (fold.requests for fold in self._folds):
            moments = requests.moments, requests.summary_moments
            asked += [(requests.users, log.position(requests.users, some)) for some in moments]
        ends = np.unique(np.concatenate([ends[ends > log.offsets[users]] for users, ends in asked]))
        ends = ends[in_part[ends - 1]]
        users, genre_count = log.users[ends - 1], len(self._schema.items.genres)
        starts, stamps = log.offsets[users], log.moments[ends - 1] + 1

        groups = np.cumsum(ends - starts + EVENTS_PER_GROUP // ROWS_PER_GROUP) // EVENTS_PER_GROUP
        shards = np.split(np.arange(len(ends)), np.flatnonzero(np.diff(groups)) + 1)

        def histories(rows: Array) -> Histories:
            events = log.events.take(ranges(starts[rows], ends[rows]))
            offsets, events = bounded(offsets_of(ends[rows] - starts[rows]), events)
            genres = self._genres.at(events.items, np.repeat(stamps[rows] - 1, np.diff(offsets)))
            return Histories(offsets, events, genres, genre_count)

        workers = Workers(ComputeConfig(ray_address=self._ray_address), requests=0)  # not worth a local process
        results = workers.stream(history_features, map(histories, shards), "Computing user features")
        with ExitStack() as files:
            writers: dict[str, pq.ParquetWriter] = {}
            for rows, views in zip(shards, results, strict=True):
                for view, columns in views.items():
                    table = self._table(USER, users[rows], stamps[rows], columns)
                    if view not in writers:
                        writers[view] = files.enter_context(self._writer(view, part, table.schema))
                    writers[view].write_table(table)

    def _write_impressions(self, part: Part) -> None:
        if rows := self._impressions:
            users = np.concatenate([fold.requests.users for fold in self._folds])
            moments = np.concatenate([fold.requests.moments for fold in self._folds])
            self._save(
                user_impressions.name,
                part,
                (self._table(USER, *some) for some in rows.of_users(users, moments, part == "train")),
            )
            self._save(item_impressions.name, part, [self._table(ITEM, *rows.of_items(moments, part == "train"))])

    def _trend(self, in_part: Mask) -> Iterator[pa.Table]:
        """For each moment asked about, a row for each item that has changed since the moment before."""
        log, timeline = self._log, self._timeline
        part_ends = [timeline.stamp(timeline.train), timeline.stamp(timeline.test)]
        asked = np.unique(np.concatenate([part_ends, *(fold.requests.item_moments for fold in self._folds)]))
        order = np.lexsort((log.moments, timeline.visible))
        state = Trend.blank(len(log.item_ids))
        pair = np.searchsorted(asked, timeline.visible[order], side="right") * len(log.item_ids)
        pair += log.events.items[order]
        keep = is_last_of_each(pair) & in_part[order]
        for start in range(0, len(order), EVENTS_PER_GROUP):
            events, kept = order[start : start + EVENTS_PER_GROUP], keep[start : start + EVENTS_PER_GROUP]
            replaced = events_at(log.events, self._replaced[events])
            columns = trend_columns(advance_trend(state, log.events.take(events), replaced, kept))
            yield self._table(ITEM, log.events.items[events[kept]], timeline.visible[events[kept]] + 1, columns)

    def _profiles(self, key: str, part: Part) -> pa.Table:
        """A row of the user's own table holds from the start; attributes from event rows, from the first event.

        After that comes a row for each recorded change.
        """
        log, timeline = self._log, self._timeline
        versions, ids = (log.item_versions, log.item_ids) if key == ITEM else (log.user_versions, log.user_ids)
        first_event, in_train = timeline.first_moments(key), timeline.is_in_train(key)

        def rows(table: pa.Table, stamps: Times, listed: Mask, hidden: Mask) -> pa.Table:
            columns = {name: table[name] for name in versions.first.column_names if name not in (key, KNOWN_FROM)}
            flags = {"hidden": hidden} if key == ITEM else {}
            return self._table(key, codes_in(ids, table[key]), stamps, {"listed": listed, **columns, **flags})

        first = versions.first.take(np.argsort(codes_in(ids, versions.first[key])))
        codes, listed = codes_in(ids, first[key]), np.array(pc.is_null(first[KNOWN_FROM]), bool)
        stamps = np.where(listed, timeline.origin, first_event[codes] + 1)
        later, later_stamps = versions.later, timeline.change_stamps(versions)
        first_change = np.full(len(ids), np.iinfo(np.int64).max)
        np.minimum.at(first_change, codes_in(ids, later[key]), later_stamps)
        is_kept = (stamps < first_change[codes]) & ((listed | in_train[codes]) == (part == "train"))
        is_train = timeline.by_time & (later_stamps <= timeline.stamp(timeline.train))
        flags = (np.array(later[name].fill_null(False), bool) for name in ("listed", "hidden"))
        return pa.concat_tables(
            [
                rows(first, stamps, listed, np.zeros(len(first), bool)).filter(is_kept),
                rows(later, later_stamps, *flags).filter(is_train == (part == "train")),
            ]
        )

    def _table(self, key: str, codes: Array, stamps: Times, columns: Mapping[str, pa.Array]) -> pa.Table:
        ids = self._log.item_ids if key == ITEM else self._log.user_ids
        return pa.table({key: ids.take(codes), STAMP: pa.array(stamps, pa.timestamp("us", "UTC")), **columns})

    def _save(self, view: str, name: str, tables: Iterable[pa.Table]) -> None:
        first = next(remaining := iter(tables))
        with self._writer(view, name, first.schema) as writer:
            for table in chain([first], remaining):
                writer.write_table(table, ROWS_PER_GROUP)

    @contextmanager
    def _writer(self, view: str, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
        folder = self._release.features / view
        folder.mkdir(parents=True, exist_ok=True)
        with (
            replacing(folder / f"{name}.parquet") as draft,
            pq.ParquetWriter(
                draft, schema, compression="zstd", use_dictionary=False, write_statistics=[STAMP]
            ) as writer,
        ):
            yield writer
