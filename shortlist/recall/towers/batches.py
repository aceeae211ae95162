"""Training batches. A row is a slice of the log as it lies, users end to end, so short histories need no padding.

Each of a row's last `MOMENTS` events is to be predicted, from the same user's earlier steps within the row. Where
requests have a time, some moments stand for a return instead, and must predict an event of a later visit.
"""

from typing import Any, NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats, Mask, Times
from shortlist.kernels import kernel
from shortlist.query import VISIT_GAP
from shortlist.recall.route import Sequences
from shortlist.recall.towers.inputs import GAPS, MASKED, RELATIONS, TRAITS, WINDOW, event_traits, gap_bucket, relate

ROWS = 8
MOMENTS = 64
LENGTH = WINDOW + MOMENTS
NEGATIVES = 1024
SEEN_EVENTS = 1000  # how far back an item counts as seen, which bounds the cost of a very long history
RETURN_SHARE = 0.45  # of the moments whose user came back later
UNTIMED_SHARE = 0.1  # of the moments are not told their wait, so that one which the log never had does no harm
GOLDEN_RATIO = (1 + 5**0.5) / 2


class Batch(NamedTuple):
    traits: Floats  # these four are as `user_tower` takes them
    relations: Floats
    masks: Floats
    waits: Floats
    answers: Floats  # [rows, moments, moments]: how much each predicted event counts as an answer at each moment
    returns: Floats  # [rows, moments]: 1 where the answer is the moment's later event instead
    rivals: Mask  # [rows, moments, negatives]: whether the negative is a wrong answer that could have been given
    log_chances: Floats  # of being among the negatives, for each of the items that `draw` returns


class Batches:
    def __init__(self, log: Sequences, emphasis: Array, foresight: Floats, random: np.random.Generator) -> None:
        """Draws events in proportion to `emphasis`. `foresight` weighs the next event and those after it as answers."""
        self.log, self.foresight, self.random = log, foresight, random
        self.users = log.users
        self.cumulative_emphasis = np.cumsum(emphasis, dtype=np.float64)
        self.turn = random.random()
        counts = log.item_events
        self.pool = random.permutation(np.flatnonzero(counts)).astype(np.int32)  # a new item is nobody's wrong answer
        self.chances = _inclusion_chances(np.sqrt(counts[self.pool]))
        self.cumulative_chances = np.cumsum(self.chances)
        self.log_chances = np.zeros(log.item_count, np.float32)
        self.log_chances[self.pool] = np.log(self.chances)
        self.columns = np.full(log.item_count, -1, np.int32)  # each item's place among the negatives

    def draw(self) -> tuple[Codes, Batch]:
        """The items to embed, in the order of `parts_of`, and all else about them."""
        log, positions, picks = self.log, self._draw_rows(), self._draw_negatives()
        negatives = self.pool[picks]
        self.columns[negatives] = np.arange(len(negatives))
        rivals = _rivals(positions, log.offsets, self.users, log.items, log.steps, self.columns, log.repeats)
        self.columns[negatives] = -1
        rivals[:, :, len(negatives) :] = False  # a tiny catalogue is padded, to keep the compiled shapes
        traits, relations, masks, answers = _read_rows(
            positions, self.users, log.steps, log.times, log.weights, log.ratings, self.foresight
        )
        lots = self.random.random((3, ROWS, MOMENTS)) if log.is_timed else np.ones((3, ROWS, MOMENTS))
        waits, returns, later = _time_moments(positions, log.offsets, self.users, log.steps, log.times, answers, lots)
        items = np.concatenate(
            [log.items[positions].ravel(), log.items[later].ravel(), np.resize(negatives, NEGATIVES)]
        )
        return items, Batch(traits, relations, masks, waits, answers, returns, rivals, self.log_chances[items])

    def _draw_rows(self) -> Array:
        """Positions in the log. Golden-ratio strides cover it more evenly than independent draws do."""
        turns = (self.turn + np.arange(1, ROWS + 1) * GOLDEN_RATIO) % 1
        self.turn = turns[-1]
        centres = np.searchsorted(self.cumulative_emphasis, turns * self.cumulative_emphasis[-1])
        ends = np.minimum(centres + MOMENTS // 2, self.log.offsets[self.users[centres] + 1])
        positions: Array = (ends[:, None] + np.arange(-LENGTH, 0)) % len(self.users)
        return positions

    def _draw_negatives(self) -> Array:
        """Places in the pool, by systematic sampling: evenly spaced marks hit each item with exactly its chance."""
        marks = np.arange(min(NEGATIVES, len(self.pool))) + self.random.random()
        return np.searchsorted(self.cumulative_chances[:-1], marks, side="right")


def parts_of(values: Any) -> tuple[Any, Any, Any]:
    """Cuts an array with an entry for each of a batch's items: the rows' events, the later events, the negatives."""
    events, later, negatives = values[: ROWS * LENGTH], values[ROWS * LENGTH : -NEGATIVES], values[-NEGATIVES:]
    return events.reshape(ROWS, LENGTH, *values.shape[1:]), later.reshape(ROWS, MOMENTS, *values.shape[1:]), negatives


def _inclusion_chances(sizes: Array) -> Array:
    """Chances in proportion to `sizes` that sum to the number of negatives, but with none above 1."""
    if len(sizes) <= NEGATIVES:
        return np.ones(len(sizes))
    certain = np.zeros(len(sizes), np.bool_)
    while True:
        chances = np.where(certain, 1, sizes * (NEGATIVES - certain.sum()) / sizes[~certain].sum())
        if chances.max() <= 1:
            return chances
        certain = chances >= 1


@kernel
def _read_rows(
    positions: Array, users: Codes, steps: Codes, times: Times, weights: Floats, ratings: Floats, foresight: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    traits = np.zeros((len(positions), LENGTH, TRAITS), np.float32)
    relations = np.zeros((len(positions), RELATIONS, MOMENTS, LENGTH), np.float32)
    masks = np.full((len(positions), MOMENTS, LENGTH), MASKED, np.float32)
    answers = np.zeros((len(positions), MOMENTS, MOMENTS), np.float32)
    for row, events in enumerate(positions):
        row_steps, row_times = steps[events], times[events]
        start = 0
        for stop in range(1, LENGTH + 1):
            if stop < LENGTH and _follows(users, events[stop - 1], events[stop]):
                continue
            # From `start` to `stop` the row holds one user. The event before, if theirs too, gives the first gap.
            lead = int(_follows(users, max(events[start] - 1, 0), events[start]))
            span = slice(events[start] - lead, events[stop - 1] + 1)
            traits[row, start:stop] = event_traits(times[span], weights[span], ratings[span])[lead:]
            for target in range(max(start, WINDOW), stop):
                step_start = start + int(np.searchsorted(row_steps[start:stop], row_steps[target]))
                if step_start > start:
                    moment, past = target - WINDOW, slice(max(start, step_start - WINDOW), step_start)
                    relate(row_steps[past], row_times[past], relations[row, :, moment, past])
                    masks[row, moment, past] = 0
                    ahead = min(len(foresight), stop - target)
                    answers[row, moment, moment : moment + ahead] = foresight[:ahead]
            start = stop
    return traits, relations, masks, answers


@kernel
def _time_moments(
    positions: Array, offsets: Array, users: Codes, steps: Codes, times: Times, answers: Floats, lots: Array
) -> tuple[Floats, Floats, Array]:
    """Each moment's wait, whether it stands for a return, and its later event. A return loses its other `answers`.

    `lots` has three random numbers for each moment. With all of them 1, no moment is timed or stands for a return.
    """
    waits = np.zeros((len(positions), MOMENTS, GAPS), np.float32)
    returns, later = np.zeros((len(positions), MOMENTS), np.float32), positions[:, WINDOW:].copy()
    for row in range(len(positions)):
        for moment in range(MOMENTS):
            if not answers[row, moment, moment]:
                continue
            target = later[row, moment]
            first, last = offsets[users[target]], offsets[users[target] + 1]
            seen_until = times[first + np.searchsorted(steps[first:last], steps[target]) - 1]
            if lots[0, row, moment] < RETURN_SHARE:
                back = first + np.searchsorted(times[first:last], seen_until + VISIT_GAP, side="right")
                if back < last:
                    later[row, moment] = target = back + int(lots[1, row, moment] * (last - back))
                    returns[row, moment], answers[row, moment] = 1, 0
            if lots[2, row, moment] < 1 - UNTIMED_SHARE:
                waits[row, moment, gap_bucket(times[target] - seen_until)] = 1
    return waits, returns, later


@kernel
def _follows(users: Codes, before: int, event: int) -> bool:
    return bool(event == before + 1 and users[event] == users[before])


@kernel
def _rivals(
    positions: Array, offsets: Array, users: Codes, items: Codes, steps: Codes, columns: Codes, repeats: bool
) -> Mask:
    """Rules out the items of the target's own step and, unless they can be repeated, those that came before it."""
    rivals = np.ones((len(positions), MOMENTS, NEGATIVES), np.bool_)
    for row, events in enumerate(positions):
        cursor = 0
        for moment, target in enumerate(events[WINDOW:]):
            first, last = offsets[users[target]], offsets[users[target] + 1]
            before = events[WINDOW + moment - 1]
            if moment and _follows(users, before, target) and (not repeats or steps[target] == steps[before]):
                for column in range(NEGATIVES):  # what was ruled out a moment ago still is
                    rivals[row, moment, column] = rivals[row, moment - 1, column]
            else:
                cursor = first + np.searchsorted(steps[first:last], steps[target]) if repeats else first
                cursor = max(cursor, target - SEEN_EVENTS)
            while cursor < min(last, target + SEEN_EVENTS) and steps[cursor] <= steps[target]:
                if columns[items[cursor]] >= 0:
                    rivals[row, moment, columns[items[cursor]]] = False
                cursor += 1
    return rivals
