"""How a file writes dates and decimals. Where the values allow two readings, this asks; it never picks one."""

import re
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from shortlist.config.inputs import DecimalMark
from shortlist.errors import InputError
from shortlist.io.cells import plain
from shortlist.io.names import quoted
from shortlist.io.numbers import number_readings, read_number
from shortlist.io.times import DAY_FIRST, MONTH_FIRST, date_readings, time_column

_NUMERIC_DATE = re.compile(r"[\sa-zA-Z,]*(\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4})")
_ENOUGH = 200  # dates that can be read one way only


def guess_time_format(name: str, columns: Iterable[pa.ChunkedArray]) -> str | None:
    """Day-first, month-first, or None where times speak for themselves. Reads only as many batches as that takes.

    `columns` is the time column, batch by batch, and `name` is what messages call it.
    """
    votes: Counter[str] = Counter()
    examples: dict[str, str] = {}
    either_way = None
    for column in columns:
        cells = [] if pa.types.is_temporal(column.type) else [str(cell)[:64] for cell in _distinct(column)]
        _refuse_bare_counts(name, cells[:1000])
        for text in dict.fromkeys(date[1] for date in map(_NUMERIC_DATE.match, cells) if date):
            dates = date_readings(text)
            if len(dates) == 1:
                votes.update(dates.keys())
                examples.setdefault(next(iter(dates)), text)
            elif len(set(dates.values())) > 1:
                either_way = either_way or text
        if column.null_count < len(column) and (votes.total() >= _ENOUGH or not (votes or either_way)):
            break
    if len(votes) == 2 and min(votes.values()) > 0.02 * votes.total():
        raise InputError(
            f"Column {quoted(name)} has both day-first dates ({quoted(examples[DAY_FIRST])}) and month-first ones "
            f"({quoted(examples[MONTH_FIRST])}). Export it in one format, or give --time-format."
        )
    if either_way and not votes:
        raise InputError(
            f"The dates in column {quoted(name)}, such as {quoted(either_way)}, could be day-first or month-first. "
            f"Settle it with --time-format {DAY_FIRST} or --time-format {MONTH_FIRST}."
        )
    return votes.most_common(1)[0][0] if votes else None


def _refuse_bare_counts(name: str, cells: list[str]) -> None:
    if len(cells) and time_column(pa.array(cells, pa.string())).null_count == len(cells):
        numbers = [number for number in map(read_number, cells) if number is not None]
        if 2 * len(numbers) > len(cells) and max(numbers) < 1e9:
            raise InputError(
                f"Column {quoted(name)} holds numbers such as {quoted(cells[0])}, which are too small for epoch times. "
                "Give --time-format seconds, milliseconds, days, or excel (for a spreadsheet's day numbers)."
            )


def guess_decimal(numbers: pa.Table, delimiter: str | None) -> DecimalMark:
    """The decimal mark of these columns. It matters only for numbers such as 1.234 and 1,234.

    `delimiter` is the file's, if it has one. Where it is not a comma, the mark is in doubt unless a value shows it.
    """
    marks: Counter[str] = Counter()
    unsettled = None
    for name, column in zip(numbers.column_names, numbers.columns, strict=True):
        for cell in _distinct(column)[:5000]:
            values = number_readings(cell) if isinstance(cell, str) else {}
            if len(values) == 1:
                marks.update(values.keys())
            elif len(set(values.values())) > 1:
                unsettled = unsettled or f"{quoted(cell)} in column {quoted(name)}"
    if unsettled and not marks and delimiter not in (",", None):
        raise InputError(
            f"{unsettled} could be a fraction or thousands. Name the decimal mark: --decimal . or --decimal ,"
        )
    return "," if marks[","] > marks["."] else "."


def _distinct(column: pa.ChunkedArray) -> list[object]:
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return []
    return list(plain(column).drop_null().unique().to_pylist())
