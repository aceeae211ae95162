"""Feature values between Arrow, Feast's protobufs and typed NumPy columns.

A *cell* is one value as plain Python: a scalar, a list of words, a NumPy array of numbers, or None where it is missing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from feast import ValueType
from feast.protos.feast.types.Value_pb2 import RepeatedValue, Value

from shortlist.arrays import Array

FIELDS = {
    ValueType.BOOL: "bool_val",
    ValueType.INT64: "int64_val",
    ValueType.FLOAT: "float_val",
    ValueType.STRING: "string_val",
    ValueType.INT32_LIST: "int32_list_val",
    ValueType.INT64_LIST: "int64_list_val",
    ValueType.FLOAT_LIST: "float_list_val",
    ValueType.DOUBLE_LIST: "double_list_val",
    ValueType.STRING_LIST: "string_list_val",
}


# What a column of each kind holds where a value is missing. Any other is a column of objects, with None there.
BLANKS: dict[ValueType, Any] = {
    ValueType.BOOL: np.False_,
    ValueType.INT64: np.int64(0),
    ValueType.FLOAT: np.float32(np.nan),
    ValueType.INT32_LIST: np.empty(0, np.int32),
    ValueType.INT64_LIST: np.empty(0, np.int64),
    ValueType.FLOAT_LIST: np.empty(0, np.float32),
    ValueType.DOUBLE_LIST: np.empty(0, np.float64),
}

Columns = dict[str, Array]  # of one view, by the field's name


def column_maker(kind: ValueType) -> Callable[[Sequence[Any]], Array]:
    """The function that turns cells of this kind into a typed column."""
    blank = BLANKS.get(kind)
    dtype = blank.dtype if isinstance(blank, np.generic) else np.dtype(object)

    def column_of(cells: Sequence[Any]) -> Array:
        column = np.empty(len(cells), dtype)
        for row, cell in enumerate(cells):
            column[row] = blank if cell is None else cell
        return column

    return column_of


def rows_of(columns: Columns) -> list[dict[str, Any]]:
    """A dict of plain values for each row, with None for a missing one."""

    def plain(cell: Any) -> Any:
        return cell.tolist() or None if isinstance(cell, np.ndarray) else None if cell != cell else cell

    cells = (map(plain, column.tolist()) for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def as_lists(matrix: Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())


def as_columns(arrays: Mapping[str, Array]) -> dict[str, pa.Array]:
    """A matrix becomes a column of lists."""
    return {name: as_lists(rows) if rows.ndim > 1 else pa.array(rows) for name, rows in arrays.items()}


def _reader(field: str) -> Callable[[Value], Any]:
    if field == "string_list_val":
        return lambda value: list(value.string_list_val.val)
    if field.endswith("_list_val"):
        return lambda value: np.asarray(getattr(value, field).val)
    return lambda value: getattr(value, field)


_READERS = {field: _reader(field) for field in FIELDS.values()}


def from_proto(value: Value) -> Any:
    field = value.WhichOneof("val")
    return _READERS[field](value) if field in _READERS else None


def from_arrow(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if not pa.types.is_list(column.type) or pa.types.is_string(column.type.value_type):
        return list(column.to_pylist())
    values: list[Any] = []
    for chunk in getattr(column, "chunks", [column]):
        numbers = chunk.values.to_numpy(zero_copy_only=False, writable=True)
        values += [numbers[start:end] if start < end else None for start, end in pairwise(chunk.offsets.to_pylist())]
    return values


def to_bytes(kinds: Iterable[ValueType], values: Iterable[Any]) -> bytes:
    """One row, as the online store keeps it."""
    row = RepeatedValue()
    for kind, value in zip(kinds, values, strict=True):
        proto = row.val.add()
        if isinstance(value, np.ndarray | list):
            getattr(proto, FIELDS[kind]).val.extend(value if isinstance(value, list) else value.tolist())
        elif value is not None:
            setattr(proto, FIELDS[kind], value)
    return bytes(row.SerializeToString())
