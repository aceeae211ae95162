"""The workspace's journal. Every write goes here first, and is on disk before it is acknowledged."""

import fcntl
import json
import os
import secrets
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from shortlist.clock import now
from shortlist.columns import (
    BASKET,
    CONTEXT,
    EVENT_ID,
    EVENT_TYPE,
    ITEM,
    POSITION,
    QUANTITY,
    RATING,
    REQUEST_ID,
    TIME,
    USER,
)
from shortlist.config.inputs import EventsConfig
from shortlist.database import Database, files_of
from shortlist.errors import StoreError
from shortlist.feature_repo.stores.backend import digest
from shortlist.files import take_lock
from shortlist.io.cells import FLAGS, cell_text
from shortlist.io.event_types import SERVED, SHOWN_AND, is_impression
from shortlist.io.events import FULL_SCHEMA
from shortlist.release import Basis
from shortlist.workspace import JOURNAL_LOCK, Workspace

FORMAT = 2
SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,  -- event, item, user or erasure
        user_id TEXT, item_id TEXT,
        timestamp INTEGER,  -- microseconds since 1970, UTC
        rating REAL, event_type TEXT, quantity REAL, event_id TEXT, request_id TEXT,
        detail TEXT  -- the changed attributes or an event's context as JSON, or the digest of an erased user's id
    );
    CREATE UNIQUE INDEX IF NOT EXISTS by_event_id ON entries (event_id) WHERE event_id IS NOT NULL;
    CREATE INDEX IF NOT EXISTS changes ON entries (kind, position) WHERE kind != 'event';
    CREATE INDEX IF NOT EXISTS erasures ON entries (detail) WHERE kind = 'erasure';
    -- Each process that writes starts an epoch. So a copy of the journal that goes on differently has other tokens.
    CREATE TABLE IF NOT EXISTS epochs (start INTEGER PRIMARY KEY, token TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS identity (token TEXT NOT NULL);
"""
RESTORE = "Stop the server, and run `shortlist restore BACKUP`."

ENTRIES_AT_ONCE, DROPPED_AT_ONCE = 200_000, 50_000
EVENT_COLUMNS = (USER, ITEM, TIME, RATING, EVENT_TYPE, QUANTITY)
RECORDED_COLUMNS = (*EVENT_COLUMNS, REQUEST_ID, POSITION, BASKET, EVENT_ID)
_STORED_COLUMNS = [f"list_{name}" if name == POSITION else name for name in RECORDED_COLUMNS]

Kind = Literal["event", "item", "user", "erasure"]


class Receipt(NamedTuple):
    recorded: int
    duplicates: int  # their event id was known, or they date from before their user's erasure
    ignored: tuple[str, ...] = ()  # columns that mean nothing to the release, and were not kept


class Change(NamedTuple):
    """To an item or a profile."""

    entity: str
    attributes: dict[str, Any]
    previous: dict[str, Any] | None = None  # what those attributes were, if the id was listed
    time: int = 0


class ShownList(NamedTuple):
    """A list that Shortlist served. It takes one entry, whatever its length."""

    request_id: str
    user: str
    time: int
    items: list[str]
    first_position: int
    context: dict[str, Any]

    def impressions(self) -> Iterator[tuple[Any, ...]]:
        """A row for each item, with the columns of `Entries.events`."""
        for position, item in enumerate(self.items, start=self.first_position):
            yield self.context_of(item), self.user, item, self.time, None, SERVED, None, self.request_id, position, None

    def context_of(self, item: str) -> str | None:
        """As an event has it."""
        values = {name: entry.get(item) if isinstance(entry, dict) else entry for name, entry in self.context.items()}
        texts = {name: text for name, value in values.items() if (text := cell_text(value))}
        return json.dumps(texts, separators=(",", ":")) if texts else None


class Entries(NamedTuple):
    """Consecutive entries of one kind."""

    kind: Kind
    position: int  # of the last one
    rows: list[Any]

    def events(self, schema: pa.Schema = FULL_SCHEMA) -> pa.Table:
        rows: list[Any] = []
        for _, _, detail, _, user, item, time, *others in self.rows:
            if item is None:
                rows += ShownList(user=user, time=time, **json.loads(detail)).impressions()
            else:
                rows.append((detail, user, item, time, *others))
        return pa.table(dict(zip((CONTEXT, *FULL_SCHEMA.names), zip(*rows, strict=True), strict=True)), schema=schema)

    def changes(self) -> list[Change]:
        return [
            Change(item if self.kind == "item" else user, json.loads(detail), previous and json.loads(previous), time)
            for _, _, detail, previous, user, item, time, *_ in self.rows
        ]

    def erased(self) -> list[bytes]:
        return [bytes.fromhex(entry[2]) for entry in self.rows]


class Journal:
    def __init__(self, workspace: Workspace) -> None:
        self._database = Database(workspace.journal_file, SCHEMA, durable=True, cure=RESTORE)
        self._epoch_of: int | None = None  # the process that has started one
        self._in_use = workspace.lock_file(JOURNAL_LOCK)
        weakref.finalize(self, self._in_use.close)
        try:
            if take_lock(self._in_use, 0):
                self._check_after_unclean_end()
        finally:
            take_lock(self._in_use, None, fcntl.LOCK_SH)
        if os.fstat(self._in_use.fileno()).st_size:
            raise StoreError(f"{workspace.journal_file} is damaged. {RESTORE}")
        if self._format() < FORMAT:
            self._migrate()
        self.identity: str = self._database.query("SELECT token FROM identity")[0][0]

    def position(self) -> int:
        return self._database.query("SELECT max(position) FROM entries")[0][0] or 0

    def epoch_at(self, position: int) -> str:
        found = self._database.query(
            "SELECT token FROM epochs WHERE start <= ? ORDER BY start DESC LIMIT 1", [position]
        )
        return found[0][0] if found else ""

    def holds(self, position: int, epoch: str) -> bool:
        """Whether what was built from the entries up to `position` was built from this journal's."""
        return position <= self.position() and self.epoch_at(position) == epoch

    def add_events(self, batches: Iterable[pa.Table]) -> list[Receipt]:
        """All or none. An event with a known id, or from before its user's erasure, is skipped."""
        insert = f"""INSERT INTO entries (kind, {", ".join(_STORED_COLUMNS)}, detail)
                     VALUES ('event'{", ?" * len(RECORDED_COLUMNS)}, ?) ON CONFLICT DO NOTHING"""
        receipts = []
        with self._writing() as connection:
            for events in batches:
                columns = [_plain(events, name) for name in (*RECORDED_COLUMNS, CONTEXT)]
                erased = _erased_at(connection, set(columns[0]))
                rows = (row for row in zip(*columns, strict=True) if row[0] not in erased or row[2] > erased[row[0]])
                added = connection.executemany(insert, rows).rowcount
                receipts.append(Receipt(added, len(events) - added))
        return receipts

    def add_shown_lists(self, lists: Iterable[ShownList]) -> None:
        """Each only once. Its request id goes into `detail`, so that a join on that finds only what users did."""
        insert = """INSERT INTO entries (kind, event_type, event_id, user_id, timestamp, detail)
                    VALUES ('event', ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
        with self._writing() as connection:
            for shown in lists:
                detail = {name: value for name, value in shown._asdict().items() if name not in ("user", "time")}
                row = SERVED, f"{SERVED}: {shown.request_id}", shown.user, shown.time, json.dumps(detail)
                connection.execute(insert, row)

    def drop_impressions(self, before: int, below: int, config: EventsConfig) -> None:
        """Those from `before` a time, at positions `below` one. An item that was taken stays, as a plain positive."""
        old = "kind = 'event' AND timestamp < ? AND position < ? AND event_type"
        for (name,) in self._database.query(
            f"SELECT DISTINCT event_type FROM entries WHERE {old} NOT NULL", [before, below]
        ):
            if not (name.startswith(SHOWN_AND) or (is_impression(name, config) and name.casefold() not in FLAGS)):
                continue
            step = f"position IN (SELECT position FROM entries WHERE {old} = ? LIMIT {DROPPED_AT_ONCE})"
            change, values = "DELETE FROM entries", [before, below, name]
            if name.startswith(SHOWN_AND):
                change, values = "UPDATE entries SET event_type = ?", [name.removeprefix(SHOWN_AND), *values]
            count = DROPPED_AT_ONCE
            while count == DROPPED_AT_ONCE:  # in steps, so that other writes get their turn
                with self._database.transaction() as connection:
                    count = connection.execute(f"{change} WHERE {step}", values).rowcount

    def add_changes(self, kind: Literal["item", "user"], changes: Iterable[Change]) -> int:
        insert = f"INSERT INTO entries (kind, {kind}_id, timestamp, detail, previous) VALUES (?, ?, ?, ?, ?)"
        with self._writing() as connection:
            moment = now()
            rows = (
                (
                    kind,
                    one.entity,
                    moment,
                    json.dumps(one.attributes),
                    json.dumps(one.previous) if one.previous else None,
                )
                for one in changes
            )
            return connection.executemany(insert, rows).rowcount

    def add_erasures(self, users: Mapping[bytes, int]) -> None:
        """Deletes the entries of the users with these digests. The digests keep their past out of training."""
        with self._writing() as connection:
            delete_users(connection, "entries", users.keys())
            insert = "INSERT INTO entries (kind, timestamp, detail) VALUES ('erasure', ?, ?)"
            connection.executemany(insert, [(time, user.hex()) for user, time in users.items()])

    def last_erasure(self) -> int:
        """Its position, or 0."""
        return self._database.query("SELECT max(position) FROM entries WHERE kind = 'erasure'")[0][0] or 0

    def scrub(self) -> None:
        self._database.rewrite()

    def entries(self, after: int, until: int, size: int, kinds: Iterable[Kind] | None = None) -> Iterator[Entries]:
        """The entries in between, in order, no more than `size` at a time."""
        wanted = "" if kinds is None else f"AND kind IN ({', '.join(map(repr, kinds))})"
        wanted += "" if kinds is None or "'event'" in wanted else " AND kind != 'event'"  # names the partial index
        sql = f"""SELECT position, kind, detail, previous, {", ".join(_STORED_COLUMNS[:-1])} FROM entries
                  WHERE position > ? AND position <= ? {wanted} ORDER BY position LIMIT ?"""
        while after < until and (found := self._database.query(sql, [after, until, size])):
            for kind, same in groupby(found, key=lambda entry: entry[1]):
                run = list(same)
                after = run[-1][0]
                yield Entries(kind, after, run)

    def entries_to_apply(self, basis: Basis, after: int, until: int, size: int) -> Iterator[Entries]:
        """What takes the rows of a release with this basis from the position `after` to `until`.

        Its Parquet holds the entries up to its own position. In format 1 it left out which items were hidden.
        """
        base = basis.journal_position
        if basis.counts_every_event:
            yield from self.entries(after, base, size, ["item", "user"])
        if after < base:
            yield Entries("event", base, [])
        yield from self.entries(max(after, base), until, size)

    def users(self, after: int = 0) -> list[str]:
        sql = "SELECT DISTINCT user_id FROM entries WHERE user_id NOT NULL AND position > ?"
        return [user for (user,) in self._database.query(sql, [after])]

    def hidden_items(self, after: int = 0) -> dict[str, bool]:
        """Whether each item that was hidden or restored since `after` is hidden now."""
        changes = (
            change for run in self.entries(after, self.position(), 100_000, ["item"]) for change in run.changes()
        )
        return {one.entity: one.attributes["hidden"] for one in changes if "hidden" in one.attributes}

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._database.transaction() as connection:
            if self._epoch_of != os.getpid():
                start = "SELECT coalesce(max(position), 0) + 1 FROM entries"
                connection.execute(f"INSERT OR REPLACE INTO epochs VALUES (({start}), ?)", [secrets.token_hex(8)])
            yield connection
        self._epoch_of = os.getpid()

    def _check_after_unclean_end(self) -> None:
        """A write-ahead log that nobody has open is from a crash, or from before the file was replaced by hand.

        Closing the file removes that log, so the lock file holds the suspicion until it is cleared.
        """
        log = files_of(self._database.path)[1]
        if os.fstat(self._in_use.fileno()).st_size or (log.exists() and log.stat().st_size):
            self._in_use.truncate(1)
            self._database.check()
            self._in_use.truncate(0)

    def _format(self) -> int:
        ((version,),) = self._database.query("PRAGMA user_version")
        if version > FORMAT:
            raise StoreError(f"{self._database.path} has format {version}, from a newer Shortlist. Upgrade it.")
        return int(version)

    def _migrate(self) -> None:
        """Format 1 kept no time with a change. Dated now, none of them can leak into the past."""
        with self._database.transaction() as connection:
            if self._format() < FORMAT:
                connection.execute("ALTER TABLE entries ADD COLUMN previous TEXT")  # what a change replaced, as JSON
                connection.execute("ALTER TABLE entries ADD COLUMN list_position INTEGER")  # of an impression
                connection.execute("ALTER TABLE entries ADD COLUMN basket_id TEXT")
                connection.execute(
                    "UPDATE entries SET timestamp = ? WHERE kind != 'event' AND timestamp IS NULL", [now()]
                )
                connection.execute("INSERT INTO identity VALUES (?)", [secrets.token_hex(8)])
                connection.execute(f"PRAGMA user_version = {FORMAT}")


def delete_users(connection: sqlite3.Connection, table: str, users: Set[bytes]) -> None:
    """The rows of the users with these digests."""
    present = connection.execute(f"SELECT DISTINCT user_id FROM {table} WHERE user_id NOT NULL")
    ids = [user for (user,) in present if digest(user) in users]
    if ids:
        connection.execute(f"DELETE FROM {table} WHERE user_id IN (SELECT value FROM json_each(?))", [json.dumps(ids)])


def erasures_in(path: Path) -> dict[bytes, int]:
    """When each user was last erased, by digest, in any journal's file. Nothing, if it is damaged."""
    sql = "SELECT detail, max(timestamp) FROM entries WHERE kind = 'erasure' GROUP BY detail"
    try:
        return {bytes.fromhex(user): time for user, time in Database(path, "", durable=True, cure="").query(sql)}
    except StoreError:
        return {}


def _plain(events: pa.Table, name: str) -> list[Any]:
    if name not in events.column_names:
        return [None] * len(events)
    return list((events[name].cast(pa.int64()) if name == TIME else events[name]).to_pylist())


def _erased_at(connection: sqlite3.Connection, users: set[str]) -> Mapping[str, int]:
    sql = "SELECT max(timestamp) FROM entries WHERE kind = 'erasure' AND detail = ?"
    times = {user: connection.execute(sql, [digest(user).hex()]).fetchone()[0] for user in users}
    return {user: time for user, time in times.items() if time is not None}
