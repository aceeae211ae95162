import time
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.io.times import EPOCH, time_column

MOMENT = datetime(2024, 1, 31, 21, 30, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


def read(value, time_format=None):
    """Short and long columns take different paths, and must agree."""
    [short] = time_column(pa.array([value]), time_format).to_pylist()
    assert time_column(pa.array([value] * 100), time_format).to_pylist() == [short] * 100
    return short


@pytest.fixture(autouse=True)
def machine_in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "value",
    [
        *(SECONDS * 1000**power for power in range(4)),
        *(str(SECONDS * 1000**power) for power in range(4)),
        *(float(SECONDS), f"{SECONDS}.0", f"{SECONDS:,}", MOMENT, MOMENT.replace(tzinfo=None), 20240131213000),
        *("2024-01-31 21:30:00", "2024-01-31T21:30Z", "2024-02-01T03:00:00+05:30", "2024-01-31 13:30:00.000000000-08"),
        *("2024-01-31 21:30:00 UTC", "2024/1/31 21:30", "31.01.2024 21:30", "1/31/24 9:30 PM", "Jan 31, 2024, 9:30 pm"),
        *("Wed, 31 Jan 2024 21:30:00 GMT", "31/Jan/2024:22:30:00 +0100"),
    ],
)
def test_spellings_of_one_moment(value):
    assert read(value) == MOMENT


@pytest.mark.parametrize("value", ["2024-01-31", 20240131, date(2024, 1, 31), "31-Jan-24"])
def test_dates_alone(value):
    assert read(value) == datetime(2024, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "time_format", "expected"),
    [
        ("01/02/2024", "day-first", datetime(2024, 2, 1, tzinfo=UTC)),
        ("01/02/2024", "month-first", datetime(2024, 1, 2, tzinfo=UTC)),
        ("31/01/2024", "month-first", None),
        ("24-01-31 21h30", "%y-%m-%d %Hh%M", MOMENT),
        (45322.895833, "excel", MOMENT),
        (0, "seconds", EPOCH),
        (3, "days", EPOCH + timedelta(days=3)),
    ],
)
def test_a_format_settles_it(value, time_format, expected):
    assert read(value, time_format) == expected


@pytest.mark.parametrize(
    "value",
    [
        "01/02/2024",
        "2023-02-30",
        "2024-01-31 25:00:00",
        "2024-01-31 09:00 PST",
        "9999-12-31",
        "1970-01-01",
        "1.70674E+12",
        "soon",
        0,
        -1,
        45322,
        float("inf"),
    ],
)
def test_what_is_not_plainly_a_time_is_null(value):
    assert read(value) is None


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(316_000_000 * 10**6, 4_100_000_000 * 10**6), st.integers(-12 * 60, 14 * 60))
def test_any_moment_survives_being_written(micros, zone_minutes):
    moment = EPOCH + timedelta(microseconds=micros)
    local = moment.astimezone(timezone(timedelta(minutes=zone_minutes)))
    assert read(local.isoformat()) == read(micros) == read(f"{local:%d/%m/%Y %H:%M:%S.%f %z}", "day-first") == moment
