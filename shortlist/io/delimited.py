"""CSV and its relatives, parsed by DuckDB with every column as text.

DuckDB does not say which line a row came from: `store_rejects` numbers only the rows that it cannot parse, and counts
records, not lines. So each block reaches it with the line number as an extra first field, and a line whose number does
not come back was malformed.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.database import for_small_jobs
from shortlist.io.file_batches import BLOCK_SIZE, Block, File, FileBatch, check_width, read_blocks

_READ = """
    SELECT * FROM read_csv($file, columns = $columns, delim = $delimiter, quote = $quote, escape = $quote,
        auto_detect = false, header = false, ignore_errors = true, parallel = false, new_line = '\\n',
        max_line_size = $size, buffer_size = $size)
"""
_DELIMITERS = ("\t", ";", ",", "|", "::")
_VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")  # a number or a date, which hardly names a column


@dataclass(frozen=True)
class FileLayout:
    delimiter: str
    names: tuple[str, ...]
    first_line: int = 1  # of the data
    quote: str = '"'


def read_delimited(file: File, encoding: str | None, layout: FileLayout | None = None) -> Iterator[FileBatch]:
    """Without `layout`, it is found from the first lines."""
    with TemporaryDirectory() as scratch, for_small_jobs() as database:
        for block in read_blocks(file, encoding, quoted_newlines=True):
            layout = layout or _find_layout(block)
            check_width(file, len(layout.names))
            if not layout.names:
                return
            if next(iter(block)) < layout.first_line:
                block = {number: line for number, line in block.items() if number >= layout.first_line}
            table, lost = _parse(block, layout, database, Path(scratch))
            # An unclosed quote takes good lines with it, so give those a second chance without it.
            if retry := {number: block[number] for number in lost if not _leaves_quote_open(block[number], layout)}:
                rescued, still_lost = _parse(retry, layout, database, Path(scratch))
                table, lost = pa.concat_tables([table, rescued]).sort_by("line"), lost - retry.keys() | still_lost
            reason = f"not {len(layout.names)} fields, or a stray quote"
            malformed = {number: reason for number in sorted(lost) if block[number].strip(layout.delimiter + ' "')}
            table = table.filter(_is_data(table, layout))
            cells = table.drop_columns("line").rename_columns(layout.names)
            yield FileBatch(file, cells, table["line"].combine_chunks(), malformed, layout.delimiter)


def _parse(
    block: Block, layout: FileLayout, database: duckdb.DuckDBPyConnection, scratch: Path
) -> tuple[pa.Table, set[int]]:
    """The rows of a block, and the numbers of the lines that are in none of them."""
    delimiter, numbered = layout.delimiter, scratch / "block.csv"
    size = numbered.write_bytes("".join([f"{number}{delimiter}{line}\n" for number, line in block.items()]).encode())
    columns = {"line": "BIGINT"} | {f"c{position}": "VARCHAR" for position in range(len(layout.names))}
    options = {"columns": columns, "delimiter": delimiter, "quote": layout.quote, "size": max(2 * size, BLOCK_SIZE)}
    table = database.sql(_READ, params={"file": str(numbered), **options}).to_arrow_table()
    if table.num_rows == len(block):
        return table, set()
    lost = block.keys() - set(table["line"].to_pylist())
    # A quoted field that spans lines has swallowed their numbers.
    inner_number = rf"\n(\d+){re.escape(delimiter)}"
    for position in range(1, table.num_columns):
        cells = table.column(position)
        if spanning := cells.filter(pc.match_substring(cells, "\n")).to_pylist():
            lost -= {int(number) for cell in spanning for number in re.findall(inner_number, cell)}
            table = table.set_column(
                position, table.field(position), pc.replace_substring_regex(cells, inner_number, "\n")
            )
    return table, lost


def _leaves_quote_open(line: str, layout: FileLayout) -> bool:
    """A quote in the middle of a field, as in `12" pan`, opens nothing."""
    return line.count('"') % 2 == 1 and any(field.lstrip().startswith('"') for field in line.split(layout.delimiter))


def _is_data(table: pa.Table, layout: FileLayout) -> pa.ChunkedArray:
    """False for a row of empty cells, and for the header again, as in files that were joined with `cat`."""
    columns = [pc.utf8_trim_whitespace(column).fill_null("") for column in table.columns[1:]]
    has_content = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    is_header = reduce(pc.and_, map(pc.equal, columns, layout.names))
    return pc.and_not(has_content, is_header) if len(columns) > 1 else has_content


def _find_layout(block: Block) -> FileLayout:
    """The delimiter and the header, under any title that stands above it."""
    first_lines = {number: line[:20_000] for number, line in islice(block.items(), 200)}
    splits = {delimiter: _records(first_lines, delimiter) for delimiter in _DELIMITERS}
    for mark in ("|", "::"):
        if _usual_width(splits[mark]) == 2 and len(next(iter(splits[mark].values()))) == 1:
            del splits[mark]  # one column of ids such as auth0|5f7c
    delimiter = max(splits, key=lambda mark: _plausibility(splits[mark]))
    records = splits[delimiter]
    width = _usual_width(records)
    if (last_line := _header_line(records, width)) is None:
        return FileLayout(delimiter, _column_names([""] * width))
    cells = records[last_line]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return FileLayout(delimiter, _column_names(cells), last_line + 1)


def _header_line(records: dict[int, list[str]], width: int) -> int | None:
    """The first record that is about as full as the data, unless it is data itself. Titles are sparser."""
    fullest = max((_filled(cells) for cells in records.values() if len(cells) == width), default=0)
    full = [
        line
        for line, cells in islice(records.items(), 30)
        if _filled(cells) >= min(fullest - (not cells[0]), max(3, 0.7 * fullest))
    ]
    # A title with commas in it is full too, but the names under it fit the data better.
    if len(full) > 2:
        title, names, data = (records[line] for line in full[:3])
        if len(title) != width == len(names) and _are_names(names) and not _are_names(data):
            del full[0]
    # With two columns, `Exported,2024-01-31` is as full as the header under it.
    return next((line for line in full[: 3 if fullest == 2 else 1] if _are_names(records[line])), None)


def _are_names(cells: list[str]) -> bool:
    return 4 * sum(_VALUE.fullmatch(cell) is not None for cell in cells) < _filled(cells)


def _records(lines: Block, delimiter: str) -> dict[int, list[str]]:
    """The cells of each record that has any, by its last line."""
    numbers = list(lines)
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # Python's reader takes only one character
    texts = (line.replace(delimiter, mark) + "\n" for line in lines.values())
    reader = csv.reader(texts, delimiter=mark, skipinitialspace=True)
    with suppress(csv.Error):  # an unclosed quote: the records before it will do
        records = {}
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records[numbers[reader.line_num - 1]] = [cell.strip() for cell in cells]
    return records


def _usual_width(records: dict[int, list[str]]) -> int:
    counts = Counter(map(len, records.values()))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _plausibility(records: dict[int, list[str]]) -> tuple[bool, int, int, int]:
    """The right delimiter splits the rows evenly, and leaves no other delimiter in the header."""
    width = _usual_width(records)
    even = [cells for cells in records.values() if len(cells) == width]
    has_header = any(_are_names(cells) and not set("".join(cells)) & set(_DELIMITERS) for cells in even[:5])
    return width > 1, width if has_header else 0, len(even), width


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _column_names(cells: list[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = None
    return tuple(names)
