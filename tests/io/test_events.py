from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.event_types import weights
from shortlist.io.events import FULL_SCHEMA, clean_events
from shortlist.io.numbers import read_number
from shortlist.io.tables import to_arrow

SHOP = EventsConfig(path="log.csv", user="CustomerID", item="StockCode", time="InvoiceDate", time_format="day-first")
NOW = datetime(2025, 6, 1, tzinfo=UTC)
EVENT = {"user_id": "u", "item_id": "i", "timestamp": "2024-02-01"}


def clean(records, config=SHOP, now=None):
    return clean_events(to_arrow(records), config, now=now and int(now.timestamp()) * 10**6)


def test_configured_and_canonical_names_give_the_same_events():
    events = clean([{"customerid": "u", "Stock Code": "i", "INVOICEDATE": "01/02/2024"}]).events
    assert events.equals(clean([EVENT]).events)
    assert events.schema == FULL_SCHEMA


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match="no column 'StockCode' or 'item_id'"):
        clean([{"user_id": "u", "timestamp": 1}])


def test_each_bad_row_is_rejected_once_with_its_reason():
    faults = [
        {"user_id": None, "item_id": ""},
        {"item_id": " "},
        {"timestamp": None},
        {"timestamp": "soon"},
        {"rating": "five"},
    ]
    cleaned = clean([EVENT | {"rating": "N/A"}, *(EVENT | fault for fault in faults)])
    assert cleaned.events["rating"].to_pylist() == [None]
    assert [(rejection.row, str(rejection)) for rejection in cleaned.rejected] == [
        (1, "no user"),
        (2, "no item"),
        (3, "no time"),
        (4, "not a valid time: 'soon'"),
        (5, "the rating is not a number: 'five'"),
    ]


def test_placeholder_users_count_as_none_only_when_the_settings_say_so():
    events = [EVENT | {"user_id": "NA"}]
    assert not clean(events).rejected
    assert clean(events, EventsConfig(path="x", anonymous=["NA"])).rejected[0].reason == "no user"


def test_a_fresh_event_without_a_time_happened_now():
    assert clean([{"user_id": 1, "item_id": 2}], now=NOW).events["timestamp"].to_pylist() == [NOW]
    cleaned = clean([EVENT | {"timestamp": ""}, EVENT | {"timestamp": "soon"}], now=NOW)
    assert (cleaned.events["timestamp"].to_pylist(), len(cleaned.rejected)) == ([NOW], 1)


def test_a_time_under_another_name_is_not_taken_for_now():
    with pytest.raises(InputError, match="'InvoiceDate' or 'timestamp'"):
        clean([{"user_id": 1, "item_id": 2, "ts": 1700000000}], now=NOW)


@pytest.mark.parametrize("time_format", ["day-first", "milliseconds", "excel", "%d.%m.%y"])
def test_fresh_times_need_not_be_spelled_like_the_logs(time_format):
    events = [EVENT | {"timestamp": time} for time in (NOW, NOW.isoformat(), NOW.timestamp(), pd.Timestamp(NOW))]
    cleaned = clean(events, EventsConfig(path="x", time_format=time_format), now=NOW)
    assert cleaned.events["timestamp"].to_pylist() == [NOW] * 4


def test_event_and_request_ids_pass_through():
    events = clean([EVENT | {"event_id": 7, "request_id": None}]).events
    assert events.select(["event_id", "request_id"]).to_pylist() == [{"event_id": "7", "request_id": None}]


def test_mixed_object_columns_keep_every_digit():
    frame = pd.DataFrame(
        {"user_id": pd.Series([2**63 + 1, 17850.0, "007", None], dtype=object), "item_id": 1, "timestamp": NOW}
    )
    assert clean(frame).events["user_id"].to_pylist() == [str(2**63 + 1), "17850", "007"]


@pytest.mark.parametrize(
    ("details", "weight"),
    [
        ({}, 1),
        ({"rating": 3.7}, 1),
        ({"rating": 3.5}, 0),
        ({"quantity": 12}, 1),
        ({"quantity": -1, "event_type": "buy"}, 0),
        ({"event_type": "BUY"}, 7),
        ({"event_type": "addToCart"}, 2),
        ({"event_type": "remove_from_cart"}, 0),
        ({"event_type": "notification_open"}, 1),
    ],
)
def test_weights(details, weight):
    config = EventsConfig(path="x", min_rating=3.7, weights={"buy": 7})
    assert weights(clean([EVENT | details], config).events, config).tolist() == [weight]


@pytest.mark.parametrize(
    ("text", "decimal", "number"),
    [
        ("4,5", ".", 4.5),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("0,125", ".", 0.125),
        ("1.234,5 €", ".", 1234.5),
        ("(3)", ".", -3),
        ("1e99", ".", None),
        ("1,2,3", ".", None),
    ],
)
def test_numbers(text, decimal, number):
    assert read_number(text, decimal) == number


CELLS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12) | st.lists(st.integers(), max_size=2)
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from([*FULL_SCHEMA.names, "event_id"]), CELLS), max_size=3))
def test_any_row_is_kept_rejected_or_refused_in_words(changes):
    try:
        cleaned = clean([EVENT | change for change in changes], now=NOW)
    except InputError as error:
        assert "too large to be exact" in str(error)
    else:
        assert cleaned.events.num_rows + len(cleaned.rejected) == len(changes)
        assert not any(cleaned.events[name].null_count for name in EVENT)
