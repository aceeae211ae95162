"""What the views are keyed by, and where their rows lie."""

from feast import Entity, Field, FileSource, ValueType
from feast.data_source import DataSource
from feast.types import String

from shortlist.columns import ITEM, STAMP, USER

user = Entity(name="user", join_keys=[USER], value_type=ValueType.STRING, description="Someone who gets lists.")
item = Entity(name="item", join_keys=[ITEM], value_type=ValueType.STRING, description="Something that lists offer.")

USER_ID = Field(name=USER, dtype=String, description="The user's id, as the log spells it.")
ITEM_ID = Field(name=ITEM, dtype=String, description="The item's id, as the log spells it.")
IN_RELEASE = {"kept_in": "the release"}
# The registry of a release of format 1 has these, without that tag.
UNTAGGED = (
    "user_profile",
    "user_stats",
    "genre_preference",
    "user_history",
    "item_profile",
    "item_stats",
    "item_trend",
)


def parquet_source(view: str, renamed: dict[str, str] | None = None) -> FileSource:
    """A folder of the view's name beside the registry. Each row holds from its timestamp until its key's next.

    `renamed` gives a column the name that it has in Feast, where its own would mislead outside the funnel.
    """
    return FileSource(name=f"{view}_rows", path=view, timestamp_field=STAMP, field_mapping=renamed, tags=IN_RELEASE)


def lies_in_the_release(source: DataSource | None) -> bool:
    """Whether `parquet_source` made it. Any other is the user's, and outlives releases."""
    if not isinstance(source, FileSource) or source.name != f"{source.path}_rows":
        return False
    return source.tags == IN_RELEASE or source.path in UNTAGGED


def stored_name(source: DataSource | None, name: str) -> str:
    """The source's column behind a name that Feast uses: its `field_mapping`, read backwards."""
    columns = {renamed: column for column, renamed in source.field_mapping.items()} if source else {}
    return columns.get(name, name)
