"""Sorts the columns that describe items or users into title, category, multi-valued and number."""

import re
from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import pyarrow as pa

from shortlist.config.inputs import MAX_ATTRIBUTES
from shortlist.io.attributes import DEFAULT_SEPARATOR, is_list, split_values
from shortlist.io.cells import cell_text, is_blank, is_bytes
from shortlist.io.names import words
from shortlist.io.numbers import read_number
from shortlist.io.times import date_readings
from shortlist.pipelines.ingest.context import CODES
from shortlist.text import words_in

_MOST_CATEGORIES, _MOST_TEXTS, _WORDS_OF_PROSE, _WORDS_OF_A_NAME = 20_000, 3, 6, 15
_VECTOR = re.compile(r"\[\s*(-?\d++\.?\d*+(e[-+]?\d++)?[\s,]*+){8,}\]")
_TITLES = (
    r"(\w+ )?title",
    r"((item|product|article|display|full|movie|book|track|game) ?)?name",
    r"(?!.*(brand|author|artist|categor|supplier|vendor|seller|file|image|first|last|user))[\w ]+name",
    r"(\w+ )?desc(ription)?|bezeichnung",
)
_SURE_TITLES = "|".join(_TITLES[:2] + _TITLES[3:])
_GENRES = (
    r"genre",
    r"categor|kategorie",
    r"\b(department|section|aisle|topics?|(product|item) (type|group))\b",
)  # best first
_LISTS = r"\b(genres?|tags?|categories|keywords|topics|interests|labels)\b"
_PERSONAL = r"\b(e ?mail|phone|password|address|street|ip|iban|ssn|(first|last|sur|full|user|customer) ?name)\b|^name$"
# Totals at the time of the export have counted the events that the model is tested on.
_TOTALS = (
    r"\b(ratings?|reviews|votes?|views|clicks|likes|plays|sales|sold|orders|purchases|popularity|rank|spen[dt]|ltv"
    r"|(review|view|click|like|play|order|purchase) count)\b"
)


@dataclass
class GuessedAttributes:
    title: str | None = None
    categories: list[str] = field(default_factory=list)
    multi_valued: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    vectors: str | None = None
    genres: str | None = None
    separators: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value and name != "left_out"}


def guess_attributes(sample: pa.Table, *, of_items: bool) -> GuessedAttributes:
    """`sample` has one row for each item or user, and no id column."""
    found = GuessedAttributes()
    columns = {name: _filled_cells(sample[name]) for name in sample.column_names}
    if of_items:
        found.title = _title(columns)
    for name, cells in columns.items():
        if of_items and name != found.title and _add_content(name, cells, found):
            continue
        if name != found.title and (
            reason := _reason_to_leave_out(name, cells, of_items) or _add_by_kind(name, cells, found)
        ):
            found.left_out[name] = reason
    if of_items:
        categorical = found.multi_valued + found.categories
        named = (name for pattern in _GENRES for name in categorical if re.search(pattern, _spaced(name)))
        found.genres = next(named, None) or next(iter(found.multi_valued), None)
    return found


def _filled_cells(column: pa.ChunkedArray) -> list[Any]:
    if is_bytes(column):
        return []
    cells = (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
    return [cell for cell in (cell if isinstance(cell, list) else cell_text(cell) for cell in cells) if cell]


def _spaced(name: str) -> str:
    return " ".join(words(name.partition(":")[0]))


def _title(columns: dict[str, list[Any]]) -> str | None:
    """By its name, but a column that tells the items apart comes first, and then a short one before a sentence."""
    short = [name for name, cells in columns.items() if cells and median(map(len, cells)) <= 200]
    named = [name for title in _TITLES for name in short if re.fullmatch(title, _spaced(name))]

    def faults(name: str) -> tuple[bool, bool]:
        cells = list(map(str, columns[name]))
        return 2 * len(set(cells)) < len(cells), median(len(cell.split()) for cell in cells) > _WORDS_OF_A_NAME

    # A `color_name` is no title, even where there is no other.
    return min(
        (name for name in named if not faults(name)[0] or re.fullmatch(_SURE_TITLES, _spaced(name))),
        key=faults,
        default=None,
    )


def _add_content(name: str, cells: list[Any], found: GuessedAttributes) -> bool:
    """Files the column as text or as vectors, if it is either."""
    some = cells[:: len(cells) // 200 + 1]
    if not some or len(set(map(str, some))) < 0.6 * len(some) or re.search(_LISTS, _spaced(name)):
        return False
    if not found.vectors and all("." in str(cell) and _VECTOR.fullmatch(str(cell)) for cell in some):
        found.vectors = name
        return True
    is_prose = isinstance(some[0], str) and median(len(words_in([str(cell)])) for cell in some) >= _WORDS_OF_PROSE
    if (
        is_prose
        and len(found.text) < _MOST_TEXTS
        and not any(mark in some[0] for mark in ("://", DEFAULT_SEPARATOR))
        and not is_list(some[0])
    ):
        found.text.append(name)
    return name in found.text


def _reason_to_leave_out(name: str, cells: list[Any], of_items: bool) -> str | None:
    texts = [cell for cell in cells[:200] if isinstance(cell, str)]
    if not cells:
        return "no text or numbers in it"
    if isinstance(cells[0], list) and isinstance(cells[0][0], float | tuple | dict):
        return "vectors or records"
    if re.fullmatch(r"column 1|unnamed 0|index( level 0)?", _spaced(name)) and len(set(texts)) == len(texts):
        return "row numbers"
    if not of_items and re.search(_PERSONAL, _spaced(name)):
        return "personal details"
    if re.search(_TOTALS, _spaced(name)) and _are_numbers(cells):
        return "looks like a total over the whole log, which would leak the future"
    if 2 * sum(not text.isdigit() and bool(date_readings(text[:64])) for text in texts) > len(texts):
        return "dates"
    return None


def _add_by_kind(name: str, cells: list[Any], found: GuessedAttributes) -> str | None:
    """Files the column under its kind, or says why it has none."""
    if len(found.categories + found.multi_valued + found.numbers) == MAX_ATTRIBUTES:
        return f"past the limit of {MAX_ATTRIBUTES} attributes"
    is_code = (
        ":token" in name
        or re.search(f"{CODES}|{_LISTS}", _spaced(name))
        or any(re.fullmatch(r"0\d+", str(cell)) for cell in cells)
    )
    if not is_code and _are_numbers(cells):
        found.numbers.append(name)
        return None
    separator = _separator(name, cells)
    values = (
        Counter(value for cell in cells for value in split_values(cell, separator) or ())
        if separator
        else Counter(cells)
    )
    if len(values) > _MOST_CATEGORIES or (len(values) > 20 and len(values) > 0.6 * values.total()):
        return "too many different values to be a category"
    (found.multi_valued if separator else found.categories).append(name)
    if separator and separator != DEFAULT_SEPARATOR:
        found.separators[name] = separator
    return None


def _are_numbers(cells: list[Any]) -> bool:
    numbers = [read_number(cell) is not None for cell in cells[:: len(cells) // 2000 + 1] if not is_blank(cell)]
    return sum(numbers) > 0.75 * len(numbers)


def _separator(name: str, cells: list[Any]) -> str | None:
    """What stands between the values of a multi-valued column; None for a column of single values."""
    if any(isinstance(cell, list) for cell in cells) or 2 * sum(map(is_list, cells)) > len(cells):
        return DEFAULT_SEPARATOR
    if name.endswith(":token_seq"):  # in RecBole's files, the header gives the type
        return " "
    named_as_list = re.search(_LISTS, _spaced(name))
    for mark in (DEFAULT_SEPARATOR, ";", ">", ","):
        joined = {cell for cell in cells if mark in cell}
        if sum(cell in joined for cell in cells) > 0.02 * len(cells):
            parts = {part.strip() for cell in joined for part in cell.split(mark)}
            # "Korea, Republic of" is one value. The parts of real lists turn up in many combinations.
            if mark == DEFAULT_SEPARATOR or named_as_list or len(parts) <= len(joined):
                return mark
    return DEFAULT_SEPARATOR if named_as_list else None
