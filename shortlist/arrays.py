"""Array types, units of time, and runs of rows that lie end to end."""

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
