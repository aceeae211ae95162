"""A release's copy of a custom view: the rows that its training can read, in the release's own offline store.

A stock offline store joins every row of a key to every request for it, which a year of daily rows makes far too slow.
So the user's store is read once, and replay asks `get_historical_features` of the copy.
"""

from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import FeastType, Float32, Int64, String

from shortlist.feature_repo.entities import ITEM_ID, USER_ID, item, parquet_source, user
from shortlist.fields import CustomView
from shortlist.io.times import MICROSECOND

SINCE = "shortlist_since"  # the row's own stamp, from which its TTL runs
TYPES: dict[str, FeastType] = {
    "number": Float32,
    "flag": Float32,
    "category": String,
    "words": ListOf(String),
    "numbers": ListOf(Float32),
}


def copy_of(view: CustomView) -> FeatureView:
    entity, key = (user, USER_ID) if view.entity == "user" else (item, ITEM_ID)
    fields = [Field(name=field.name, dtype=TYPES[field.kind]) for field in view.fields]
    return FeatureView(
        name=view.name,
        entities=[entity],
        source=parquet_source(view.name),
        schema=[key, Field(name=SINCE, dtype=Int64), *fields],
        ttl=(view.ttl or 0) * MICROSECOND,
    )
