"""The clock by which features age: real time, with any silence far longer than the log's own cut down to an hour.

Without it, the first click on a release made from last year's export would fade every count to nothing, and turn every
user into one who has been away for a year.
"""

import time

import numpy as np
from pydantic import BaseModel, ConfigDict

from shortlist.arrays import DAY, HOUR, MINUTE, Times

CLOCK_SKEW = 5 * MINUTE  # how far the clocks of two machines may differ
MOST_STRAYS = 10  # so few events after a silence may just be misdated


def now() -> int:
    """The real time, in microseconds since 1970."""
    return time.time_ns() // 1000


class Clock(BaseModel):
    model_config = ConfigDict(frozen=True)

    newest: int  # in real time
    patience: int  # the longest silence that still counts in full
    silences: tuple[tuple[int, int], ...] = ()
    strays: tuple[int, ...] = ()  # the times of the events since a silence, while they are too few to prove it

    @classmethod
    def fit(cls, train_times: Times) -> "Clock":
        """Stands at the start of a log, with a patience of twice the longest silence of its train part."""
        longest = int(np.diff(np.unique(train_times)).max(initial=0))
        return cls(newest=int(train_times.min()), patience=min(max(2 * longest, DAY), 400 * DAY))

    def advance(self, times: Times) -> tuple["Clock", Times]:
        """The clock once these events have arrived, in this order, and what it read for each of them."""
        clock, readings, start = self, np.empty_like(times), 0
        while start < len(times):
            end = start + clock._ordinary(times[start:])
            if end > start:
                clock = clock.model_copy(update={"newest": max(clock.newest, int(times[start:end].max()))})
            else:
                clock, end = clock._across_silence(int(times[start])), start + 1
            readings[start:end], start = clock.reading(times[start:end]), end
        return clock, readings

    def reading(self, times: Times) -> Times:
        """Keeps the order of times, also of late events that fall inside a silence."""
        readings = times.copy()
        for start, end in self.silences:
            inside = (times - start).clip(0, end - start)
            readings -= inside - (inside / (end - start) * HOUR).astype(np.int64)
        return readings

    def real_times(self, readings: Times) -> Times:
        """The inverse of `reading`."""
        times = readings.copy()
        for start, end in self.silences:
            inside = (times - start).clip(0, HOUR)
            times += (inside / HOUR * (end - start)).astype(np.int64) - inside
        return times

    @property
    def settled(self) -> int:
        """The time of the newest event that is no stray."""
        return self.silences[self._proven][0] if self.strays else self.newest

    @property
    def _proven(self) -> int:
        """How many of the silences are beyond doubt."""
        return sum(not self.strays or end < self.strays[0] for _, end in self.silences)

    def _ordinary(self, times: Times) -> int:
        """How many events arrive before one that opens a silence, or bears on one that is in doubt."""
        if self.strays:
            special = times > self.settled
        else:
            special = np.diff(np.maximum.accumulate(np.concatenate([[self.newest], times]))) > self.patience
        return int(special.argmax()) if special.any() else len(times)

    def _across_silence(self, moment: int) -> "Clock":
        if self.strays:
            start, end = self.silences[self._proven]
            if moment - start <= min(self.patience, end - moment):  # the log goes on from before, so they were misdated
                return Clock(newest=moment, patience=self.patience, silences=self.silences[: self._proven])
        opened = [(self.newest, moment)] if moment - self.newest > self.patience else []
        return Clock(
            newest=max(self.newest, moment),
            patience=self.patience,
            silences=(*self.silences, *opened),
            strays=(*self.strays, moment) if len(self.strays) < MOST_STRAYS else (),
        )
