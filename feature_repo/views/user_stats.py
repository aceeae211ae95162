"""How much a user has done, and when last."""

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Float32, Int64

from shortlist.arrays import Array, Floats
from shortlist.feature_repo.entities import USER_ID, parquet_source, user
from shortlist.feature_repo.views.user_history import Histories
from shortlist.kernels import kernel

user_stats = FeatureView(
    name="user_stats",
    description="A summary of a user's events.",
    entities=[user],
    source=parquet_source("user_stats", {"last_time": "last_clock_time"}),
    schema=[
        USER_ID,
        Field(name="event_count", dtype=Int64, description="The events in `user_history`, those only seen too."),
        Field(name="mean_rating", dtype=Float32, description="The mean of the ratings that the user gave."),
        Field(
            name="last_clock_time", dtype=Int64, description="The last of `user_history:clock_times`; not a real time."
        ),
    ],
)


def user_stats_of(histories: Histories) -> dict[str, pa.Array]:
    offsets, events = histories.offsets, histories.events
    return {
        "event_count": pa.array(np.diff(offsets)),
        "mean_rating": pa.array(_mean_ratings(offsets, events.ratings), from_pandas=True),
        "last_time": pa.array(events.times[offsets[1:] - 1]),
    }


@kernel
def _mean_ratings(offsets: Array, ratings: Floats) -> Floats:
    means = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(means)):
        total = rated = 0.0
        for rating in ratings[offsets[row] : offsets[row + 1]]:
            if not np.isnan(rating):
                total, rated = total + np.float64(rating), rated + 1
        means[row] = total / rated if rated else np.nan
    return means
