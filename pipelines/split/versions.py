"""The items' or the users' attributes through time: as the user's files have them, and after each recorded change."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import Times
from shortlist.columns import KNOWN_FROM, TIME
from shortlist.feature_repo.views.profiles import apply_changes

FLAGS = [pa.field("listed", pa.bool_()), pa.field("hidden", pa.bool_())]


class Delays(NamedTuple):
    """In microseconds. They keep a row that was made from an event out of the request for that very event."""

    event: int
    table: int


@dataclass(frozen=True)
class Versions:
    first: pa.Table  # a row for each id of the table, as it was before any change
    later: pa.Table  # the id's whole row after each change, with `FLAGS`
    times: Times  # of the changes, rising

    @classmethod
    def of(cls, table: pa.Table, changes: pa.Table, history: pa.Table, delays: Delays) -> "Versions":
        """All three tables have the id first.

        Args:
            table: Each id's first row. One that was exported after a recorded change is taken back to before it.
            changes: Those of the journal.
            history: The later rows of the user's files, in order of time. If they list their ids, the first ones too.
            delays: How long after its time a row of `history` holds.
        """
        is_listed = np.array(history["listed"], bool)
        table = table[:0] if is_listed.any() else table
        key, schema = table.column_names[0], pa.schema([*table.schema, *FLAGS])
        is_changed = pc.is_in(table[key], pc.unique(changes[key]))
        first = {row[key]: row for row in table.filter(is_changed).to_pylist()}
        ids, edits = changes[key].to_pylist(), list(map(json.loads, changes["attributes"].to_pylist()))
        undone: dict[str, dict[str, Any]] = {entity: {} for entity in first}
        for entity, edit, previous in zip(ids, edits, changes["previous"].to_pylist(), strict=True):
            if entity in first:  # of each attribute, only the first change tells what it was at the start
                undone[entity] = dict.fromkeys(edit, ...) | (json.loads(previous) or {}) | undone[entity]
        for entity, values in undone.items():
            known = {name: value for name, value in values.items() if value is not ...}
            apply_changes(first, [(entity, known)], table.schema)

        # Only ids with a recorded change go row by row, since it may name any few of the attributes.
        times = history[KNOWN_FROM].cast(pa.int64()).to_numpy() + np.where(is_listed, delays.table, delays.event)
        history = history.drop_columns([KNOWN_FROM, "listed"])
        is_mixed = np.array(pc.is_in(history[key], pc.unique(changes[key])), bool)
        steps = [(row[key], row) for row in history.filter(is_mixed).to_pylist()] + list(zip(ids, edits, strict=True))
        step_times = np.concatenate([times[is_mixed], np.maximum.accumulate(changes[TIME].to_numpy())])
        order = np.argsort(step_times, kind="stable")
        rows = {entity: {key: entity} for entity in ids}
        rows |= {entity: row | {"listed": row[KNOWN_FROM] is None} for entity, row in first.items()}
        mixed = [after for _, after in apply_changes(rows, (steps[at] for at in order), schema)]

        unmixed = history.append_column("listed", pa.array(is_listed)).filter(~is_mixed)
        later = pa.concat_tables([pa.Table.from_pylist(mixed, schema), unmixed], promote_options="default")
        times = np.concatenate([step_times[order], times[~is_mixed]])
        order = np.argsort(times, kind="stable")
        first_rows = [table.filter(pc.invert(is_changed)), pa.Table.from_pylist([*first.values()], table.schema)]
        return cls(pa.concat_tables(first_rows), later.take(order), times[order])

    @property
    def key(self) -> str:
        return str(self.first.column_names[0])

    @property
    def ids(self) -> pa.ChunkedArray:
        return pa.chunked_array([*self.first[self.key].chunks, *self.later[self.key].chunks], pa.string())

    def of_ids(self, ids: pa.Array) -> "Versions":
        is_kept = np.array(pc.is_in(self.later[self.key], ids), bool)
        return Versions(
            self.first.filter(pc.is_in(self.first[self.key], ids)), self.later.filter(is_kept), self.times[is_kept]
        )

    def after(self, count: int) -> pa.Table:
        """A row for each id that has attributes, once so many of the changes have been made."""
        if not count:
            return self.first
        newest = self.later[:count].append_column("row", pa.arange(0, count)).group_by(self.key, use_threads=False)
        changed = self.later.take(newest.aggregate([("row", "max")])["row_max"]).select(self.first.column_names)
        return pa.concat_tables(
            [self.first.filter(pc.invert(pc.is_in(self.first[self.key], changed[self.key]))), changed]
        )
