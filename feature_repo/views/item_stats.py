"""How popular and how well rated an item is, over all the events that the routes were fitted on."""

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Float32

from shortlist.arrays import DAY, Array
from shortlist.catalogue import STATS
from shortlist.feature_repo.entities import ITEM_ID, item, parquet_source
from shortlist.query import History

item_stats = FeatureView(
    name="item_stats",
    description="An item's totals over the release's log; later events do not move them. A user's repeats count once.",
    entities=[item],
    source=parquet_source("item_stats", {"mean_day": "mean_clock_day"}),
    schema=[
        ITEM_ID,
        Field(name="event_count", dtype=Float32, description="The item's positives."),
        Field(name="mean_rating", dtype=Float32, description="The mean of all its ratings."),
        Field(name="log_popularity", dtype=Float32, description="The logarithm of one more than its positives."),
        Field(name="mean_clock_day", dtype=Float32, description="Its positives' mean `clock_times`, in days."),
        Field(name="day_spread", dtype=Float32, description="The standard deviation of those days."),
    ],
)


def item_stats_of(events: History, item_count: int) -> dict[str, pa.Array]:
    """A row for every code."""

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
