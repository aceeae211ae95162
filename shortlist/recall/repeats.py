"""The user's own items, where people come back to things.

A variant of the faded frequencies in Hu and others, "Modeling Personalized Item Frequency Information", 2020, without
their neighbours.
"""

import numpy as np

from shortlist.arrays import DAY, Codes, Floats, NamedRows, Times
from shortlist.catalogue import EVENT_COUNT
from shortlist.config.model import Options
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.recall.route import Arrays, Route, Sequences, best, slots

MAX_EVENTS = 3000

SIGNALS = NamedRows()
COUNT = SIGNALS.add("count", "How often the user has chosen the candidate.")
BY_STEP = SIGNALS.add("faded_by_step", "How often the user chose the candidate, each older order counting 20% less.")
BY_MONTH = SIGNALS.add("faded_by_month", "How often the user chose the candidate in the last month or so.")
BY_HALF_YEAR = SIGNALS.add("faded_by_half_year", "How often the user chose the candidate in the last half year or so.")
DAYS_AGO = SIGNALS.add("days_ago", "Days since the user last had the candidate, or 0 if never.")
STEPS_AGO = SIGNALS.add("steps_ago", "How many orders ago the user last chose the candidate, or 0 if never.")
SHARE = SIGNALS.add("share_of_steps", "The share of the user's orders that held the candidate.")
SHARE_SINCE_FIRST = SIGNALS.add(
    "share_since_first", "The share of the user's orders that held the candidate, since the first that did."
)
OVERDUE = SIGNALS.add("overdue", "How overdue the candidate is, going by the user's usual time between two of it.")
ITEM_RATE = SIGNALS.add("item_repeat_rate", "How often people come back to the candidate.")
USER_RATE = SIGNALS.add("user_repeat_rate", "How often the user comes back to items.")
STEP_SIZE = SIGNALS.add("events_per_step", "How many items the user usually chooses at one time.")


class Repeats(Route):
    name = "repeats"
    description = "Items that the user has had before"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.repeats

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        """The share of each item's events that are a user's second or later, shrunk towards the log's."""
        owners = np.unique(log.users.astype(np.int64) * log.item_count + log.items) % log.item_count
        again = log.item_events - np.bincount(owners, minlength=log.item_count)
        return {"rates": ((again + 10 * again.sum() / len(log.items)) / (log.item_events + 10)).astype(np.float32)}

    def nominate(self, query: Query, count: int) -> Codes:
        items = np.unique(_latest_positives(query))
        items = items[query.allowed[items]]
        signals = np.zeros((len(self.signals), len(items)), np.float32)
        self.describe(query, items, signals)
        return best(items, (signals[BY_HALF_YEAR] + signals[BY_STEP]) * (0.2 + signals[ITEM_RATE]), count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        seen, times, weights, _ = query.user.history
        scratch = slots(len(query.allowed))
        _habits(seen, times, weights, query.now, self.arrays["rates"], items, out, scratch)
        out[USER_RATE], out[STEP_SIZE] = _loyalty(seen, times, weights, scratch)


def most_bought(query: Query, count: int) -> Codes:
    """The user's allowed items by their number of positives; among equals, the one that everyone takes most."""
    items, counts = np.unique(_latest_positives(query), return_counts=True)
    items = items[np.lexsort((-query.catalogue.stats[items, EVENT_COUNT], -counts))]
    allowed: Codes = items[query.allowed[items]][:count]
    return allowed


def _latest_positives(query: Query) -> Codes:
    history = query.user.history
    items: Codes = history.items[-MAX_EVENTS:][history.weights[-MAX_EVENTS:] > 0]
    return items


@kernel
def _habits(
    seen: Codes, times: Times, weights: Floats, now: int, rates: Floats, items: Codes, out: Floats, slot_of: Codes
) -> None:
    """Steps here are distinct times, whatever the tie rule: the lines of one order are no repeats of each other."""
    for slot, item in enumerate(items):
        slot_of[item] = slot + 1
        out[ITEM_RATE, slot] = rates[item] if item < len(rates) else 0
    first_step, first_days = np.full(len(items), -1), np.zeros(len(items))
    step, step_time, days = -1, 0, 0.0
    by_step = by_month = by_half_year = 0.0
    for event in range(len(seen) - 1, max(len(seen) - 1 - MAX_EVENTS, -1), -1):
        if weights[event] <= 0:
            continue
        if step < 0 or times[event] != step_time:
            step, step_time, days = step + 1, times[event], max(now - times[event], 0) / DAY
            by_step, by_month, by_half_year = 0.8**step, 0.5 ** (days / 30), 0.5 ** (days / 180)
        slot = slot_of[seen[event]] - 1
        if slot < 0:
            continue
        if first_step[slot] < 0:
            out[DAYS_AGO, slot], out[STEPS_AGO, slot] = days, step + 1
        out[COUNT, slot] += 1
        out[BY_STEP, slot] += weights[event] * by_step
        out[BY_MONTH, slot] += weights[event] * by_month
        out[BY_HALF_YEAR, slot] += weights[event] * by_half_year
        first_step[slot], first_days[slot] = step, days
    for slot, item in enumerate(items):
        slot_of[item] = 0
        count, ago = out[COUNT, slot], out[DAYS_AGO, slot]
        if count:
            out[SHARE, slot] = count / (step + 2)
            out[SHARE_SINCE_FIRST, slot] = count / (first_step[slot] + 2)
        if count > 1:
            out[OVERDUE, slot] = (ago + 1) / ((first_days[slot] - ago) / (count - 1) + 1)


@kernel
def _loyalty(seen: Codes, times: Times, weights: Floats, had_before: Codes) -> tuple[float, float]:
    """The share of repeats among the user's positives after their first step, and the mean size of a step."""
    start = max(len(seen) - MAX_EVENTS, 0)
    steps = events = later = again = step_time = 0
    for event in range(start, len(seen)):
        if weights[event] > 0:
            steps += not steps or times[event] != step_time
            events, step_time = events + 1, times[event]
            if steps > 1:
                later, again = later + 1, again + had_before[seen[event]]
            had_before[seen[event]] = 1
    had_before[seen[start:]] = 0
    return again / later if later else np.nan, events / max(steps, 1)
