"""Rows of a log, or fresh events, as one typed table; and what each event is worth."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shortlist import clock
from shortlist.arrays import MINUTE
from shortlist.clock import CLOCK_SKEW
from shortlist.columns import CONTEXT, EVENT_ID, EVENT_TYPE, ITEM, QUANTITY, RATING, REQUEST_ID, TIME, USER
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.cells import FALSE_SPELLINGS, cell_text, map_cells, plain, text_column, unreadable
from shortlist.io.ids import id_column
from shortlist.io.names import find_column, name_key, quoted, require_column, slugs, words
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
NO_USER, NO_ITEM, NO_TIME = "no user", "no item", "no time"
BAD_TIME, UNSETTLED_TIME = "not a valid time", "day and month could be either way round"
FUTURE_TIME = f"the time is more than {CLOCK_SKEW // MINUTE} minutes in the future"
MAX_TYPE_LENGTH = 200

_SHOWN = r"impress|shown|exposure|exposed|displayed"
_CLICK_FLAG = r"(is|was|has)?click(ed)?"
# The first match counts, so that `remove_from_cart` is not a cart.
_USUAL_WEIGHTS = (
    (0, r"return|refund|cancel|remov|delet|dislike|un(like|follow|sub|sav|fav|book)|down ?vote|thumbs? ?down|skip"),
    (0, rf"hide|hidden|dismiss|block|reject|fail|{_SHOWN}|(not?|false)\b"),
    (1, r"view|pageview"),
    (4, r"buy|bought|purchas|order|transaction|sale|paid|payment|conver(sion|t)"),
    (3, r"checkout"),
    (2, r"(addto)?(cart|basket|wish)|like|fav|bookmark|save|share|comment|follow|subscrib|up ?vote|thumbs? ?up"),
)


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
        return Cleaned(EVENT_SCHEMA.empty_table(), [])
    faults: list[Rejection] = []
    columns = {
        USER: _ids(table, config.user, USER, NO_USER, faults),
        ITEM: _ids(table, config.item, ITEM, NO_ITEM, faults),
        TIME: _times(table, config, now, faults),
        RATING: _numbers(table, find_column(names, config.rating, RATING), RATING, config, faults),
        EVENT_TYPE: _types(table, find_column(names, config.type, EVENT_TYPE), faults),
        QUANTITY: _numbers(table, find_column(names, config.quantity, QUANTITY), QUANTITY, config, faults),
    }
    if config.context:
        columns[CONTEXT] = _contexts(table, config, faults)
    for name in (EVENT_ID, REQUEST_ID):
        if name in names:
            columns[name] = id_column(table[name])
            faults += [
                Rejection(row, f"unusable {name}", str(cell)) for row, cell in unreadable(table[name], columns[name])
            ]
    # An event from the future would age everything else.
    future = pc.greater(columns[TIME], pa.scalar((now or clock.now()) + CLOCK_SKEW, TIME_TYPE))
    faults += [Rejection(row, FUTURE_TIME, str(columns[TIME][row])) for row in pc.indices_nonzero(future).to_pylist()]
    if config.anonymous:
        nobody = pc.is_in(columns[USER], pa.array(config.anonymous, pa.string()))
        faults[:0] = [Rejection(row, NO_USER) for row in pc.indices_nonzero(nobody).to_pylist()]
    rejected = sorted({fault.row: fault for fault in reversed(faults)}.values())
    return Cleaned(without(pa.Table.from_arrays(list(columns.values()), list(columns)), rejected), rejected)


def event_schema(config: EventsConfig) -> pa.Schema:
    return EVENT_SCHEMA.append(pa.field(CONTEXT, pa.string())) if config.context else EVENT_SCHEMA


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


def weights(events: pa.Table, config: EventsConfig) -> NDArray[np.float32]:
    """Above zero for a positive; zero for an event that only counts as seen."""
    by_type = map_cells(events[EVENT_TYPE], lambda name: type_weight(name, config.weights), pa.float32())
    weight = _floats(by_type)
    only_seen = _floats(events[QUANTITY]) <= 0
    if config.min_rating is not None:
        only_seen |= _floats(events[RATING]) < np.float32(config.min_rating)
    return np.where(only_seen, 0, np.where(np.isnan(weight), 1, weight)).astype(np.float32)


def impressions(events: pa.Table, config: EventsConfig) -> NDArray[np.bool_]:
    """The events that only say that an item was shown. They are kept, but the item is neither taken nor seen."""
    shown = map_cells(events[EVENT_TYPE], lambda name: _is_impression(name, config), pa.bool_())
    return np.array(shown.fill_null(False), bool)


def without_impressions(events: pa.Table, config: EventsConfig) -> pa.Table:
    if events[EVENT_TYPE].null_count == len(events):
        return events
    shown = impressions(events, config)
    return events.filter(~shown) if shown.any() else events


def type_weight(event_type: str, configured: Mapping[str, float]) -> float:
    """The weight that `configured` gives the type, in any letter case, or else the usual one for its name."""
    if event_type in configured:
        return configured[event_type]
    for name, weight in configured.items():
        if name.casefold() == event_type.casefold():
            return weight
    spaced = " ".join(words(event_type))
    return next((weight for weight, stems in _USUAL_WEIGHTS if re.search(rf"\b(?:{stems})", spaced)), 1)


def _is_impression(event_type: str, config: EventsConfig) -> bool:
    """A type of weight 0 that is named as one, or the "no" of a column that says whether the user clicked."""
    is_named = re.search(rf"\b(?:{_SHOWN})", " ".join(words(event_type)))
    is_no_click = re.fullmatch(_CLICK_FLAG, name_key(config.type or "")) and event_type.casefold() in FALSE_SPELLINGS
    return bool(is_named or is_no_click) and not type_weight(event_type, config.weights)


def _floats(column: pa.Array | pa.ChunkedArray) -> NDArray[np.float32]:
    """With NaN for null, which fails every comparison."""
    return np.asarray(plain(column).to_numpy(zero_copy_only=False), np.float32)
