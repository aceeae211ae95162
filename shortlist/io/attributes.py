"""Columns that describe items or users, typed by kind: category, multi-valued or number."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from shortlist.columns import TITLE
from shortlist.config.inputs import AttributesConfig
from shortlist.errors import InputError
from shortlist.io import ids
from shortlist.io.cells import FLAGS, cell_text, is_blank, map_cells, text_column, unreadable
from shortlist.io.names import find_column, quoted, require_column, slugs
from shortlist.io.numbers import number_column

CATEGORY, MULTI_VALUED, NUMBER = pa.string(), pa.list_(pa.string()), pa.float32()
VECTOR = pa.list_(pa.float32())
MAX_DIMENSIONS = 4096
HIDDEN = "hidden"
DEFAULT_SEPARATOR = "|"

_LIST_TEXT = re.compile(r"\[.*\]|\{[^:]*\}", re.DOTALL)  # as JSON, Python or Postgres print a list
_LIST_ENTRY = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,\[\]{}][^,\[\]{}]*)""")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\(.)")


def attribute_fields(config: AttributesConfig) -> dict[str, pa.Field]:
    """The name and type that each attribute gets, by its name in the user's table."""
    kinds = [(config.categories, CATEGORY), (config.multi_valued, MULTI_VALUED), (config.numbers, NUMBER)]
    kinds += [(config.text, pa.string()), ((config.vectors,) if config.vectors else (), VECTOR)]
    names = slugs(config.columns)
    return {name: pa.field(names[name], kind) for group, kind in kinds for name in group}


def typed_column(column: pa.ChunkedArray, name: str, kind: pa.DataType, config: AttributesConfig) -> pa.Array:
    """The column that `config` calls `name`, as a `kind`: `CATEGORY`, `MULTI_VALUED`, `NUMBER` or `VECTOR`."""
    if kind == NUMBER:
        return number_column(column, config.decimal)
    if kind == VECTOR:
        return map_cells(column, partial(_vector, name), kind)
    if pa.types.is_list(kind):
        separator = config.separators.get(name, DEFAULT_SEPARATOR)
        return map_cells(column, lambda cell: split_values(cell, separator), kind)
    return text_column(column)


def _vector(name: str, cell: object) -> list[float] | None:
    entries = cell if isinstance(cell, list) else re.findall(r"[^\s,;|\[\]{}()]+", "" if is_blank(cell) else str(cell))
    try:
        numbers = np.array(entries, np.float32)
        if numbers.ndim == 1 and len(numbers) <= MAX_DIMENSIONS and np.isfinite(numbers).all():
            return list(numbers.tolist()) or None
    except (ValueError, TypeError):
        pass
    raise InputError(f"{quoted(name)} must hold lists of up to {MAX_DIMENSIONS:,} numbers, but has {quoted(cell)}.")


def is_list(cell: object) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and _LIST_TEXT.fullmatch(cell.strip()) is not None)


def split_values(cell: object, separator: str) -> list[str] | None:
    """The distinct values of a multi-valued cell, in their order."""
    if isinstance(cell, list):
        entries = [entry for part in cell for entry in (part if isinstance(part, list) else [part])]
    elif is_list(cell):
        entries = [_ESCAPES.sub(_unescaped, "".join(groups)) for groups in _LIST_ENTRY.findall(str(cell))]
    else:
        entries = (cell_text(cell) or "").split(separator)
    return list(dict.fromkeys(filter(None, map(cell_text, entries)))) or None


def _unescaped(escape: re.Match[str]) -> str:
    return escape[1] or bytes.fromhex(escape[0].replace("\\u", "")).decode("utf-16-be", "replace")


def clean_attributes(table: pa.Table, config: AttributesConfig, id_column: str, kinds: pa.Schema) -> pa.Table:
    """A change to items or profiles: the id, and whichever attributes of `kinds` it has. Any fault is an error.

    `id_column` is `item_id` or `user_id`, and `kinds` is the schema of the release's items or users.
    """
    names = table.column_names
    key = require_column(names, config.id or id_column, id_column, cure="Every row needs one.")
    columns = {id_column: ids.id_column(table[key])}
    if columns[id_column].null_count:
        raise InputError(
            f"Row {columns[id_column].to_pylist().index(None) + 1} has no usable {quoted(key)}. Give it one."
        )
    configured_names = {field.name: name for name, field in attribute_fields(config).items()} | {
        TITLE: config.title or TITLE
    }
    for field in kinds:
        if field.name != id_column and field.type in (CATEGORY, MULTI_VALUED, NUMBER, VECTOR):
            configured = configured_names.get(field.name, field.name)
            if name := find_column(names, configured, field.name):
                columns[field.name] = typed_column(table[name], configured, field.type, config)
                if field.type == NUMBER:
                    _refuse_unreadable(table, name, columns[field.name], "a number")
    if name := find_column(names, HIDDEN):
        columns[HIDDEN] = map_cells(table[name], lambda cell: FLAGS.get(str(cell_text(cell)).lower()), pa.bool_())
        _refuse_unreadable(table, name, columns[HIDDEN], "true or false")
    return pa.table(columns)


def _refuse_unreadable(table: pa.Table, name: str, parsed: pa.Array, expected: str) -> None:
    for row, cell in unreadable(table[name], parsed):
        raise InputError(f"Row {row + 1}: {quoted(name)} must be {expected} or empty, but is {quoted(cell)}.")
