import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.config.inputs import AttributesConfig
from shortlist.errors import InputError
from shortlist.io.attributes import attribute_fields, clean_attributes, split_values
from shortlist.io.names import RESERVED, slug, slugs
from shortlist.io.tables import to_arrow

CONFIG = AttributesConfig(
    id="SKU", title="Name", multi_valued=["Tags"], numbers=["Unit Price"], separators={"Tags": ";"}
)
KINDS = pa.schema([("item_id", pa.string()), ("title", pa.string()), *attribute_fields(CONFIG).values()])


def clean(*records):
    return clean_attributes(to_arrow(records), CONFIG, "item_id", KINDS).to_pylist()


def test_a_change_holds_only_the_columns_it_gave():
    assert clean({"SKU": 7.0, "Name": "Mug", "tags": "a; b"}) == [{"item_id": "7", "title": "Mug", "tags": ["a", "b"]}]
    assert clean({"item_id": "7", "unit_price": "2,5", "hidden": "TRUE"}) == [
        {"item_id": "7", "unit_price": 2.5, "hidden": True}
    ]


@pytest.mark.parametrize("record", [{"SKU": None}, {"SKU": 1, "Unit Price": "cheap"}, {"SKU": 1, "hidden": "maybe"}])
def test_a_faulty_change_is_refused(record):
    with pytest.raises(InputError, match="Row 1"):
        clean(record)


@pytest.mark.parametrize(
    "cell", ["Café|Kid's|Café", ["Café", None, "Kid's"], '["Caf\\u00e9", "Kid\'s"]', "[['Café'], [\"Kid's\"]]"]
)
def test_spellings_of_a_list(cell):
    assert split_values(cell, "|") == ["Café", "Kid's"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(max_size=8) | st.sampled_from(["Title", "a b", "a_b", "aB", "2024"]), unique=True))
def test_slugs_are_safe_distinct_and_stable(names):
    made = list(slugs(names).values())
    assert len(set(made) - RESERVED) == len(names)
    assert all(re.fullmatch("[a-z][a-z0-9_]*", text) and slug(text) == text for text in made)
