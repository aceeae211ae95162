"""Hand-made sequences and requests, for routes that read the order of events."""

from types import SimpleNamespace

import numpy as np

from shortlist.arrays import HOUR, offsets_of
from shortlist.query import History, Query, recent_positives
from shortlist.recall.route import Sequences

# Users walk round one of three rings of items, and an item's one term is its ring. The last item has no events.
RINGS, RING = 3, 70
UNTOUCHED = RINGS * RING
TERMS = np.append(np.arange(UNTOUCHED) // RING, 1).astype(np.int32)[:, None]


def walk(start, length):
    return start // RING * RING + (start + np.arange(length)) % RING


def make_log(histories, basket=1, terms=TERMS, repeats=False):
    random = np.random.default_rng(0)
    steps = np.concatenate([np.arange(len(items)) // basket for items in histories]).astype(np.int32)
    return Sequences(
        offsets=offsets_of(np.array([len(items) for items in histories])),
        items=np.concatenate(histories).astype(np.int32),
        steps=steps,
        times=steps.astype(np.int64) ** 2 * HOUR,
        weights=random.integers(1, 4, len(steps)).astype(np.float32),
        ratings=random.integers(1, 6, len(steps)).astype(np.float32),
        item_terms=terms,
        item_term_count=RINGS,
        user_terms=np.empty((len(histories), 0), np.int32),
        user_term_count=0,
        repeats=repeats,
        seed=0,
    )


def query_at(log, position, terms=TERMS):
    """The request that a user made just before the step of the event at `position`."""
    first = log.offsets[log.users[position]]
    past = slice(first, first + np.searchsorted(log.steps[first : position + 1], log.steps[position]))
    history = History(log.items[past], log.times[past], log.weights[past], log.ratings[past])
    allowed = np.ones(len(terms), bool)
    allowed[history.items] = False
    catalogue, now = SimpleNamespace(terms=terms, size=len(terms)), int(log.times[position])
    return Query(SimpleNamespace(history=history), recent_positives(history, True), catalogue, now, allowed)


def query_after(items, terms=TERMS):
    return query_at(make_log([np.append(items, 0)]), len(items), terms)


def describe(route, query, items):
    out = np.zeros((len(route.signals), len(items)), np.float32)
    route.describe(query, np.array(items, np.int32), out)
    return dict(zip(route.signals, out, strict=True))
