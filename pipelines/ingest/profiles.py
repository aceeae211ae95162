"""The items or the users, from a separate table or from the event rows: each id's first row, and its later ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.clock import CLOCK_SKEW, now
from shortlist.columns import ITEM, KNOWN_FROM, TIME, TITLE
from shortlist.config.inputs import AttributesConfig
from shortlist.errors import InputError
from shortlist.io.attributes import CATEGORY, MULTI_VALUED, NUMBER, attribute_fields, typed_column
from shortlist.io.cells import unreadable
from shortlist.io.database import parquet_relation
from shortlist.io.events import Rejection, without
from shortlist.io.ids import id_column
from shortlist.io.names import listing, quoted, require_column
from shortlist.io.tables import naming_file, read_source
from shortlist.io.times import TIME_TYPE, time_column
from shortlist.pipelines.ingest.set_aside import SetAside

MAX_CATEGORIES = 100_000
_MAX_MALFORMED = 0.05
_NO_ID, _REPEATED_ID, _NO_TIME = "no usable id", "an earlier row has the same id", "no valid time"
_YET_TO_COME, _TOTALS = "its time is yet to come", "a row of totals"
_TOTAL = r"^((grand|sub) ?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|totale|total général):?$"


@dataclass
class Profiles:
    """The items or the users: how their columns are read, and what could not be."""

    key: str  # item_id or user_id
    config: AttributesConfig
    set_aside: SetAside

    def __post_init__(self) -> None:
        self.section = "items" if self.key == ITEM else "users"
        self.not_numbers: dict[str, tuple[int, object]] = {}  # by column: how many cells, and the first
        self.conflicts: tuple[Any, ...] = (0, None)  # how often an id has differing rows of one time, and one such id
        self.sources = {field.name: name for name, field in attribute_fields(self.config).items()}
        titled = self.key == ITEM
        if titled and self.config.title:
            self.sources[TITLE] = self.config.title
        leading = [(self.key, pa.string()), *([(TITLE, pa.string())] if titled else []), (KNOWN_FROM, TIME_TYPE)]
        self.schema = pa.schema([*leading, *attribute_fields(self.config).values()])
        self.history_schema = self.schema.append(pa.field("listed", pa.bool_()))

    @property
    def in_event_rows(self) -> bool:
        return not self.config.is_given and bool(self.sources)

    def from_table(self, workspace: Path) -> Iterator[pa.Table]:
        """The separate table, if there is one: all its rows if they have times, and else the first of each id."""
        if not self.config.is_given:
            return
        seen: set[str] = set()
        for batch in read_source(self.config, workspace):
            with naming_file(batch.file):
                ids = id_column(self._column(batch.table, self.config.id or self.key))
                times = pa.nulls(len(ids), TIME_TYPE)
                if self.config.time:
                    times = time_column(self._column(batch.table, self.config.time), self.config.time_format)
                typed = self._typed(batch.table, ids, times)
            rejected = _untimed(ids, times) if self.config.time else _repeated(ids, seen) + _totals(typed)
            self.set_aside.add(batch, rejected)
            yield without(typed, rejected)
        if reasons := self.set_aside.fatal_reasons(
            (_NO_ID, _REPEATED_ID, _YET_TO_COME, _TOTALS), _MAX_MALFORMED, needs_a_row=False
        ):
            raise InputError(
                f"{self.config.name}: cannot use {self.set_aside.summary()}. "
                f"The first is {self.set_aside.examples[reasons[0]]}. Correct those rows."
            )

    def from_event_rows(self, events: pa.Table, raw: pa.Table) -> pa.Table:
        """A row for each event, from the same rows as the file has them in `raw`. `first_values` chooses among them."""
        return self._typed(raw, events[self.key], events[TIME])

    def first_values(self, file: Path, database: duckdb.DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
        """Each id's earliest row that says anything. Ties go by the values, not by the order of the rows.

        `file` holds what `from_event_rows` gave, or `from_table` of a table with times.
        """
        described = [f'"{name}"' for name in self.schema.names if name not in (self.key, KNOWN_FROM)]
        picks = [f"unnest(min(struct_pack({', '.join([KNOWN_FROM, *described])})))"]
        if self.key == ITEM:
            # A title is only shown, so a later one may stand in for a missing one.
            picks.append(f"min(struct_pack({KNOWN_FROM}, {TITLE})) FILTER ({TITLE} IS NOT NULL) AS titled")
        select = f"* REPLACE (titled.{TITLE} AS {TITLE})" if self.key == ITEM else "*"
        says_anything = " OR ".join(f"{name} IS NOT NULL" for name in described) if self.in_event_rows else "true"
        query = f"""
            SELECT {select}
            FROM (SELECT {self.key}, {", ".join(picks)} FROM event_rows WHERE {says_anything} GROUP BY 1)
            ORDER BY {self.key}"""
        parquet_relation(database, file).create_view("event_rows")
        yield from database.sql(query).to_arrow_reader(100_000)

    def history(self, file: Path, database: duckdb.DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
        """The rows of the same `file` at which an id's values change, in order of time.

        A table's row is whole, and lists its id. An event's leaves as it was what it does not state.
        """
        names = [f'"{name}"' for name in self.schema.names if name not in (self.key, KNOWN_FROM)]
        is_table = not self.in_event_rows
        values = names if is_table else [f"last_value({name} IGNORE NULLS) OVER in_time AS {name}" for name in names]
        in_time, row = (
            f"in_time AS (PARTITION BY {self.key} ORDER BY {KNOWN_FROM})",
            f"row({', '.join(names or ['0'])})",
        )
        picks = [f"min({name}) AS {name}" for name in names]
        picks = [f"unnest(min(struct_pack({', '.join(names)})))"] if is_table and names else picks
        query = f"""
            WITH at_each_time AS (
                SELECT {", ".join([self.key, KNOWN_FROM, *picks])} FROM timed_rows GROUP BY 1, 2
            ), filled AS (SELECT {", ".join([self.key, KNOWN_FROM, *values])} FROM at_each_time WINDOW {in_time})
            SELECT *, {is_table} AS listed FROM filled WINDOW {in_time}
            QUALIFY CASE WHEN row_number() OVER in_time = 1 THEN {is_table}
                ELSE {row} IS DISTINCT FROM lag({row}) OVER in_time END
            ORDER BY {KNOWN_FROM}, {self.key}"""
        parquet_relation(database, file).create_view("timed_rows")
        if is_table:
            distinct = "SELECT DISTINCT * FROM timed_rows"
            twice = f"SELECT {self.key} FROM ({distinct}) GROUP BY {self.key}, {KNOWN_FROM} HAVING count(*) > 1"
            self.conflicts = database.sql(f"SELECT count(*), min({self.key}) FROM ({twice})").fetchall()[0]
        yield from database.sql(query).to_arrow_reader(100_000)

    def check_categories(self, table: duckdb.DuckDBPyRelation) -> None:
        for field in self.schema:
            if (
                self.sources.get(field.name) in self.config.attributes
                and field.name != TITLE
                and field.type in (CATEGORY, MULTI_VALUED)
            ):
                values = f'"{field.name}"' if field.type == CATEGORY else f'unnest("{field.name}")'
                [(count,)] = table.select(f"{values} AS value").aggregate("count(DISTINCT value)").fetchall()
                if count > MAX_CATEGORIES:
                    raise InputError(
                        f"Column {quoted(self.sources[field.name])} has {count:,} distinct values, and the limit is "
                        f"{MAX_CATEGORIES:,}. Take it out of [{self.section}] in shortlist.toml."
                    )

    def notes(self, table: duckdb.DuckDBPyRelation, events: duckdb.DuckDBPyRelation, in_log: int) -> list[str]:
        """What to tell the user about `table`. The log has `in_log` ids, and it is an error if none is in the table."""
        notes = [
            f"{count:,} values of {quoted(name)}, such as {quoted(first)}, are not numbers, and count as missing."
            for name, (count, first) in self.not_numbers.items()
        ]
        if not self.config.is_given:
            return notes
        path = self.config.name
        [(rows,)] = table.aggregate("count(*)").fetchall()
        [(matched,)] = table.join(events, self.key, "semi").aggregate("count(*)").fetchall()
        if rows and not matched:
            table_ids, log_ids = self._some_ids(table), self._some_ids(events)
            raise InputError(
                f"{path}: none of its ids ({table_ids}, ...) is in the log ({log_ids}, ...). "
                f"Check `{self.section}.id`, and that both files spell ids alike."
            )
        covered = "all" if matched == in_log else f"{matched:,}"
        notes.append(f"{path} describes {rows:,} {self.section}, among them {covered} of the log's {in_log:,}.")
        if self.conflicts[0]:
            notes.append(
                f"{path}: {self.conflicts[0]:,} times, an id such as {quoted(self.conflicts[1])} has differing rows of "
                "one time. The one that sorts first counts; give them finer times to settle it."
            )
        if self.set_aside.counts:
            notes.append(f"{path}: set aside {self.set_aside.summary()}.")
        return notes

    def _some_ids(self, table: duckdb.DuckDBPyRelation) -> str:
        return listing(row[0] for row in table.select(self.key).limit(3).fetchall())

    def _column(self, table: pa.Table, name: str) -> pa.ChunkedArray:
        return table[require_column(table.column_names, name, cure=f"Correct [{self.section}] in shortlist.toml.")]

    def _typed(self, table: pa.Table, ids: pa.Array, known_from: pa.Array) -> pa.Table:
        columns = {self.key: ids, TITLE: pa.nulls(len(ids), pa.string()), KNOWN_FROM: known_from}
        for slug, name in self.sources.items():
            raw, kind = self._column(table, name), self.schema.field(slug).type
            columns[slug] = typed_column(raw, name, kind, self.config)
            if kind == NUMBER and (cells := unreadable(raw, columns[slug])):
                count, first = self.not_numbers.get(name, (0, cells[0][1]))
                self.not_numbers[name] = count + len(cells), first
        return pa.table(columns).select(self.schema.names)


def _repeated(ids: pa.Array, seen: set[str]) -> list[Rejection]:
    rejected = []
    for row, text in enumerate(ids.to_pylist()):
        if text is None or text in seen:
            rejected.append(Rejection(row, _NO_ID if text is None else _REPEATED_ID, text))
        seen.add(text)
    return rejected


def _totals(table: pa.Table) -> list[Rejection]:
    """A spreadsheet's last row. An item that is really called Total has a title or a category too."""
    rows = pc.indices_nonzero(pc.match_substring_regex(table.column(0), _TOTAL, ignore_case=True).combine_chunks())
    texts = [field.name for field in table.schema if field.type in (CATEGORY, MULTI_VALUED)]
    found = zip(
        rows.to_pylist(), (list(row.values()) for row in table.select(texts).take(rows).to_pylist()), strict=True
    )
    return [Rejection(row, _TOTALS, name) for row, (name, *others) in found if not any(others)]


def _untimed(ids: pa.Array, times: pa.Array) -> list[Rejection]:
    """Tomorrow's price must not be served today."""
    faults = {
        _YET_TO_COME: pc.greater(times, pa.scalar(now() + CLOCK_SKEW, TIME_TYPE)),
        _NO_TIME: times.is_null(),
        _NO_ID: ids.is_null(),
    }
    reasons = {row: reason for reason, rows in faults.items() for row in pc.indices_nonzero(rows).to_pylist()}
    return [Rejection(row, reasons[row]) for row in sorted(reasons)]
