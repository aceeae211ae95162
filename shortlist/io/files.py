"""From a path, a folder or a glob to the files that hold a table."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from shortlist.errors import InputError

_TABLE_NAME = re.compile(r"(\.(csv|tsv|txt|dat|parquet|pq|jsonl|ndjson|json)|^[^.]*\d[^.]*)(\.(gz|bz2|zst))?$", re.I)


def table_files(path: Path | str, base: Path = Path()) -> list[Path]:
    """The parts of one table, with `part-2` before `part-10`. A relative path starts at `base`."""
    whole = base / Path(path).expanduser()
    if whole.is_file():
        return [whole]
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
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)))


def partition_values(file: Path) -> dict[str, str]:
    """The columns that Spark and Hive keep in folder names, as in `type=view/part-0.parquet`."""
    values = {}
    for folder in file.parents:
        name, equals, value = folder.name.partition("=")
        if not equals:
            break
        values[name] = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return values


def _parts(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.is_file() and _TABLE_NAME.search(file.name))
    return [file for file in files if all(map(_holds_data, file.relative_to(folder).parts))]


def _holds_data(name: str) -> bool:
    """Writers leave markers such as `_SUCCESS` beside the parts."""
    return not name.lower().startswith((".", "_", "readme", "license"))
