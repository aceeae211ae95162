"""Ids are text, exactly as written, whatever type a file or a caller kept them in."""

import math
import re
from decimal import Decimal
from numbers import Integral
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.io.cells import map_cells, plain
from shortlist.io.names import quoted

MAX_ID_LENGTH = 512

_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)[.,](?:00?|0{4,})")  # three zeros may be a thousand
_ROUNDED = re.compile(
    r"-?[1-9](?:[.,][0-9]+[eE]\+?|[eE]\+)(?:1[1-9]|[2-9][0-9]+)"
)  # as a spreadsheet shows 12 digits or more
_CONTROL = re.compile("[\x00-\x1f\ud800-\udfff]")


def id_text(value: str | int | float) -> str:
    """One id from a caller: 17850, 17850.0 and "17850.0" are all "17850"."""
    text = _read_id(value)
    if text is None:
        shown = "that number" if isinstance(value, int) and abs(value) > 10**60 else quoted(value)
        raise InputError(f"An id is a number, or one line of 1 to {MAX_ID_LENGTH} characters, but got {shown}.")
    return text


def id_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column of ids as text, with null for an empty or unusable one."""
    column = plain(column)
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    if pa.types.is_float32(column.type) and (largest := pc.max(pc.abs(column)).as_py() or 0) >= 2**24:
        raise _inexact(largest)
    return map_cells(column, _read_id, pa.string())


def _read_id(value: object) -> str | None:
    if not isinstance(value, str):
        value = _spelled(value)
    text = value.strip()
    if not text or len(text) > MAX_ID_LENGTH:
        return None
    if text.isalnum():
        return text
    if whole := _WHOLE_FLOAT.fullmatch(text):
        if abs(int(whole[1])) >= 2**53:
            raise _inexact(text)
        return whole[1]
    if _ROUNDED.fullmatch(text):
        raise _inexact(text)
    return None if _CONTROL.search(text) else text


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return ""
    if isinstance(value, int | Integral):
        return str(value) if abs(int(value)).bit_length() < 1024 else ""
    if isinstance(value, float):
        return str(value + 0.0) if math.isfinite(value) else ""  # adding zero turns -0.0 into 0.0
    if isinstance(value, np.floating):
        if value.itemsize < 8 and abs(float(value)) >= 2**24:
            raise _inexact(value)
        return _spelled(float(value))
    if isinstance(value, Decimal):
        return str(int(value) if value.is_finite() and value == int(value) else value)
    if isinstance(value, bytes):
        return value.decode() if value.isascii() and value.decode().isprintable() else value.hex()
    return str(value) if isinstance(value, UUID) else ""


def _inexact(value: object) -> InputError:
    return InputError(
        f"The id {quoted(value)} is a floating-point number too large to be exact, so different ids may have merged. "
        "Export the ids again, as text or integers."
    )
