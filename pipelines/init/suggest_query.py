"""For a file whose shape `init` cannot read, a query that brings it into shape."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.io.cells import is_blank
from shortlist.io.database import for_small_jobs
from shortlist.io.file_batches import FileBatch, path_of
from shortlist.io.names import find_column, name_key, sql_name, sql_text
from shortlist.io.query import read_query
from shortlist.pipelines.init.guess_roles import is_named_as

DATE_PARTS, CLOCK_PARTS = ("year", "month", "day"), ("hour", "minute", "second")
ROWS, MOST_FIELDS = 2000, 40


def suggest_query(batch: FileBatch, pattern: str, encoding: str | None, base: Path) -> str | None:
    """None if nothing is nested or split, or if the query does not run. `pattern` names all the parts of the table."""
    if isinstance(batch.file, str):
        return None
    is_json = not batch.delimiter and all(map(pa.types.is_string, batch.table.schema.types))
    is_json &= path_of(batch.file).suffix != ".parquet"
    sample, picks, replaced = batch.table.slice(0, ROWS), dict[str, str](), list[str]()
    source = f"read_json({sql_text(pattern)}, sample_size = -1)" if is_json else f"read_parquet({sql_text(pattern)})"
    if batch.delimiter:
        options = "" if encoding is None else f", encoding = {sql_text(encoding.replace('cp1252', 'latin-1'))}"
        source = f"read_csv({sql_text(pattern)}, all_varchar = true{options})"

    def column(name: str) -> str:
        return _identifier(name) if batch.delimiter else ".".join(map(_identifier, name.split(".")))

    def as_json(name: str) -> str:
        return f"{column(name)}::JSON"

    nested = {name: values for name in sample.column_names if (values := _nested_values(sample[name]))}
    objects = {name: _leaves(values) for name, values in nested.items() if isinstance(values[0], dict)}
    lists = {
        name: _leaves(entry for value in values for entry in value)
        for name, values in nested.items()
        if name not in objects
    }
    for name, leaves in objects.items():
        picks |= {
            leaf[-1] if leaf[-1] not in picks else "_".join(leaf): _extract(as_json(name), leaf) for leaf in leaves
        }
        replaced.append(name)
    name = max(lists, key=lambda name: _likeness_to_items(name, lists[name]), default="")
    if name and _likeness_to_items(name, lists[name]):
        source = f"(SELECT *, unnest({as_json(name)}::JSON[]) AS entry FROM {source})"
        picks |= {"_".join(leaf): _extract("entry", leaf) for leaf in lists[name]} or {"item_id": "entry ->> ''"}
        replaced += [name, "entry"]
    if all(date := [find_column(sample.column_names, part) for part in DATE_PARTS]):
        clock = [find_column(sample.column_names, part) for part in CLOCK_PARTS]
        numbers = ", ".join(f"{column(name)}::INT" if name else "0" for name in date + clock)
        picks["event_time"] = f"make_timestamp({numbers})"
        replaced += filter(None, date + clock)
    if not any(is_named_as(role, name) for role in ("user", "item", "time") for name in picks):
        return None
    taken = {name_key(name) for name in sample.column_names if name not in replaced}
    selected = [f"{value} AS {_identifier(name + '_2' * (name_key(name) in taken))}" for name, value in picks.items()]
    dropped = ", ".join(map(column, replaced))
    query = f"SELECT * EXCLUDE ({dropped}), {', '.join(selected)} FROM {source}"
    if any("." in name for name in replaced) and not batch.delimiter:  # EXCLUDE takes no field of a struct
        query = query.replace(f"* EXCLUDE ({dropped})", "* EXCLUDE (entry)" if "entry" in replaced else "*", 1)
    with suppress(InputError):
        if sum(map(len, read_query(f"{query} LIMIT {ROWS}", base))):
            return query
    return None


def _nested_values(column: pa.ChunkedArray) -> list[Any]:
    """The cells as lists or as dicts, if the column holds either."""
    values = []
    if pa.types.is_nested(column.type) or pa.types.is_string(column.type):
        for cell in (cell for cell in column.to_pylist() if not is_blank(cell)):
            try:
                values.append(json.loads(cell) if isinstance(cell, str) else cell)
            except (ValueError, RecursionError):
                return []
    return values if {type(value) for value in values} in ({list}, {dict}) else []


def _leaves(records: Iterable[Any], path: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    """The keys that lead to each plain value in some dicts."""
    leaves: dict[tuple[str, ...], None] = {}
    for record in records:
        for key, value in record.items() if isinstance(record, dict) else ():
            if not isinstance(value, list):
                leaves |= dict.fromkeys(_leaves([value], (*path, key)) if isinstance(value, dict) else [(*path, key)])
    return sorted(leaves, key=lambda leaf: not is_named_as("item", leaf[-1]))[:MOST_FIELDS]


def _likeness_to_items(name: str, leaves: list[tuple[str, ...]]) -> int:
    """Of a column of lists: whether its entries name items, and whether it is itself named as a list of them."""
    is_named = is_named_as("item", name.removesuffix("s")) or re.search("event|line|order", name.casefold())
    return 2 * any(is_named_as("item", leaf[-1]) for leaf in leaves) + bool(is_named and "param" not in name)


def _extract(value: str, leaf: tuple[str, ...]) -> str:
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in leaf)
    return f"{value} ->> {sql_text(pointer)}"


def _identifier(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name, re.I) and name.lower() not in _keywords() else sql_name(name)


@cache
def _keywords() -> set[str]:
    with for_small_jobs() as database:
        rows = database.sql(
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        ).fetchall()
    return {name for (name,) in rows}
