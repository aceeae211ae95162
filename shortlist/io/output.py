"""Tables that Shortlist writes for people: whole or not at all, and safe to open in a spreadsheet."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.columns import EVENT_ID, ITEM, REQUEST_ID, USER
from shortlist.errors import InputError
from shortlist.files import replacing
from shortlist.io.addresses import postgres_address, s3_address
from shortlist.io.names import quoted
from shortlist.io.postgres import postgres_writer
from shortlist.io.s3 import replacing_object

Write = Callable[[pa.Table | pa.RecordBatch], None]

# Where the comma is the decimal mark, spreadsheets start a new cell at each semicolon.
_FORMULA = r'(^|[;\t\r\n])([\s"]*[=+\-@])'
_PLAIN_NUMBER = r"^[+-]?\d+(\.\d+)?([eE][+-]?\d+)?$"


def write_table(batches: Iterable[pa.Table | pa.RecordBatch], schema: pa.Schema, path: Path | str) -> None:
    with table_writer(schema, path) as write:
        for batch in batches:
            write(batch)


@contextmanager
def table_writer(
    schema: pa.Schema, place: Path | str, *, scratch: bool = False, table: str | None = None
) -> Iterator[Write]:
    """Writes Parquet or CSV, by the suffix, or a `table` of a database. It appears only when the block ends well.

    A `scratch` file need not survive a crash, so it is written in place and not flushed to the disk.
    """
    database = postgres_address(place)
    if bool(database) != bool(table):
        raise InputError("A postgresql:// address and --table go together, and only `batch` takes them. Give both.")
    with (
        postgres_writer(database, str(place), table, schema)
        if database and table
        else _file_writer(schema, place, scratch) as write
    ):
        yield lambda batch: write(batch.select(schema.names).cast(schema))


@contextmanager
def _file_writer(schema: pa.Schema, place: Path | str, scratch: bool) -> Iterator[Write]:
    path = Path(address := s3_address(place) or place)
    open_writer = {".parquet": _parquet_writer, ".csv": _csv_writer}.get(path.suffix.lower())
    if open_writer is None:
        raise InputError(f"Cannot tell which format {address} should have. End its name in .parquet or .csv.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    with ExitStack() as stack:
        try:
            if s3_address(place):
                stream = stack.enter_context(replacing_object(str(address)))
            else:
                stream = stack.enter_context(
                    pa.OSFile(str(path if scratch else stack.enter_context(replacing(path))), "wb")
                )
            write = stack.enter_context(open_writer(schema, stream))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise InputError(f"Cannot write {path}: {cause}. Choose a folder that exists and is writable.") from None
        yield write


@contextmanager
def _parquet_writer(schema: pa.Schema, stream: pa.NativeFile) -> Iterator[Write]:
    with pq.ParquetWriter(stream, schema) as writer:
        yield writer.write


@contextmanager
def _csv_writer(schema: pa.Schema, stream: pa.NativeFile) -> Iterator[Write]:
    with io.TextIOWrapper(stream, encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_inert(pa.array(schema.names), "header"))
        yield lambda batch: writer.writerows(zip(*(_inert(batch[name], name) for name in schema.names), strict=True))


def _inert(column: pa.Array | pa.ChunkedArray, name: str) -> list[str | None]:
    """Text that would run as a formula gets an apostrophe in front. An id may not be altered, so it is refused."""
    if pa.types.is_list(column.type):
        column = pc.binary_join(column, "|")
    text = column.cast(pa.string())
    runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN_NUMBER))
    if pc.any(runs).as_py():
        if name in (USER, ITEM, EVENT_ID, REQUEST_ID):
            raise InputError(
                f"The {name} {quoted(text.filter(runs)[0].as_py())} would run as a formula if a spreadsheet opened "
                "this CSV, and ids are never altered. Write to a .parquet file instead."
            )
        text = pc.if_else(runs, pc.replace_substring_regex(text, _FORMULA, r"\1'\2"), text)
    return list(text.to_pylist())
