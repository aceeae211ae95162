"""The fields of the user's custom Feast views and of a request's context, and the rows that each gives the ranker.

Training and serving both hand their cells to `Field.column`, and its result to `Field.encode`.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from shortlist.arrays import Array, Codes, Floats, Times
from shortlist.io.cells import FLAGS, cell_text
from shortlist.io.numbers import read_number

Kind = Literal["number", "flag", "category", "words", "numbers"]
MOST_CATEGORIES = 64  # rarer ones are missing values to the ranker, which would only memorise them
MOST_ENTRIES = 16  # of a list get a row each: its commonest words, or its first numbers
FOR_EVER = 2**62


class Field(BaseModel):
    name: str
    kind: Kind
    dtype: str = ""  # as Feast names it
    meaning: str = ""
    values: list[str] = []  # of a category or a list of words: the commonest in train, in lower case
    width: int = 0  # of a list of numbers: how many of them get a row
    edges: list[float] = []  # of the buckets of a number of the context
    per_item: bool = False  # of the context: whether it describes one item in a request

    def column(self, cells: Sequence[Any] | Array) -> Array:
        """Typed cells. A missing or unfit one is NaN for a number or a flag, None for a category, or an empty list."""
        if self.kind in ("number", "flag"):
            return _numbers(cells, is_flag=self.kind == "flag")
        column = np.empty(len(cells), object)
        for row, cell in enumerate(cells):
            entries = cell if isinstance(cell, list | tuple | np.ndarray) else ()
            if self.kind == "category":
                column[row] = None if entries is cell else cell_text(cell)
            else:
                column[row] = (
                    _numbers(entries) if self.kind == "numbers" else tuple(filter(None, map(cell_text, entries)))
                )
        return column

    def rows(self, label: str) -> list[tuple[str, str]]:
        """The name and the meaning of each of the ranker's rows. `label` is the name of the whole field."""
        if self.kind not in ("words", "numbers"):
            return [(label, self.meaning or f"The value of `{label}`.")]
        rows = [(f"{label}.count", f"How many entries `{label}` has.")]
        if self.kind == "words":
            return rows + [(f"{label}={word}", f"1 if `{label}` holds {word!r}, and else 0.") for word in self.values]
        rows.append((f"{label}.mean", f"The mean of the entries of `{label}`."))
        return rows + [(f"{label}[{at}]", f"Entry {at} of `{label}`, counting from 0.") for at in range(self.width)]

    def encode(self, column: Array) -> Floats:
        """A row for each cell of what `column` gave, and a column for each of `rows`."""
        if self.kind in ("number", "flag"):
            return column[:, None]
        codes = self._codes
        if self.kind == "category":
            return np.array([codes.get(cell and cell.casefold(), np.nan) for cell in column], np.float32)[:, None]
        if self.kind == "words":
            encoded = np.zeros((len(column), 1 + len(codes)), np.float32)
            for row, words in zip(encoded, column, strict=True):
                row[0] = len(words)
                row[[1 + codes[word] for word in map(str.casefold, words) if word in codes]] = 1
            return encoded
        encoded = np.full((len(column), 2 + self.width), np.nan, np.float32)
        for row, numbers in zip(encoded, column, strict=True):
            row[:2] = len(numbers), numbers.mean() if len(numbers) else np.nan
            row[2 : 2 + len(numbers)] = numbers[: self.width]
        return encoded

    @property
    def term_count(self) -> int:
        """Of a field of the context: how many different things it can say of a request."""
        return 0 if self.per_item else {"number": len(self.edges) + 1, "flag": 2}.get(self.kind, len(self.values))

    @property
    def term_names(self) -> list[str]:
        spelled = {"number": [f"bucket_{at}" for at in range(self.term_count)], "flag": ["false", "true"]}
        return [f"{self.name}={value}" for value in spelled.get(self.kind, self.values)[: self.term_count]]

    def term_of(self, cell: Any) -> int | None:
        value = self.encode(self.column([cell])).item()
        if np.isnan(value) or self.per_item:
            return None
        return bisect_right(self.edges, value) if self.kind == "number" else int(value)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values)}


class CustomView(BaseModel):
    """A Feast view that the user has declared, as a release was trained on it."""

    name: str
    entity: Literal["user", "item"]
    join_key: str
    has_integer_keys: bool = False
    ttl: int | None = None  # in microseconds
    fields: list[Field]

    def ref(self, field: Field) -> str:
        return f"{self.name}:{field.name}"

    def encode(self, columns: Mapping[str, Array]) -> Floats:
        return np.concatenate([field.encode(columns[field.name]) for field in self.fields], axis=1)

    def blank(self, size: int) -> dict[str, Array]:
        return {field.name: np.repeat(field.column([None]), size) for field in self.fields}

    def expiries(self, stamps: Times) -> Times:
        """The last time at which the rows with these stamps hold."""
        return stamps + self.ttl if self.ttl else np.full(len(stamps), FOR_EVER)


class ItemRows:
    """Each item's latest row of a custom view. Row 0, that of the unknown item, stays blank."""

    def __init__(self, view: CustomView) -> None:
        self.view, self.columns = view, view.blank(1)
        self.encoded, self._expiries = view.encode(self.columns), np.zeros(1, np.int64)
        self.derived: dict[Any, Any] = {}  # what others have worked out from the rows, kept until one changes

    def put(self, codes: Codes, columns: Mapping[str, Array], stamps: Times) -> None:
        """Later rows win where a code comes twice."""
        if (lacking := int(codes.max(initial=0)) + 1 - len(self.encoded)) > 0:
            rows = np.concatenate([np.arange(len(self.encoded)), np.zeros(lacking + len(self.encoded) // 2, int)])
            self.columns = {name: column[rows] for name, column in self.columns.items()}
            self.encoded, self._expiries = self.encoded[rows], self._expiries[rows]
        for name, column in self.columns.items():
            column[codes] = columns[name]
        self.encoded[codes], self._expiries[codes] = self.view.encode(columns), self.view.expiries(stamps)
        self.derived.clear()

    def places(self, items: Array, time: int) -> Array:
        """The row of each item at this time: the blank one, where it has none or that has outlived the TTL."""
        known = np.where(items < len(self._expiries), items, 0)
        return np.where(self._expiries[known] >= time, known, 0)


def context_terms(fields: Sequence[Field], context: Mapping[str, Any]) -> list[int]:
    """One code for each thing that the context says of the whole request, if train knew it."""
    terms, first = [], 0
    for field in fields:
        if field.name in context and (term := field.term_of(context[field.name])) is not None:
            terms.append(first + term)
        first += field.term_count
    return terms


def _numbers(cells: Any, is_flag: bool = False) -> Floats:
    if any(isinstance(cell, str | list | dict) for cell in (() if isinstance(cells, np.ndarray) else cells)):
        cells = [FLAGS.get(str(cell_text(cell)).casefold()) if is_flag else read_number(cell) for cell in cells]
    with np.errstate(over="ignore"):
        numbers = np.array(cells, np.float32)
    numbers[~((numbers == 0) | (numbers == 1) if is_flag else np.isfinite(numbers))] = np.nan
    return numbers
