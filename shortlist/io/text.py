"""A text file in blocks of whole lines, so that memory does not follow its size."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from shortlist.errors import InputError

BLOCK_SIZE = 4_000_000
MAX_ROW_LENGTH = 1_000_000

Block = dict[int, str]  # the lines that are not empty, by their number


def read_blocks(file: Path, encoding: str | None, *, quoted_newlines: bool = False) -> Iterator[Block]:
    first_line = 1
    try:
        with io.TextIOWrapper(pa.input_stream(file), encoding or "utf-8") as stream:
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
