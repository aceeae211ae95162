"""Regressions between items: solved exactly for the head of the catalogue, and approximated for the rest.

A dense solve costs the cube of the items. A rare item shares few users with any other, so there is little for a
regression to explain away, and its pair count over its own count (plus the penalty) comes close.
"""

from collections.abc import Iterator

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.recall.neighbours import SparseRow
from shortlist.recall.pairs import Pairs


def head_of(events_per_item: Array, size: float) -> Codes:
    """The `size` most popular items that have events, most popular first."""
    order = np.argsort(-events_per_item, kind="stable")[: int(size)]
    return order[events_per_item[order] > 0].astype(np.int32)


def with_tail(head: Codes, solved: Floats, pairs: Pairs, diagonal: Array, with_self: bool) -> Iterator[SparseRow]:
    """Every item's row of weights.

    Args:
        head: The most popular items.
        solved: The exact weights between those.
        pairs: The sums from which all other weights are approximated.
        diagonal: For each item, its count plus the penalty, by which its sums are divided.
        with_self: Whether an item keeps its weight for itself.
    """
    place = np.full(pairs.item_count, -1)
    place[head] = np.arange(len(head))
    has_tail = np.count_nonzero(pairs.item_events) > len(head)
    shrink = _shrinkage(head, solved, pairs, diagonal, place) if has_tail else 0
    for item in range(pairs.item_count):
        columns, weights = pairs.row(item) if has_tail else (head[:0], np.empty(0, np.float32))
        weights = weights * np.float32(shrink / diagonal[item])
        if place[item] >= 0:
            in_tail = place[columns] < 0
            columns = np.concatenate([head, columns[in_tail]])
            weights = np.concatenate([solved[place[item]], weights[in_tail]])
        yield (columns, weights) if with_self else (columns[columns != item], weights[columns != item])


def _shrinkage(head: Codes, solved: Floats, pairs: Pairs, diagonal: Array, place: Array) -> float:
    """The factor that best turns approximate weights into solved ones, among the head items nearest the tail."""
    agreement = size = 1e-12
    for item in head[-max(1, len(head) // 4) :].tolist():
        columns, sums = pairs.row(item)
        known = (place[columns] >= len(head) // 2) & (columns != item)
        approximate = sums[known] / diagonal[item]
        agreement += float(approximate @ solved[place[item], place[columns[known]]])
        size += float(approximate @ approximate)
    return min(max(agreement / size, 0.05), 1)
