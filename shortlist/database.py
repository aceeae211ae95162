"""SQLite, as the journal and the online store both use it."""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from shortlist.errors import StoreError
from shortlist.files import replacing


class _Connection(sqlite3.Connection):
    is_open = True


class _Connections:
    """All of this process's. Each use of one stands in a `with` block of this, so that they can be closed between uses.

    They are closed before a `fork()`: a child would take its parent's file locks for its own, and lose writes once the
    parent had closed the file.
    """

    def __init__(self) -> None:
        self.members = weakref.WeakSet[_Connection]()
        self._start()
        os.register_at_fork(before=self._close, after_in_parent=self._resume, after_in_child=self._start)
        atexit.register(self._close_at_exit)

    def __enter__(self) -> None:
        with self._lock:
            self._uses += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._uses -= 1
            self._idle.notify()

    def _start(self) -> None:
        self._lock, self._uses = threading.RLock(), 0
        self._idle = threading.Condition(self._lock)

    def _close(self, patience: float | None = None) -> None:
        self._lock.acquire()
        if self._idle.wait_for(lambda: not self._uses, patience):
            for connection in self.members:
                connection.is_open = False
                connection.close()

    def _resume(self) -> None:
        self._lock.release()

    def _close_at_exit(self) -> None:
        """The last process to close a file moves its write-ahead log into it."""
        self._close(patience=1)
        self._resume()


_connections = _Connections()


class Database:
    """A connection for each thread, and a write-ahead log, so that readers never wait and never see half a write."""

    def __init__(self, path: Path, schema: str, durable: bool, cure: str, patience: float = 5) -> None:
        """`patience` is how many seconds a write waits for another one."""
        self.path = path
        # Only macOS has `fullfsync`, and without it a commit there may lie in the drive's own cache.
        syncing = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON" if durable else "PRAGMA synchronous = NORMAL"
        self._set_up = f"{syncing}; PRAGMA checkpoint_fullfsync = ON; PRAGMA secure_delete = ON; {schema}"
        self._cure, self._patience = cure, patience
        self._local = threading.local()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            with _connections:
                return self._connection().execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with _connections, self._connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def scrub(self) -> None:
        """Empties the write-ahead log, which would otherwise keep copies of deleted rows."""
        ((is_busy, *_),) = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise StoreError(f"Another program is reading {self.path}, which keeps deleted rows in its log. Close it.")

    def rewrite(self) -> None:
        """Like `scrub`, and also of the stale copies that moving rows between pages has left in the file itself."""
        self.query("VACUUM")
        self.scrub()

    def check(self) -> None:
        ((verdict,),) = self.query("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise StoreError(f"{self.path} is damaged. {self._cure}")

    def _connection(self) -> sqlite3.Connection:
        connection: _Connection | None = getattr(self._local, "connection", None)
        if connection is None or not connection.is_open:
            connection = sqlite3.connect(
                self.path, timeout=self._patience, isolation_level=None, check_same_thread=False, factory=_Connection
            )
            _connections.members.add(connection)
            _use_write_ahead_log(connection)
            connection.executescript(self._set_up)
            self._local.connection = connection
        return connection

    def _failure(self, error: sqlite3.Error) -> StoreError:
        out_of_room = "The disk is full or failing: free some space, then try again."
        cures = {
            sqlite3.SQLITE_FULL: out_of_room,
            sqlite3.SQLITE_IOERR: out_of_room,
            sqlite3.SQLITE_BUSY: "Another program is writing to it. Try again when that is done.",
        }
        cure = cures.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, self._cure)
        return StoreError(f"Cannot use {self.path}: {error}. {cure}")


def copy_database(source: Path, target: Path) -> None:
    """As of one moment, while writes go on. The copy is one file, and replaces `target` only if it is sound."""
    try:
        with (
            _connections,
            replacing(target) as draft,
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(draft)) as copy,
        ):
            original.backup(copy)  # in one step: a backup in several starts again after every write
            copy.execute("PRAGMA journal_mode = DELETE")
            if copy.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("it is damaged")
            for path in files_of(target)[1:]:  # SQLite would apply the log of the file that the copy replaces
                path.unlink(missing_ok=True)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot copy {source} to {target.parent}: {error}. Correct that, then try again.") from error


def files_of(database: Path) -> list[Path]:
    """The file itself, its write-ahead log, and that log's index."""
    return [database.with_name(database.name + suffix) for suffix in ("", "-wal", "-shm")]


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # This pragma does not wait its turn. If it is busy, another process is making the same lasting change.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
