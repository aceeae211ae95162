"""A column of times, however it is typed or spelled, as microseconds. One without a zone is in UTC on every machine.

DuckDB's `try_strptime` is not used: a query takes far longer than cleaning a fresh event, and it accepts what must be
refused, such as `PST`, or `24` as the year 24.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.cells import map_cells, plain

TIME_TYPE = pa.timestamp("us", "UTC")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
EARLIEST = EPOCH - timedelta(days=290 * 365)  # as far back as pandas, which Feast uses, can count
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_SECOND, _DAY = 10**9, 86_400 * 10**9
_EPOCH_UNITS = {"seconds": _SECOND, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_UNITS = _EPOCH_UNITS | {"days": _DAY, "excel": _DAY}  # in nanoseconds
_EXCEL_EPOCH = 25_569  # a spreadsheet's number for 1970-01-01
_YEAR_1980, _YEAR_2100 = 315_532_800 * _SECOND, 4_102_444_800 * _SECOND
# With an exponent it needs ten digits: a spreadsheet's 1.46541E+12 has lost the hour.
_NUMBER = re.compile(r"[0-9]{1,19}(?:[.,][0-9]{1,20})?|[0-9][.,][0-9]{9,20}[eE]\+?[0-9]{1,2}")
_GROUPED = re.compile(r"[0-9]{1,3}(?:([,. '\u00a0\u202f])[0-9]{3})(?:\1[0-9]{3}){1,5}")
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?$"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:[t:_]|,? (?:at )?)(?P<hour>\d\d?)"
    r"(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone_hours>[+-]\d\d?):?(?P<zone_minutes>\d\d)?(?: utc)?)?)?"
)
_DATES = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[.日]?",
    # 24-01-31 is left out: its year could be at either end.
    r"(?!\d\d?-\d\d?-\d\d\b)(?P<first>\d\d?)[-/.] ?(?P<middle>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
    r"(?P<day>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<month>[a-z]{3,9})[-/., ]*(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_SPELLINGS = [re.compile(_WEEKDAY + date + _CLOCK) for date in _DATES]
_COMPACT = re.compile(
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:[t ]?(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)?z?)?"
)


def time_column(column: pa.Array | pa.ChunkedArray, time_format: str | None = None, now: int | None = None) -> pa.Array:
    """Null where a cell is no time from 1970 to 2099.

    With `now`, in epoch microseconds, recent epoch times pass whatever `time_format` says.
    """
    column = plain(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        micros = _from_typed(column)
    else:
        micros = _read_at_once(column) if len(column) > 64 and time_format is None else None
        if micros is None:
            micros = map_cells(column, lambda cell: _read_time(cell, time_format, now), pa.int64())
    # Zero is what programs write for "no time", unless the log counts from its own start.
    earliest = 0 if time_format in _UNITS else 1
    extremes = pc.min_max(micros).as_py()
    if extremes["min"] is not None and (extremes["min"] < earliest or extremes["max"] >= _YEAR_2100 // 1000):
        micros = pc.if_else(
            pc.and_(pc.greater_equal(micros, earliest), pc.less(micros, _YEAR_2100 // 1000)), micros, None
        )
    return micros.view(TIME_TYPE)


def epoch_microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MICROSECOND


def _from_typed(column: pa.Array) -> pa.Array:
    return column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).view(pa.int64())


def _read_at_once(column: pa.Array) -> pa.Array | None:
    """The fast way for the usual columns: whole numbers in one unit, or ISO 8601 throughout."""
    with suppress(pa.ArrowInvalid):
        if pa.types.is_string(column.type):
            if _all_match(column, _ISO):
                zoned = _all_match(column, r":\d\d.*[Z+-]")
                return column.cast(TIME_TYPE if zoned else pa.timestamp("us")).view(pa.int64())
            if _all_match(column, r"^\d+$"):
                column = column.cast(pa.int64())
        if pa.types.is_integer(column.type) and column.null_count < len(column):
            lowest, highest = pc.min_max(column).as_py().values()
            if (unit := _epoch_unit(lowest)) and unit == _epoch_unit(highest):
                return pc.divide(pc.multiply(column.cast(pa.int64()), unit), 1000)
    return None


def _all_match(column: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _epoch_unit(number: int | Decimal) -> int | None:
    """From 1980 to 2099 is less than a factor of 1000, so at most one unit fits."""
    return next((unit for unit in _EPOCH_UNITS.values() if _YEAR_1980 <= number * unit < _YEAR_2100), None)


def _read_time(cell: object, time_format: str | None, now: int | None) -> int | None:
    text = f"{cell:f}" if isinstance(cell, float) else str(cell).strip()
    if len(text) > 64:
        return None
    if time_format and "%" in time_format:
        with suppress(ValueError, re.error):
            return epoch_microseconds(datetime.strptime(text, time_format))  # noqa: DTZ007
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if _NUMBER.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        unit = _epoch_unit(number)
        is_recent = unit and now is not None and number * unit < now * 1000 + _DAY
        if time_format in _UNITS and not is_recent:
            unit, number = _UNITS[time_format], number - (_EXCEL_EPOCH if time_format == "excel" else 0)
        if unit == _DAY:  # a fraction of a day is exact to the second at best
            unit, number = _SECOND, (number * 86_400).to_integral_value()
        if unit:
            return min(int(number * unit), _YEAR_2100) // 1000
        text = str(int(number)) if number == int(number) else text  # 20240131 is a date
    moment = _read_date(text, time_format)
    return epoch_microseconds(moment) if moment else None


def _read_date(text: str, order: str | None) -> datetime | None:
    """None if the text is no date, or if it is one like 01/02/2024 and `order` does not settle it."""
    dates = date_readings(text)
    if order in (DAY_FIRST, MONTH_FIRST):
        return dates.get(order)
    return next(iter(dates.values())) if len(set(dates.values())) == 1 else None


def date_readings(text: str) -> dict[str, datetime]:
    """What the text means under each order of day and month that it allows."""
    text = " ".join(text.lower().split())
    match = next(filter(None, (spelling.fullmatch(text) for spelling in (*_SPELLINGS, _COMPACT))), None)
    if match is None:
        return {}
    parts = match.groupdict()
    if "first" not in parts:
        moment = _moment(parts, parts["day"], parts["month"])
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), moment) if moment else {}
    moments = {
        DAY_FIRST: _moment(parts, parts["first"], parts["middle"]),
        MONTH_FIRST: _moment(parts, parts["middle"], parts["first"]),
    }
    return {order: moment for order, moment in moments.items() if moment}


def _moment(parts: dict[str, str], day: str, month: str) -> datetime | None:
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half == "pm" else 0)
    microsecond = int((parts.get("fraction") or "")[:6].ljust(6, "0"))
    try:
        clock = hour, int(parts["minute"] or 0), int(parts["second"] or 0), microsecond
        return datetime(year, _MONTHS.get(month) or int(month), int(day), *clock, tzinfo=_zone(parts))
    except ValueError:
        return None


def _zone(parts: dict[str, str]) -> timezone:
    if not (hours := parts.get("zone_hours")):
        return UTC
    offset = timedelta(hours=abs(int(hours)), minutes=int(parts["zone_minutes"] or 0))
    return timezone(-offset if hours.startswith("-") else offset)


def duration(seconds: float) -> str:
    """For a message, in the largest unit of which there are two."""
    units = {"years": 365.25 * 86400, "days": 86400, "hours": 3600, "minutes": 60}
    name = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    count = round(seconds / units.get(name, 1))
    return "1 second" if count == 1 else f"{count:,} {name}"
