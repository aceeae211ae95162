"""What the views are keyed by, and where their rows lie."""

from feast import Entity, Field, FileSource, ValueType
from feast.types import String

from shortlist.columns import ITEM, STAMP, USER

user = Entity(name="user", join_keys=[USER], value_type=ValueType.STRING, description="Someone who gets lists.")
item = Entity(name="item", join_keys=[ITEM], value_type=ValueType.STRING, description="Something that lists offer.")

USER_ID = Field(name=USER, dtype=String, description="The user's id, as the log spells it.")
ITEM_ID = Field(name=ITEM, dtype=String, description="The item's id, as the log spells it.")


def parquet_source(view: str) -> FileSource:
    """A folder of the view's name beside the registry. Each row holds from its timestamp until its key's next."""
    return FileSource(name=f"{view}_rows", path=view, timestamp_field=STAMP)
