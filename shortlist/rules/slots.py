"""Slots that are spoken for: by pinned items, and by new ones."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NEW_ITEM_SPACING = 3


class Slot(NamedTuple):
    item: int
    score: float  # the model's own
    rule: str | None = None  # that gave it its position
    chance: float = 1  # under exploration


def merged(ranked: Sequence[Slot], pins: Mapping[int, Slot], new: Sequence[Slot], k: int, count: int) -> list[Slot]:
    """The first `count` slots.

    Args:
        ranked: The list without the others.
        pins: By position from 1. One that lies past the end of a short list ends it.
        new: Each comes in where its score puts it, or at the latest at its slot among the first `k`.
        k: The length of a page.
        count: How many slots to fill.
    """
    free = [position for position in range(1, k + 1) if position not in pins]
    spacing = max(min(NEW_ITEM_SPACING, len(free) // max(len(new), 1)), 1)
    deadlines, waiting, others = deque(free[spacing - 1 :: spacing]), deque(new[: len(free)]), deque(ranked)
    slots: list[Slot] = []
    while len(slots) < count and (others or waiting):
        if (position := len(slots) + 1) in pins:
            slots.append(pins[position])
        elif waiting and (not others or position >= deadlines[0] or waiting[0].score > others[0].score):
            slots.append(waiting.popleft())
            deadlines.popleft()
        else:
            slots.append(others.popleft())
    return (slots + [pin for position, pin in sorted(pins.items()) if position > len(slots)])[:count]
