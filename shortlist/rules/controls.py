"""A merchandiser's controls as arrays over the catalogue: caps on attributes, boosts, pins and slots for new items."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from shortlist.arrays import Array, Codes, Mask
from shortlist.catalogue import Catalogue
from shortlist.errors import InputError
from shortlist.request import Boost
from shortlist.rules.filters import Words, passing, values_of

Result = TypeVar("Result")
MOST_CACHED = 64


class Caps:
    """How many more items each value of the capped attributes may have in one list."""

    def __init__(self, values: Codes, quotas: Array) -> None:
        """`values` has a row of codes for each item, padded with -1. `quotas` has one for each code, and one for -1."""
        self.values, self.room, self._quotas = values, quotas.copy(), quotas

    def take(self, items: Codes) -> None:
        np.subtract.at(self.room, self.values[items], 1)

    def fit(self) -> Mask:
        """Which items there is still room for."""
        return np.asarray((self.room > 0)[self.values].all(axis=1))

    def widen(self) -> None:
        """Doubles every cap, since a full list matters more."""
        self.room, self._quotas = self.room + self._quotas, 2 * self._quotas


def capped_values(catalogue: Catalogue, max_per: Mapping[str, int], time: int) -> tuple[Codes, Array]:
    """The arguments of `Caps`. An item without a value is under no cap."""
    blocks, quotas = [], list[int]()
    for column, most in max_per.items():
        values = values_of(catalogue, column, time)
        if isinstance(values, Words):
            folded, codes = dict[str, int](), np.full(values.term_count + 1, -1)
            for spelling, term in values.spellings.items():
                codes[term] = len(quotas) + folded.setdefault(spelling.casefold(), len(folded))
            block, count = -np.sort(-codes[values.terms]), len(folded)
            block = block[:, : max((block >= 0).any(axis=0).sum(), 1)]
        else:
            distinct, codes = np.unique(values, return_inverse=True)
            block, count = np.where(np.isnan(values), -1, len(quotas) + codes)[:, None], len(distinct)
        blocks.append(block)
        quotas += [most] * count
    return np.concatenate(blocks, axis=1, dtype=np.int32), np.array([*quotas, 2**40])


def boost_of_each_item(catalogue: Catalogue, boosts: Sequence[Boost], time: int) -> Array:
    """What is added to its log-odds."""
    total = np.zeros(catalogue.size)
    for boost in boosts:
        shares = passing(catalogue, boost.filters, time).astype(np.float64)
        if boost.number:
            if isinstance(values := values_of(catalogue, boost.number, time), Words):
                raise InputError(f"`boost`: {boost.number!r} is not a number. Boost some of its values with `filters`.")
            # By rank, so that neither the unit nor one outlier matters.
            known = np.sort(values[~np.isnan(values)])
            below, up_to = np.searchsorted(known, values), np.searchsorted(known, values, side="right")
            shares *= np.where(np.isnan(values), 0, (below + up_to - 1) / 2 / max(len(known) - 1, 1))
        total += shares * np.log(boost.by)
    return total


@dataclass
class Controls:
    """Of one request."""

    caps: Caps | None
    boosts: Array | None
    pins: dict[int, int]  # item codes, by their position from 1
    new_items: int


class RuleCache:
    """What has been worked out from the catalogue's attributes, kept until one of them changes."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}
        self._holds_for: tuple[Catalogue, int] | None = None

    def get(self, catalogue: Catalogue, key: Hashable, columns: Iterable[str], make: Callable[[], Result]) -> Result:
        """`make` reads these `columns`. A custom view's values move and expire, so what reads those is not kept."""
        if set(columns) - set(catalogue.attributes.columns):
            return make()
        if self._holds_for != (catalogue, catalogue.profile_version) or len(self._found) > MOST_CACHED:
            self._found, self._holds_for = {}, (catalogue, catalogue.profile_version)
        if key not in self._found:
            self._found[key] = make()
        found: Result = self._found[key]
        return found
