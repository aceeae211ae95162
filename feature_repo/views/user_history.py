"""A user's events. The other views of what a user has done are functions of these."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import Float32, Int32, Int64

from shortlist.arrays import Array, Codes, offsets_of
from shortlist.columns import RATING, TIME
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.entities import USER_ID, parquet_source, user
from shortlist.io.event_types import weights
from shortlist.query import History

LATEST_EVENTS, LATEST_ITEMS = 5000, 10_000

user_history = FeatureView(
    name="user_history",
    description=f"A user's events, oldest first: the last {LATEST_EVENTS:,}, and before those the last on each item.",
    entities=[user],
    source=parquet_source("user_history", {"items": "item_codes", "times": "clock_times"}),
    schema=[
        USER_ID,
        Field(name="item_codes", dtype=ListOf(Int32), description="Rows of the release's item_index.parquet; not ids."),
        Field(
            name="clock_times",
            dtype=ListOf(Int64),
            description="Not real times: microseconds on a clock that skips long silences.",
        ),
        Field(name="weights", dtype=ListOf(Float32), description="Above zero for a positive; zero for one only seen."),
        Field(name="ratings", dtype=ListOf(Float32), description="NaN for an event without a rating."),
    ],
)


class Histories(NamedTuple):
    """Some users' events, laid end to end: for training rows, fresh events and visitors alike. None is empty."""

    offsets: Array  # where each user's events start, and where the last one's end
    events: History
    genres: Array  # of each event's item, as the bits of one integer
    genre_count: int


def bounded(offsets: Array, events: History) -> tuple[Array, History]:
    """What is kept of some users' events, so that a robot's next one costs no more than its last.

    Beside the latest events, that is the last of each kind on an item, which keeps the item seen and counted once.
    What is dropped would be dropped after any further event too, so it is the same to cut once or after each.
    """
    if not len(long := np.flatnonzero(np.diff(offsets) > LATEST_EVENTS)):
        return offsets, events
    is_kept = np.ones(len(events.items), bool)
    for start, end in zip(offsets[long], offsets[long + 1], strict=True):
        items, _, weights, ratings = (column[start:end][::-1] for column in events)
        kinds = items.astype(np.int64) << 33 | weights.view(np.uint32).astype(np.int64) << 1 | np.isnan(ratings)
        events_back = np.sort(np.unique(kinds, return_index=True)[1])[:LATEST_ITEMS]
        is_kept[start : end - LATEST_EVENTS] = False
        is_kept[end - 1 - events_back] = True
    return offsets_of(is_kept)[offsets], events.take(is_kept)


def user_history_of(histories: Histories) -> dict[str, pa.Array]:
    bounds = pa.array(histories.offsets.astype(np.int32))
    return {name: pa.ListArray.from_arrays(bounds, column) for name, column in histories.events._asdict().items()}


def event_arrays(table: pa.Table, items: Codes, config: EventsConfig) -> History:
    """Clean events as arrays, given the codes of their items."""
    times, ratings = table[TIME].cast(pa.int64()), table[RATING]
    return History(items, np.array(times), np.array(weights(table, config)), np.array(ratings, np.float32))
