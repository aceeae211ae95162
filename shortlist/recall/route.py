"""What a recall route is: fitted once on past events, then asked once for each request."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Times
from shortlist.config.model import Options
from shortlist.errors import ShortlistError
from shortlist.kernels import kernel
from shortlist.query import Query

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Sequences:
    """What a route may learn from: each user's positives, oldest first, end to end; and the attributes."""

    offsets: Array  # user u owns the events from offsets[u] up to offsets[u + 1]
    items: Codes
    steps: Codes  # counts up from 0 within a user; events of one step, such as a basket, cannot see each other
    times: Times
    weights: Floats
    ratings: Floats
    item_terms: Codes  # one row an item, padded with -1
    item_term_count: int
    user_terms: Codes  # one row a user, padded with -1
    user_term_count: int
    repeats: bool
    seed: int

    @property
    def item_count(self) -> int:
        return len(self.item_terms)

    @cached_property
    def users(self) -> Codes:
        """The user of each event."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def item_events(self) -> Array:
        return np.bincount(self.items, minlength=self.item_count)


class Route(ABC):
    """A way of finding candidates. All that it learns lives in plain arrays, which workers share by memory mapping.

    The catalogue grows after a fit, so any method may meet item codes that the arrays do not cover.
    """

    name: ClassVar[str]
    signals: ClassVar[tuple[str, ...]]  # the rows that `describe` fills
    meanings: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Options] = {}
    choices: ClassVar[dict[str, tuple[float, ...]]] = {}  # option values to try on the valid part
    essential: ClassVar[bool] = False  # kept even where it adds nothing on the valid part
    carries_forward: ClassVar[bool] = False  # whether `fit` wants the fit before it

    def __init__(self, options: Options, arrays: Arrays) -> None:
        self.options = options
        self.arrays = arrays

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        """Whether the log has what this route needs."""
        return True

    @classmethod
    @abstractmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        """Learns from `log`. `earlier`, if given, was fitted on a subset of it and may be carried forward."""

    @abstractmethod
    def nominate(self, query: Query, count: int) -> Codes:
        """Up to `count` distinct allowed items, best first."""

    @abstractmethod
    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        """Adds this route's evidence on the distinct `items` to the zeroed `out`: a row a signal, a column an item."""

    def reasons(self, query: Query, item: int) -> Codes:
        """The user's own items that speak for `item`, strongest first."""
        return NO_ITEMS


def nominations_of(route: Route, query: Query, count: int) -> Codes:
    """What a route nominates. The kernels index memory with it, so a plug-in's is checked, and held to the rules."""
    items = route.nominate(query, count)
    if type(route).__module__.startswith("shortlist."):
        return items
    items = checked_codes(route, items, query)
    allowed: Codes = items[query.allowed[items]]
    return allowed[np.sort(np.unique(allowed, return_index=True)[1])][:count]


def checked_codes(route: Route, items: object, query: Query) -> Codes:
    codes = np.asarray(items)
    if codes.ndim != 1 or (len(codes) and codes.dtype.kind not in "iu"):
        raise ShortlistError(
            f"The route {route.name} gave {codes.dtype} of shape {codes.shape}. Return item codes as int32."
        )
    if len(outside := codes[(codes < 0) | (codes >= len(query.allowed))]):
        raise ShortlistError(
            f"The route {route.name} gave the item code {outside[0]}, but the last is {len(query.allowed) - 1}. "
            "Correct the route, then run `shortlist train`."
        )
    return codes.astype(np.int32)


def best(items: Codes, scores: Floats, count: int) -> Codes:
    """The `count` items with the highest scores, best first. Equal scores go by code, which is a hash order."""
    keys = _sort_keys(items, scores)
    if len(keys) > count:
        keys.partition(count)
        keys = keys[:count]
    keys.sort()
    return keys.astype(np.int32)


@kernel
def _sort_keys(items: Codes, scores: Floats) -> Array:
    """Score and code in one integer, because NumPy sorts plain integers with vector instructions."""
    bits = scores.view(np.int32)
    keys = np.empty(len(items), np.int64)
    for at in range(len(items)):
        ascending = np.int64(bits[at]) ^ ((np.int64(bits[at]) >> 31) & 0x7FFFFFFF)
        keys[at] = (~ascending << 32) | np.int64(items[at])
    return keys
