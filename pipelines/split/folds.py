"""From a log to folds of (events to fit on, requests to replay). No later stage asks which split it is in."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Mask, Times
from shortlist.clock import Clock
from shortlist.columns import USER
from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import Requests, fair_sample, last_of_each_user, next_clicks, outlooks, spanning
from shortlist.pipelines.split.tiers import tiers_by_time, tiers_by_user
from shortlist.pipelines.split.versions import Versions

OUTLOOK_SHARE = 0.3  # of the requests, at most
OUTLOOKS_PER_WINDOW, OUTLOOKS_PER_HELD_OUT_PART = 4, 2
HORIZON = 1 / 8  # of train: as many events as the test part has by default
COLD_SHARE = 0.03
EVERY = 10**9


class Fold(NamedTuple):
    fitted: int  # routes and item statistics know the tiers up to this one
    requests: Requests
    seed: int


@dataclass(frozen=True)
class Timeline:
    """A log, and the order in which models come to know it."""

    log: Log
    tiers: Array
    visible: Times  # the moment at which each event reaches the item views
    train: int  # the last tier of train; valid and test are the next two
    clock: Clock
    by_time: bool

    @property
    def origin(self) -> int:
        """A moment before every event."""
        return int(self.log.moments.min()) - 1

    def known(self, tier: int) -> Mask:
        known: Mask = self.tiers <= tier
        return known

    def stamp(self, tier: int) -> int:
        """The first moment at which the item views hold all tiers up to this one."""
        return int(self.visible[self.known(tier)].max()) + 1

    def ends(self, tier: int) -> Array:
        """Where each user's events up to this tier end."""
        counts = np.bincount(self.log.users[self.known(tier)], minlength=len(self.log.user_ids))
        ends: Array = self.log.offsets[:-1] + counts
        return ends

    def moment_after(self, tier: int) -> Times:
        """For each user, a moment just after their events up to this tier."""
        ends = self.ends(tier)
        return np.where(ends > self.log.offsets[:-1], self.log.moments[ends - 1] + 1, self.origin)

    def change_stamps(self, versions: Versions) -> Times:
        """The moment from which each change holds. One that came after the log's end holds from that end.

        Under leave-one-out the items have no one "now", so every change to them waits for the end.
        """
        end = self.stamp(self.train + 2)
        return (
            versions.times.clip(max=end) if self.by_time or versions.key == USER else np.full(len(versions.times), end)
        )

    def profiles(self, versions: Versions, tier: int) -> pa.Table:
        """The items or the users as they were at the end of a tier."""
        if not len(versions.times) or not (self.by_time or tier == self.train + 2):
            return versions.first
        return versions.after(int((self.change_stamps(versions) <= self.stamp(tier)).sum()))

    def item_tiers(self) -> Array:
        """The tier in which each item becomes known."""
        first = np.full(len(self.log.item_ids), self.train + 2, np.int8)
        for tier in range(self.train + 1, -1, -1):
            first[self.log.events.items[self.tiers == tier]] = tier
        first[0] = first[self.log.listed_items()] = 0
        return first


@dataclass(frozen=True)
class Split:
    timeline: Timeline
    examples: list[Fold]  # the ranker's training rows
    stopping: Fold  # the rows on which it stops early
    valid: Fold
    test: Fold
    catch_up: Fold | None  # rows from the test part, which the ranker learns from once it is judged

    @property
    def folds(self) -> list[Fold]:
        return [*self.examples, self.stopping, self.valid, self.test, *filter(None, [self.catch_up])]


def split_log(log: Log, config: Config) -> Split:
    textbook, by_time = config.ranker.sampler == "popularity", config.split.uses_request_time
    timeline = _timeline(log, config, windows=0 if textbook else config.replay.windows)
    train, seed = timeline.train, config.seed

    def fold(tier: int, budget: int, is_test: bool = False) -> Fold:
        rng = np.random.default_rng([seed, tier])
        # Routes catch up with valid before test, as they will with everything before serving.
        fitted = tier - 1 if config.refit and not textbook else min(tier - 1, train)
        if by_time:
            requests = Requests.in_order(_requests_by_time(timeline, config, tier, budget, is_test, rng))
        else:
            requests = Requests.in_order(_requests_by_user(timeline, tier, timeline.stamp(fitted), budget, rng))
        if textbook:
            requests = replace(requests, summary_moments=timeline.moment_after(train)[requests.users])
        return Fold(fitted, requests, seed + tier + 1)

    held_out = config.replay.held_out_requests
    valid, test = fold(train + 1, held_out), fold(train + 2, 3 * held_out, is_test=True)
    # Under leave-one-out the held-out parts are no newer than train, so they have nothing to teach.
    catch_up = fold(train + 2, held_out) if by_time and config.refit and not textbook else None
    if textbook:
        examples, stopping = [_whole_part(timeline, train, seed)], _whole_part(timeline, train + 1, seed + 1)
    else:
        examples, stopping = [fold(tier, config.replay.requests // train + 1) for tier in range(1, train + 1)], valid
    split = Split(timeline, [fold for fold in examples if len(fold.requests)], stopping, valid, test, catch_up)
    if not (split.examples and len(valid.requests) and len(test.requests)):
        need = "positives at four or more distinct times" if by_time else "users with four or more positives each"
        raise InputError(
            f"The log is too small to split: {int(log.is_label.sum()):,} positives leave nothing to train, validate "
            f"or test on. It needs {need}; a few thousand events are a sensible least."
        )
    return split


def _timeline(log: Log, config: Config, windows: int) -> Timeline:
    if not log.is_label.any():
        raise InputError(
            f"None of the {len(log):,} events is a positive. Check `events.min_rating` and the weights of the types."
        )
    if config.split.uses_request_time:
        tiers, visible = tiers_by_time(log, config, windows), log.moments
    else:
        # Users are cut at different times, so there is no one "now": the item views are snapshots after the log's end.
        tiers = tiers_by_user(log, config, windows)
        visible = int(log.moments.max()) + 1 + tiers.astype(np.int64)
    clock, _ = Clock.fit(log.events.times[tiers <= windows]).advance(np.sort(log.events.times))
    log = replace(log, events=log.events._replace(times=clock.reading(log.events.times)))
    timeline = Timeline(log, tiers, visible, windows, clock, config.split.uses_request_time)
    # Items that a fit knows come first in the index, so nothing that is fitted depends on the later ones.
    order = np.argsort(timeline.item_tiers(), kind="stable")
    return replace(timeline, log=log.with_item_order(log.item_ids.take(order)))


def _requests_by_time(
    timeline: Timeline, config: Config, tier: int, budget: int, is_test: bool, rng: np.random.Generator
) -> list[Requests]:
    log, train = timeline.log, timeline.train
    clicks = next_clicks(log, timeline.tiers == tier)
    if is_test:
        clicks = last_of_each_user(clicks)
    per_user = 2 * config.replay.requests_per_user if tier <= train else config.replay.requests_per_user // 2 + 1
    parts = [fair_sample(log, clicks, budget, per_user, rng)]

    # An outlook may reach into later windows of train, which its routes have not seen either, but into no other part.
    ahead = np.flatnonzero((timeline.tiers >= tier) & (timeline.tiers <= max(tier, train)))
    ahead = ahead[np.argsort(log.moments[ahead], kind="stable")]
    reach = len(ahead) if tier > train else int(HORIZON * timeline.known(train).sum()) + 1
    count = OUTLOOKS_PER_WINDOW if tier <= train else OUTLOOKS_PER_HELD_OUT_PART
    if is_test:
        count = 1  # the figure is for one request a user, at the cut
    span = min(int((timeline.tiers == tier).sum()), len(ahead) - reach // 2)
    places = [turn * span // count for turn in range(count if span > 0 else 0)]
    for at in {int(log.moments[ahead[at]]): at for at in places}.values():
        horizon = int(log.moments[ahead[min(at + reach, len(ahead)) - 1]]) + 1
        share = budget if is_test else int(OUTLOOK_SHARE * budget / count) + 1
        parts.append(fair_sample(log, outlooks(log, int(ahead[at]), horizon), share, 1, rng))
    return parts


def _requests_by_user(
    timeline: Timeline, tier: int, snapshot: int, budget: int, rng: np.random.Generator
) -> list[Requests]:
    log = timeline.log
    clicks = next_clicks(log, timeline.tiers == tier)
    clicks = fair_sample(log, clicks, EVERY if tier <= timeline.train else budget, EVERY, rng)
    clicks = replace(clicks, item_moments=np.full(len(clicks), snapshot))
    if tier == timeline.train + 2:
        return [clicks]
    return [clicks, clicks.take(rng.random(len(clicks)) < COLD_SHARE).without_past(timeline.origin)]


def _whole_part(timeline: Timeline, tier: int, seed: int) -> Fold:
    """The textbook's rows: all of a user's positives in one part, with features from the end of train.

    The history runs to the end of the part, so that no negative is drawn from it.
    """
    log, train = timeline.log, timeline.train
    starts = log.offsets[:-1] if tier == train else timeline.ends(train)
    users = np.arange(len(log.user_ids), dtype=np.int32)
    requests = spanning(log, users, timeline.moment_after(tier), starts, timeline.ends(tier), is_outlook=True)
    snapshot = np.full(len(requests), timeline.stamp(train))
    summary = timeline.moment_after(train)[requests.users]
    return Fold(train, replace(requests, summary_moments=summary, item_moments=snapshot), seed)
