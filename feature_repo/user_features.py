"""A user's features, as one function of their history: for training rows, fresh events and anonymous visitors."""

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Codes, Floats
from shortlist.columns import RATING, TIME
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.names import GENRE_PREFERENCE, USER_HISTORY, USER_STATS
from shortlist.io.events import weights
from shortlist.kernels import kernel
from shortlist.query import History


def event_arrays(table: pa.Table, items: Codes, config: EventsConfig) -> History:
    """Clean events as arrays, given the codes of their items."""
    times, ratings = table[TIME].cast(pa.int64()), table[RATING]
    return History(items, np.array(times), np.array(weights(table, config)), np.array(ratings, np.float32))


def user_features(offsets: Array, events: History, genres: Array, genre_count: int) -> dict[str, dict[str, pa.Array]]:
    """The columns of each view, for histories laid end to end. None is empty. `genres` has each event's bits."""
    mean_ratings, shares = _summarise(offsets, events.weights, events.ratings, genres, genre_count)
    bounds = pa.array(offsets.astype(np.int32))
    return {
        USER_STATS: {
            "event_count": pa.array(np.diff(offsets)),
            "mean_rating": pa.array(mean_ratings, from_pandas=True),
            "last_time": pa.array(events.times[offsets[1:] - 1]),
        },
        GENRE_PREFERENCE: {"shares": as_lists(shares)},
        USER_HISTORY: {name: pa.ListArray.from_arrays(bounds, column) for name, column in events._asdict().items()},
    }


def as_lists(matrix: Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())


@kernel
def _summarise(
    offsets: Array, weights: Floats, ratings: Floats, genres: Array, genre_count: int
) -> tuple[Floats, Floats]:
    users = len(offsets) - 1
    mean_ratings, shares = np.empty(users, np.float32), np.zeros((users, genre_count), np.float32)
    for user in range(users):
        rating_sum = rated = positives = 0.0
        for event in range(offsets[user], offsets[user + 1]):
            if not np.isnan(ratings[event]):
                rating_sum += ratings[event]
                rated += 1
            if weights[event] > 0:
                positives += 1
                bits = genres[event]
                for genre in range(genre_count):
                    shares[user, genre] += (bits >> np.uint64(genre)) & np.uint64(1)
        mean_ratings[user] = rating_sum / rated if rated else np.nan
        for genre in range(genre_count):
            shares[user, genre] /= max(positives, 1)
    return mean_ratings, shares
