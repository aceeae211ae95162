"""The lists that were served, by request id: for attribution, for experiments, and to learn from.

An experiment's lists are always logged, and others under `serving.log_lists`. A replica sends its own to the writer.
A list is *due* to count as shown until the caller says which of its items were seen, or it has gone into the journal.
"""

import contextlib
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shortlist.arrays import DAY
from shortlist.clock import now
from shortlist.columns import CONTEXT, ITEM, POSITION, REQUEST_ID
from shortlist.config.inputs import EventsConfig
from shortlist.config.operations import ServingConfig, StoreConfig
from shortlist.database import Database
from shortlist.errors import ReleaseError, StoreError
from shortlist.experiment import Experiment
from shortlist.feature_repo.journal import Journal, ShownList
from shortlist.feature_repo.stores.online import open_redis
from shortlist.forks import now_and_after_forks
from shortlist.io.event_types import shown
from shortlist.request import Request
from shortlist.serving.answers import Answer
from shortlist.serving.health import RETRY_SECONDS
from shortlist.workspace import Workspace

SCHEMA = """
    CREATE TABLE IF NOT EXISTS served (
        request_id TEXT NOT NULL,
        timestamp INTEGER NOT NULL,  -- microseconds since 1970, UTC
        release TEXT NOT NULL, source TEXT NOT NULL, user_id TEXT,
        items TEXT NOT NULL, scores TEXT NOT NULL  -- JSON arrays, in the order served
    );
"""
FORMAT = 2
ADDED_IN_FORMAT_2 = (
    "ALTER TABLE served ADD COLUMN request_time INTEGER",
    "ALTER TABLE served ADD COLUMN first_position INTEGER",
    "ALTER TABLE served ADD COLUMN placement TEXT",
    "ALTER TABLE served ADD COLUMN context TEXT",
    "ALTER TABLE served ADD COLUMN chances TEXT",
    "ALTER TABLE served ADD COLUMN is_due INTEGER",
    "ALTER TABLE served ADD COLUMN experiment TEXT",
    "ALTER TABLE served ADD COLUMN phase INTEGER",
    "ALTER TABLE served ADD COLUMN arm TEXT",
    "CREATE INDEX by_request_id ON served (request_id)",
    "CREATE INDEX due ON served (request_time) WHERE is_due",
)
SHOWN_LIST = "SELECT request_id, user_id, request_time, items, coalesce(first_position, 1), context FROM served"
NAMED = "request_id IN (SELECT value FROM json_each(?))"
MOST_UNWRITTEN, MOST_QUEUED, LISTS_AT_ONCE, DROP_EVERY = 10_000, 200_000, 1000, 200
GATHER_SECONDS = 0.2  # lists that only an experiment wants are written together, which costs a request next to nothing

log = logging.getLogger("shortlist")
_gathering: set["ServedLists"] = set()


class Row(NamedTuple):
    request_id: str
    timestamp: int
    release: str
    source: str
    user_id: str | None
    items: str
    scores: str
    request_time: int  # the request's own `timestamp`, if it had one
    first_position: int
    placement: str | None
    context: str | None
    chances: str | None  # under exploration
    is_due: bool
    experiment: str | None
    phase: int | None
    arm: str | None


INSERT = f"INSERT INTO served VALUES ({', '.join('?' * len(Row._fields))})"


class ServedLists:
    def __init__(self, workspace: Workspace, store: StoreConfig, journal_identity: str) -> None:
        self._workspace = workspace
        self._queue = open_redis(workspace, store, f"served:{journal_identity}") if store.redis_url else None
        self._is_replica = store.role == "reader"
        self._hurried, self._patient = (
            Database(workspace.served_lists_file, SCHEMA, durable=False, cure="Move it aside.", patience=patience)
            for patience in (0.005, 5)
        )
        self._is_migrated, self._added, self._keep_days = False, 0, ServingConfig().keep_days
        now_and_after_forks(self._start)

    def _start(self) -> None:
        self._unwritten: deque[Row] = deque(maxlen=MOST_UNWRITTEN)
        self._lock, self._next_try = threading.Lock(), 0.0
        _gathering.discard(self)

    def add(self, request: Request, answer: Answer, experiment: Experiment | None, settings: ServingConfig) -> None:
        """No answer waits for this log, or fails with it. What cannot be written now goes in with a later list."""
        # Nothing says how much of a `score` is shown, and whoever asks for reasons is only looking.
        is_shown = type(request) is Request and request.user_id is not None and not request.explain and bool(answer)
        row = Row(
            *(answer.request_id, moment := now(), answer.release, answer.source, request.person),
            items=json.dumps([entry.item_id for entry in answer]),
            scores=json.dumps([entry.score for entry in answer]),
            request_time=request.timestamp or moment,
            first_position=request.offset + 1,
            placement=request.placement,
            context=json.dumps(request.context) if request.context else None,
            chances=json.dumps(answer.chances) if answer.chances else None,
            is_due=is_shown and settings.log_lists and settings.count_served,
            experiment=experiment.id if experiment and not request.explain else None,
            phase=experiment.phase if experiment else None,
            arm=answer.arm,
        )
        with self._lock:
            self._unwritten.append(row)
            self._keep_days = settings.keep_days
            if self._is_replica and answer.source == "fallback":  # Redis would only keep it waiting
                return
            if settings.log_lists:  # the caller's report of what was seen may reach another worker at once
                self._try_writing()
            elif self not in _gathering:
                _gathering.add(self)
                threading.Timer(GATHER_SECONDS, self._write_gathered).start()  # no daemon, so an exit waits for it

    def _write_gathered(self) -> None:
        with self._lock:
            _gathering.discard(self)
            self._try_writing(self._patient)

    def _try_writing(self, database: Database | None = None) -> None:
        if not self._unwritten or (not database and time.monotonic() < self._next_try):
            return
        try:
            self._write(database or self._hurried)
            if self._added >= DROP_EVERY:
                self._drop_some(self._hurried, self._keep_days, 2 * self._added)
                self._added = 0
        except (StoreError, ReleaseError) as error:
            self._next_try = time.monotonic() + RETRY_SECONDS
            log.warning("%d served lists are not logged yet. %s", len(self._unwritten), error)

    def collect(self) -> None:
        """Writes the lists that this process has gathered, and those that replicas have sent, if Redis is up."""
        for one in list(_gathering):
            one._write_gathered()
        with contextlib.suppress(StoreError):
            while self._queue and not self._is_replica and (texts := self._queue.dequeue(LISTS_AT_ONCE)):
                with self._lock:
                    self._unwritten.extend(Row(*json.loads(text)) for text in texts)
                    self._write(self._patient)
                if len(texts) < LISTS_AT_ONCE:
                    break

    def read(self, condition: str, parameters: list[Any]) -> Iterator[list[Any]]:
        """The request id, user, time, items and arm of the lists that meet a condition in SQL, newest first."""
        self.collect()
        sql = f"""SELECT rowid, request_id, user_id, coalesce(request_time, timestamp), items, arm FROM served
                  WHERE rowid < ? AND {condition} ORDER BY rowid DESC LIMIT {10 * LISTS_AT_ONCE}"""
        below = 2**62
        while self._patient.path.exists() and (rows := self._ready(self._patient).query(sql, [below, *parameters])):
            below = rows[-1][0]
            yield [row[1:] for row in rows]

    def _write(self, database: Database) -> None:
        if self._is_replica and self._queue:
            self._queue.enqueue(list(map(json.dumps, self._unwritten)), MOST_QUEUED)
        else:
            with self._ready(database).transaction() as connection:
                connection.executemany(INSERT, self._unwritten)
            self._added += len(self._unwritten)
        self._unwritten.clear()

    def complete(self, events: pa.Table, config: EventsConfig) -> pa.Table:
        """Gives impressions that name a served list its positions and context. They then count in its place."""
        rows = np.flatnonzero(shown(events, config) & np.array(events[REQUEST_ID].is_valid(), bool)).tolist()
        if rows:
            self.collect()
        if not rows or not self._patient.path.exists():
            return events
        cells = events.select(
            [name for name in (REQUEST_ID, ITEM, POSITION, CONTEXT) if name in events.column_names]
        ).to_pydict()
        named = [json.dumps(list({cells[REQUEST_ID][row] for row in rows}))]
        lists = {one.request_id: one for one in self._lists(f"{SHOWN_LIST} WHERE {NAMED}", named)}
        if not lists:
            return events
        self._patient.query(f"UPDATE served SET is_due = false WHERE {NAMED}", named)
        for row in rows:
            if (served := lists.get(cells[REQUEST_ID][row])) and (item := cells[ITEM][row]) in served.items:
                cells[POSITION][row] = cells[POSITION][row] or served.first_position + served.items.index(item)
                if CONTEXT in cells and cells[CONTEXT][row] == "{}":
                    cells[CONTEXT][row] = served.context_of(item)
        for name in cells.keys() & {POSITION, CONTEXT}:
            events = events.set_column(events.column_names.index(name), name, pa.array(cells[name], events[name].type))
        return events

    def hand_over(self, journal: Journal, until: int, rounds: int = 2**62) -> None:
        """Journals the due lists up to a time, in at most so many `rounds`. The caller holds the write lock."""
        due = f"{SHOWN_LIST} WHERE is_due AND request_time <= ? ORDER BY request_time LIMIT {LISTS_AT_ONCE}"
        while rounds and (lists := self._lists(due, [until])):
            journal.add_shown_lists(lists)
            self._patient.query(
                f"UPDATE served SET is_due = false WHERE {NAMED}", [json.dumps([one.request_id for one in lists])]
            )
            rounds -= 1

    def drop_old(self, keep_days: float) -> None:
        while self._patient.path.exists() and self._drop_some(self._patient, keep_days, LISTS_AT_ONCE):
            pass

    def forget(self, user_id: str) -> None:
        """Drops the user's lists that are not written yet."""
        self.collect()
        with self._lock:
            self._unwritten = deque((row for row in self._unwritten if row.user_id != user_id), MOST_UNWRITTEN)

    def _lists(self, sql: str, parameters: list[Any]) -> list[ShownList]:
        return [
            ShownList(request_id, user, moment, json.loads(items), first, json.loads(context or "{}"))
            for request_id, user, moment, items, first, context in self._ready(self._patient).query(sql, parameters)
        ]

    def _drop_some(self, database: Database, keep_days: float, most: int) -> int:
        """Rows lie in order of time, so only the first need a look."""
        oldest = f"SELECT rowid FROM served ORDER BY rowid LIMIT {most}"
        before = kept_from(self._workspace, now(), keep_days)
        with database.transaction() as connection:
            return connection.execute(
                f"DELETE FROM served WHERE rowid IN ({oldest}) AND timestamp < ?", [before]
            ).rowcount

    def _ready(self, database: Database) -> Database:
        if not self._is_migrated and database.query("PRAGMA user_version")[0][0] < FORMAT:
            with database.transaction() as connection:
                if connection.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                    for statement in (*ADDED_IN_FORMAT_2, f"PRAGMA user_version = {FORMAT}"):
                        connection.execute(statement)
        self._is_migrated = True
        return database


def kept_from(workspace: Workspace, newest: int, keep_days: float) -> int:
    """The time from which lists and impressions are kept. A running experiment needs all of its own."""
    experiment = workspace.experiment()
    return min(newest - round(keep_days * DAY), experiment.started if experiment else newest)
