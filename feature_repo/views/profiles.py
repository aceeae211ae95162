"""The attributes of the user's own item and user tables, and how a recorded change alters them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import Bool, FeastType, Float32, String

from shortlist.attributes import Attributes
from shortlist.columns import TITLE
from shortlist.feature_repo.entities import ITEM_ID, USER_ID, item, parquet_source, user

USER_PROFILE, ITEM_PROFILE = "user_profile", "item_profile"
LISTED = Field(name="listed", dtype=Bool, description="Whether your table, or a recorded change, holds the id.")

Profile = dict[str, Any]  # a row, with None for a missing value


def user_profile_view(attributes: Attributes) -> FeatureView:
    return FeatureView(
        name=USER_PROFILE,
        description="A user's row of your user table, with the changes that were recorded since.",
        entities=[user],
        source=parquet_source(USER_PROFILE),
        schema=[USER_ID, LISTED, *_attribute_fields(attributes)],
    )


def item_profile_view(attributes: Attributes) -> FeatureView:
    return FeatureView(
        name=ITEM_PROFILE,
        description="An item's row of your item table, with the changes that were recorded since.",
        entities=[item],
        source=parquet_source(ITEM_PROFILE),
        schema=[
            ITEM_ID,
            LISTED,
            Field(name="hidden", dtype=Bool, description="Whether the item is kept out of every list."),
            Field(name=TITLE, dtype=String, description="The name to show."),
            *_attribute_fields(attributes),
        ],
    )


def _attribute_fields(attributes: Attributes) -> list[Field]:
    kinds: tuple[tuple[Iterable[str], FeastType, str], ...] = (
        (attributes.multi_valued, ListOf(String), "A multi-valued column of your table."),
        (attributes.categories, String, "A category of your table."),
        (attributes.numbers, Float32, "A number of your table."),
        (attributes.text, String, "A text of your table."),
        ([attributes.vectors.column] if attributes.vectors else [], ListOf(Float32), "The item's embedding."),
    )
    return [Field(name=name, dtype=dtype, description=meaning) for names, dtype, meaning in kinds for name in names]


def apply_changes(
    profiles: dict[str, Profile], changes: Iterable[tuple[str, Mapping[str, Any]]], schema: pa.Schema
) -> list[tuple[Profile, Profile]]:
    """Makes each change to `profiles`, and returns the id's row before and after each.

    Only what `schema` has a place for is applied, since the journal outlives any one choice of columns.
    """
    steps = []
    for entity, attributes in changes:
        before = profiles.get(entity, {})
        fitting = {
            name: value
            for name, value in attributes.items()
            if name in schema.names and (value is None or isinstance(value, _python_type(schema.field(name).type)))
        }
        # Hiding or restoring an id that was never listed does not put it on offer.
        profiles[entity] = before | fitting | {"listed": bool(before.get("listed")) or set(attributes) != {"hidden"}}
        steps.append((before, profiles[entity]))
    return steps


def _python_type(kind: pa.DataType) -> type:
    return list if pa.types.is_list(kind) else {pa.string(): str, pa.bool_(): bool}.get(kind, float)
