"""Which items become a request's training rows."""

from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats, Mask
from shortlist.metrics import K, ideal_gain


class Sample(NamedTuple):
    picks: Array  # places among the candidates
    labels: Mask
    weights: Floats


def sample_candidates(candidates: Codes, labels: Codes, negatives: int, rng: np.random.Generator) -> Sample:
    """The places of the positives that recall found, and of some other candidates. Nothing if it found none.

    The top of the list is where mistakes cost most, so it is drawn more often, and each negative is weighted by
    the number of candidates that it stands for.

    Args:
        candidates: The recalled items, best first.
        labels: The distinct items that the user went on to take.
        negatives: About how many to draw for one positive; more positives get the root of their number times that.
        rng: The source of chance.
    """
    is_label = (candidates[:, None] == labels).any(axis=1)
    hits, others = np.flatnonzero(is_label), np.flatnonzero(~is_label)
    if not len(hits) or not len(others):
        return Sample(hits[:0], is_label[:0], np.empty(0, np.float32))
    hits = hits if len(hits) <= negatives else rng.choice(hits, negatives, replace=False)
    budget = negatives * np.sqrt(len(hits))
    appeal = 1 / np.sqrt(others + 10)
    chance = np.minimum(appeal * budget / appeal.sum(), 1)
    drawn = rng.random(len(others)) < chance
    # As in NDCG, a request with many positives does not count many times, least of all for more than a list can hold.
    found = len(candidates) - len(others)
    positive = np.full(len(hits), np.sqrt(found * min(found, K)) / len(hits) / ideal_gain(len(labels)))
    weights = np.concatenate([positive, 1 / chance[drawn]])
    picks = np.concatenate([hits, others[drawn]])
    return Sample(picks, is_label[picks], weights.astype(np.float32))


class PopularitySampler:
    """The textbook's negatives: drawn by popularity ** 0.75, with replacement, and never from the user's history.

    The power is that of Mikolov and others, "Distributed Representations of Words and Phrases", 2013.
    """

    def __init__(self, events_per_item: Array, available: Mask, power: float = 0.75) -> None:
        # Whole numbers make the arithmetic exact. An item without events keeps a sliver, for a user who has all else.
        self._sizes = (np.round(events_per_item.astype(np.float64) ** power * 2**24).astype(np.int64) + 1) * available
        self._ends = np.cumsum(self._sizes)

    def __call__(self, history: Codes, count: int, rng: np.random.Generator) -> Codes:
        """Lays the items end to end, closes the gaps that the history leaves, and draws points on what remains."""
        seen = np.unique(history)
        removed = np.concatenate([[0], np.cumsum(self._sizes[seen])])
        remaining = int(self._ends[-1] - removed[-1])
        if not remaining:
            return np.empty(0, np.int32)
        points = rng.integers(remaining, size=count)
        gaps_before = np.searchsorted(self._ends[seen] - removed[1:], points, side="right")
        return np.array(np.searchsorted(self._ends, points + removed[gaps_before], side="right"), np.int32)
