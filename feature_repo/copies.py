"""Which sent events are copies of exported ones. Their times rarely agree exactly, so they pair off by nearness."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shortlist.arrays import DAY, HOUR, MINUTE, Array, Floats, Mask, Times
from shortlist.clock import CLOCK_SKEW
from shortlist.columns import EVENT_TYPE, ITEM, TIME, USER
from shortlist.config.inputs import EventsConfig
from shortlist.io.event_types import impressions, weights
from shortlist.io.events import EVENT_SCHEMA
from shortlist.kernels import kernel
from shortlist.query import History

UNPAIRED = -1
SPOKEN_FOR_EVENT = np.dtype([("item", "<i4"), ("time", "<i8"), ("weight", "<f4")])
MOST_COMPARED = 64  # held events for one sent event, which bounds the cost of a robot


class Sent(NamedTuple):
    keys: Array  # one number for each user and item
    earliest: Times  # the times that a copy may have
    latest: Times
    kinds: Floats

    def take(self, rows: Array) -> "Sent":
        return Sent(self.keys[rows], self.earliest[rows], self.latest[rows], self.kinds[rows])


class Held(NamedTuple):
    keys: Array
    times: Times
    kinds: Floats


def resolution_of(times: Times) -> int:
    """The unit to which an export has cut its times."""
    divisor = np.gcd.reduce(times)
    return next((unit for unit in (DAY, HOUR, MINUTE) if divisor % unit == 0), 1)


def windows(times: Times, resolution: int) -> tuple[Times, Times]:
    """The earliest and latest time that an export of this resolution may give each of these events."""
    earliest, latest = (times - CLOCK_SKEW) // resolution * resolution, times + CLOCK_SKEW
    is_date = times % DAY == 0
    is_cut = is_date | (times % resolution == 0) & (resolution > CLOCK_SKEW)  # as the export's are, so it has no skew
    return np.where(is_cut, times, earliest), np.where(is_date, times + DAY - 1, latest)


def kinds_of(events: pa.Table, config: EventsConfig) -> Floats:
    """An event's weight stands for its type, which two systems may name differently. NaN, for none, fits any."""
    return np.where(np.array(events[EVENT_TYPE].is_null(), bool), np.float32(np.nan), weights(events, config))


def pair_off(sent: Sent, held: Held) -> Array:
    """For each sent event, the place of the held one that it is a copy of, or `UNPAIRED`. Each is taken only once.

    Events choose in their order, so later ones never change what earlier ones got.
    """
    order = np.lexsort((held.times, held.keys))
    places = _pair_off(*sent, held.keys[order], held.times[order], held.kinds[order])
    paired: Array = np.append(order, UNPAIRED)[places]
    return paired


def pair_with_history(sent: Sent, events: History, history: History, spoken_for: bytes) -> tuple[Mask, bytes]:
    """Which of one user's late events are copies, and what is spoken for afterwards.

    Args:
        sent: The events' windows, keyed by item.
        events: The same events, as they would stand in the history.
        history: The user's events from before the release's end.
        spoken_for: Those of `history` that are not the release's, or that have had their copy.
    """
    taken = np.frombuffer(spoken_for, SPOKEN_FOR_EVENT)
    items, times, kinds = (taken[name].copy() for name in ("item", "time", "weight"))
    equal = pair_off(Sent(items, times, times, kinds), Held(*history[:3]))
    free = history.take(np.delete(np.arange(len(history.items)), equal[equal != UNPAIRED]))
    places = pair_off(sent, Held(*free[:3]))
    is_copy: Mask = places != UNPAIRED
    for some in (free.take(places[is_copy]), events.take(~is_copy)):
        spoken_for += np.rec.fromarrays(list(some[:3]), dtype=SPOKEN_FOR_EVENT).tobytes()
    return is_copy, spoken_for


def lacking_from(held: pa.Table, sent: pa.Table, config: EventsConfig, resolution: int) -> Mask:
    """Which events of `sent` have no copy in `held`."""
    both = pa.concat_tables(events.select(EVENT_SCHEMA.names) for events in (sent, held))
    users, items = (np.array(pc.index_in(both[key], pc.unique(both[key])), np.int64) for key in (USER, ITEM))
    keys = (users * len(both) + items) * 2 + impressions(both, config)
    times, kinds, count = both[TIME].cast(pa.int64()).to_numpy(), kinds_of(both, config), len(sent)
    places = pair_off(
        Sent(keys[:count], *windows(times[:count], resolution), kinds[:count]),
        Held(keys[count:], times[count:], kinds[count:]),
    )
    lacking: Mask = places == UNPAIRED
    return lacking


@kernel
def _pair_off(
    keys: Array, earliest: Times, latest: Times, kinds: Floats, held_keys: Array, held_times: Times, held_kinds: Floats
) -> Array:
    """Each takes the earliest free event of its kind in its window, or else the earliest where one has no kind."""
    places, next_free = np.full(len(keys), UNPAIRED), np.arange(len(held_keys) + 1)
    for event, key in enumerate(keys):
        start, end = np.searchsorted(held_keys, key), np.searchsorted(held_keys, key, side="right")
        place = start + np.searchsorted(held_times[start:end], earliest[event])
        for _ in range(MOST_COMPARED):
            while next_free[place] != place:
                next_free[place] = next_free[next_free[place]]
                place = next_free[place]
            if place >= end or held_times[place] > latest[event]:
                break
            if held_kinds[place] == kinds[event]:
                places[event] = place
                break
            if places[event] == UNPAIRED and np.isnan(held_kinds[place] + kinds[event]):
                places[event] = place
            place += 1
        if places[event] != UNPAIRED:
            next_free[places[event]] += 1
    return places
