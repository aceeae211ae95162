"""Array types, units of time, runs of rows that lie end to end, and rows that have names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Codes = NDArray[np.int32]  # positions in the item index
Floats = NDArray[np.float32]
Times = NDArray[np.int64]  # microseconds since 1970, UTC
Mask = NDArray[np.bool_]

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

NO_ITEMS: Codes = np.empty(0, np.int32)


def offsets_of(sizes: Array) -> Array:
    """Where each of some consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def ranges(starts: Array, ends: Array) -> Array:
    """`arange(start, end)` for each pair, end to end."""
    offsets = offsets_of(ends - starts)
    positions: Array = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
    return positions


def search_runs(values: Array, starts: Array, ends: Array, bounds: Array | int) -> Array:
    """In each of some sorted runs, where the values reach its bound: a binary search over all of them at once."""
    low, high = starts, ends
    while (open_ := low < high).any():
        middle = (low + high) // 2
        is_below = values[middle.clip(max=len(values) - 1)] < bounds
        low, high = np.where(open_ & is_below, middle + 1, low), np.where(open_ & ~is_below, middle, high)
    return np.asarray(low)


def is_last_of_each(keys: Array) -> Mask:
    is_last = np.zeros(len(keys), bool)
    is_last[len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
    return is_last


class NamedRows:
    """Declares the rows of a matrix, top to bottom: each with a name, and one sentence on what it holds.

    Rows come back as plain numbers, which a kernel compiles in as constants:

        FEATURES = NamedRows("activity.")
        EVENTS = FEATURES.add("events", "How many events the user has.")
        out[EVENTS] = query.user.event_count
    """

    def __init__(self, prefix: str = "") -> None:
        self.names: list[str] = []
        self.meanings: dict[str, str] = {}
        self._prefix = prefix

    def add(self, name: str, meaning: str) -> int:
        """The number of a new row. An empty `meaning` stands for none."""
        self.names.append(self._prefix + name)
        if meaning:
            self.meanings[self._prefix + name] = meaning
        return len(self.names) - 1

    def add_block(self, rows: Iterable[tuple[str, str]]) -> slice:
        """Consecutive new rows, from pairs of a name and a meaning."""
        start = len(self.names)
        for name, meaning in rows:
            self.add(name, meaning)
        return slice(start, len(self.names))
