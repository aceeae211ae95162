"""A log's impressions, gathered into the lists that they were shown in, each with what became of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import DAY, MINUTE, SECOND, Array, Codes, Floats, Mask, Times, offsets_of
from shortlist.clock import CLOCK_SKEW

TRAIN, VALID, TEST = range(3)
PART_STARTS = (0.8, 0.9)  # of valid and test, as shares of the impressions
USUAL_WINDOW, SHORTEST_WINDOW, LONGEST_WINDOW = 30 * MINUTE, SECOND, DAY
LEAST_DELAYS = 20  # to set the window by
LEAST_OF_EACH = {TRAIN: 50, VALID: 5, TEST: 5}  # impressions that were taken, and ones that were not
EARLY_CLICK = 5 * SECOND
NONE = -1


class Rows(NamedTuple):
    """All of a log's rows, in the order of its files."""

    users: Codes
    items: Codes
    times: Times
    requests: Codes  # a number for each request id, or `NONE`
    positions: Codes  # 0 where there is none
    weights: Floats
    is_shown: Mask
    is_labelled: Mask  # it tells its own outcome
    is_served: Mask  # it stands for an item of a list that Shortlist served

    def take(self, rows: Array) -> "Rows":
        return Rows._make(column[rows] for column in self)


@dataclass(frozen=True)
class Impressions:
    rows: Rows
    contexts: pa.DictionaryArray | None  # of each row. A positive without one has that of its impression
    window: int
    unanswering: int  # how many positives answer no impression
    counted: Array  # the rows that the views count: impressions and positives
    # The lists whose window has closed, oldest first.
    moments: Times  # from when on a list, or a positive that answers it, is in the log
    offsets: Array  # where each one's impressions start
    shown: Array  # the row of each of those impressions,
    worth: Floats  # and the weight of the best positive that answered it

    @property
    def arrivals(self) -> Times:
        """When each counted row reached the views. A served list waits until its window has closed."""
        arrivals: Times = self.rows.times[self.counted] + self.window * self.rows.is_served[self.counted]
        return arrivals

    @cached_property
    def parts(self) -> Array:
        """Of each impression. Lists have a split of their own, since they may begin long after the log."""
        moments = np.repeat(self.moments, np.diff(self.offsets))
        starts = moments[(np.array(PART_STARTS) * len(moments)).astype(int)] if len(moments) else []
        return np.searchsorted(starts, moments, side="right").astype(np.int8)

    @property
    def are_enough(self) -> bool:
        taken = self.worth > 0
        return all(
            min((taken & (self.parts == part)).sum(), (~taken & (self.parts == part)).sum()) >= least
            for part, least in LEAST_OF_EACH.items()
        )

    def with_codes(self, codes: Codes) -> "Impressions":
        """`codes` has the new code of each item."""
        return replace(self, rows=self.rows._replace(items=codes[self.rows.items]))


def gather_impressions(rows: Rows, contexts: pa.DictionaryArray | None, window: int | None) -> Impressions:
    """Without a `window`, the log's own delays set it."""
    has_id = rows.requests != NONE
    # Without a request id, a list is what a user was shown at one time.
    lists = _numbered([rows.users, rows.requests, np.where(has_id, 0, rows.times)])
    is_reported = np.bincount(lists, rows.is_shown & ~rows.is_served) > 0
    is_shown = rows.is_shown & ~(rows.is_served & is_reported[lists])  # the caller knows better what was seen
    shown, positives = np.flatnonzero(is_shown), np.flatnonzero(~rows.is_shown & (rows.weights > 0))
    _, first, same = np.unique(_numbered([lists[shown], rows.items[shown]]), return_index=True, return_inverse=True)

    by_id = has_id[positives] & (np.bincount(lists, is_shown) > 0)[lists[positives]]
    keys = _numbered([rows.users, rows.items])
    answered = _latest(keys[shown], rows.times[shown], keys[positives], rows.times[positives])
    is_unanswered = (answered == NONE) | (
        rows.times[positives] - rows.times[shown[answered]] > (window or USUAL_WINDOW)
    )
    early = positives[is_unanswered]  # a page may report what it showed only after the click
    answered[is_unanswered] = _latest(keys[shown], rows.times[shown], keys[early], rows.times[early] + EARLY_CLICK)
    keys, named = _numbered([lists, rows.items]), positives[by_id]
    answered[by_id] = _latest(keys[shown], rows.times[shown], keys[named], rows.times[named] + CLOCK_SKEW)
    delays, is_joined = rows.times[positives] - rows.times[shown[answered]], answered != NONE
    is_in_train = rows.times[positives] <= np.quantile(rows.times[shown], PART_STARTS[0])
    window = window or _usual_window(delays[is_joined & is_in_train & (by_id | (delays <= USUAL_WINDOW))])
    is_joined &= by_id | (delays <= window)
    unanswering = int((~is_joined & (rows.times[positives] >= rows.times[shown].min())).sum())
    positives, answered = positives[is_joined], answered[is_joined]

    worth, moments = np.zeros(len(first), np.float32), np.full(lists.max() + 1, np.iinfo(np.int64).max)
    for some, places in ((shown, np.arange(len(shown))), (positives, answered)):
        np.maximum.at(worth, same[places], rows.weights[some])
        np.minimum.at(moments, lists[shown[places]], rows.times[some])
    horizon = rows.times[~rows.is_served].max()  # no positive after this can be in the log yet
    is_open = np.bincount(lists, is_shown & ~rows.is_labelled & (rows.times + window > horizon)) > 0

    kept = np.flatnonzero(~is_open[lists[shown[first]]])
    kept = kept[np.argsort(moments[lists[shown[first[kept]]]], kind="stable")]
    closed = shown[first[kept]]
    starts = np.flatnonzero(np.diff(lists[closed], prepend=NONE))
    return Impressions(
        rows=rows,
        contexts=contexts and _inherited(contexts, positives, shown[answered]),
        window=window,
        unanswering=unanswering,
        counted=np.flatnonzero(is_shown | (rows.weights > 0)),
        moments=moments[lists[closed[starts]]],
        offsets=offsets_of(np.diff(starts, append=len(closed))),
        shown=closed,
        worth=worth[kept],
    )


def _numbered(columns: Sequence[Array]) -> Array:
    """One number for each distinct row, which owes nothing to the order of the rows."""
    order = np.lexsort(columns[::-1])
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(np.logical_or.reduce([np.diff(column[order]) != 0 for column in columns]))
    return numbers


def _latest(keys: Array, times: Times, asked_keys: Array, asked_times: Times) -> Array:
    """For each asked row, the place of the latest row with its key that is no later; or `NONE`."""
    ranks = _numbered([np.concatenate([keys, asked_keys]), np.concatenate([times, asked_times])])
    order = np.argsort(ranks[: len(keys)], kind="stable")
    before = np.searchsorted(ranks[order], ranks[len(keys) :], side="right") - 1
    return np.where((before >= 0) & (keys[order[before]] == asked_keys), order[before], NONE)


def _usual_window(delays: Times) -> int:
    """Twice the delay within which nearly all positives come."""
    if len(delays) < LEAST_DELAYS:
        return USUAL_WINDOW
    return int(np.clip(2 * np.quantile(delays, 0.99), SHORTEST_WINDOW, LONGEST_WINDOW))


def _inherited(contexts: pa.DictionaryArray, positives: Array, answered: Array) -> pa.DictionaryArray:
    donors, is_bare = (
        np.arange(len(contexts)),
        np.array(pc.equal(contexts.take(positives).dictionary_decode(), "{}"), bool),
    )
    donors[positives[is_bare]] = answered[is_bare]
    return contexts.take(donors)
