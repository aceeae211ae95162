"""Measures of ranked lists and of scored rows."""

from typing import Literal, NamedTuple

import numpy as np

from shortlist.arrays import Array, Mask

Finding = Literal["better", "worse", "unclear"]
RELATIONS: dict[Finding, str] = {
    "better": "better than",
    "worse": "worse than",
    "unclear": "not clearly different from",
}
K = 10
DISCOUNTS = 1 / np.log2(np.arange(K) + 2)
_IDEAL = np.concatenate([[1], np.cumsum(DISCOUNTS)])


def ideal_gain(label_counts: int | Array) -> Array:
    gain: Array = _IDEAL[np.minimum(label_counts, K)]
    return gain


def ndcg(hits: Mask, label_counts: Array) -> Array:
    """NDCG@10 of each request. `hits` has a row a request, in list order; `label_counts`, each one's positives."""
    top = hits[:, :K]
    gains: Array = top @ DISCOUNTS[: top.shape[1]] / ideal_gain(label_counts)
    return gains


def recall(hits: Mask, label_counts: Array) -> Array:
    shares: Array = hits.sum(axis=1) / label_counts
    return shares


def auc(labels: Mask, scores: Array) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with only one class."""
    return grouped_auc(labels, scores, np.zeros(len(labels), np.int64))


def grouped_auc(labels: Mask, scores: Array, users: Array) -> float:
    """GAUC: each user's AUC, weighted by their rows. Users with one class are left out."""
    aucs, rows = auc_of_groups(labels, scores, users), np.unique(users, return_counts=True)[1]
    both = ~np.isnan(aucs)
    return float(np.average(aucs[both], weights=rows[both])) if both.any() else float("nan")


def auc_of_groups(labels: Mask, scores: Array, groups: Array) -> Array:
    """Each group's, in the order of their numbers. It is NaN for one with a single class."""
    group = np.unique(groups, return_inverse=True)[1]
    rows, positives = np.bincount(group), np.bincount(group, labels)
    wins = np.bincount(group, ranks_in_groups(scores, groups) * labels) - positives * (positives + 1) / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(positives % rows > 0, wins / (positives * (rows - positives)), np.nan)


def ranks_in_groups(scores: Array, groups: Array) -> Array:
    """From 1 for the lowest score of a group. Equal scores share the mean of their ranks."""
    order, ranks = np.lexsort((scores, groups)), np.empty(len(scores))
    scores, groups = scores[order], groups[order]
    new_group = np.concatenate([[True], groups[1:] != groups[:-1]])[: len(groups)]
    new_score = new_group | np.concatenate([[True], scores[1:] != scores[:-1]])[: len(groups)]
    group, tie = np.cumsum(new_group) - 1, np.cumsum(new_score) - 1
    ranks[order] = (np.flatnonzero(new_score) + (np.bincount(tie) + 1) / 2)[tie] - np.flatnonzero(new_group)[group]
    return ranks


def log_loss(labels: Mask, chances: Array) -> float:
    return float(-np.log(np.where(labels, chances, 1 - chances).clip(1e-6)).mean())


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def finding(self) -> Finding:
        """Of a difference, B less A. B is better or worse only where the interval leaves out zero."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"


def standard_error(values: Array, users: Array) -> float:
    """Of the mean. One user's requests are alike, so they count together."""
    sums = np.bincount(np.unique(users, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt((sums**2).sum()) / len(values))


def bootstrap(values: Array, users: Array | None = None, draws: int = 1000) -> Interval:
    """The mean with its 95% interval, resampling whole users. Pass differences for a paired comparison."""
    group = np.arange(len(values)) if users is None else np.unique(users, return_inverse=True)[1]
    sums, sizes = np.bincount(group, values), np.bincount(group)
    rng = np.random.default_rng(0)
    at_once = max(min(100_000 // len(sums), draws), 1)
    picks = (rng.integers(len(sums), size=(at_once, len(sums))) for _ in range(-(-draws // at_once)))
    means = np.concatenate([sums[pick].sum(axis=1) / sizes[pick].sum(axis=1) for pick in picks])
    low, high = np.quantile(means[:draws], [0.025, 0.975])
    return Interval(float(values.mean()), float(low), float(high))
