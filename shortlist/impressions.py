"""What was shown, as the funnel holds it: a user's latest impressions, and every item's counts.

An impression counts by how much its position is looked at, so a rate is one of clicks over expected clicks: Zhang and
Jones, "Comparing Click Logs and Editorial Labels for Training Query Rewriting", 2007.
"""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from shortlist.arrays import DAY, HOUR, Array, Codes, Floats, Mask, Times
from shortlist.kernels import kernel

SPANS = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "all_time": np.inf}  # half-lives
HALF_LIVES = np.array(list(SPANS.values()))
ALL_TIME = len(SPANS) - 1
SHOWN, TAKEN = range(2)

# The first position of each group. Group 0 is that of impressions without a position.
POSITION_GROUPS = np.array([0, *range(1, 13), 13, 16, 19, 22, 25, 31, 41, 61, 101])
STEP = 1 / 1024  # examinations are multiples of this, so that their sums are exact in any order


class ImpressionSchema(BaseModel):
    """What a release has measured on its impressions, before any feature is computed from them."""

    window: int  # microseconds in which a positive answers an impression
    examinations: list[float]  # for each group of positions: how much it is looked at, where the average is 1

    def examinations_at(self, positions: Array) -> Floats:
        return np.array(self.examinations, np.float32)[position_groups(positions)]


def position_groups(positions: Array) -> Array:
    groups: Array = np.searchsorted(POSITION_GROUPS, positions, side="right") - 1
    return groups


class Feedback(NamedTuple):
    """Impressions and positives, in the order of their arrival."""

    items: Codes
    times: Times
    examinations: Floats  # of an impression's position; zero for a positive
    is_paired: Mask  # an impression with the positive that answered it, and that positive

    def take(self, rows: Array | slice) -> "Feedback":
        return Feedback._make(column[rows] for column in self)


class Counts(NamedTuple):
    """Rows of `item_impressions`. Each matrix has a column a half-life, and holds sums faded to `last_time`."""

    shown: Array
    taken: Array
    last_time: Times

    @classmethod
    def blank(cls, size: int) -> "Counts":
        return cls(np.zeros((size, len(SPANS))), np.zeros((size, len(SPANS))), np.zeros(size, np.int64))

    def take(self, rows: Array | slice) -> "Counts":
        return Counts(*(column[rows] for column in self))


class ItemImpressions:
    """Every item's counts, and their sums over all time for each term and for the whole catalogue."""

    def __init__(self, term_count: int) -> None:
        self.counts, self.newest = Counts.blank(0), 0
        self.term_sums = np.zeros((term_count + 1, 2))  # the last row is the catalogue's

    def extend_to(self, size: int) -> None:
        if (lacking := size - len(self.counts.shown)) > 0:
            self.counts = Counts(
                *map(np.concatenate, zip(self.counts, Counts.blank(lacking + size // 16), strict=True))
            )

    def put(self, codes: Codes, counts: Counts, terms: Codes) -> None:
        """Later rows win where a code comes twice. `terms` is the catalogue's."""
        _put(codes, *counts, *self.counts, terms, self.term_sums)
        self.newest = int(counts.last_time.max(initial=self.newest))

    def count_towards(self, terms: Codes, codes: Codes, sign: int) -> None:
        """Takes some items out of the sums before their terms change, with a `sign` of -1, or puts them back."""
        for code in np.unique(codes[self.counts.last_time[codes] != 0]).tolist():
            shown, taken = self.counts.shown[code, ALL_TIME], self.counts.taken[code, ALL_TIME]
            _add(terms[code], sign * shown, sign * taken, self.term_sums)


@kernel
def _put(
    codes: Codes,
    new_shown: Array,
    new_taken: Array,
    new_times: Times,
    shown: Array,
    taken: Array,
    times: Times,
    terms: Codes,
    term_sums: Array,
) -> None:
    for row, code in enumerate(codes):
        more_shown = new_shown[row, ALL_TIME] - shown[code, ALL_TIME]
        _add(terms[code], more_shown, new_taken[row, ALL_TIME] - taken[code, ALL_TIME], term_sums)
        for span in range(len(HALF_LIVES)):
            shown[code, span], taken[code, span] = new_shown[row, span], new_taken[row, span]
        times[code] = new_times[row]


@kernel
def _add(terms: Codes, shown: float, taken: float, term_sums: Array) -> None:
    for term in terms:
        if 0 <= term < len(term_sums) - 1:
            term_sums[term, SHOWN] += shown
            term_sums[term, TAKEN] += taken
    term_sums[-1, SHOWN] += shown
    term_sums[-1, TAKEN] += taken
