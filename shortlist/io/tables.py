"""Any supported file, folder, glob, address, query, DataFrame or list of records, as Arrow tables."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.config.inputs import Source
from shortlist.errors import InputError
from shortlist.io.addresses import postgres_address, s3_address
from shortlist.io.delimited import read_delimited
from shortlist.io.file_batches import File, FileBatch, check_width, open_stream, path_of
from shortlist.io.grouplens import is_grouplens, read_grouplens
from shortlist.io.json_lines import read_json_lines
from shortlist.io.names import listing, printable, sql_text
from shortlist.io.postgres import read_postgres
from shortlist.io.query import read_query
from shortlist.io.s3 import S3Object, find_objects

_TABLE_NAME = re.compile(r"(\.(csv|tsv|txt|dat|parquet|pq|jsonl|ndjson|json)|^[^.]*\d[^.]*)(\.(gz|bz2|zst))?$", re.I)
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def read_batches(path: Path | str, encoding: str | None = None) -> Iterator[pa.Table]:
    """The tables in a file, folder or glob. A malformed line is an error."""
    for batch in read_file_batches(path, encoding):
        for line, reason in batch.malformed.items():
            raise InputError(f"{batch.file}, line {line}: {reason}. Correct or remove that line.")
        yield batch.table


def read_source(source: Source, base: Path) -> Iterator[FileBatch]:
    """The rows of a table that the settings describe."""
    if address := postgres_address(source.path):
        return _numbered(source.name, read_postgres(address, source.name, source.query))
    if source.query and source.path:
        raise InputError(
            f"A query names its own files, as in FROM read_csv({sql_text(source.path)}). Leave the path out."
        )
    if source.query:
        return _numbered(source.name, read_query(source.query, base))
    return read_file_batches(source.path or "", source.encoding, base)


def read_file_batches(path: Path | str, encoding: str | None = None, base: Path = Path()) -> Iterator[FileBatch]:
    """The rows of a file, folder or glob, with their lines and the malformed ones. A relative path starts at `base`."""
    json_fields: dict[str, str] = {}
    for file in table_files(path, base):
        try:
            with nullcontext() if isinstance(file, Path) else file.unchanged():
                for batch in _read_file(file, encoding, json_fields):
                    table = batch.table
                    for name, value in _partition_values(path_of(file)).items():
                        if name not in table.column_names:
                            table = table.append_column(name, pa.repeat(value, table.num_rows))
                    yield replace(batch, table=table)
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            cause = printable(str(error).partition("\n")[0][:200]).rstrip(".")
            raise InputError(f"{file} cannot be read: {cause}. Check that it is complete and readable.") from None


@contextmanager
def naming_file(file: File | str) -> Iterator[None]:
    """Adds the file to a complaint from code that sees only a table."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def table_files(path: Path | str, base: Path = Path()) -> list[File]:
    """The parts of one table, with `part-2` before `part-10`. A relative path starts at `base`."""
    if postgres_address(path):
        raise InputError("This takes a file or an s3:// address, and not a database. Export the rows first.")
    files: Iterable[File] = _objects(address) if (address := s3_address(path)) else _local_files(path, base)
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def _objects(address: str) -> list[S3Object]:
    objects = [one for one, inner in find_objects(address).items() if inner is None or _is_part(inner)]
    if not objects:
        raise InputError(f"There is no CSV, TSV, Parquet or JSON Lines file at {address}. Check the address.")
    return objects


def _local_files(path: Path | str, base: Path) -> set[Path]:
    whole = base / Path(path).expanduser()
    if whole.is_file():
        return {whole}
    if whole.exists() and not whole.is_dir():
        raise InputError(f"{whole} is a pipe or a device, and input is read more than once. Save it to a file first.")
    pattern = str(Path(path).expanduser())
    matches = [whole] if whole.is_dir() else [base / name for name in glob.glob(pattern, root_dir=base, recursive=True)]  # noqa: PTH207
    if not matches:
        raise InputError(f"There is no file at {whole}. Check the path.")
    files = {
        part for match in matches for part in (_parts(match) if match.is_dir() else [match]) if _holds_data(part.name)
    }
    if not files:
        raise InputError(f"{whole} holds no CSV, TSV, Parquet or JSON Lines file. Name the file itself.")
    return files


def _partition_values(file: PurePath) -> dict[str, str]:
    """The columns that Spark and Hive keep in folder names, as in `type=view/part-0.parquet`."""
    values = {}
    for folder in file.parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            break
        values[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return values


def _parts(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file() and _is_part(file.relative_to(folder))]


def _is_part(inner: PurePath) -> bool:
    return bool(_TABLE_NAME.search(inner.name)) and all(map(_holds_data, inner.parts))


def _holds_data(name: str) -> bool:
    """Writers leave markers such as `_SUCCESS` beside the parts."""
    return not name.lower().startswith((".", "_", "readme", "license"))


def _read_file(file: File, encoding: str | None, json_fields: dict[str, str]) -> Iterator[FileBatch]:
    name = path_of(file)
    if name.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{file} is a workbook. Save the sheet as CSV (UTF-8), and give that file.")
    with open_stream(file) as stream:
        start = stream.read(256)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\xfd7zXZ")):
        raise InputError(
            f"{file} is an archive or a workbook. Unpack it or save it as CSV; a gzip file must end in .gz."
        )
    if start.startswith(b"PAR1") or name.suffix.lower() == ".parquet":
        return _read_parquet(file)
    if {".json", ".jsonl", ".ndjson"} & set(name.suffixes[-2:]) or start.lstrip().startswith(b'{"'):
        return read_json_lines(file, encoding, json_fields)
    if isinstance(file, Path) and is_grouplens(file):
        return read_grouplens(file, encoding)
    return read_delimited(file, encoding)


def _read_parquet(file: File) -> Iterator[FileBatch]:
    source = file if isinstance(file, Path) else file.open_file()
    with pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us") as parquet:
        yield from _numbered(
            file, chain([parquet.schema_arrow.empty_table()], map(pa.table, parquet.iter_batches(100_000)))
        )


def _numbered(file: File | str, tables: Iterator[pa.Table]) -> Iterator[FileBatch]:
    """The first of `tables` has only the columns, and is handed on if no other comes."""
    empty, first = next(tables), 1
    check_width(file, empty.num_columns)
    for table in tables:
        yield FileBatch(file, _flat(table), pa.array(np.arange(first, first + table.num_rows)))
        first += table.num_rows
    if first == 1:
        yield FileBatch(file, _flat(empty), pa.array([], pa.int64()))


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    if len(set(table.column_names)) < table.num_columns:
        raise InputError(f"Two columns have the same name among {listing(table.column_names)}. Rename one.")
    return table


def to_arrow(source: Any) -> pa.Table:
    """A pandas DataFrame, an Arrow table (or anything that exports one), or a list of dicts."""
    try:
        return _flat(_as_table(source))
    except UnicodeError:
        raise InputError("The table holds text that is not valid Unicode. Remove the broken characters.") from None


def _as_table(source: Any) -> pa.Table:
    if isinstance(source, list | tuple) and all(isinstance(record, Mapping) for record in source):
        names = dict.fromkeys(name for record in source for name in record)
        check_width("The table", len(names))
        return pa.table(
            [_from_objects([record.get(name) for record in source]) for name in names], list(map(str, names))
        )
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        named_levels = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(named_levels) if named_levels else source
        return pa.table([_from_series(series) for _, series in frame.items()], list(map(str, frame.columns)))
    if hasattr(source, "__arrow_c_stream__"):
        return source if isinstance(source, pa.Table) else pa.table(source)
    raise InputError(f"Expected a DataFrame, an Arrow table or a list of dicts, but got {type(source).__name__}.")


def _from_series(series: Any) -> pa.Array:
    if str(series.dtype).startswith("period"):
        series = series.dt.to_timestamp()
    if series.dtype != object:
        with suppress(pa.ArrowException):
            return pa.array(series, from_pandas=True)
    return _from_objects([None if gap else value for value, gap in zip(series, series.isna(), strict=True)])


def _from_objects(values: list[Any]) -> pa.Array:
    """Values of several types become text: Arrow would round a large integer that stands beside a float."""
    if len({type(value) for value in values if value is not None}) <= 1:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(values)
    return pa.array([_as_text(value) for value in values], pa.string())


def _as_text(value: Any) -> str | None:
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps(list(value), default=str, ensure_ascii=False)
    return None if value is None or (isinstance(value, float) and value != value) else str(value)
