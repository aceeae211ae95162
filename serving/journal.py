"""The workspace's journal. Every write goes here first, and is on disk before it is acknowledged."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from shortlist.columns import EVENT_ID, EVENT_TYPE, ITEM, QUANTITY, RATING, REQUEST_ID, TIME, USER
from shortlist.database import Database
from shortlist.errors import StoreError
from shortlist.feature_repo.stores.rows import digest
from shortlist.inputs.events import EVENT_SCHEMA
from shortlist.serving.answers import Receipt
from shortlist.workspace import Workspace

FORMAT = 1
SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,  -- event, item, user or erasure
        user_id TEXT, item_id TEXT,
        timestamp INTEGER,  -- microseconds since 1970, UTC
        rating REAL, event_type TEXT, quantity REAL, event_id TEXT, request_id TEXT,
        detail TEXT  -- the changed attributes as JSON, or the digest of an erased user's id
    );
    CREATE UNIQUE INDEX IF NOT EXISTS by_event_id ON entries (event_id) WHERE event_id IS NOT NULL;
    CREATE INDEX IF NOT EXISTS changes ON entries (kind, position) WHERE kind != 'event';
    CREATE INDEX IF NOT EXISTS erasures ON entries (detail) WHERE kind = 'erasure';
"""
EVENT_COLUMNS = (USER, ITEM, TIME, RATING, EVENT_TYPE, QUANTITY)
RECORDED_COLUMNS = (*EVENT_COLUMNS, EVENT_ID, REQUEST_ID)

Kind = Literal["event", "item", "user", "erasure"]
Change = tuple[str, dict[str, Any]]  # an id, and the attributes that change


class Run(NamedTuple):
    """Consecutive entries of one kind."""

    kind: Kind
    position: int  # of the last one
    entries: list[Any]

    def events(self) -> pa.Table:
        columns = list(zip(*self.entries, strict=True))[3:]
        return pa.table(dict(zip(EVENT_COLUMNS, columns, strict=True)), schema=EVENT_SCHEMA)

    def changes(self) -> list[Change]:
        return [(entry[4] if self.kind == "item" else entry[3], json.loads(entry[2])) for entry in self.entries]

    def erased(self) -> list[bytes]:
        return [bytes.fromhex(entry[2]) for entry in self.entries]


class Journal:
    def __init__(self, workspace: Workspace) -> None:
        workspace.data.mkdir(exist_ok=True)
        self._database = Database(workspace.journal_file, SCHEMA, durable=True, cure="Restore it from a backup.")
        ((version,),) = self._database.query("PRAGMA user_version")
        if version > FORMAT:
            raise StoreError(f"{workspace.journal_file} has format {version}, from a newer Shortlist. Upgrade it.")
        if not version:
            self._database.query(f"PRAGMA user_version = {FORMAT}")

    def position(self) -> int:
        return self._database.query("SELECT max(position) FROM entries")[0][0] or 0

    def add_events(self, batches: Iterable[pa.Table]) -> list[Receipt]:
        """All or none. An event with a known id, or from before its user's erasure, is skipped."""
        insert = f"""INSERT INTO entries (kind, {", ".join(RECORDED_COLUMNS)})
                     VALUES ('event'{", ?" * len(RECORDED_COLUMNS)}) ON CONFLICT DO NOTHING"""
        receipts = []
        with self._database.transaction() as connection:
            for events in batches:
                columns = [_plain(events, name) for name in RECORDED_COLUMNS]
                erased = _erased_at(connection, set(columns[0]))
                rows = (row for row in zip(*columns, strict=True) if row[0] not in erased or row[2] > erased[row[0]])
                added = connection.executemany(insert, rows).rowcount
                receipts.append(Receipt(added, len(events) - added))
        return receipts

    def add_changes(self, kind: Literal["item", "user"], changes: Iterable[Change]) -> int:
        with self._database.transaction() as connection:
            rows = ((kind, entity, json.dumps(attributes)) for entity, attributes in changes)
            return connection.executemany(
                f"INSERT INTO entries (kind, {kind}_id, detail) VALUES (?, ?, ?)", rows
            ).rowcount

    def add_erasure(self, user_id: str, now: int) -> None:
        """Deletes the user's entries. What remains is a digest of the id, enough to keep them out of training."""
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM entries WHERE user_id = ?", [user_id])
            sql = "INSERT INTO entries (kind, timestamp, detail) VALUES ('erasure', ?, ?)"
            connection.execute(sql, [now, digest(user_id).hex()])
        self._database.scrub()

    def runs(self, after: int, until: int, size: int, kinds: Iterable[Kind] | None = None) -> Iterator[Run]:
        """The entries in between, in order, no more than `size` at a time."""
        wanted = "" if kinds is None else f"AND kind IN ({', '.join(map(repr, kinds))})"
        wanted += "" if kinds is None or "'event'" in wanted else " AND kind != 'event'"  # names the partial index
        sql = f"""SELECT position, kind, detail, {", ".join(EVENT_COLUMNS)} FROM entries
                  WHERE position > ? AND position <= ? {wanted} ORDER BY position LIMIT ?"""
        while after < until and (entries := self._database.query(sql, [after, until, size])):
            for kind, same in groupby(entries, key=lambda entry: entry[1]):
                run = list(same)
                after = run[-1][0]
                yield Run(kind, after, run)

    def users(self, after: int = 0) -> list[str]:
        sql = "SELECT DISTINCT user_id FROM entries WHERE user_id NOT NULL AND position > ?"
        return [user for (user,) in self._database.query(sql, [after])]

    def hidden_items(self, after: int = 0) -> dict[str, bool]:
        """Whether each item that was hidden or restored since `after` is hidden now."""
        changes = (change for run in self.runs(after, self.position(), 100_000, ["item"]) for change in run.changes())
        return {item: attributes["hidden"] for item, attributes in changes if "hidden" in attributes}


def _plain(events: pa.Table, name: str) -> list[Any]:
    if name not in events.column_names:
        return [None] * len(events)
    return list((events[name].cast(pa.int64()) if name == TIME else events[name]).to_pylist())


def _erased_at(connection: sqlite3.Connection, users: set[str]) -> Mapping[str, int]:
    sql = "SELECT max(timestamp) FROM entries WHERE kind = 'erasure' AND detail = ?"
    times = {user: connection.execute(sql, [digest(user).hex()]).fetchone()[0] for user in users}
    return {user: time for user, time in times.items() if time is not None}
