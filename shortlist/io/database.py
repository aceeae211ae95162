"""The DuckDB connections that parse and summarise input. They never download an extension."""

import glob
import uuid
from functools import cache
from pathlib import Path

import duckdb
import joblib

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """For queries over a whole log: what outgrows memory moves to `scratch`."""
    limits: dict[str, str | int] = {
        "memory_limit": "1GB",
        "threads": min(4, joblib.cpu_count()),
        "temp_directory": str(scratch / f"spill-{uuid.uuid4().hex}"),  # made only if needed, and not shared
    }
    return duckdb.connect(config={**_OFFLINE, **limits}).execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false"
    )


def for_small_jobs() -> duckdb.DuckDBPyConnection:
    """Such as parsing a block of text. Opening a database takes longer than they do, so they share one."""
    return _shared_database().cursor().execute("SET enable_progress_bar = false")


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={**_OFFLINE, "threads": 1, "temp_directory": ""})


def parquet_relation(database: duckdb.DuckDBPyConnection, file: Path) -> duckdb.DuckDBPyRelation:
    """Exactly this file: DuckDB would read `[` in a folder's name as a glob, and `a=b` as a column."""
    return database.read_parquet(glob.escape(str(file)), hive_partitioning=False)
