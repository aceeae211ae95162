"""What the views are keyed by, and where their rows lie."""

from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.data_source import DataSource
from feast.types import String

from shortlist.columns import ITEM, STAMP, USER

user = Entity(name="user", join_keys=[USER], value_type=ValueType.STRING, description="Someone who gets lists.")
item = Entity(name="item", join_keys=[ITEM], value_type=ValueType.STRING, description="Something that lists offer.")

USER_ID = Field(name=USER, dtype=String, description="The user's id, as the log spells it.")
ITEM_ID = Field(name=ITEM, dtype=String, description="The item's id, as the log spells it.")


def parquet_source(view: str, renamed: dict[str, str] | None = None) -> FileSource:
    """A folder of the view's name beside the registry. Each row holds from its timestamp until its key's next.

    `renamed` gives a column the name that it has in Feast, where its own would mislead outside the funnel.
    """
    return FileSource(name=f"{view}_rows", path=view, timestamp_field=STAMP, field_mapping=renamed)


def lies_in_the_release(source: DataSource | None) -> bool:
    """Whether `parquet_source` made it. Any other is the user's, and outlives releases."""
    return isinstance(source, FileSource) and source.name == f"{source.path}_rows"


def stored_names(view: FeatureView) -> dict[str, str]:
    """The column of its source behind each of a view's fields."""
    columns = {name: column for column, name in view.batch_source.field_mapping.items()} if view.batch_source else {}
    return {field.name: columns.get(field.name, field.name) for field in view.features}
