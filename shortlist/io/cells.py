"""What a cell says as text, and how a rule for one cell is applied to a whole column."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# How files spell yes, no and nothing, in lower case.
TRUE_SPELLINGS = frozenset(
    {"true", "t", "yes", "y", "1", "on", "ja", "wahr", "oui", "vrai", "sí", "si", "sim", "verdadero"}
)
FALSE_SPELLINGS = frozenset({"false", "f", "no", "n", "0", "off", "nein", "falsch", "non", "faux", "não", "falso"})
FLAGS = dict.fromkeys(TRUE_SPELLINGS, True) | dict.fromkeys(FALSE_SPELLINGS, False)
NULLS = frozenset(
    {"#n/a", "<na>", "nan", "null", "(null)", "\\n", "undefined", "(not set)"}
)  # only programs write these
BLANKS = NULLS | {"na", "n/a", "nat", "none", "nil", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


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
    """Logs repeat their values, so the rule runs once for each distinct one. Nulls stay null.

    `rule` takes a cell as a Python object, and `kind` is the type of its results.
    """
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


def is_blank(cell: object) -> bool:
    """Whether a cell that should hold a number or a time says that it has none. Never used on ids."""
    text = cell_text(cell)
    return text is None or text.lower() in BLANKS or _SPREADSHEET_ERROR.fullmatch(text) is not None


def is_bytes(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type))


def unreadable(raw: pa.Array | pa.ChunkedArray, parsed: pa.Array) -> list[tuple[int, object]]:
    """The row and content of each cell that says something in `raw`, yet is null in `parsed`."""
    if parsed.null_count == raw.null_count:
        return []
    rows = pc.indices_nonzero(pc.and_(parsed.is_null(), raw.is_valid()))
    cells = zip(rows.to_pylist(), plain(raw).take(rows).to_pylist(), strict=True)
    return [(row, cell) for row, cell in cells if not is_blank(cell)]
