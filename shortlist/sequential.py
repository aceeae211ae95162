"""Intervals for an experiment that is read again and again.

An ordinary 95% interval is right for one look. Read daily for a month, it misleads about a quarter of the time. These
hold at all looks at once: they invert the mixture sequential probability ratio test (Robbins 1970; Johari, Koomen,
Pekelis and Walsh 2017), with variances by the delta method over users (Deng, Knoblich and Lu 2018).
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import chisquare

from shortlist.arrays import Array
from shortlist.metrics import Interval

ALPHA = 0.05
LIFT_SCALES = np.array([0.02, 0.1, 0.5])  # the mixture has a normal for each, so no size of lift needs naming ahead
LEAST_USERS, LEAST_ACTIVE = 30, 10  # in the smallest arm. With fewer, a mean is far from normal
MISMATCH_CHANCE = 0.001
SLOWEST_GAIN = 0.1  # a variance is taken to fall at least with this power of the time


class Totals(NamedTuple):
    """One arm's, with an entry for each user. The measure is the one sum over the other."""

    outcomes: Array
    units: Array  # ones for a measure per user; each user's lists for one per list

    @property
    def mean(self) -> float:
        return float(self.outcomes.sum() / max(self.units.sum(), 1))

    @property
    def spread(self) -> float:
        """The variance of `mean`, times the number of users."""
        return float(np.var(self.outcomes - self.mean * self.units, ddof=1) / self.units.mean() ** 2)


class Comparison:
    """Of some arms on one measure."""

    def __init__(self, arms: Sequence[Totals]) -> None:
        pooled, sizes = Totals(*map(np.concatenate, zip(*arms, strict=True))), [len(arm.units) for arm in arms]
        self.means, self._scale = [arm.mean for arm in arms], pooled.mean
        self._alpha = ALPHA / (len(arms) * (len(arms) - 1) / 2)  # shared among the pairs
        self.has_enough = min(sizes) >= LEAST_USERS and min(sizes) * np.mean(pooled.outcomes > 0) >= LEAST_ACTIVE
        self._variances: list[float] = []
        if self.has_enough:
            # A small arm that has met none of the few heavy users has a low mean and seems to have a low spread too.
            least = max(pooled.spread, self._scale**2 / sum(sizes))
            self._variances = [max(arm.spread, least) / size for arm, size in zip(arms, sizes, strict=True)]

    def of_arm(self, place: int) -> Interval | None:
        return self._interval(self.means[place], self._variances[place], ALPHA) if self.has_enough else None

    def difference(self, place: int, other: int = 0) -> Interval | None:
        """The one arm's mean less the other's."""
        if not self.has_enough:
            return None
        variance = self._variances[place] + self._variances[other]
        return self._interval(self.means[place] - self.means[other], variance, self._alpha)

    @property
    def winner(self) -> int | None:
        """The arm that is clearly above each of the others."""
        best = int(np.argmax(self.means))
        margins = [self.difference(best, other) for other in range(len(self.means)) if other != best]
        return best if all(margin and margin.low > 0 for margin in margins) else None

    def time_needed(self, at_half_time: "Comparison", lift: float, power: float) -> float:
        """To find a lift over the control with that chance, as a multiple of the time so far.

        Users come back, so twice the time does not halve the variance. The first half of the time shows what it does.
        """
        pace = 1.0
        if at_half_time.has_enough:
            pace = float(np.clip(np.log2(at_half_time._relative_variance / self._relative_variance), SLOWEST_GAIN, 1))
        error = _error_that_shows(lift / (1 + lift / 2), self._alpha, power)  # as a share of the pooled mean
        return float((self._relative_variance / error**2) ** (1 / pace))

    @property
    def _relative_variance(self) -> float:
        return (self._variances[0] + max(self._variances[1:])) / self._scale**2

    def _interval(self, mean: float, variance: float, alpha: float) -> Interval:
        margin = critical_value(variance**0.5 / self._scale, alpha) * variance**0.5
        return Interval(mean, mean - margin, mean + margin)


def critical_value(error: float, alpha: float) -> float:
    """What takes the place of 1.96, for a standard `error` that is given as a share of the mean."""
    kept = error**2 / (error**2 + LIFT_SCALES**2)

    def excess(z: float) -> float:
        """Of the mixture's likelihood ratio over 1 / alpha, in logs."""
        return float(np.logaddexp.reduce((np.log(kept) + z**2 * (1 - kept)) / 2) + np.log(alpha / len(kept)))

    return float(brentq(excess, 0, 1e4))


@cache
def _error_that_shows(gap: float, alpha: float, power: float) -> float:
    return float(brentq(lambda error: error * (critical_value(error, alpha) + ndtri(power)) - gap, gap / 999, gap))


def chance_of_sizes(sizes: Sequence[int], shares: Sequence[float]) -> float:
    """That arms with these shares get sizes at least so far from them: the p-value of a sample ratio mismatch."""
    return float(chisquare(sizes, np.multiply(shares, sum(sizes) / sum(shares))).pvalue) if sum(sizes) else 1
