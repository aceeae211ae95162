"""Numbers as exports spell them: 4.5, 4,5, 1,234.50, 1.234,50, $12, (3)."""

import re
import unicodedata

import pyarrow as pa

from shortlist.io.cells import map_cells

_DECORATION = re.compile(r"[\s'\u2019$€£¥₹%]|\b(?:USD|EUR|GBP|CHF)\b")
_SPELLINGS = {
    ".": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?"),
}
_FLOAT32_MAX = 3.4e38


def number_readings(text: str) -> dict[str, float]:
    """The value of the text under each decimal mark that it allows."""
    if len(text) > 64:
        return {}
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)  # how accountants write a negative amount
    if not re.match(r"[+-]?[.,]?\d", text):
        return {}
    return {
        mark: float(text.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


def read_number(cell: object, decimal: str = ".") -> float | None:
    if isinstance(cell, str):
        values = number_readings(cell)
        number = values.get(decimal, next(iter(values.values()), None))
    else:
        number = float(cell) if hasattr(cell, "__float__") else None
    return number if number is not None and abs(number) < _FLOAT32_MAX else None


def number_column(column: pa.Array | pa.ChunkedArray, decimal: str = ".") -> pa.Array:
    """Float32, with null for a blank or unreadable cell. `decimal` is the mark that settles 1.234 and 1,234."""
    return map_cells(column, lambda cell: read_number(cell, decimal), pa.float32())
