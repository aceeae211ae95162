"""Sparse tables of "who has this wants that", and the routes that answer by summing their rows."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Mask, offsets_of
from shortlist.config.model import Options
from shortlist.kernels import kernel, prefetch
from shortlist.query import Query, Recent
from shortlist.recall.route import Arrays, Route, Sequences, best, slots

SparseRow = tuple[Codes, Floats]  # items, and a weight for each
NEGLIGIBLE = 0.01  # an event whose decay has fallen below this is skipped
MAX_ENTRIES, FEWEST_NEIGHBOURS = 40_000_000, 20  # of a table, at 8 bytes each; and of a row that is cut to fit
ROWS_AHEAD, ENTRIES_PER_CACHE_LINE = 2, 16


def table_of(rows: Iterable[SparseRow], keep: int) -> dict[str, Array]:
    """Packs rows of (items, weights), each cut to its `keep` weights of largest size."""
    all_items, all_weights = [NO_ITEMS], [np.empty(0, np.float32)]
    for items, weights in rows:
        if len(items) > keep:
            kept = np.sort(best(items.astype(np.int32, copy=False), np.abs(weights), keep))
            items, weights = kept, _weights_of(kept, items, weights, slots(int(items.max()) + 1))
        all_items.append(items)
        all_weights.append(weights)
    return {
        "offsets": offsets_of(np.array([len(items) for items in all_items[1:]])),
        "items": np.concatenate(all_items, dtype=np.uint32, casting="unsafe"),
        "weights": np.concatenate(all_weights, dtype=np.float32),
    }


class Table:
    """The arrays of `table_of`. To sum some `rows`, each is first multiplied by its entry in `strengths`."""

    def __init__(self, offsets: Array, items: Array, weights: Floats) -> None:
        self._arrays = offsets, items, weights

    def top(self, rows: Codes, strengths: Floats, allowed: Mask, count: int) -> Codes:
        """The allowed items with the largest positive sums over the given rows."""
        return best(*_sum_rows(*self._arrays, rows, strengths, allowed, slots(len(allowed))), count)

    def add_sums(self, rows: Codes, strengths: Floats, items: Codes, out: Floats, item_count: int) -> None:
        """For each row of `strengths`, adds each item's sum over the given rows to that row of `out`."""
        _gather_rows(*self._arrays, rows, strengths, items, out, slots(item_count))


class NeighbourRoute(Route):
    """Scores an item by its weights in the rows of the user's latest items, the older ones counting for less."""

    decays: ClassVar[tuple[float, ...]]  # the ranker sees the score at each of these; 0 is the last step alone
    measure: ClassVar[str] = "The candidate's weight in the rows of"  # begins each signal's meaning

    def __init_subclass__(cls) -> None:
        if "signals" in vars(cls):
            return
        cls.signals = tuple(f"decay_{decay:g}" for decay in cls.decays)
        cls.meanings = {f"decay_{decay:g}": f"{cls.measure} {decay_in_words(decay)}." for decay in cls.decays}

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        self._table = Table(arrays["offsets"], arrays["items"], arrays["weights"])
        self._decays = np.array(self.decays)
        self._nominating_decay = np.array([options["decay"]], np.float64)

    @staticmethod
    def pack(rows: Iterable[SparseRow], log: Sequences, options: Options) -> Arrays:
        """A very large catalogue keeps fewer neighbours than asked, so that the table stays within memory."""
        return table_of(rows, min(int(options["neighbours"]), max(MAX_ENTRIES // log.item_count, FEWEST_NEIGHBOURS)))

    def events(self, query: Query) -> Recent:
        """The user's positives whose rows are summed."""
        return query.recent

    def nominate(self, query: Query, count: int) -> Codes:
        events = self.events(query)
        strengths = decayed(events.lags, events.weights, self._nominating_decay)
        return self._table.top(events.items, strengths[0], query.allowed, count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        events = self.events(query)
        strengths = decayed(events.lags, events.weights, self._decays)
        self._table.add_sums(events.items, strengths, items, out, len(query.allowed))

    def reasons(self, query: Query, item: int) -> Codes:
        events = self.events(query)
        strengths = np.diag(decayed(events.lags, events.weights, self._nominating_decay)[0])
        shares = np.zeros((len(strengths), 1), np.float32)
        self._table.add_sums(events.items, strengths, np.array([item], np.int32), shares, len(query.allowed))
        order = np.argsort(-shares[:, 0], kind="stable")
        reasons: Codes = events.items[order[shares[order, 0] > 0]]
        return reasons


def decay_in_words(decay: float) -> str:
    """The items that `decayed` lets count, for the meaning of a feature."""
    if decay == 0:
        return "the user's last item or basket"
    fading = "all counting alike" if decay == 1 else f"each older one counting {1 - decay:.0%} less"
    return f"the user's latest items ({fading})"


@kernel
def decayed(lags: Codes, weights: Floats, decays: Array) -> Floats:
    """Each event's weight times decay ** lag: a row a decay."""
    strengths = np.zeros((len(decays), len(lags)), np.float32)
    for row, decay in enumerate(decays):
        factor = 1.0
        for event in range(len(lags)):
            if event and lags[event] != lags[event - 1]:
                factor *= decay
            if factor < NEGLIGIBLE:
                break
            strengths[row, event] = factor * weights[event]
    return strengths


@kernel
def _weights_of(kept: Codes, items: Codes, weights: Floats, slot_of: Codes) -> Floats:
    found = np.empty(len(kept), np.float32)
    for slot, item in enumerate(kept):
        slot_of[item] = slot + 1
    for at, item in enumerate(items):
        if slot_of[item]:
            found[slot_of[item] - 1], slot_of[item] = weights[at], 0
    return found


@kernel
def _fetch_row(offsets: Array, items: Array, weights: Floats, rows: Codes, at: int) -> None:
    """Rows lie all over a table, so waiting for memory would otherwise take half the time."""
    if at < len(rows) and rows[at] < len(offsets) - 1:
        for entry in range(offsets[rows[at]], offsets[rows[at] + 1], ENTRIES_PER_CACHE_LINE):
            prefetch(items, entry)
            prefetch(weights, entry)


@kernel
def _sum_rows(
    offsets: Array, items: Array, weights: Floats, rows: Codes, strengths: Floats, allowed: Mask, slot_of: Codes
) -> SparseRow:
    entries = 0
    for at, row in enumerate(rows):
        if strengths[at] != 0 and row < len(offsets) - 1:
            entries += offsets[row + 1] - offsets[row]
    found = np.empty(min(entries, len(allowed)) + 1, np.int32)
    sums = np.empty(len(found), np.float32)
    # Sums accumulate in the slots themselves, with no branch in the loop: a slot's bits are zero until it is touched.
    totals, count = slot_of.view(np.float32), np.uint64(0)
    for at, row in enumerate(rows):
        if strengths[at] != 0 and row < len(offsets) - 1:
            _fetch_row(offsets, items, weights, rows, at + ROWS_AHEAD)
            strength = strengths[at]
            for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                item = items[entry]
                found[count] = item
                count += np.uint64(slot_of[item] == 0)
                total = totals[item] + strength * weights[entry]
                totals[item] = total if total != 0 else np.float32(-0.0)
    kept = np.uint64(0)
    for at in range(count):
        item = np.uint32(found[at])
        found[kept], sums[kept] = item, totals[item]
        kept += np.uint64(allowed[item] & (totals[item] > 0))
        slot_of[item] = 0
    return found[:kept], sums[:kept]


@kernel
def _gather_rows(
    offsets: Array,
    items: Array,
    weights: Floats,
    rows: Codes,
    strengths: Floats,
    asked: Codes,
    out: Floats,
    slot_of: Codes,
) -> None:
    size = len(asked)
    for slot in range(size):
        slot_of[asked[slot]] = slot + 1
    line = np.zeros(size + 1, np.float32)  # items that nobody asked about land in place 0
    found = line[1:]
    for at, row in enumerate(rows):
        needed = False
        for signal in range(len(strengths)):
            needed |= strengths[signal, at] != 0
        if not needed or row >= len(offsets) - 1:
            continue
        _fetch_row(offsets, items, weights, rows, at + ROWS_AHEAD)
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            line[np.uint32(slot_of[items[entry]])] = weights[entry]
        for signal in range(len(strengths)):
            strength, sums = strengths[signal, at], out[signal]
            if strength != 0:
                for slot in range(size):
                    sums[slot] += strength * found[slot]
        for slot in range(size):
            found[slot] = 0
    for slot in range(size):
        slot_of[asked[slot]] = 0
