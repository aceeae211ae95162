"""Weighted counts of item pairs within users' histories, from which every item-to-item route is fitted."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from shortlist.arrays import Array, Codes, Floats, offsets_of
from shortlist.kernels import kernel
from shortlist.recall.neighbours import SparseRow
from shortlist.recall.route import Sequences

MAX_DISTINCT = 1000  # of one user's items; the pairs of a robot would otherwise cost the square of its history
MAX_DISTANCE = 300  # in events; likewise for an enormous basket


class Pairs:
    """Row i, column j: the sum, over an event on i and one on j by the same user, of

        their two weights x `ahead[steps from i to j]` (or `behind[steps from j to i]`) x the later one's `late` factor.

    No row is ever dense in the catalogue.

    Args:
        log: The histories.
        ahead: A factor for each gap in steps where j comes after i. It starts at zero steps, where it decides.
        behind: The same where j comes before i.
        weights: One for each event.
        late: A factor for each event, used where it is the later of a pair.
        reach: Events that lie this many apart, or more, are no pair.
        taper: Whether pairs fade out towards `reach`.
    """

    def __init__(
        self,
        log: Sequences,
        ahead: Array,
        behind: Array,
        weights: Floats,
        late: Floats | None = None,
        reach: int = MAX_DISTANCE,
        taper: bool = True,
    ) -> None:
        self.item_count, self.item_events = log.item_count, log.item_events
        self._events = np.argsort(log.items, kind="stable")
        self._starts = offsets_of(self.item_events)
        late = np.ones(len(weights), np.float32) if late is None else late
        # Fading out linearly, and not at once, keeps a Gram matrix positive definite.
        by_distance = 1 - np.arange(reach) / reach if taper else np.ones(reach)
        factors = (weights, late, ahead, behind, by_distance)
        self._log = (log.offsets, log.users, log.items, log.steps, *(np.array(part, np.float32) for part in factors))
        self._sums = np.zeros(log.item_count)

    def row(self, item: int) -> SparseRow:
        return _pair_row(self._events[self._starts[item] : self._starts[item + 1]], self._sums, *self._log)

    def rows(self, scale: Callable[[int, Codes, Floats], Array], with_self: bool = False) -> Iterator[SparseRow]:
        """Every row after `scale(item, columns, sums)`; without the item's own column unless `with_self`."""
        for item in range(self.item_count):
            columns, sums = self.row(item)
            weights = scale(item, columns, sums).astype(np.float32)
            yield (columns, weights) if with_self else (columns[columns != item], weights[columns != item])

    def block(self, items: Codes) -> Floats:
        """The dense rows and columns of some items."""
        place = np.full(self.item_count, len(items))
        place[items] = np.arange(len(items))
        block, line = np.empty((len(items), len(items)), np.float32), np.zeros(len(items) + 1, np.float32)
        for at, item in enumerate(items.tolist()):
            columns, sums = self.row(item)
            line[:] = 0
            line[place[columns]] = sums
            block[at] = line[:-1]
        return block


def shared_users(log: Sequences, user_weight: Callable[[Array], Array]) -> Pairs:
    """For each pair of items, the users who have both, each counting `user_weight(their number of items)`."""
    users = log.users
    newest_first = (users.astype(np.int64) * log.item_count + log.items)[::-1]
    kept = np.sort(len(users) - 1 - np.unique(newest_first, return_index=True)[1])
    sizes = np.bincount(users[kept], minlength=len(log.offsets) - 1)
    kept = kept[offsets_of(sizes)[users[kept] + 1] - np.arange(len(kept)) <= MAX_DISTINCT]
    sets = replace(
        log,
        offsets=offsets_of(sizes.clip(max=MAX_DISTINCT)),
        items=log.items[kept],
        steps=np.zeros(len(kept), np.int32),
    )
    weights = np.sqrt(user_weight(sizes[users[kept]]))
    return Pairs(sets, np.ones(1), np.ones(1), weights, reach=MAX_DISTINCT, taper=False)


def basket_weights(log: Sequences) -> Floats:
    """Event weights, scaled down within large steps, so that one wholesale order does not drown the rest."""
    new_step = np.ones(len(log.steps), bool)
    new_step[1:] = log.steps[1:] != log.steps[:-1]
    new_step[log.offsets[:-1]] = True
    step = np.cumsum(new_step) - 1
    weights: Floats = (log.weights / np.sqrt(np.bincount(step))[step]).astype(np.float32)
    return weights


@kernel
def _pair_row(
    events: Array,
    sums: Array,
    offsets: Array,
    users: Codes,
    items: Codes,
    steps: Codes,
    weights: Floats,
    late: Floats,
    ahead: Floats,
    behind: Floats,
    by_distance: Floats,
) -> SparseRow:
    reach = len(by_distance)
    found, count = np.empty(min(len(sums), 2 * reach * len(events)) + 1, np.int32), 0
    for event in events:
        user = users[event]
        for direction in (1, -1):
            first = event if direction == 1 else event - 1
            stop = min(offsets[user + 1], event + reach) if direction == 1 else max(offsets[user] - 1, event - reach)
            by_gap = ahead if direction == 1 else behind
            for other in range(first, stop, direction):
                gap = abs(steps[other] - steps[event])
                if gap >= len(by_gap):
                    break
                weight = by_gap[gap] if gap else ahead[0]
                weight *= weights[event] * weights[other] * late[max(event, other)] * by_distance[abs(other - event)]
                if weight > 0:
                    item = items[other]
                    found[count] = item
                    count += sums[item] == 0
                    sums[item] += weight
    values = np.empty(count, np.float32)
    for at in range(count):
        values[at], sums[found[at]] = sums[found[at]], 0
    return found[:count].copy(), values
