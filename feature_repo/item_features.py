"""An item's features: `item_stats` from a set of events, and `item_trend` as a fold over events as they arrive.

A user who does the same to an item again only renews what they added to it, so nobody can push an item by repeating.
"""

import numpy as np
import pyarrow as pa

from shortlist.arrays import DAY, Array, Codes, Floats, Mask, Times
from shortlist.catalogue import HALF_LIVES, NEVER, STATS, Trend
from shortlist.feature_repo.user_features import as_lists
from shortlist.kernels import kernel
from shortlist.query import History

NO_EVENT = -1


def replaced_events(users: Array, events: History) -> Codes:
    """For each event, the place of the one that stops counting with its arrival; `NO_EVENT` if there is none.

    Of a user's events with one item and weight, the latest counts; one that comes late thus replaces itself. Each
    user's events lie together, in the order of their arrival.
    """
    return _replaced(users, *events, int(events.items.max(initial=0)) + 1)


def item_stats(events: History, item_count: int) -> dict[str, pa.Array]:
    """A row for every code. Counts and days are of positives; the mean rating is of all rated events."""

    def total(values: Array) -> Array:
        return np.bincount(events.items, values, item_count)

    positive, rated, days = events.weights > 0, ~np.isnan(events.ratings), events.times / DAY
    counts = total(positive)
    with np.errstate(invalid="ignore"):
        mean_rating = total(np.nan_to_num(events.ratings)) / total(rated)
        mean_day = total(days * positive) / counts
        day_spread = np.sqrt(total(np.where(positive, days - mean_day[events.items], 0) ** 2) / counts)
    columns = (counts, mean_rating, np.log1p(counts), mean_day, day_spread)
    return {
        name: pa.array(column.astype(np.float32), from_pandas=True) for name, column in zip(STATS, columns, strict=True)
    }


def advance_trend(state: Trend, events: History, replaced: History, keep: Mask) -> Trend:
    """Adds the events to `state`, in place and in order, and returns the item's row after each event in `keep`.

    `events.items` are rows of `state`. A count is stored with its time and faded on reading, so nothing has to be
    rewritten as time passes. A late event is faded to the row's time instead. `replaced` has the event that each
    one replaces, with a time of `NEVER` where there is none.
    """
    kept = Trend.blank(int(keep.sum()))
    _advance(tuple(state), *events, replaced.times, replaced.ratings, keep, tuple(kept))
    return kept


def events_at(events: History, places: Codes) -> History:
    """With a time of `NEVER` at each `NO_EVENT`."""
    found = events.take(places)
    return found._replace(times=np.where(places == NO_EVENT, NEVER, found.times))


def trend_columns(trend: Trend) -> dict[str, pa.Array]:
    return {name: as_lists(rows) if rows.ndim > 1 else pa.array(rows) for name, rows in trend._asdict().items()}


@kernel
def _replaced(users: Array, items: Codes, times: Times, weights: Floats, ratings: Floats, item_count: int) -> Codes:
    replaced = np.full(len(items), NO_EVENT, np.int32)
    # For each item, a linked list of the events of its latest user that still count.
    first, following = np.full(item_count, NO_EVENT, np.int32), np.full(len(items), NO_EVENT, np.int32)
    for event, item in enumerate(items):
        if first[item] != NO_EVENT and users[first[item]] != users[event]:
            first[item] = NO_EVENT
        before, other = NO_EVENT, first[item]
        while other != NO_EVENT:
            if weights[other] == weights[event] and np.isnan(ratings[other]) == np.isnan(ratings[event]):
                break
            before, other = other, following[other]
        if other != NO_EVENT:
            if times[other] > times[event] or (times[other] == times[event] and ratings[other] > ratings[event]):
                replaced[event] = event
                continue
            replaced[event], following[event] = other, following[other]
        if before == NO_EVENT:
            first[item] = event
        else:
            following[before] = event
    return replaced


@kernel
def _advance(
    state: tuple[Array, ...],
    items: Array,
    times: Times,
    weights: Floats,
    ratings: Floats,
    replaced_times: Times,
    replaced_ratings: Floats,
    keep: Mask,
    kept: tuple[Array, ...],
) -> None:
    counts, rating_sums, rating_counts, first_seen, last_seen = state
    row = 0
    for event, item in enumerate(items):
        time, is_rated = times[event], not np.isnan(ratings[event])
        if last_seen[item] == NEVER:
            first_seen[item] = last_seen[item] = time
        gap, replaces = time - last_seen[item], replaced_times[event] != NEVER
        replaced_age = max(time, last_seen[item]) - replaced_times[event]
        for span in range(len(HALF_LIVES)):
            fade = np.exp2(-abs(gap) / HALF_LIVES[span])
            old, new = (fade, 1.0) if gap > 0 else (1.0, fade)
            gone = np.exp2(-replaced_age / HALF_LIVES[span]) if replaces else 0.0
            rating = ratings[event] * new - (replaced_ratings[event] * gone if replaces else 0)
            counts[item, span] = counts[item, span] * old + weights[event] * (new - gone)
            rating_sums[item, span] = rating_sums[item, span] * old + (rating if is_rated else 0)
            rating_counts[item, span] = rating_counts[item, span] * old + is_rated * (new - gone)
        first_seen[item], last_seen[item] = min(first_seen[item], time), max(last_seen[item], time)
        if keep[event]:
            for span in range(len(HALF_LIVES)):
                kept[0][row, span] = counts[item, span]
                kept[1][row, span] = rating_sums[item, span]
                kept[2][row, span] = rating_counts[item, span]
            kept[3][row], kept[4][row] = first_seen[item], last_seen[item]
            row += 1
