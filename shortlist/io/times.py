"""A column of times, however it is typed or spelled, as microseconds in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.cells import map_cells, plain
from shortlist.io.dates import read_date

TIME_TYPE = pa.timestamp("us", "UTC")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_SECOND, _DAY = 10**9, 86_400 * 10**9
_EPOCH_UNITS = {"seconds": _SECOND, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_UNITS = _EPOCH_UNITS | {"days": _DAY, "excel": _DAY}  # in nanoseconds
_EXCEL_EPOCH = 25_569  # a spreadsheet's number for 1970-01-01
_YEAR_1980, _YEAR_2100 = 315_532_800 * _SECOND, 4_102_444_800 * _SECOND
# With an exponent it needs ten digits: a spreadsheet's 1.46541E+12 has lost the hour.
_NUMBER = re.compile(r"[0-9]{1,19}(?:[.,][0-9]{1,20})?|[0-9][.,][0-9]{9,20}[eE]\+?[0-9]{1,2}")
_GROUPED = re.compile(r"[0-9]{1,3}(?:([,. '\u00a0\u202f])[0-9]{3})(?:\1[0-9]{3}){1,5}")
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?$"


def time_column(column: pa.Array | pa.ChunkedArray, time_format: str | None = None, now: int | None = None) -> pa.Array:
    """Null where a cell is no time from 1970 to 2099. With `now`, recent epoch times pass whatever the format."""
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
    moment = read_date(text, time_format)
    return epoch_microseconds(moment) if moment else None


def epoch_microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // MICROSECOND
