"""A file a piece at a time, so that memory does not follow its size: blocks of lines, and batches of rows."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TextIO

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.io.s3 import S3Object

BLOCK_SIZE = 4_000_000
MAX_ROW_LENGTH = 1_000_000
MAX_COLUMNS = 1000

File = Path | S3Object
Block = dict[int, str]  # the lines that are not empty, by their number


@dataclass(frozen=True)
class FileBatch:
    """What every reader hands on: rows that know their place in the file."""

    file: File | str  # or what messages call a query
    table: pa.Table
    lines: pa.Array  # where each row starts; in Parquet or a query, its number
    malformed: dict[int, str] = field(default_factory=dict)  # why each of these lines is no row
    delimiter: str | None = None


def path_of(file: File) -> PurePath:
    return file if isinstance(file, Path) else file.path


def open_stream(file: File) -> pa.NativeFile:
    return pa.input_stream(file) if isinstance(file, Path) else file.open_stream()


def check_width(file: File | str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{file} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export only those you need."
        )


def read_blocks(file: File, encoding: str | None, *, quoted_newlines: bool = False) -> Iterator[Block]:
    """Unpacks and decodes a text file. With `quoted_newlines`, no block ends inside a quoted field."""
    first_line = 1
    try:
        with io.TextIOWrapper(open_stream(file), encoding or "utf-8") as stream:
            while text := stream.read(BLOCK_SIZE):
                text += stream.readline(MAX_ROW_LENGTH + 1)
                if quoted_newlines and text.count('"') % 2:
                    text += _rest_of_quotation(stream)
                if 10 * text.count("\0") > len(text):  # UTF-16 without its mark passes for UTF-8
                    raise UnicodeError
                lines = text.removeprefix("\ufeff").removesuffix("\n").split("\n")
                if len(longest := max(lines, key=len)) > MAX_ROW_LENGTH:
                    raise InputError(
                        f"{file}, line {first_line + lines.index(longest)}: the limit for a row is "
                        f"{MAX_ROW_LENGTH:,} characters. Export one event a line, without the long column."
                    )
                if block := {number: line for number, line in enumerate(lines, first_line) if line.strip()}:
                    yield block
                first_line += len(lines)
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, or with `encoding` beside "
            "its path in shortlist.toml: Windows programs mostly write cp1252 or utf-16."
        ) from None


def _rest_of_quotation(stream: TextIO) -> str:
    rest = ""
    while len(rest) < MAX_ROW_LENGTH and (line := stream.readline(MAX_ROW_LENGTH + 1)):
        rest += line
        if line.count('"') % 2:
            break
    return rest
