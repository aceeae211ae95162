"""What every reader hands on: a batch of rows that know their place in the file."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from shortlist.errors import InputError

MAX_COLUMNS = 1000


@dataclass(frozen=True)
class Rows:
    file: Path
    table: pa.Table
    lines: pa.Array  # where each row starts; in Parquet, its number
    malformed: dict[int, str] = field(default_factory=dict)  # why each of these lines is no row
    delimiter: str | None = None


def check_width(file: Path | str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{file} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export only those you need."
        )
