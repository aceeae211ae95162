"""Rows of a log, or fresh events, as one typed table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist import clock
from shortlist.arrays import MINUTE, Array
from shortlist.clock import CLOCK_SKEW
from shortlist.columns import (
    BASKET,
    CONTEXT,
    EVENT_ID,
    EVENT_TYPE,
    ITEM,
    POSITION,
    QUANTITY,
    RATING,
    REQUEST_ID,
    TIME,
    USER,
)
from shortlist.config.inputs import EventsConfig
from shortlist.config.labels import parse_label
from shortlist.errors import InputError
from shortlist.io.cells import BLANKS, FLAGS, cell_text, map_cells, plain, text_column, unreadable
from shortlist.io.event_types import type_for_labels
from shortlist.io.ids import id_column
from shortlist.io.names import find_column, quoted, require_column, slugs
from shortlist.io.numbers import number_column, read_number
from shortlist.io.times import TIME_TYPE, date_readings, time_column

EVENT_SCHEMA = pa.schema(
    {
        USER: pa.string(),
        ITEM: pa.string(),
        TIME: TIME_TYPE,
        RATING: pa.float32(),
        EVENT_TYPE: pa.string(),
        QUANTITY: pa.float32(),
    }
)
FULL_SCHEMA = pa.schema([*EVENT_SCHEMA, (REQUEST_ID, pa.string()), (POSITION, pa.int32()), (BASKET, pa.string())])
SCHEMA_WITH_CONTEXT = FULL_SCHEMA.append(pa.field(CONTEXT, pa.string()))
NO_USER, NO_ITEM, NO_TIME = "no user", "no item", "no time"
BAD_TIME, UNSETTLED_TIME = "not a valid time", "day and month could be either way round"
FUTURE_TIME = f"the time is more than {CLOCK_SKEW // MINUTE} minutes in the future"
MAX_TYPE_LENGTH = 200

MAX_POSITION = 1_000_000
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}


class Rejection(NamedTuple):
    row: int  # counts from 0
    reason: str
    value: str | None = None

    def __str__(self) -> str:
        return self.reason if self.value is None else f"{self.reason}: {quoted(self.value)}"


@dataclass(frozen=True)
class Cleaned:
    events: pa.Table
    rejected: list[Rejection]  # in the order of the rows, one for each


def clean_events(table: pa.Table, config: EventsConfig, *, now: int | None = None) -> Cleaned:
    """Takes the log's column names or the canonical ones.

    With `now`, in epoch microseconds, an event without a time happened then.
    """
    names = table.column_names
    if not table.num_rows and not names:
        return Cleaned(FULL_SCHEMA.empty_table(), [])
    faults: list[Rejection] = []
    columns = {
        USER: _ids(table, config.user, USER, NO_USER, faults),
        ITEM: _ids(table, config.item, ITEM, NO_ITEM, faults),
        TIME: _times(table, config, now, faults),
        RATING: _numbers(table, find_column(names, config.rating, RATING), RATING, config, faults),
        EVENT_TYPE: _types(table, find_column(names, config.type, EVENT_TYPE), faults),
        QUANTITY: _numbers(table, find_column(names, config.quantity, QUANTITY), QUANTITY, config, faults),
    }
    columns[EVENT_TYPE] = _with_labels(table, columns[EVENT_TYPE], config, faults)
    columns[REQUEST_ID] = _optional_ids(table, find_column(names, config.request_id, REQUEST_ID), REQUEST_ID, faults)
    columns[POSITION] = _positions(table, config, faults)
    columns[BASKET] = _optional_ids(table, find_column(names, config.basket, BASKET), BASKET, faults)
    if config.context:
        columns[CONTEXT] = _contexts(table, config, faults)
    if EVENT_ID in names:
        columns[EVENT_ID] = _optional_ids(table, EVENT_ID, EVENT_ID, faults)
    # An event from the future would age everything else.
    future = pc.greater(columns[TIME], pa.scalar((now or clock.now()) + CLOCK_SKEW, TIME_TYPE))
    faults += [Rejection(row, FUTURE_TIME, str(columns[TIME][row])) for row in pc.indices_nonzero(future).to_pylist()]
    for key, placeholders, reason in ((ITEM, config.no_item, NO_ITEM), (USER, config.anonymous, NO_USER)):
        if placeholders:
            is_placeholder = pc.is_in(columns[key], pa.array(placeholders, pa.string()))
            faults[:0] = [Rejection(row, reason) for row in pc.indices_nonzero(is_placeholder).to_pylist()]
    rejected = sorted({fault.row: fault for fault in reversed(faults)}.values())
    return Cleaned(without(pa.Table.from_arrays(list(columns.values()), list(columns)), rejected), rejected)


def event_schema(config: EventsConfig) -> pa.Schema:
    return SCHEMA_WITH_CONTEXT if config.context else FULL_SCHEMA


def without(table: pa.Table, rejected: Sequence[Rejection]) -> pa.Table:
    if not rejected:
        return table
    keep = np.ones(table.num_rows, bool)
    keep[[rejection.row for rejection in rejected]] = False
    return table.filter(keep)


def _null_cells(raw: pa.Array | pa.ChunkedArray, parsed: pa.Array) -> list[tuple[int, str | None]]:
    if not parsed.null_count:
        return []
    rows = pc.indices_nonzero(parsed.is_null())
    return list(zip(rows.to_pylist(), map(cell_text, plain(raw).take(rows).to_pylist()), strict=True))


def _ids(table: pa.Table, configured: str, canonical: str, reason_if_empty: str, faults: list[Rejection]) -> pa.Array:
    name = require_column(table.column_names, configured, canonical, cure="Every event needs one.")
    try:
        ids = id_column(table[name])
    except InputError as error:
        raise InputError(f"Column {quoted(name)}: {error}") from None
    for row, text in _null_cells(table[name], ids):
        faults.append(Rejection(row, f"unusable {canonical}" if text else reason_if_empty, text))
    return ids


def _optional_ids(table: pa.Table, name: str | None, role: str, faults: list[Rejection]) -> pa.Array:
    if name is None:
        return pa.nulls(table.num_rows, pa.string())
    ids = id_column(table[name])
    faults += [Rejection(row, f"unusable {role}", str(cell)) for row, cell in unreadable(table[name], ids)]
    # Taken for an id, a placeholder would join all the events that have no basket or list into one.
    return pc.if_else(pc.is_in(pc.utf8_lower(ids), pa.array(sorted(BLANKS))), None, ids)


def position_column(names: Sequence[str], config: EventsConfig) -> str | None:
    return find_column(names, config.position, None if find_column(config.context, POSITION) else POSITION)


def _positions(table: pa.Table, config: EventsConfig, faults: list[Rejection]) -> pa.Array:
    if (name := position_column(table.column_names, config)) is None:
        return pa.nulls(table.num_rows, pa.int32())

    def position(cell: object) -> int | None:
        number = read_number(cell, config.decimal)
        if number is None or not number.is_integer() or not config.first_position <= number <= MAX_POSITION:
            return None
        return int(number) + 1 - config.first_position

    positions = map_cells(table[name], position, pa.int32())
    reason = f"the position is no whole number from {config.first_position}"
    faults += [Rejection(row, reason, str(cell)) for row, cell in unreadable(table[name], positions)]
    return positions


def _with_labels(table: pa.Table, types: pa.Array, config: EventsConfig, faults: list[Rejection]) -> pa.Array:
    """A row with labels gets a type that names those which hold. An empty label does not hold."""

    def number(cell: object) -> float | None:
        return read_number(FLAGS.get(str(cell_text(cell)).casefold(), cell), config.decimal)

    found = {wanted: find_column(table.column_names, wanted) for wanted in config.label_columns}
    if not any(found.get(outcome) for outcome in config.outcomes):
        return types
    values: dict[str | None, Array] = {None: np.ones(table.num_rows)}
    for wanted, name in found.items():
        cells = map_cells(table[name], number, pa.float64()) if name else pa.nulls(table.num_rows, pa.float64())
        reason = f"the {wanted} is neither a flag nor a number"
        faults += [Rejection(row, reason, str(cell)) for row, cell in (unreadable(table[name], cells) if name else ())]
        values[wanted] = cells.to_numpy(zero_copy_only=False)
    holding, is_filled = np.zeros(table.num_rows, np.int64), np.zeros(table.num_rows, bool)
    for bit, (column, sign, factor, other) in enumerate(map(parse_label, config.labels)):
        holding |= _COMPARISONS[sign](values[column], factor * values[other]).astype(np.int64) << bit
        is_filled |= ~np.isnan(values[column])

    def type_of(bits: int) -> str:
        return type_for_labels(label for bit, label in enumerate(config.labels) if bits >> bit & 1)

    by_labels = map_cells(pa.array(holding), type_of, pa.string())
    return pc.if_else(is_filled, by_labels, pc.coalesce(types, by_labels))


def _times(table: pa.Table, config: EventsConfig, now: int | None, faults: list[Rejection]) -> pa.Array:
    names = table.column_names
    absent = now is not None and not find_column(names, config.time, TIME)
    # A time under another name must not turn into `now` unnoticed.
    if absent and not any(find_column(names, name) for name in ("time", "date", "datetime", "ts", "created_at")):
        return pa.array([now] * table.num_rows, TIME_TYPE)
    raw = plain(table[require_column(names, config.time, TIME, cure="Give the times under that name.")])
    if time_of_day := find_column(names, config.time_of_day):
        raw = _with_clock(raw, table[time_of_day])
    times = time_column(raw, config.time_format, now)
    if times.null_count and pa.types.is_temporal(raw.type):
        raw = raw.cast(pa.string())  # it may lie outside the years that Python's datetime holds
    nulls = _null_cells(raw, times)
    for row, text in nulls:
        if text is not None:
            unsettled = len(set(date_readings(text[:64]).values())) > 1
            faults.append(Rejection(row, UNSETTLED_TIME if unsettled else BAD_TIME, text))
        elif now is None:
            faults.append(Rejection(row, NO_TIME))
    return times.fill_null(pa.scalar(now, TIME_TYPE)) if nulls and now is not None else times


def _with_clock(dates: pa.Array, clocks: pa.ChunkedArray) -> pa.Array:
    days = dates.cast(pa.date32()) if pa.types.is_timestamp(dates.type) else dates
    return pc.coalesce(pc.binary_join_element_wise(text_column(days), text_column(clocks), " "), text_column(dates))


def _numbers(table: pa.Table, name: str | None, role: str, config: EventsConfig, faults: list[Rejection]) -> pa.Array:
    if name is None:
        return pa.nulls(table.num_rows, pa.float32())
    numbers = number_column(table[name], config.decimal)
    faults += [
        Rejection(row, f"the {role} is not a number", str(cell)) for row, cell in unreadable(table[name], numbers)
    ]
    return numbers


def _types(table: pa.Table, name: str | None, faults: list[Rejection]) -> pa.Array:
    if name is None:
        return pa.nulls(table.num_rows, pa.string())
    types = map_cells(table[name], _type_name, pa.string())
    faults += [Rejection(row, "the event type is too long", str(cell)) for row, cell in unreadable(table[name], types)]
    return types


def _contexts(table: pa.Table, config: EventsConfig, faults: list[Rejection]) -> pa.Array:
    """Each row's values as text, in a JSON object. The journal outlives any one choice of columns."""

    def member(key: str, cell: object) -> str | None:
        text = cell_text(cell)
        if not text or len(text) > MAX_TYPE_LENGTH:
            return None
        if config.decimal == "," and (number := read_number(text, ",")) is not None and not text.isdigit():
            text = repr(number)
        return f",{json.dumps(key)}:{json.dumps(text)}"

    members = [pa.repeat("", table.num_rows)]
    for configured, key in slugs(config.context).items():
        if name := find_column(table.column_names, configured, key):
            members.append(map_cells(table[name], partial(member, key), pa.string()))
            too_long = unreadable(table[name], members[-1])
            faults += [Rejection(row, f"the {configured} is too long", str(cell)) for row, cell in too_long]
    joined = pc.binary_join_element_wise(*members, "", null_handling="replace")
    return pc.binary_join_element_wise("{", pc.utf8_slice_codeunits(joined, 1), "}", "")


def _type_name(cell: object) -> str | None:
    text = cell_text(cell)
    return text if text and len(text) <= MAX_TYPE_LENGTH else None
