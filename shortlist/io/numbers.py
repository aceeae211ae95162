"""Numbers as exports spell them: 4.5, 4,5, 1,234.50, 1.234,50, $12, (3)."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.cells import cell_text, map_cells, plain

_BLANKS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "?"})
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")

_DECORATION = re.compile(r"[\s'\u2019$€£¥₹%]|\b(?:USD|EUR|GBP|CHF)\b")
_SPELLINGS = {
    ".": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?"),
}
_FLOAT32_MAX = 3.4e38


def is_blank(cell: object) -> bool:
    """Whether a cell that should hold a number or a time says that it has none. Never used on ids."""
    text = cell_text(cell)
    return text is None or text.lower() in _BLANKS or _SPREADSHEET_ERROR.fullmatch(text) is not None


def readings(text: str) -> dict[str, float]:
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
        values = readings(cell)
        number = values.get(decimal, next(iter(values.values()), None))
    else:
        number = float(cell) if hasattr(cell, "__float__") else None
    return number if number is not None and abs(number) < _FLOAT32_MAX else None


def number_column(column: pa.Array | pa.ChunkedArray, decimal: str = ".") -> pa.Array:
    """Float32, with null for a blank or unreadable cell."""
    return map_cells(column, lambda cell: read_number(cell, decimal), pa.float32())


def unreadable(raw: pa.Array | pa.ChunkedArray, parsed: pa.Array) -> list[tuple[int, object]]:
    """The row and content of each cell that said something, yet was read as null."""
    if parsed.null_count == raw.null_count:
        return []
    rows = pc.indices_nonzero(pc.and_(parsed.is_null(), raw.is_valid()))
    cells = zip(rows.to_pylist(), plain(raw).take(rows).to_pylist(), strict=True)
    return [(row, cell) for row, cell in cells if not is_blank(cell)]
