"""The order in which models come to know a log."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Mask, Times
from shortlist.clock import Clock
from shortlist.columns import ITEM, USER
from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.periods import periods_by_time, periods_by_user
from shortlist.pipelines.split.versions import Versions


@dataclass(frozen=True)
class Timeline:
    """A log cut into periods: the base (0), the label windows of train, valid and test."""

    log: Log
    periods: Array
    visible: Times  # the moment at which each event reaches the item views
    train: int  # the last period of train
    clock: Clock
    by_time: bool

    @property
    def valid(self) -> int:
        return self.train + 1

    @property
    def test(self) -> int:
        return self.train + 2

    @property
    def origin(self) -> int:
        """A moment before every event."""
        return int(self.log.moments.min()) - 1

    @property
    def end(self) -> int:
        """The first moment at which the views hold the whole log, its impressions too."""
        impressions = self.log.impressions
        return max(self.stamp(self.test), int(impressions.arrivals.max()) + 1 if impressions else 0)

    def first_moments(self, key: str) -> Times:
        """When each user or item first comes up in a row of the log; or the log's last moment."""
        log, is_item = self.log, key == ITEM
        first = np.full(len(log.item_ids if is_item else log.user_ids), self.stamp(self.test) - 1)
        np.minimum.at(first, *((log.events.items, self.visible) if is_item else (log.users, log.moments)))
        if log.impressions:
            rows = log.impressions.rows
            np.minimum.at(first, rows.items if is_item else rows.users, rows.times)
        return first

    def is_in_train(self, key: str) -> Mask:
        """For each user or item, whether a row of train names it."""
        log = self.log
        if log.impressions:
            return self.first_moments(key) < self.stamp(self.train)
        owners, ids = (log.events.items, log.item_ids) if key == ITEM else (log.users, log.user_ids)
        return np.bincount(owners[self.known(self.train)], minlength=len(ids)) > 0

    def known(self, period: int) -> Mask:
        known: Mask = self.periods <= period
        return known

    def stamp(self, period: int) -> int:
        """The first moment at which the item views hold all periods up to this one."""
        return int(self.visible[self.known(period)].max()) + 1

    def ends(self, period: int) -> Array:
        """Where each user's events up to this period end."""
        counts = np.bincount(self.log.users[self.known(period)], minlength=len(self.log.user_ids))
        ends: Array = self.log.offsets[:-1] + counts
        return ends

    def moment_after(self, period: int) -> Times:
        """For each user, a moment just after their events up to this period."""
        ends = self.ends(period)
        return np.where(ends > self.log.offsets[:-1], self.log.moments[ends - 1] + 1, self.origin)

    def change_stamps(self, versions: Versions) -> Times:
        """The moment from which each change holds. One that came after the log's end holds from that end.

        Under leave-one-out the items have no one "now", so every change to them waits for the end.
        """
        end = self.stamp(self.test)
        return (
            versions.times.clip(max=end) if self.by_time or versions.key == USER else np.full(len(versions.times), end)
        )

    def profiles(self, versions: Versions, period: int) -> pa.Table:
        """The items or the users as they were at the end of a period."""
        if not len(versions.times) or not (self.by_time or period == self.test):
            return versions.first
        return versions.after(int((self.change_stamps(versions) <= self.stamp(period)).sum()))

    def item_periods(self) -> Array:
        """The period in which each item becomes known."""
        first = np.full(len(self.log.item_ids), self.test, np.int8)
        first_moments = self.first_moments(ITEM) if self.log.impressions else None
        for period in range(self.valid, -1, -1):
            if first_moments is not None:
                first[first_moments < self.stamp(period)] = period
            first[self.log.events.items[self.periods == period]] = period
        first[0] = first[self.log.listed_items()] = 0
        return first


def timeline_of(log: Log, config: Config, windows: int) -> Timeline:
    """With so many label windows in train."""
    if not log.is_label.any():
        raise InputError(
            f"None of the {len(log):,} events is a positive. Check `events.min_rating` and the weights of the types."
        )
    if not config.split.uses_request_time and (
        timed := [one for one in (config.items, config.users) if one and one.time]
    ):
        raise InputError(
            f"The rows of {timed[0].name} hold from their own times, but a request has no time under leave-one-out. "
            'Use split.kind = "time", or a table with one row for each id.'
        )
    if config.split.uses_request_time:
        periods, visible = periods_by_time(log, config, windows), log.moments
    else:
        # Users are cut at different times, so there is no one "now": the item views are snapshots after the log's end.
        periods = periods_by_user(log, config, windows)
        visible = int(log.moments.max()) + 1 + periods.astype(np.int64)
    times = log.impressions.rows.times if log.impressions else log.events.times
    clock, _ = Clock.fit(log.events.times[periods <= windows]).advance(np.sort(times))
    log = replace(log, events=log.events._replace(times=clock.reading(log.events.times)))
    timeline = Timeline(log, periods, visible, windows, clock, config.split.uses_request_time)
    # Items that a fit knows come first in the index, so nothing that is fitted depends on the later ones.
    order = np.argsort(timeline.item_periods(), kind="stable")
    return replace(timeline, log=log.with_item_order(log.item_ids.take(order)))
