"""Someone else's lists, from a file, a table, a dict or a function."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.columns import CONTEXT, ITEM, RANK, SCORE, TIME, USER
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.attributes import DEFAULT_SEPARATOR, is_list, split_values
from shortlist.io.ids import id_column, id_text
from shortlist.io.names import find_column, quoted, require_column
from shortlist.io.numbers import read_number
from shortlist.io.tables import naming_file, read_batches, to_arrow
from shortlist.metrics import K
from shortlist.pipelines.evaluate.held_out import HISTORY

WHOLE_LISTS = ("items", "item_ids", "recommendations")  # names for a column that has each user's list in one cell

Lists = dict[str, list[str]]  # by user


class HeldOutRequest(NamedTuple):
    user_id: str
    timestamp: datetime
    history: list[str]  # the items of all the user's earlier events, oldest first
    context: dict[str, Any]


def read_lists(lists: Any, test: pa.Table, config: EventsConfig, notes: list[str]) -> Lists:
    """In any of the forms that `evaluate` takes. `notes` gains what the caller should know of the reading."""
    if callable(lists):
        return _asked_of(lists, test)
    if isinstance(lists, Mapping):
        return {id_text(user): _ids(items, user) for user, items in lists.items()}
    return _read(lists, config, test[USER].combine_chunks(), notes)


def _asked_of(function: Callable[[HeldOutRequest], Any], test: pa.Table) -> Lists:
    rows = test.select([name for name in (USER, TIME, HISTORY, CONTEXT) if name in test.column_names]).to_pylist()
    requests = (HeldOutRequest(row[USER], row[TIME], row[HISTORY], json.loads(row.get(CONTEXT, "{}"))) for row in rows)
    return {request.user_id: _ids(function(request), request.user_id) for request in requests}


def _ids(items: Any, user: object) -> list[str]:
    """A dict holds each item's score, and a pair is an item with its score."""
    if isinstance(items, str | bytes | Set | pd.DataFrame) or not isinstance(items, Iterable):
        raise InputError(f"The list of {quoted(user)} is a {type(items).__name__}. Give item ids, the best first.")
    best_first = sorted(items, key=items.__getitem__, reverse=True) if isinstance(items, Mapping) else items
    return [id_text(item[0] if isinstance(item, tuple) else item) for item in islice(best_first, K)]


def _read(source: Any, config: EventsConfig, users: pa.Array, notes: list[str]) -> Lists:
    """Items go by their rank, or else by falling score, or else by the order of the rows. Each counts once."""
    is_file, done = isinstance(source, str | os.PathLike), 0
    entries: dict[str, list[tuple[float, list[str]]]] = {}
    for table in read_batches(source) if is_file else [to_arrow(source)]:
        with naming_file(source if is_file else "The table"):
            names, cure = table.column_names, "Give a row for each item of each list: user_id, item_id, rank."
            user = require_column(names, USER, config.user, "user", cure=cure)
            item = find_column(names, *WHOLE_LISTS) or require_column(names, ITEM, config.item, "item", cure=cure)
            rank, score = find_column(names, RANK, "position"), find_column(names, SCORE)
            owners, order = id_column(table[user]), rank or score
            if owners.null_count:
                raise InputError(
                    f"Row {done + owners.to_pylist().index(None) + 1} has no usable {quoted(user)}. Give it one."
                )
            rows = np.flatnonzero(pc.is_in(owners, users))
            some, has_lists = table.take(rows), item == find_column(names, *WHOLE_LISTS)
            cells = some[item].to_pylist() if has_lists or pa.types.is_list(some[item].type) else _single(some[item])
            places = map(read_number, some[order].to_pylist()) if order else [0.0] * len(rows)
            for row, owner, cell, place in zip(rows, owners.take(rows).to_pylist(), cells, places, strict=True):
                if place is None or not (has_lists or cell):
                    column = order if place is None else item
                    raise InputError(f"Row {done + row + 1} has no usable {quoted(column)}. Give it one.")
                entries.setdefault(owner, []).append(
                    (place if rank else -place, split_values(cell, DEFAULT_SEPARATOR) or [])
                )
            done += len(table)
    if done and not order and any(len(rows) > 1 for rows in entries.values()):
        notes.append(f"There is no column {RANK} or {SCORE}, so each user's rows were taken in their order.")
    return {
        user: list(dict.fromkeys(item for _, items in sorted(rows, key=lambda entry: entry[0]) for item in items))
        for user, rows in entries.items()
    }


def _single(column: pa.ChunkedArray) -> list[Any]:
    """An id may hold the separator of a list."""
    return [cell if is_list(cell) else cell and [cell] for cell in id_column(column).to_pylist()]
