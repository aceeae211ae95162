"""CSV and its relatives, parsed by DuckDB with every column as text.

DuckDB does not say which line a row came from. So each block reaches it with the line number as an extra first field,
and a line whose number does not come back was malformed.
"""

import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.database import parser
from shortlist.io.layout import Layout, find_layout
from shortlist.io.rows import Rows, check_width
from shortlist.io.text import BLOCK_SIZE, Block, read_blocks

_READ = """
    SELECT * FROM read_csv($file, columns = $columns, delim = $delimiter, quote = $quote, escape = $quote,
        auto_detect = false, header = false, ignore_errors = true, parallel = false, new_line = '\\n',
        max_line_size = $size, buffer_size = $size)
"""


def read_delimited(file: Path, encoding: str | None, layout: Layout | None = None) -> Iterator[Rows]:
    with TemporaryDirectory() as scratch, parser() as database:
        for block in read_blocks(file, encoding, quoted_newlines=True):
            layout = layout or find_layout(block)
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
            yield Rows(file, cells, table["line"].combine_chunks(), malformed, layout.delimiter)


def _parse(
    block: Block, layout: Layout, database: duckdb.DuckDBPyConnection, scratch: Path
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


def _leaves_quote_open(line: str, layout: Layout) -> bool:
    """A quote in the middle of a field, as in `12" pan`, opens nothing."""
    return line.count('"') % 2 == 1 and any(field.lstrip().startswith('"') for field in line.split(layout.delimiter))


def _is_data(table: pa.Table, layout: Layout) -> pa.ChunkedArray:
    """False for a row of empty cells, and for the header again, as in files that were joined with `cat`."""
    columns = [pc.utf8_trim_whitespace(column).fill_null("") for column in table.columns[1:]]
    has_content = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    is_header = reduce(pc.and_, map(pc.equal, columns, layout.names))
    return pc.and_not(has_content, is_header) if len(columns) > 1 else has_content
