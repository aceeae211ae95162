"""How hot an item is now: sums that fade, and that each event moves as it arrives.

A user who does the same to an item again only renews what they added to it, so nobody can push an item by repeating.
"""

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import Float64, Int64

from shortlist.arrays import Array, Codes, Floats, Mask, Times
from shortlist.catalogue import HALF_LIVES, NEVER, Trend
from shortlist.feature_repo.entities import ITEM_ID, item, parquet_source
from shortlist.feature_repo.stores.values import as_columns
from shortlist.kernels import kernel
from shortlist.query import History

item_trend = FeatureView(
    name="item_trend",
    description="An item's events, faded with half-lives of an hour, six hours, a day, a week, a month and a year.",
    entities=[item],
    source=parquet_source("item_trend", {"first_seen": "first_clock_time", "last_seen": "last_clock_time"}),
    schema=[
        ITEM_ID,
        Field(
            name="counts", dtype=ListOf(Float64), description="The weights of its positives, faded to its last event."
        ),
        Field(name="rating_sums", dtype=ListOf(Float64), description="The sum of its ratings, faded likewise."),
        Field(name="rating_counts", dtype=ListOf(Float64), description="The number of its ratings, faded likewise."),
        Field(name="first_clock_time", dtype=Int64, description="Its first event, as in `user_history:clock_times`."),
        Field(name="last_clock_time", dtype=Int64, description="Its last event, likewise; not a real time."),
    ],
)

NO_EVENT = -1


def replaced_events(users: Array, events: History) -> Codes:
    """For each event, the place of the one that stops counting with its arrival; `NO_EVENT` if there is none.

    Of a user's events with one item and weight, the latest counts; one that comes late thus replaces itself. Each
    user's events lie together, in the order of their arrival.
    """
    return _replaced(users, *events, int(events.items.max(initial=0)) + 1)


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
    return as_columns(trend._asdict())


@kernel
def _replaced(users: Array, items: Codes, times: Times, weights: Floats, ratings: Floats, item_count: int) -> Codes:
    replaced = np.full(len(items), NO_EVENT, np.int32)
    # For each item, a linked list of the events of its latest user that still count.
    first, following = np.full(item_count, NO_EVENT, np.int32), np.full(len(items), NO_EVENT, np.int32)
    for event, code in enumerate(items):
        if first[code] != NO_EVENT and users[first[code]] != users[event]:
            first[code] = NO_EVENT
        before, other = NO_EVENT, first[code]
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
            first[code] = event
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
    for event, code in enumerate(items):
        time, is_rated = times[event], not np.isnan(ratings[event])
        # Widened by hand, so that the sums are the same with NUMBA_DISABLE_JIT.
        weight, given, taken_back = np.float64(weights[event]), np.float64(ratings[event]), replaced_ratings[event]
        if last_seen[code] == NEVER:
            first_seen[code] = last_seen[code] = time
        gap, replaces = time - last_seen[code], replaced_times[event] != NEVER
        replaced_age = max(time, last_seen[code]) - replaced_times[event]
        for span in range(len(HALF_LIVES)):
            fade = np.exp2(-abs(gap) / HALF_LIVES[span])
            old, new = (fade, 1.0) if gap > 0 else (1.0, fade)
            gone = np.exp2(-replaced_age / HALF_LIVES[span]) if replaces else 0.0
            rating = given * new - (np.float64(taken_back) * gone if replaces else 0)
            counts[code, span] = counts[code, span] * old + weight * (new - gone)
            rating_sums[code, span] = rating_sums[code, span] * old + (rating if is_rated else 0)
            rating_counts[code, span] = rating_counts[code, span] * old + is_rated * (new - gone)
        first_seen[code], last_seen[code] = min(first_seen[code], time), max(last_seen[code], time)
        if keep[event]:
            for span in range(len(HALF_LIVES)):
                kept[0][row, span] = counts[code, span]
                kept[1][row, span] = rating_sums[code, span]
                kept[2][row, span] = rating_counts[code, span]
            kept[3][row], kept[4][row] = first_seen[code], last_seen[code]
            row += 1
