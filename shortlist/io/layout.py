"""Finds the delimiter and the header of a CSV file, under any title that stands above it."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from shortlist.io.text import Block

_DELIMITERS = "\t;,|"
_VALUE = re.compile(r"[-+]?\d[\d\s.,:/TZ+-]*")  # a number or a date, which hardly names a column


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    first_line: int = 1  # of the data
    quote: str = '"'


def find_layout(block: Block) -> Layout:
    head = {number: line[:20_000] for number, line in islice(block.items(), 200)}
    splits = {delimiter: _records(head, delimiter) for delimiter in _DELIMITERS}
    if _usual_width(splits["|"]) == 2 and len(next(iter(splits["|"].values()))) == 1:
        del splits["|"]  # one column of ids such as auth0|5f7c
    delimiter = max(splits, key=lambda mark: _plausibility(splits[mark]))
    records = splits[delimiter]
    width = _usual_width(records)
    if (last_line := _header_line(records, width)) is None:
        return Layout(delimiter, _distinct([""] * width))
    cells = records[last_line]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return Layout(delimiter, _distinct(cells), last_line + 1)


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


def _records(head: Block, delimiter: str) -> dict[int, list[str]]:
    """The cells of each record that has any, by its last line."""
    numbers = list(head)
    reader = csv.reader((line + "\n" for line in head.values()), delimiter=delimiter, skipinitialspace=True)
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


def _distinct(cells: list[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = None
    return tuple(names)
