"""PostgreSQL, through Apache Arrow's ADBC driver. A password comes from libpq's environment, and is in no message."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.io.names import listing, printable, sql_name

# Without these, a peer that has vanished is waited for for hours.
PATIENCE = {"connect_timeout": 20, "keepalives_idle": 60, "keepalives_interval": 10}
TABLES = """
    SELECT format('%I.%I', table_schema, table_name) FROM information_schema.tables
    WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"""


def read_postgres(address: str, name: str, query: str | None) -> Iterator[pa.Table]:
    """The rows of a query, as they arrive. `name` is what messages call the database."""
    with _cursor(address, name, "Check the address, PGPASSWORD and the query, and that the server stays up.") as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        if query is None:
            tables = [table for (table,) in cursor.execute(TABLES).fetchall()]
            raise InputError(
                f"{name} is a database, with the tables {listing(tables)}. Say what to read with --query or `query`, "
                f'as in "SELECT * FROM {tables[0] if tables else "events"}".'
            )
        rows = f"(\n{query.strip().removesuffix(';')}\n) AS result"
        schema = cursor.adbc_execute_schema(f"SELECT * FROM {rows}")
        if twice := [column for column in schema.names if schema.names.count(column) > 1]:
            raise InputError(
                f"{name}: the query has two columns called {twice[0]!r}. Select one, or rename it with AS."
            )
        reader = cursor.execute(f"SELECT {', '.join(map(_readable, schema))} FROM {rows}").fetch_record_batch()
        yield reader.schema.empty_table()
        yield from map(pa.table, reader)


@contextmanager
def postgres_writer(address: str, name: str, table: str, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Replaces a table's rows in one transaction, so its indexes and grants stay, and readers never find it empty."""
    owner, _, bare = table.rpartition(".")
    target = ".".join(map(sql_name, filter(None, (owner, bare))))
    cure = "The table is as it was. Check the address, PGPASSWORD, and the right to write there."
    with _cursor(address, name, cure) as cursor:
        if cursor.execute("SELECT to_regclass($1) IS NULL", [target]).fetchall() == [(True,)]:
            cursor.adbc_ingest(bare, schema.empty_table(), "create", db_schema_name=owner or None)
        if (found := cursor.adbc_execute_schema(f"SELECT * FROM {target}")) != schema:
            raise InputError(
                f"The table {table} has the columns {listing(found.names)}, or other types than these lists, so it "
                "was left alone. Name a new table."
            )
        cursor.execute(f"DELETE FROM {target}")
        yield lambda rows: cursor.adbc_ingest(bare, rows, "append", db_schema_name=owner or None)
        cursor.connection.commit()


def _readable(field: pa.Field) -> str:
    """The driver gives a UUID, and any type that it does not know, as bytes. An id must be spelled as callers do."""
    is_list, name = pa.types.is_list(field.type), sql_name(field.name)
    kind = field.type.value_type if is_list else field.type
    is_opaque = (
        isinstance(kind, pa.BaseExtensionType) or pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind)
    )
    return f"{name}::text{'[]' * is_list} AS {name}" if is_opaque else name


@contextmanager
def _cursor(address: str, name: str, cure: str) -> Iterator[Any]:
    from adbc_driver_postgresql import dbapi

    options = "&".join(f"{option}={value}" for option, value in PATIENCE.items() if option not in address)
    whole = f"{address}{'&' if '?' in address else '?'}{options}".rstrip("&")
    try:
        with dbapi.connect(whole) as connection, connection.cursor() as cursor:
            yield cursor
    except (dbapi.Error, OSError, pa.ArrowException) as error:
        cause = _without_secrets(" ".join(str(error).split()), address).partition("Query was:")[0]
        cause = re.sub(r"^\w+: (\[libpq\] )?", "", cause)[:400].rstrip(". ")
        raise InputError(f"Cannot use {name}: {printable(cause)}. {cure}") from None


def _without_secrets(message: str, address: str) -> str:
    """Of an address that it cannot parse, libpq quotes pieces. Any piece of the password may be among them."""
    secrets = re.findall(r"://[^:/]*:(.*)@", address) + re.findall(r"password=([^&]*)", address)
    pieces = {
        piece for secret in secrets for text in (secret, unquote(secret)) for piece in re.split(r"[@/:?&=\s]", text)
    }
    for piece in sorted(filter(None, pieces), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])", "***", message)
    return message
