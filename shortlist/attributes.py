"""How the columns of the user's own item and user tables become numbers.

Every attribute yields *terms*: one code for each category, each value of a multi-valued column, and each number's
bucket. Where no column describes the items in words, the words of their titles do. Routes and filters work on terms;
the ranker also reads the numbers and category codes themselves.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from shortlist.arrays import Codes
from shortlist.columns import TITLE

MAX_GENRES = 64  # an item's genres fit in one integer
MAX_RANKER_CATEGORIES = 64  # rarer categories are missing values to the ranker, which would only memorise them
MAX_TITLE_WORDS = 12
WORD = re.compile(r"[^\W\d_]{2,}")  # letters only: a number in a title is often just the id

Term = tuple[str, str | int]


class Attributes(BaseModel):
    """The vocabulary of one table, fixed when a release is prepared. Values are listed most common first."""

    multi_valued: dict[str, list[str]] = {}
    categories: dict[str, list[str]] = {}
    numbers: dict[str, list[float]] = {}  # the edges of each column's buckets
    title_words: list[str] = []
    genre_column: str | None = None  # empty for none. A release of format 1 names none, and means its first column
    listed_only: bool = False  # an id that the table lacks is not on offer, whatever events it has

    @property
    def columns(self) -> list[str]:
        return [*self.multi_valued, *self.categories, *self.numbers]

    @property
    def value_names(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @cached_property
    def genres(self) -> list[str]:
        """The commonest values of the genre column. They are terms 0.."""
        return [] if self.genre_column == "" else next(iter(self._words.values()), [])[:MAX_GENRES]

    @property
    def _words(self) -> dict[str, list[str]]:
        """The values of each column that is no number, the genres first."""
        words = self.multi_valued | self.categories
        return {self.genre_column: words[self.genre_column]} | words if self.genre_column else words

    @cached_property
    def term_codes(self) -> dict[Term, int]:
        terms: list[Term] = [(column, value) for column, values in self._words.items() for value in values]
        terms += [(column, bucket) for column, edges in self.numbers.items() for bucket in range(len(edges) + 1)]
        terms += [(TITLE, word) for word in self.title_words]
        return {term: code for code, term in enumerate(terms)}

    @cached_property
    def _category_codes(self) -> dict[str, dict[str, float]]:
        return {
            column: {value: float(code) for code, value in enumerate(values[:MAX_RANKER_CATEGORIES])}
            for column, values in self.categories.items()
        }

    def values_of(self, row: Mapping[str, Any]) -> list[float]:
        numbers = [math.nan if row[column] is None else row[column] for column in self.numbers]
        return numbers + [codes.get(row[column], math.nan) for column, codes in self._category_codes.items()]

    def terms_of(self, row: Mapping[str, Any]) -> list[Term]:
        terms: list[Term] = [(column, value) for column in self.multi_valued for value in row[column] or ()]
        terms += [(column, row[column]) for column in self.categories if row[column] is not None]
        for column, edges in self.numbers.items():
            if row[column] is not None and not math.isnan(row[column]):
                terms.append((column, bisect_right(edges, row[column])))
        if self.title_words and row[TITLE]:
            terms += [(TITLE, word) for word in words_of(row[TITLE]) if (TITLE, word) in self.term_codes]
        return list(dict.fromkeys(terms))

    def known_terms_of(self, row: Mapping[str, Any]) -> list[int]:
        codes = self.term_codes
        return [codes[term] for term in self.terms_of(row) if term in codes]


class Schema(BaseModel):
    items: Attributes = Attributes()
    users: Attributes = Attributes()


def words_of(title: str) -> list[str]:
    return list(dict.fromkeys(WORD.findall(title.casefold())))[:MAX_TITLE_WORDS]


def padded(rows: Iterable[list[int]], width: int = 1) -> Codes:
    """Lists of term codes as one matrix, at least `width` wide, filled up with -1."""
    lists = list(rows)
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    matrix = np.full((len(lists), max(width, sizes.max(initial=0))), -1, np.int32)
    matrix[np.arange(matrix.shape[1]) < sizes[:, None]] = [code for row in lists for code in row]
    return matrix


def genre_bits(terms: Codes, genre_count: int) -> Any:
    """Each item's genres as the bits of one integer."""
    is_genre = (terms >= 0) & (terms < genre_count)
    return np.bitwise_or.reduce(is_genre.astype(np.uint64) << terms.clip(0, 63).astype(np.uint64), axis=1)
