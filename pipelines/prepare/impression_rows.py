"""The rows of the two views of impressions, for the moments that training asks about."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Times, is_last_of_each, search_runs
from shortlist.feature_repo.stores.values import as_columns
from shortlist.feature_repo.views.impressions import Pairing, arrival_order, feedback_of
from shortlist.impressions import Counts, ImpressionSchema
from shortlist.pipelines.split.timeline import Timeline

USER_ROWS_AT_ONCE = 5000
MOST_ITEM_ROWS, FEWEST_MOMENTS = 2_000_000, 50


class ViewRows(NamedTuple):
    codes: Array
    stamps: Times
    columns: dict[str, pa.Array]


class ImpressionRows:
    def __init__(self, timeline: Timeline, schema: ImpressionSchema) -> None:
        impressions = timeline.log.impressions
        assert impressions
        rows, arrivals = impressions.rows.take(impressions.counted), impressions.arrivals
        times = timeline.clock.reading(rows.times)
        feedback = feedback_of(rows.items, times, rows.positions, rows.is_shown, rows.weights > 0, schema)
        order = arrival_order(rows.users, arrivals, feedback)
        self._users, self._items, self._stamps = rows.users[order], rows.items[order], arrivals[order] + 1
        self._pairing, self._timeline = Pairing(self._users, feedback.take(order), schema.window), timeline
        self._part_ends = [timeline.stamp(timeline.train), timeline.end]

    def of_users(self, users: Array, moments: Times, is_train: bool) -> Iterator[ViewRows]:
        """For these requests, and for everyone at the end of the part."""
        everyone = np.unique(self._users)
        users = np.concatenate([users, everyone, everyone])
        moments = np.concatenate([moments, np.repeat(self._part_ends, len(everyone))])
        starts, ends = np.searchsorted(self._users, users), np.searchsorted(self._users, users, side="right")
        ends = search_runs(self._stamps, starts, ends, moments + 1)
        lasts = np.unique(ends[ends > starts]) - 1
        lasts = lasts[(self._stamps[lasts] <= self._part_ends[0]) == is_train]
        for some in np.array_split(lasts, len(lasts) // USER_ROWS_AT_ONCE + 1):
            yield ViewRows(self._users[some], self._stamps[some], self._pairing.user_rows(some))

    def of_items(self, moments: Times, is_train: bool) -> ViewRows:
        """For each moment, a row for each item that has changed since the one before.

        A log with very many impressions gets fewer moments, so that its requests read counts that lag a little.
        """
        item_count, moments = len(self._timeline.log.item_ids), np.unique(moments)
        if len(self._items) > MOST_ITEM_ROWS:
            moments = moments[:: len(moments) // max(MOST_ITEM_ROWS // item_count, FEWEST_MOMENTS) + 1]
        order = np.argsort(self._stamps, kind="stable")
        stamps, items = self._stamps[order], self._items[order]
        keep = is_last_of_each(np.searchsorted(np.union1d(moments, self._part_ends), stamps) * item_count + items)
        keep &= (stamps <= self._part_ends[0]) == is_train
        counts = self._pairing.item_rows(Counts.blank(item_count), items, order, keep)
        return ViewRows(items[keep], stamps[keep], as_columns(counts._asdict()))
