"""The lists that were served, by request id, for attribution and A/B tests. `serving.log_lists` turns it on."""

import json
import logging
import threading
import time
from collections import deque

from shortlist.clock import now
from shortlist.database import Database
from shortlist.errors import StoreError
from shortlist.forks import now_and_after_forks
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
MOST_UNWRITTEN = 10_000

log = logging.getLogger("shortlist")


class ServedLists:
    def __init__(self, workspace: Workspace) -> None:
        self._database = Database(
            workspace.served_lists_file, SCHEMA, durable=False, cure="Move it aside.", patience=0.005
        )
        now_and_after_forks(self._start)

    def _start(self) -> None:
        self._unwritten: deque[tuple[object, ...]] = deque(maxlen=MOST_UNWRITTEN)
        self._lock, self._next_try = threading.Lock(), 0.0

    def add(self, request: Request, answer: Answer) -> None:
        """No answer waits for this log, or fails with it. What cannot be written now goes in with a later list."""
        lists = json.dumps([entry.item_id for entry in answer]), json.dumps([entry.score for entry in answer])
        row = answer.request_id, now(), answer.release, answer.source, request.user_id, *lists
        with self._lock:
            self._unwritten.append(row)
            if time.monotonic() < self._next_try:
                return
            try:
                with self._database.transaction() as connection:
                    connection.executemany("INSERT INTO served VALUES (?, ?, ?, ?, ?, ?, ?)", self._unwritten)
                self._unwritten.clear()
            except StoreError as error:
                self._next_try = time.monotonic() + RETRY_SECONDS
                log.warning("%d served lists are not logged yet. %s", len(self._unwritten), error)

    def forget(self, user_id: str) -> None:
        """Drops the user's lists that are not written yet."""
        with self._lock:
            self._unwritten = deque((row for row in self._unwritten if row[4] != user_id), MOST_UNWRITTEN)
