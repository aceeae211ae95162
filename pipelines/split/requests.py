"""Past requests to replay: a user, a moment, and the span of the log that holds what the user did next."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Self

import numpy as np

from shortlist.arrays import Array, Codes, Mask, Times, offsets_of, ranges
from shortlist.pipelines.split.log import Log

HISTORY_BUDGET = 300_000  # events in all of one user's requests in a window: a robot's history is copied seldom


@dataclass(frozen=True)
class Requests:
    users: Codes
    moments: Times  # the history is read as of this moment,
    summary_moments: Times  # the other user views as of this one,
    item_moments: Times  # and the item views as of this
    times: Times  # what a caller would have passed as the request's time
    real_times: Times  # the same, before the clock has cut any silence short
    label_starts: Array
    label_ends: Array
    is_return_visit: Mask  # a return visit with all its later positives, as against the next click

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Requests"]) -> Self:
        return cls(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(Requests)))

    @classmethod
    def in_order(cls, parts: Sequence["Requests"]) -> Self:
        joined = cls.joined(parts)
        return joined.take(joined.replay_order())

    def replay_order(self) -> Array:
        """The order in which the items' features unfold."""
        return np.lexsort((self.is_return_visit, self.moments, self.users, self.item_moments))

    def labels(self, log: Log) -> tuple[Array, Codes]:
        """Each request's positives: offsets, and the items end to end."""
        events = ranges(self.label_starts, self.label_ends)
        sizes = log.labels_before[self.label_ends] - log.labels_before[self.label_starts]
        return offsets_of(sizes), log.events.items[events[log.is_label[events]]]

    def contexts(self, log: Log) -> list[dict[str, Any]]:
        return list(log.context_at(self.label_starts))

    def without_past(self, before_all: int) -> Self:
        """The same users and labels, asked before anything was known of them."""
        moments = np.full(len(self), before_all)
        return replace(self, moments=moments, summary_moments=moments)


class ShownLists(Requests):
    """Requests whose span is one of `Impressions.shown`. All the items of a list are its labels, taken or not."""

    @property
    def impressions(self) -> Array:
        return ranges(self.label_starts, self.label_ends)

    def labels(self, log: Log) -> tuple[Array, Codes]:
        assert log.impressions
        rows = log.impressions.shown[self.impressions]
        return offsets_of(self.label_ends - self.label_starts), log.impressions.rows.items[rows]

    def contexts(self, log: Log) -> list[dict[str, Any]]:
        """With each field's values by item id, whatever it describes."""
        assert log.impressions
        contexts: list[dict[str, Any]] = [{} for _ in range(len(self))]
        if log.impressions.contexts:
            texts = log.impressions.contexts.take(log.impressions.shown[self.impressions]).dictionary_decode()
            owners = np.repeat(np.arange(len(self)), self.label_ends - self.label_starts).tolist()
            items, parsed = log.item_ids.take(self.labels(log)[1]).to_pylist(), cache(json.loads)
            for owner, item, text in zip(owners, items, texts.to_pylist(), strict=True):
                for name, value in parsed(text).items():
                    contexts[owner].setdefault(name, {})[item] = value
        return contexts


class ColdLists(Requests):
    """Requests with a label that had no event yet. It is set against other such items."""

    @classmethod
    def among(cls, requests: Requests, log: Log, first_moments: Times) -> Self:
        """`first_moments` says when each item had its first event."""
        offsets, items = requests.labels(log)
        has_cold = np.maximum.reduceat(first_moments[items], offsets[:-1]) >= requests.item_moments
        return cls(**vars(requests.take(has_cold)))


class Carts(Requests):
    """Requests just before a basket. Replay puts some of its items into the cart, and the others are the labels."""


def baskets_of(log: Log, among: Mask) -> Carts:
    """One for each basket that begins among these events, and has two labels or more."""
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(log.baskets)) + 1, [len(log)]])
    starts, ends = bounds[:-1], bounds[1:]
    is_kept = among[starts] & (log.labels_before[ends] - log.labels_before[starts] > 1)
    starts, ends = starts[is_kept], ends[is_kept]
    return Carts(**vars(spanning(log, log.users[starts], log.moments[starts], starts, ends, is_return_visit=False)))


def spanning(log: Log, users: Array, moments: Times, starts: Array, ends: Array, is_return_visit: bool) -> Requests:
    """Requests whose labels lie from `starts` to `ends`. Those without a label are left out."""
    times, real_times = (column[starts.clip(max=len(log) - 1)] for column in (log.events.times, log.real_times))
    flags = np.full(len(users), is_return_visit)
    requests = Requests(users, moments, moments, moments, times, real_times, starts, ends, flags)
    return requests.take(log.labels_before[ends] > log.labels_before[starts])


def next_clicks(log: Log, among: Mask) -> Requests:
    """One request just before each step."""
    starts, ends = log.step_starts[:-1], log.step_starts[1:]
    starts, ends = starts[among[starts]], ends[among[starts]]
    return spanning(log, log.users[starts], log.moments[starts], starts, ends, is_return_visit=False)


def return_visits(log: Log, first_event: int, horizon: int) -> Requests:
    """A request just before one event, from everyone who does something between then and the `horizon` moment."""
    moment = int(log.moments[first_event])
    users = np.unique(log.users[(log.moments >= moment) & (log.moments < horizon)])
    span = log.position(users, moment), log.position(users, horizon)
    requests = spanning(log, users, np.full(len(users), moment), *span, is_return_visit=True)
    times, real_times = (np.full(len(requests), column[first_event]) for column in (log.events.times, log.real_times))
    return replace(requests, times=times, real_times=real_times)


def new_users(log: Log, among: Mask) -> Requests:
    """One request just before the first positive of each user who has it among these events."""
    clicks, positives_before = next_clicks(log, among), offsets_of(log.events.weights > 0)
    return clicks.take(positives_before[clicks.label_starts] == positives_before[log.offsets[clicks.users]])


def new_items(log: Log, among: Mask) -> Requests:
    """One request just before the first positive of each item that has none outside these events.

    That item is its only label, so that an old item in the same basket does not count as a hit.
    """
    items = log.events.items
    is_old = np.bincount(items[(log.events.weights > 0) & ~among], minlength=len(log.item_ids)) > 0
    events = np.flatnonzero(among & log.is_label & ~is_old[items])
    events = events[np.argsort(log.moments[events], kind="stable")]
    firsts = np.sort(events[np.unique(items[events], return_index=True)[1]])
    return spanning(log, log.users[firsts], log.moments[firsts], firsts, firsts + 1, is_return_visit=False)


def last_of_each_user(requests: Requests) -> Requests:
    return requests.take(np.append(np.diff(requests.users) != 0, True)[: len(requests)])


def fair_sample(log: Log, requests: Requests, budget: int, per_user: int, rng: np.random.Generator) -> Requests:
    """Everyone's first pick before anyone's second, so that the busiest users do not fill the budget."""
    lots = rng.random(len(requests))
    requests = requests.take(np.lexsort((lots, requests.users)))
    turn = np.arange(len(requests)) - np.searchsorted(requests.users, requests.users)
    history = requests.label_starts - log.offsets[requests.users]
    allowed = np.flatnonzero((turn < per_user) & (turn * history <= HISTORY_BUDGET))
    return requests.take(np.sort(allowed[np.argsort(turn[allowed] + lots[allowed])[:budget]]))
