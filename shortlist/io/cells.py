"""Applies a rule for one cell to a whole column."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, without the storage tricks that files and DataFrames use."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    return column


def map_cells(column: pa.Array | pa.ChunkedArray, rule: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Logs repeat their values, so the rule runs once for each distinct one. Nulls stay null."""
    column = plain(column)
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())  # Arrow holds years that Python's datetime does not
    if len(column) < 64 or pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return pa.array([None if cell is None else rule(cell) for cell in column.to_pylist()], kind)
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    encoded = column.dictionary_encode()
    return pa.array([rule(cell) for cell in encoded.dictionary.to_pylist()], kind).take(encoded.indices)


def cell_text(cell: object) -> str | None:
    """A label such as a category or an event type. It is the same whether the file stored 3, 3.0 or "3"."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="backslashreplace")
    if cell is None or cell != cell:
        return None
    text = str(cell).strip()
    if text.endswith(".0") and text[:-2].isdigit():
        return text[:-2]
    return text.lower() if text.lower() in ("true", "false") else text or None


def text_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return map_cells(column, cell_text, pa.string())
