"""Every item's features, held in arrays: loaded from Feast in bulk, then patched as items change."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from shortlist.arrays import DAY, NO_ITEMS, Array, Codes, Floats, Mask, Times
from shortlist.attributes import Attributes, Term, genre_bits, padded
from shortlist.fields import CustomView, ItemRows
from shortlist.impressions import Counts, ItemImpressions
from shortlist.kernels import kernel

UNKNOWN_ITEM = 0  # the blank row that stands for any id outside the index
NEVER = -(2**62)

HALF_LIFE_DAYS = (1 / 24, 1 / 4, 1, 7, 30, 365)
HALF_LIVES = np.array(HALF_LIFE_DAYS) * DAY
ALL_TIME = len(HALF_LIFE_DAYS)  # the extra column of `heat`, from item_stats
SLOWEST_TREND = ALL_TIME - 1
COLD = -1e9  # the heat of an item without positives
LEADERS = 1024
MOST_COLD, FEW_POSITIVES, NEW_FOR = 2000, 5, 30 * DAY

EVENT_COUNT, MEAN_RATING, LOG_POPULARITY, MEAN_DAY, DAY_SPREAD = range(5)
STATS = ("event_count", "mean_rating", "log_popularity", "mean_day", "day_spread")
RATING_SUM, RATING_COUNT = range(2)  # the columns of `recent_ratings`


class Trend(NamedTuple):
    """Rows of `item_trend`. Each matrix has a column a half-life, and holds sums faded to `last_seen`."""

    counts: Array
    rating_sums: Array
    rating_counts: Array
    first_seen: Times
    last_seen: Times

    @classmethod
    def blank(cls, size: int) -> "Trend":
        counts, sums, rated = np.zeros((3, size, len(HALF_LIVES)))
        return cls(counts, sums, rated, np.full(size, NEVER), np.full(size, NEVER))

    def take(self, rows: Array | slice) -> "Trend":
        return Trend(*(column[rows] for column in self))


class Catalogue:
    """An item's code is its place in `ids`, which only ever grows."""

    values: Array  # the profile's numbers, then its category codes
    terms: Codes
    words: Codes  # like `terms`, for the words of the title and the descriptions
    vectors: Floats
    genres: Array
    stats: Array
    heat: Array  # log2 of each faded count, plus the time in half-lives: an order that the passing of time leaves alone
    recent_ratings: Array  # the sum and the number of ratings, faded over a month
    first_seen: Times
    last_seen: Times
    listed: Mask  # in the user's item table, so on offer even without events
    hidden: Mask
    available: Mask

    def __init__(
        self,
        attributes: Attributes,
        ids: Sequence[str],
        views: Sequence[CustomView] = (),
        with_impressions: bool = False,
    ) -> None:
        self.attributes = attributes
        self.views = {view.name: ItemRows(view) for view in views}
        self.term_count = len(attributes.term_codes)
        self.impressions = ItemImpressions(self.term_count) if with_impressions else None
        self.term_codes = dict(attributes.term_codes)  # also takes in values that no model knows, for filters
        self.ids: list[str] = []
        self.titles: list[str | None] = []
        self.codes: dict[str, int] = {}
        self.newest = NEVER  # the time of the newest event known
        self.profile_version = 0
        self._cold = -1, NO_ITEMS  # with the `profile_version` that it holds for
        self._leaders: dict[int, Codes] = {}
        self._blanks: dict[str, Array] = {
            "values": np.full((1, len(attributes.value_names)), np.nan, np.float32),
            "terms": np.full((1, 1), -1, np.int32),
            "words": np.full((1, 1), -1, np.int32),
            "vectors": np.zeros((1, len(attributes.vectors.directions) if attributes.vectors else 0), np.float32),
            "genres": np.zeros(1, np.uint64),
            "stats": np.array([[0, np.nan, 0, np.nan, np.nan]], np.float32),
            "heat": np.full((1, ALL_TIME + 1), COLD),
            "recent_ratings": np.zeros((1, 2), np.float32),
            **{name: np.full(1, NEVER) for name in ("first_seen", "last_seen")},
            **{name: np.zeros(1, bool) for name in ("listed", "hidden", "available")},
        }
        self._storage = {name: blank[:0] for name, blank in self._blanks.items()}
        self.extend(ids)

    @property
    def size(self) -> int:
        return len(self.ids)

    def codes_of(self, ids: Iterable[str]) -> Codes:
        return np.fromiter(map(self.codes.get, ids, repeat(UNKNOWN_ITEM)), np.int32)

    def extend(self, ids: Sequence[str]) -> None:
        """Appends blank items. Storage grows in strides, so one new item does not copy all the others."""
        if self.size < LEADERS:
            self._leaders.clear()
        self.codes.update(zip(ids, range(self.size, self.size + len(ids)), strict=True))
        self.ids += ids
        self.titles += [None] * len(ids)
        self.profile_version += 1
        for name, blank in self._blanks.items():
            if (lacking := self.size - len(self._storage[name])) > 0:
                spare = np.repeat(blank, lacking + self.size // 16 + 16, axis=0)
                self._storage[name] = np.concatenate([self._storage[name], spare])
            setattr(self, name, self._storage[name][: self.size])
        if self.impressions:
            self.impressions.extend_to(self.size)

    def set_profiles(self, codes: Codes, rows: Sequence[Mapping[str, Any]]) -> None:
        """`rows` has each item's row of `item_profile`."""
        terms = self._fitting("terms", [self._codes_for(self.attributes.terms_of(row)) for row in rows])
        words = self._fitting("words", map(self.attributes.words_of, rows))
        self.words[codes] = words
        if vectors := self.attributes.vectors:
            self.vectors[codes] = vectors.project([row.get(vectors.column) for row in rows])
        if self.impressions:
            self.impressions.count_towards(self.terms, codes, -1)
        self.terms[codes] = terms
        if self.impressions:
            self.impressions.count_towards(self.terms, codes, 1)
        self.genres[codes] = genre_bits(terms, len(self.attributes.genres))
        values = np.array([self.attributes.values_of(row) for row in rows], np.float32)
        self.values[codes] = values.reshape(len(rows), self.values.shape[1])
        self.listed[codes] = [bool(row["listed"]) for row in rows]
        self.hidden[codes] = [bool(row["hidden"]) for row in rows]
        for code, row in zip(codes.tolist(), rows, strict=True):
            self.titles[code] = row["title"]
        self.profile_version += 1
        self._refresh_availability(codes)

    def set_stats(self, codes: Codes, stats: Array) -> None:
        """`stats` has a row for each of `codes`, and a column for each of `STATS`."""
        self.stats[codes] = stats
        counts = np.nan_to_num(stats[:, EVENT_COUNT]).astype(np.float64)
        self.stats[codes, EVENT_COUNT] = counts
        self.stats[codes, LOG_POPULARITY] = np.nan_to_num(stats[:, LOG_POPULARITY])
        self.heat[codes, ALL_TIME] = np.where(counts > 0, np.log2(counts.clip(1)), COLD)
        self._leaders.pop(ALL_TIME, None)
        self._cold = -1, NO_ITEMS

    def set_trend(self, codes: Codes, trend: Trend) -> None:
        """Later rows win where a code comes twice."""
        floors = {column: self._floor(column) for column in self._leaders} if self.size > LEADERS else {}
        _store_trend(codes, *trend, self.heat, self.recent_ratings, self.first_seen, self.last_seen)
        self.newest = int(trend.last_seen.max(initial=self.newest))
        self._refresh_availability(codes)
        for column, leaders in self._leaders.items():
            _promote(leaders, self.heat, column, codes)
        for column, floor in floors.items():
            # A count can fade to exactly zero. That leader drops to the end, where some outsider may now belong.
            if self._floor(column) < floor:
                del self._leaders[column]

    def set_impressions(self, codes: Codes, counts: Counts) -> None:
        assert self.impressions
        self.impressions.put(codes, counts, self.terms)

    def hottest(self, column: int, allowed: Mask, count: int) -> Codes:
        """The allowed items that are highest in a `column` of `heat`.

        A short list of leaders, kept up as events arrive, mostly suffices.
        """
        if column not in self._leaders:
            self._leaders[column] = self._by_heat(column, np.arange(self.size, dtype=np.int32))[:LEADERS].copy()
        leaders = self._leaders[column]
        found: Codes = leaders[allowed[leaders]]
        if len(found) < count and len(leaders) < self.size:
            found = self._by_heat(column, np.flatnonzero(allowed).astype(np.int32))
        return found[:count]

    def cold(self) -> Codes:
        """The latest items that had no positive at the last fit, so that only their content can speak for them."""
        if self._cold[0] != self.profile_version:
            self._cold = (
                self.profile_version,
                np.flatnonzero(self.stats[:, EVENT_COUNT] == 0)[-MOST_COLD:].astype(np.int32),
            )
        return self._cold[1]

    def are_new(self, items: Codes) -> Mask:
        """Whether they have next to no positives yet, and no event from long ago."""
        first_seen = self.first_seen[items]
        is_recent = (first_seen == NEVER) | (first_seen > self.newest - NEW_FOR)
        are_new: Mask = is_recent & (self.stats[items, EVENT_COUNT] < FEW_POSITIVES)
        return are_new

    def _fitting(self, name: str, rows: Iterable[list[int]]) -> Codes:
        """Lists of codes as rows for the matrix of that name, which is widened if they need it."""
        matrix = padded(rows, width := self._blanks[name].shape[1])
        if extra := matrix.shape[1] - width:
            for arrays in (self._blanks, self._storage):
                arrays[name] = np.pad(arrays[name], ((0, 0), (0, extra)), constant_values=-1)
            setattr(self, name, self._storage[name][: self.size])
        return matrix

    def _floor(self, column: int) -> tuple[float, int]:
        """The standing of the last leader, which no other item reaches."""
        last = self._leaders[column].item(-1)
        return self.heat.item(last, column), -last

    def _by_heat(self, column: int, codes: Codes) -> Codes:
        return codes[np.argsort(-self.heat[codes, column], kind="stable")]

    def _codes_for(self, terms: list[Term]) -> list[int]:
        return [self.term_codes.setdefault(term, len(self.term_codes)) for term in terms]

    def _refresh_availability(self, codes: Codes) -> None:
        is_known = self.listed[codes]
        if not self.attributes.listed_only:
            is_known |= self.last_seen[codes] != NEVER
        self.available[codes] = is_known & ~self.hidden[codes]


_MONTH = HALF_LIFE_DAYS.index(30)


@kernel
def _store_trend(
    codes: Codes,
    counts: Array,
    rating_sums: Array,
    rating_counts: Array,
    first: Times,
    last: Times,
    heat: Array,
    recent_ratings: Array,
    first_seen: Times,
    last_seen: Times,
) -> None:
    for row, code in enumerate(codes):
        for column in range(ALL_TIME):
            count = counts[row, column]
            heat[code, column] = np.log2(count) + last[row] / HALF_LIVES[column] if count > 0 else COLD
        recent_ratings[code, RATING_SUM] = rating_sums[row, _MONTH]
        recent_ratings[code, RATING_COUNT] = rating_counts[row, _MONTH]
        first_seen[code], last_seen[code] = first[row], last[row]


@kernel
def _promote(leaders: Codes, heat: Array, column: int, changed: Codes) -> None:
    """Takes the changed items out of the leaders, and puts each back where its heat now earns it a place."""
    moved = np.zeros(len(heat), np.bool_)
    for item in changed:
        moved[item] = True
    size = 0
    for item in leaders:
        if not moved[item]:
            leaders[size] = item
            size += 1
    for item in changed:
        if not moved[item]:
            continue
        moved[item] = False
        item_heat, place = heat[item, column], size
        while place and (heat[leaders[place - 1], column], -leaders[place - 1]) < (item_heat, -item):
            if place < len(leaders):
                leaders[place] = leaders[place - 1]
            place -= 1
        if place < len(leaders):
            leaders[place] = item
            size = min(size + 1, len(leaders))
