"""Each candidate by itself: how hot, how old and how well rated it is.

Counts grow with the log, so most are given relative to the request's hottest candidate.
"""

import numpy as np

from shortlist.arrays import DAY, HOUR, Array, Codes, Floats, NamedRows, Times
from shortlist.catalogue import (
    ALL_TIME,
    DAY_SPREAD,
    EVENT_COUNT,
    HALF_LIVES,
    MEAN_DAY,
    MEAN_RATING,
    NEVER,
    RATING_COUNT,
    RATING_SUM,
)
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates

# The columns of `Catalogue.heat`, and what each counts.
COUNTS = {  # each fades with a half-life of that span
    "hour": "in the last hour or so",
    "six_hours": "in the last six hours or so",
    "day": "in the last day or so",
    "week": "in the last week or so",
    "month": "in the last month or so",
    "year": "in the last year or so",
    "all_time": "over the whole training log",
}
COLUMNS = list(COUNTS)
SIX_HOURS, WEEK, MONTH = map(COLUMNS.index, ("six_hours", "week", "month"))
SLOWER = np.minimum(np.arange(ALL_TIME) + 2, ALL_TIME)  # for each column, the one that its momentum is measured against
FLOOR = -20.0  # log2 of a count that is as good as none
AMPLE_EVENTS = 20  # beyond that, the routes know the item well enough
PRIOR_RATINGS = 3

FEATURES = NamedRows("trend.")
HEAT = tuple(
    FEATURES.add(f"heat_{column}", f"How popular the candidate was {counted}, beside the most popular candidate.")
    for column, counted in COUNTS.items()
)
MOMENTUM = tuple(
    FEATURES.add(
        f"momentum_{column}",
        f"How much more popular the candidate was {COUNTS[column]} than {COUNTS[COLUMNS[slower]]}.",
    )
    for column, slower in zip(COLUMNS[:ALL_TIME], SLOWER, strict=True)
)
LOG_COUNT_SIX_HOURS = FEATURES.add("log_count_six_hours", f"How often the candidate was chosen {COUNTS['six_hours']}.")
LOG_COUNT_WEEK = FEATURES.add("log_count_week", f"How often the candidate was chosen {COUNTS['week']}.")
FITTED_EVENTS = FEATURES.add(
    "fitted_events", f"How often the candidate was chosen in the training log, up to {AMPLE_EVENTS}."
)
FITTED_RATING = FEATURES.add("mean_rating", "The candidate's mean rating in the training log.")
RATING_LATELY = FEATURES.add(
    "rating_lately", "How far the candidate's recent ratings lie above its mean, shrunk to 0 where they are few."
)
AGE_HOURS = FEATURES.add("age_hours", "Hours from the candidate's first event to the request.")
QUIET_HOURS = FEATURES.add("quiet_hours", "Hours from the candidate's last event to the newest event of any item.")
ARRIVAL_AFTER_LAST_VISIT = FEATURES.add(
    "arrival_after_last_visit", "Hours from the user's last event to the candidate's first."
)
PAST_ITS_PRIME = FEATURES.add(
    "past_its_prime", "How long ago the candidate was most in demand, beside how long that demand lasted."
)
WEEK_AGAINST_MONTH = FEATURES.add(
    "week_against_month", f"How much more popular the candidate was {COUNTS['week']} than {COUNTS['month']}."
)


class TrendFeatures(DeclaredGroup):
    name = "trend"
    features = FEATURES

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue = query.catalogue
        _heat(catalogue.heat, catalogue.newest, candidates.items, candidates.recalled, out)
        times = catalogue.first_seen, catalogue.last_seen, catalogue.newest, query.now, query.user.last_time
        _standing(catalogue.stats, catalogue.recent_ratings, *times, candidates.items, out)


@kernel
def _heat(heat: Array, newest: int, items: Codes, recalled: int, out: Floats) -> None:
    for column in range(len(HEAT)):
        clock = newest / HALF_LIVES[column] if column < ALL_TIME else 0.0
        log_counts = out[HEAT[column]]
        for at, item in enumerate(items):
            log_counts[at] = max(heat[item, column] - clock, FLOOR)
    for at in range(len(items)):  # before the counts become relative
        out[LOG_COUNT_SIX_HOURS, at] = out[HEAT[SIX_HOURS], at]
        out[LOG_COUNT_WEEK, at] = out[HEAT[WEEK], at]
    for row in HEAT:
        log_counts, hottest = out[row], np.float32(FLOOR)
        for at in range(recalled):
            hottest = max(hottest, log_counts[at])
        for at in range(len(items)):
            log_counts[at] = max(log_counts[at] - hottest, np.float32(FLOOR))
    for column in range(len(MOMENTUM)):
        _subtract(out[HEAT[column]], out[HEAT[SLOWER[column]]], out[MOMENTUM[column]])
    _subtract(out[HEAT[WEEK]], out[HEAT[MONTH]], out[WEEK_AGAINST_MONTH])


@kernel
def _subtract(left: Floats, right: Floats, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = left[at] - right[at]


@kernel
def _standing(
    stats: Floats,
    recent_ratings: Floats,
    first_seen: Times,
    last_seen: Times,
    newest: int,
    now: int,
    last_visit: int,
    items: Codes,
    out: Floats,
) -> None:
    today = np.float64(now) / DAY
    for at, item in enumerate(items):
        rating, seen = stats[item, MEAN_RATING], first_seen[item] != NEVER
        rating_sum, rating_count = recent_ratings[item, RATING_SUM], recent_ratings[item, RATING_COUNT]
        out[FITTED_EVENTS, at] = min(stats[item, EVENT_COUNT], AMPLE_EVENTS)
        out[FITTED_RATING, at] = rating
        out[RATING_LATELY, at] = (rating_sum - rating * rating_count) / (rating_count + PRIOR_RATINGS)
        out[AGE_HOURS, at] = (now - first_seen[item]) / HOUR if seen else np.nan
        out[QUIET_HOURS, at] = (newest - last_seen[item]) / HOUR if seen else np.nan
        out[ARRIVAL_AFTER_LAST_VISIT, at] = (
            (first_seen[item] - last_visit) / HOUR if seen and last_visit != NEVER else np.nan
        )
        out[PAST_ITS_PRIME, at] = (today - stats[item, MEAN_DAY]) / (stats[item, DAY_SPREAD] + 1)
