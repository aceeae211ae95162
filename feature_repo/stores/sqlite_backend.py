"""Online rows in one SQLite file."""

from collections.abc import Sequence
from pathlib import Path

from shortlist.database import Database
from shortlist.errors import StoreError
from shortlist.feature_repo.stores.backend import Backend, Found, Record

SCHEMA = """
    PRAGMA mmap_size = 4294967296;
    CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, stamp INTEGER NOT NULL, value BLOB NOT NULL);
"""
UPSERT = """
    INSERT INTO rows VALUES (?, ?, ?)
    ON CONFLICT DO UPDATE SET stamp = excluded.stamp, value = excluded.value WHERE excluded.stamp >= stamp
"""
TOMBSTONE = "INSERT OR REPLACE INTO rows VALUES (?, ?, x'')"
KEYS_PER_QUERY = 500


class SqliteBackend(Backend):
    batch_size = 250_000

    def __init__(self, path: Path) -> None:
        # A power cut may cost the last writes, whole; the journal then brings them back.
        cure = "If it is damaged, stop the server and delete it: it will be rebuilt."
        self._database = Database(path, SCHEMA, durable=False, cure=cure)

    def read(self, keys: Sequence[bytes]) -> list[Found]:
        found = {}
        for start in range(0, len(keys), KEYS_PER_QUERY):
            some = keys[start : start + KEYS_PER_QUERY]
            sql = f"SELECT key, stamp, value FROM rows WHERE key IN (?{', ?' * (len(some) - 1)})"
            for key, stamp, value in self._database.query(sql, some):
                found[key] = (stamp, value) if value else None
        return [found.get(key) for key in keys]

    def write(self, rows: Sequence[Record], provided: bytes | None = None) -> None:
        with self._database.transaction() as connection:
            if provided and not connection.execute("SELECT 1 FROM rows WHERE key = ?", [provided]).fetchall():
                raise StoreError(f"{self._database.path} was emptied. It will be rebuilt; try again then.")
            connection.executemany(UPSERT, [row for row in rows if row.value is not None])
            connection.executemany(TOMBSTONE, [row[:2] for row in rows if row.value is None])

    def count(self, prefix: bytes) -> int:
        sql = "SELECT count(*) FROM rows WHERE key BETWEEN ? AND ?"
        return int(self._database.query(sql, [prefix, prefix + b"\xff" * 32])[0][0])

    def clear(self) -> None:
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM rows")

    def scrub(self) -> None:
        self._database.scrub()
