"""A table that the user describes in DuckDB's SQL: the way out for any shape that Shortlist does not read itself."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from shortlist.errors import InputError
from shortlist.io import s3
from shortlist.io.database import connect
from shortlist.io.names import printable

ROWS_AT_ONCE = 100_000


def read_query(query: str, base: Path) -> Iterator[pa.Table]:
    """Its rows as they are made. A relative path in it starts at `base`."""
    with TemporaryDirectory() as scratch, connect(Path(scratch)) as database:
        try:
            statements = database.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError("A query is one SELECT, and nothing else. Use WITH for its steps.")
            if bucket := next((text for text in texts_in(query) if text.startswith("s3://")), None):
                from fsspec.implementations.arrow import ArrowFSWrapper

                database.register_filesystem(ArrowFSWrapper(s3.filesystem(bucket.removeprefix("s3://"))))
            reader = database.execute("SET file_search_path = ?", [str(base)]).sql(query).to_arrow_reader(ROWS_AT_ONCE)
            yield reader.schema.empty_table()
            yield from map(pa.table, reader)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            cause, cure = " ".join(str(error).partition("\n\n")[0].split())[:400].rstrip("."), "Correct it."
            if "extension" in cause:
                cause = "it needs an extension of DuckDB, and none is downloaded"
                cure = "It can read CSV, JSON and Parquet, on disk or at s3://. Give a database's address as the path."
            raise InputError(f"The query failed: {printable(cause)}. {cure}") from None


def texts_in(query: str) -> list[str]:
    """Its string literals, which include the files that it reads."""
    return [text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", query)]
