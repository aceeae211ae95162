"""How the columns of the user's own item and user tables become numbers.

Every attribute yields *terms*: one code for each category, each value of a multi-valued column, and each number's
bucket. Where no column describes the items in words, the words of their titles do. Routes and filters work on terms;
the ranker also reads the numbers and category codes themselves.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from shortlist.arrays import Array, Codes, Floats
from shortlist.columns import TITLE
from shortlist.fields import MOST_CATEGORIES, CustomView, Field
from shortlist.impressions import ImpressionSchema
from shortlist.text import MAX_WORDS, words_in

MAX_GENRES = 64  # an item's genres fit in one integer
MAX_TITLE_WORDS = 12
WORD = re.compile(r"[^\W\d_]{2,}")  # letters only: a number in a title is often just the id

Term = tuple[str, str | int]


class Vectors(BaseModel):
    """How a column of embeddings is centred on the catalogue's mean, and cut down to its main directions."""

    column: str
    mean: list[float]
    directions: list[list[float]]

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.mean), np.array(self.directions)

    def project(self, cells: Sequence[Sequence[float] | None]) -> Floats:
        """Of unit length. A missing vector, or one of another length, gives zeros."""
        (mean, directions), projected = self._arrays, np.zeros((len(cells), len(self.directions)), np.float32)
        for row, cell in zip(projected, cells, strict=True):  # one at a time, so that no sum depends on the batch
            if cell and len(cell) == len(mean):
                shortened = directions @ (cell - mean)
                row[:] = shortened / (np.linalg.norm(shortened) + 1e-12)
        return projected


class Attributes(BaseModel):
    """The vocabulary of one table, fixed when a release is prepared. Values are listed most common first."""

    multi_valued: dict[str, list[str]] = {}
    categories: dict[str, list[str]] = {}
    numbers: dict[str, list[float]] = {}  # the edges of each column's buckets
    title_words: list[str] = []
    text: list[str] = []  # the columns that are read with the title
    words: dict[str, float] = {}  # of all those texts, each with its inverse document frequency
    vectors: Vectors | None = None
    genre_column: str | None = None  # empty for none. A release of format 1 names none, and means its first column
    listed_only: bool = False  # an id that the table lacks is not on offer, whatever events it has
    filter_only: list[str] = []  # columns that no route and no ranker reads. Their vocabulary is empty

    @property
    def columns(self) -> list[str]:
        return [*self.multi_valued, *self.categories, *self.numbers]

    @cached_property
    def value_names(self) -> list[str]:
        """The ranker's values come first."""
        return [*self.ranked_values, *(column for column in self.numbers if column in self.filter_only)]

    @cached_property
    def ranked_numbers(self) -> list[str]:
        return [column for column in self.numbers if column not in self.filter_only]

    @cached_property
    def ranked_values(self) -> list[str]:
        return [*self.ranked_numbers, *self._category_codes]

    @cached_property
    def genres(self) -> list[str]:
        """The commonest values of the genre column. They are terms 0.."""
        return [] if self.genre_column == "" else next(iter(self._values.values()), [])[:MAX_GENRES]

    @property
    def _values(self) -> dict[str, list[str]]:
        """The values of each column that is no number, the genres first."""
        words = self.multi_valued | self.categories
        return {self.genre_column: words[self.genre_column]} | words if self.genre_column else words

    @cached_property
    def term_codes(self) -> dict[Term, int]:
        terms: list[Term] = [(column, value) for column, values in self._values.items() for value in values]
        terms += [(column, bucket) for column in self.ranked_numbers for bucket in range(len(self.numbers[column]) + 1)]
        terms += [(TITLE, word) for word in self.title_words]
        return {term: code for code, term in enumerate(terms)}

    @cached_property
    def _category_codes(self) -> dict[str, dict[str, float]]:
        return {
            column: {value: float(code) for code, value in enumerate(values[:MOST_CATEGORIES])}
            for column, values in self.categories.items()
            if column not in self.filter_only
        }

    def values_of(self, row: Mapping[str, Any]) -> list[float]:
        values = {column: math.nan if row[column] is None else row[column] for column in self.numbers}
        values |= {column: codes.get(row[column], math.nan) for column, codes in self._category_codes.items()}
        return [values[column] for column in self.value_names]

    def terms_of(self, row: Mapping[str, Any]) -> list[Term]:
        terms: list[Term] = [(column, value) for column in self.multi_valued for value in row[column] or ()]
        terms += [(column, row[column]) for column in self.categories if row[column] is not None]
        for column in self.ranked_numbers:
            if row[column] is not None and not math.isnan(row[column]):
                terms.append((column, bisect_right(self.numbers[column], row[column])))
        if self.title_words and row[TITLE]:
            terms += [(TITLE, word) for word in title_terms(row[TITLE]) if (TITLE, word) in self.term_codes]
        return list(dict.fromkeys(terms))

    def words_of(self, row: Mapping[str, Any]) -> list[int]:
        """The codes of the known words of an item's texts."""
        codes = self._word_codes
        found = words_in(row.get(column) for column in (TITLE, *self.text)) if codes else ()
        return [codes[word] for word in found if word in codes][:MAX_WORDS]

    @cached_property
    def word_weights(self) -> Floats:
        weights = np.array(list(self.words.values()), np.float32)
        weights.flags.writeable = False  # like a route's mapped arrays, so that both share one compilation
        return weights

    @cached_property
    def _word_codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.words)}

    def known_terms_of(self, row: Mapping[str, Any]) -> list[int]:
        codes = self.term_codes
        return [codes[term] for term in self.terms_of(row) if term in codes]


class Schema(BaseModel):
    items: Attributes = Attributes()
    users: Attributes = Attributes()
    views: list[CustomView] = []
    are_views_in_workspace: bool = False  # or else they are declared in another Feast project
    context: list[Field] = []
    has_request_times: bool = False
    impressions: ImpressionSchema | None = None  # where the log has enough of them to learn from

    @cached_property
    def item_views(self) -> list[CustomView]:
        return [view for view in self.views if view.entity == "item"]

    @cached_property
    def user_views(self) -> list[CustomView]:
        return [view for view in self.views if view.entity == "user"]

    @property
    def has_item_flags(self) -> bool:
        return any(field.kind == "flag" for view in self.item_views for field in view.fields)

    @property
    def context_term_count(self) -> int:
        return sum(field.term_count for field in self.context)

    @cached_property
    def blank_user_features(self) -> dict[str, Any]:
        """What the custom views hold of someone whom they do not know."""
        return {view.ref(field): field.column([None])[0] for view in self.user_views for field in view.fields}


def title_terms(title: str) -> list[str]:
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
