"""What a sample's columns hold, whatever they are called."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import DAY
from shortlist.io.cells import is_blank, map_cells, plain
from shortlist.io.numbers import read_number
from shortlist.io.times import DAY_FIRST, MONTH_FIRST, time_column

SPREAD, LEAST_ROWS = 500, 20  # cells to go by; and rows, for a column to count as constant


def cells_of(column: pa.ChunkedArray) -> list[str]:
    """A spread of the cells that say something."""
    filled = _filled(column)
    spread = filled.take(np.arange(0, len(filled), len(filled) // SPREAD + 1))
    if pa.types.is_temporal(column.type):
        spread = spread.cast(pa.string())
    return [cell.hex() if isinstance(cell, bytes) else str(cell).strip()[:100] for cell in spread.to_pylist()]


def is_full(column: pa.ChunkedArray) -> bool:
    return 2 * len(_filled(column)) > len(column)


def is_constant(column: pa.ChunkedArray) -> bool:
    """Or empty."""
    if len(column) < LEAST_ROWS or pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return False
    return len(_filled(column).unique()) <= 1


def mostly(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def are_stars(cells: Sequence[object]) -> bool:
    """Whole or half stars up to five, with most of that range in use."""
    numbers = {read_number(cell) for cell in cells}
    return len(numbers) >= 4 and 5 in numbers and numbers <= {half / 2 for half in range(1, 11)}


def coarser_times(sample: pa.Table, time_format: str | None) -> set[str]:
    """The columns of times that only give the day or the hour of another."""
    if sample.num_columns < 2:
        return set()
    spread = sample.take(np.arange(0, len(sample), len(sample) // SPREAD + 1))
    coarser = set()
    for order in [time_format] if time_format else [DAY_FIRST, MONTH_FIRST]:
        times = {name: time_column(spread[name], order).cast(pa.int64()) for name in spread.column_names}
        clocks = {name: len(np.unique(column.drop_null().to_numpy() % DAY)) for name, column in times.items()}
        for name, other in permutations(times, 2):
            is_close = pc.less_equal(pc.abs(pc.subtract(times[name], times[other])), 3 * DAY // 2).fill_null(False)
            if clocks[name] <= 24 and 2 * clocks[name] < clocks[other] and pc.mean(is_close).as_py() > 0.9:
                coarser.add(name)
    return coarser


def _filled(column: pa.ChunkedArray) -> pa.Array:
    cells = plain(column).drop_null()
    return cells.filter(pc.invert(map_cells(cells, is_blank, pa.bool_()))) if pa.types.is_string(cells.type) else cells
