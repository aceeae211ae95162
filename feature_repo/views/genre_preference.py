"""Which genres a user takes."""

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import Float32

from shortlist.arrays import Array, Codes, Floats, Times
from shortlist.feature_repo.entities import USER_ID, parquet_source, user
from shortlist.feature_repo.stores.values import as_lists
from shortlist.feature_repo.views.user_history import Histories
from shortlist.kernels import kernel

genre_preference = FeatureView(
    name="genre_preference",
    description="How a user's positives are spread over the 64 commonest genres.",
    entities=[user],
    source=parquet_source("genre_preference"),
    schema=[
        USER_ID,
        Field(name="shares", dtype=ListOf(Float32), description="The share of the positives in each, commonest first."),
    ],
)


def genre_preference_of(histories: Histories) -> dict[str, pa.Array]:
    offsets, events, genres, genre_count = histories
    return {"shares": as_lists(_shares(offsets, events.weights, genres, genre_count))}


@kernel
def _shares(offsets: Array, weights: Floats, genres: Array, genre_count: int) -> Floats:
    shares = np.zeros((len(offsets) - 1, genre_count), np.float32)
    for row in range(len(shares)):
        positives = 0.0
        for event in range(offsets[row], offsets[row + 1]):
            if weights[event] > 0:
                positives += 1
                for genre in range(genre_count):
                    shares[row, genre] += (genres[event] >> np.uint64(genre)) & np.uint64(1)
        for genre in range(genre_count):
            shares[row, genre] /= max(positives, 1)
    return shares


class GenreHistory:
    """Each item's genres, as the bits of one integer, at any moment."""

    def __init__(self, first: Array, changed: Codes, stamps: Times, later: Array) -> None:
        """`first` has every item's before any change. The others have a place for each change, in order of time."""
        self._first, self._stamps, self._stride = first, stamps, len(stamps) + 1
        keys = changed.astype(np.int64) * self._stride + np.arange(len(stamps))
        self._keys, self._later = np.sort(keys), later[np.argsort(keys)]

    def at(self, items: Codes, moments: Times) -> Array:
        if not len(self._keys):
            return np.asarray(self._first[items])
        made = np.searchsorted(self._stamps, moments, side="right")
        latest = np.searchsorted(self._keys, items.astype(np.int64) * self._stride + made) - 1
        is_changed = (latest >= 0) & (self._keys[latest] // self._stride == items)
        return np.where(is_changed, self._later[latest], self._first[items])
