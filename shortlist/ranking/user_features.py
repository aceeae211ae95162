"""The user on their own, and both profiles. These say which of the other features to trust."""

import numpy as np

from shortlist.arrays import DAY, HOUR, SECOND, Floats, Times
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.fusion import Candidates

SPANS = np.array([0, HOUR, DAY, 30 * DAY])
EVENTS_BACK = np.array([1, 2, 5])


class ActivityFeatures(FeatureGroup):
    name = "activity"

    def names(self) -> list[str]:
        return [
            f"activity.{name}"
            for name in (
                *("events", "mean_rating", "idle_seconds", "last_rating", "last_weight", "days_active"),
                *(f"events_in_last_{span}" for span in ("step", "hour", "day", "month")),
                *(f"seconds_for_last_{count}" for count in EVENTS_BACK),
            )
        ]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        user = query.user
        _, times, weights, ratings = user.history
        _activity(user.event_count, user.mean_rating, user.last_time, query.now, times, weights, ratings, out)


@kernel
def _activity(
    events: int, mean_rating: float, last: int, now: int, times: Times, weights: Floats, ratings: Floats, out: Floats
) -> None:
    values = np.full(len(out), np.nan, np.float32)
    values[0], values[1] = events, mean_rating
    if len(times):
        values[2] = max(now - last, 0) / SECOND
        values[3], values[4], values[5] = ratings[-1], weights[-1], (last - times[0]) / DAY
        earliest = len(times)
        for at, span in enumerate(SPANS):
            while earliest and times[earliest - 1] >= last - span:
                earliest -= 1
            values[6 + at] = len(times) - earliest
        for at, back in enumerate(EVENTS_BACK):
            if back < len(times):
                values[6 + len(SPANS) + at] = (last - times[-1 - back]) / SECOND
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = values[row]


class ProfileFeatures(FeatureGroup):
    name = "profiles"

    def names(self) -> list[str]:
        items, users = self.schema.items, self.schema.users
        return [*(f"item.{name}" for name in items.value_names), *(f"user.{name}" for name in users.value_names)]

    def categorical(self) -> list[str]:
        items, users = self.schema.items, self.schema.users
        return [*(f"item.{name}" for name in items.categories), *(f"user.{name}" for name in users.categories)]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        item_values = query.catalogue.values
        out[: item_values.shape[1]] = item_values.take(candidates.items, axis=0).T
        out[item_values.shape[1] :] = query.user.values[:, None]
