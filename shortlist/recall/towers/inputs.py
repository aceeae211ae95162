"""What the user tower is told about events besides their items. Training and serving both ask here."""

import numpy as np

from shortlist.arrays import SECOND, Array, Codes, Floats, Times
from shortlist.kernels import kernel
from shortlist.query import RECENT_EVENTS

WINDOW = RECENT_EVENTS - 2  # the oldest event read needs one before it, to know its gap
GAPS, RATINGS, WEIGHTS = 14, 12, 6  # buckets
TRAITS = GAPS + RATINGS + WEIGHTS
MASKED = -1e4  # a logit that no softmax notices
RELATIONS = 7
SAME_STEP, STEP_BEFORE, LOG_LAG, LAG, SAME_TIME, LOG_SECONDS, EARLIER_VISIT = range(RELATIONS)


@kernel
def event_traits(times: Times, weights: Floats, ratings: Floats) -> Floats:
    """For each of a user's events, oldest first: flags for the time since the one before, its rating and its weight."""
    traits = np.zeros((len(times), TRAITS), np.float32)
    for at in range(len(times)):
        if at:
            traits[at, gap_bucket(times[at] - times[at - 1])] = 1
        if not np.isnan(ratings[at]):
            traits[at, GAPS + _bucket(ratings[at], RATINGS)] = 1
        traits[at, GAPS + RATINGS + _bucket(np.log2(weights[at] * 2.0), WEIGHTS)] = 1
    return traits


@kernel
def gap_bucket(microseconds: int) -> int:
    """Each is four times as long as the one before: no time at all, up to 3 seconds, and so on to years."""
    return _bucket(np.log2(1 + max(microseconds, 0) / SECOND) / 2, GAPS)


@kernel
def _bucket(value: float, count: int) -> int:
    return int(np.ceil(min(max(value, 0), count - 1)))


@kernel
def relate(steps: Codes, times: Times, out: Array) -> None:
    """How each of some events, oldest first, stands to the last of them: a row a relation, a column an event."""
    for at in range(len(steps)):
        lag = np.float32(steps[-1] - steps[at])
        seconds = np.float32(max(times[-1] - times[at], 0) / SECOND)
        out[SAME_STEP, at] = lag == 0
        out[STEP_BEFORE, at] = lag == 1
        out[LOG_LAG, at] = np.log(lag + np.float32(1))
        out[LAG, at] = lag / 16
        out[SAME_TIME, at] = seconds == 0
        out[LOG_SECONDS, at] = np.log(seconds + np.float32(1)) / 4
        out[EARLIER_VISIT, at] = seconds / (seconds + 600)
