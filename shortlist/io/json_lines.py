"""JSON Lines, parsed by DuckDB with every value as text. A nested field becomes a column such as `product.id`.

DuckDB gets the lines, not the file: its file readers give no line numbers, and read only UTF-8.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.errors import InputError
from shortlist.io.database import for_small_jobs
from shortlist.io.file_batches import File, FileBatch, check_width, read_blocks
from shortlist.io.names import as_flag, sql_text


def read_json_lines(file: File, encoding: str | None, paths: dict[str, str]) -> Iterator[FileBatch]:
    """`paths` gathers the fields seen so far, so that one that a later block or file lacks is still a column."""
    with for_small_jobs() as database:
        for block in read_blocks(file, encoding):
            database.register("block", pa.table({"line": list(block), "text": list(block.values())}))
            objects = database.sql(
                "FROM block WHERE json_valid(text) AND regexp_matches(text, '^\\s*\\{')"
            ).to_arrow_table()
            database.register("objects", objects)
            for (structure,) in database.sql(
                "SELECT DISTINCT json_structure(text) AS s FROM objects ORDER BY s"
            ).fetchall():
                paths |= _leaves(json.loads(structure))
                check_width(file, len(paths))
            if not paths:
                query = as_flag("--query", f"FROM read_json({sql_text(str(file))})")
                raise InputError(f"{file} does not have one JSON object a line. Read it with {query}")
            found = database.sql(
                "SELECT json_extract_string(text, $1) AS cells FROM objects", params=[list(paths.values())]
            )
            cells = found.to_arrow_table()["cells"]
            table = pa.table({name: pc.list_element(cells, position) for position, name in enumerate(paths)})
            lost = sorted(block.keys() - set(objects["line"].to_pylist()))
            yield FileBatch(file, table, objects["line"].combine_chunks(), dict.fromkeys(lost, "not a JSON object"))


def _leaves(structure: dict[str, Any], name: str = "", pointer: str = "") -> dict[str, str]:
    """The JSON Pointer of each field that is not itself an object, by its dotted name."""
    leaves: dict[str, str] = {}
    for key, inner in structure.items():
        path = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
        leaves |= _leaves(inner, f"{name}{key}.", path) if isinstance(inner, dict) else {name + key: path}
    return leaves
