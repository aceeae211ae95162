"""The user alone: how much and how lately they have been active. This says which of the other features to trust."""

import numpy as np

from shortlist.arrays import DAY, HOUR, SECOND, Floats, NamedRows, Times
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates

SPANS = (0, HOUR, DAY, 30 * DAY)  # of `EVENTS_IN_SPAN`, shortest first
EVENTS_BACK = (1, 2, 5)

FEATURES = NamedRows("activity.")
EVENTS = FEATURES.add("events", "How many events the user has.")
MEAN_RATING_GIVEN = FEATURES.add("mean_rating", "The mean of the user's ratings.")
IDLE_SECONDS = FEATURES.add("idle_seconds", "Seconds from the user's last event to the request.")
LAST_RATING = FEATURES.add("last_rating", "The rating of the user's last event.")
LAST_WEIGHT = FEATURES.add("last_weight", "The weight of the user's last event, which is 0 if it is no positive.")
DAYS_ACTIVE = FEATURES.add("days_active", "Days from the first event in the user's history to the last.")
EVENTS_IN_SPAN = (
    FEATURES.add("events_in_last_step", "How many of the user's events have the same time as the last one."),
    FEATURES.add("events_in_last_hour", "How many of the user's events lie within an hour of the last one."),
    FEATURES.add("events_in_last_day", "How many of the user's events lie within a day of the last one."),
    FEATURES.add("events_in_last_month", "How many of the user's events lie within 30 days of the last one."),
)
SECONDS_FOR_LAST = tuple(
    FEATURES.add(f"seconds_for_last_{back}", f"Seconds to the user's last event from the one {back} before it.")
    for back in EVENTS_BACK
)


class ActivityFeatures(DeclaredGroup):
    name = "activity"
    features = FEATURES

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        user = query.user
        _, times, weights, ratings = user.history
        _activity(user.event_count, user.mean_rating, user.last_time, query.now, times, weights, ratings, out)


@kernel
def _activity(
    events: int, mean_rating: float, last: int, now: int, times: Times, weights: Floats, ratings: Floats, out: Floats
) -> None:
    values = np.full(len(out), np.nan, np.float32)
    values[EVENTS], values[MEAN_RATING_GIVEN] = events, mean_rating
    if len(times):
        values[IDLE_SECONDS] = max(now - last, 0) / SECOND
        values[LAST_RATING], values[LAST_WEIGHT] = ratings[-1], weights[-1]
        values[DAYS_ACTIVE] = (last - times[0]) / DAY
        earliest = len(times)
        for at, span in enumerate(SPANS):
            while earliest and times[earliest - 1] >= last - span:
                earliest -= 1
            values[EVENTS_IN_SPAN[at]] = len(times) - earliest
        for at, back in enumerate(EVENTS_BACK):
            if back < len(times):
                values[SECONDS_FOR_LAST[at]] = (last - times[-1 - back]) / SECOND
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = values[row]
