"""Folds of (periods to fit on, requests to replay). No later stage asks which kind of split it is in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.pipelines.split.requests import (
    Carts,
    Requests,
    ShownLists,
    baskets_of,
    fair_sample,
    last_of_each_user,
    new_items,
    new_users,
    next_clicks,
    return_visits,
)
from shortlist.pipelines.split.timeline import Timeline

RETURN_VISIT_SHARE = 0.3  # of the requests, at most
RETURN_VISITS_PER_WINDOW, RETURN_VISITS_PER_HELD_OUT_PART = 4, 2
HORIZON = 1 / 8  # of train: as many events as the test part has by default
COLD_SHARE = 0.03
EVERY = 10**9
UNFITTED = -1  # as the period of a fold that comes before the first fit
LEAST_COST = 3  # a list takes as long to replay as so many impressions, however short it is
LEAST_IN_BASKETS, LEAST_CARTS = 0.6, 100  # as a share of the labels; in train
ANONYMOUS_CARTS, COPIES = 0.2, 3  # a basket can be split into a cart and its labels in several ways
TEST_BUDGET, COLD_START_BUDGET = 3, 1 / 4  # times `replay.held_out_requests`


class Fold(NamedTuple):
    fitted: int  # routes and item statistics know the periods up to this one
    requests: Requests
    seed: int


class CartFolds(NamedTuple):
    examples: list[Fold]
    valid: Fold
    test: Fold


class ColdStart(NamedTuple):
    """First requests in the test period. The test fold has each user's last click, which is seldom a first."""

    users: Fold
    items: Fold


@dataclass(frozen=True)
class Split:
    timeline: Timeline
    examples: list[Fold]  # the ranker's training rows
    stopping: Fold  # the rows on which it stops early
    valid: Fold
    test: Fold
    cold_start: ColdStart
    refit: Fold | None  # rows from the test period, which the ranker learns from once it is judged
    shown: Sequence[Fold] = ()  # lists that were shown, one fold for each fit
    carts: CartFolds | None = None  # where the log has enough baskets

    def __post_init__(self) -> None:
        if not (self.examples and len(self.valid.requests) and len(self.test.requests)):
            log, by_time = self.timeline.log, self.timeline.by_time
            need = "positives at four or more distinct times" if by_time else "users with four or more positives each"
            raise InputError(
                f"The log is too small to split: {int(log.is_label.sum()):,} positives leave nothing to train, "
                f"validate or test on. It needs {need}; a few thousand events are a sensible least."
            )

    @property
    def folds(self) -> list[Fold]:
        carts = [*self.carts.examples, self.carts.valid, self.carts.test] if self.carts else []
        held_out = [self.stopping, self.valid, self.test, *self.cold_start, *filter(None, [self.refit])]
        return [*self.examples, *held_out, *self.shown, *carts]


def fold_of(timeline: Timeline, config: Config, period: int, fitted: int, budget: int, is_test: bool = False) -> Fold:
    """A sample of the requests of one period.

    Args:
        timeline: The log and its periods.
        config: It has the seed and the `replay` settings.
        period: Where the requests' labels lie.
        fitted: The last period that their routes and item statistics know.
        budget: About how many requests.
        is_test: Whether the report is made from them. Each user then asks once.
    """
    rng = np.random.default_rng([config.seed, period])
    if timeline.by_time:
        parts = _requests_by_time(timeline, config, period, budget, is_test, rng)
    else:
        parts = _requests_by_user(timeline, period, timeline.stamp(fitted), budget, rng)
    return Fold(fitted, Requests.in_order(parts), config.seed + period + 1)


def held_out_folds(timeline: Timeline, config: Config, fitted_for_test: int) -> tuple[Fold, Fold]:
    """Valid and test."""
    budget = config.replay.held_out_requests
    return (
        fold_of(timeline, config, timeline.valid, timeline.train, budget),
        fold_of(timeline, config, timeline.test, fitted_for_test, TEST_BUDGET * budget, is_test=True),
    )


def cold_start_folds(timeline: Timeline, config: Config, fitted_for_test: int) -> ColdStart:
    """Either may be empty. In each, a user asks once."""
    log, among = timeline.log, timeline.periods == timeline.test
    rng = np.random.default_rng([config.seed, timeline.test, 2])

    def fold(requests: Requests) -> Fold:
        requests = fair_sample(log, requests, int(COLD_START_BUDGET * config.replay.held_out_requests) + 1, 1, rng)
        if not timeline.by_time:
            requests = replace(requests, item_moments=np.full(len(requests), timeline.stamp(fitted_for_test)))
        return Fold(fitted_for_test, Requests.in_order([requests]), config.seed)

    return ColdStart(fold(new_users(log, among)), fold(new_items(log, among)))


def cart_folds(timeline: Timeline, config: Config, fitted_for_test: int) -> CartFolds | None:
    """Without a column for them, a few events that share a time are no baskets, and nor are ratings given at once."""
    log, replay = timeline.log, config.replay
    if config.events.rating and not (config.events.basket or config.events.quantity):
        return None
    everything = baskets_of(log, np.ones(len(log), bool))
    share = (
        log.labels_before[everything.label_ends] - log.labels_before[everything.label_starts]
    ).sum() / log.is_label.sum()
    if not (replay.carts and timeline.by_time and (config.events.basket or share >= LEAST_IN_BASKETS)):
        return None

    def fold(period: int, fitted: int, budget: int, copies: int) -> Fold:
        rng = np.random.default_rng([config.seed, period, 1])
        baskets = fair_sample(
            log, everything.take(timeline.periods[everything.label_starts] == period), budget, EVERY, rng
        )
        carts = baskets.take(np.resize(rng.permutation(len(baskets)), min(budget, copies * len(baskets))))
        is_anonymous = rng.random(len(carts)) < ANONYMOUS_CARTS
        parts = carts.take(~is_anonymous), carts.take(is_anonymous).without_past(timeline.origin)
        return Fold(fitted, Carts.in_order(parts), config.seed + period + 1)

    examples = [
        fold(window, window - 1, replay.carts // replay.windows + 1, COPIES) for window in range(1, timeline.valid)
    ]
    valid = fold(timeline.valid, timeline.train, replay.carts // 6 + 1, COPIES)
    test = fold(timeline.test, fitted_for_test, replay.carts // 4 + 1, 1)
    examples = [one for one in examples if len(one.requests)]
    is_enough = sum(len(one.requests) for one in examples) >= LEAST_CARTS and len(valid.requests) and len(test.requests)
    return CartFolds(examples, valid, test) if is_enough else None


def shown_folds(timeline: Timeline, config: Config, last_fitted: int) -> list[Fold]:
    """A sample of the shown lists, each with the latest fit that came before it."""
    if (impressions := timeline.log.impressions) is None:
        return []
    order = np.random.default_rng(config.seed).permutation(len(impressions.moments))
    costs = np.cumsum(np.diff(impressions.offsets)[order].clip(LEAST_COST))
    lists = np.sort(order[costs <= config.replay.impressions])
    starts, ends, moments = impressions.offsets[lists], impressions.offsets[lists + 1], impressions.moments[lists]
    users, times = impressions.rows.users[impressions.shown[starts]], timeline.clock.reading(moments)
    requests = ShownLists(users, moments, moments, moments, times, moments, starts, ends, np.zeros(len(lists), bool))
    fitted = np.searchsorted([timeline.stamp(period) for period in range(last_fitted + 1)], moments, side="right") - 1
    return [Fold(period, requests.take(fitted == period), config.seed) for period in np.unique(fitted).tolist()]


def _requests_by_time(
    timeline: Timeline, config: Config, period: int, budget: int, is_test: bool, rng: np.random.Generator
) -> list[Requests]:
    log, train = timeline.log, timeline.train
    clicks = next_clicks(log, timeline.periods == period)
    if is_test:
        clicks = last_of_each_user(clicks)
    per_user = 2 * config.replay.requests_per_user if period <= train else config.replay.requests_per_user // 2 + 1
    parts = [fair_sample(log, clicks, budget, per_user, rng)]

    # A return visit may reach into later windows of train, which its routes have not seen either, but no further.
    ahead = np.flatnonzero((timeline.periods >= period) & (timeline.periods <= max(period, train)))
    ahead = ahead[np.argsort(log.moments[ahead], kind="stable")]
    reach = len(ahead) if period > train else int(HORIZON * timeline.known(train).sum()) + 1
    count = RETURN_VISITS_PER_WINDOW if period <= train else RETURN_VISITS_PER_HELD_OUT_PART
    if is_test:
        count = 1  # the metric is for one request a user, at the cut
    span = min(int((timeline.periods == period).sum()), len(ahead) - reach // 2)
    places = [turn * span // count for turn in range(count if span > 0 else 0)]
    for at in {int(log.moments[ahead[at]]): at for at in places}.values():
        horizon = int(log.moments[ahead[min(at + reach, len(ahead)) - 1]]) + 1
        share = budget if is_test else int(RETURN_VISIT_SHARE * budget / count) + 1
        parts.append(fair_sample(log, return_visits(log, int(ahead[at]), horizon), share, 1, rng))
    return parts


def _requests_by_user(
    timeline: Timeline, period: int, snapshot: int, budget: int, rng: np.random.Generator
) -> list[Requests]:
    log = timeline.log
    clicks = next_clicks(log, timeline.periods == period)
    clicks = fair_sample(log, clicks, EVERY if period <= timeline.train else budget, EVERY, rng)
    clicks = replace(clicks, item_moments=np.full(len(clicks), snapshot))
    if period == timeline.test:
        return [clicks]
    return [clicks, clicks.take(rng.random(len(clicks)) < COLD_SHARE).without_past(timeline.origin)]
