from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.errors import InputError
from shortlist.io.ids import id_column, id_text


@pytest.mark.parametrize(
    "text", ["0104257", "85123A", "-8845298781299428018", "NA", "null", "Zoë", "東京", "12E34", "1.10", "1.000"]
)
def test_ids_stay_as_written(text):
    assert id_text(text) == text


@pytest.mark.parametrize(
    "value", [17850, 17850.0, "17850.0", " 17850 ", np.int64(17850), np.float32(17850), Decimal("17850.00")]
)
def test_one_user_in_every_type(value):
    assert id_text(value) == "17850"


@pytest.mark.parametrize(
    "value", [2.0**53, 1e22, "9007199254740993.0", "1.23457E+15", "-8.8453E+18", np.float32(2**25)]
)
def test_inexact_floats_are_refused(value):
    with pytest.raises(InputError, match="too large to be exact"):
        id_text(value)


def test_float32_columns_lose_digits_sooner():
    with pytest.raises(InputError, match="too large to be exact"):
        id_column(pa.array([2.0**24 + 2], pa.float32()))


@pytest.mark.parametrize("value", ["", " ", None, True, float("nan"), "a\nb", "x" * 513, ["a"], "\ud800"])
def test_unusable_ids(value):
    with pytest.raises(InputError, match="An id is"):
        id_text(value)


def test_uuid_columns():
    value = UUID(int=2**127 + 5)
    assert id_column(pa.array([value.bytes] * 100, pa.uuid())).to_pylist() == [str(value)] * 100


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(-(2**53) + 1, 2**53 - 1) | st.none(), min_size=1, max_size=10))
def test_ids_join_whatever_type_stored_them(numbers):
    numbers *= 10
    expected = [None if number is None else str(number) for number in numbers]
    for column in (
        pa.array(numbers, pa.int64()),
        pa.array(numbers, pa.float64()),
        pa.array(expected, pa.large_string()),
    ):
        assert id_column(column).to_pylist() == id_column(column.dictionary_encode()).to_pylist() == expected
