"""Each candidate on its own: how hot, how old and how well rated it is."""

import numpy as np

from shortlist.arrays import DAY, HOUR, Array, Codes, Floats, Times
from shortlist.catalogue import ALL_TIME, DAY_SPREAD, EVENT_COUNT, HALF_LIVES, MEAN_DAY, MEAN_RATING, NEVER
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.fusion import Candidates

SPANS = ("hour", "six_hours", "day", "week", "month", "year", "all_time")
WEEK, MONTH = SPANS.index("week"), SPANS.index("month")
FLOOR = -20.0  # log2 of a count that is as good as none


class TrendFeatures(FeatureGroup):
    """Counts grow with the log, so each is given relative to the request's hottest candidate."""

    name = "trend"

    def names(self) -> list[str]:
        return [
            f"trend.{name}"
            for name in (
                *(f"heat_{span}" for span in SPANS),
                *(f"momentum_{span}" for span in SPANS[:ALL_TIME]),
                *("log_count_six_hours", "log_count_week", "fitted_events", "mean_rating", "rating_lately"),
                *("age_hours", "quiet_hours", "arrival_after_last_visit", "past_its_prime"),
                "week_against_month",
            )
        ]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        catalogue = query.catalogue
        _heat(catalogue.heat, catalogue.newest, candidates.items, candidates.recalled, out)
        times = catalogue.first_seen, catalogue.last_seen, catalogue.newest, query.now, query.user.last_time
        _standing(catalogue.stats, catalogue.recent_ratings, *times, candidates.items, out[2 * ALL_TIME + 3 :])
        np.subtract(out[WEEK], out[MONTH], out=out[-1])


@kernel
def _heat(heat: Array, newest: int, items: Codes, recalled: int, out: Floats) -> None:
    for span in range(ALL_TIME + 1):
        row, hottest = out[span], np.float32(FLOOR)
        clock = newest / HALF_LIVES[span] if span < ALL_TIME else 0.0
        for at, item in enumerate(items):
            row[at] = max(heat[item, span] - clock, FLOOR)
        for at in range(recalled):
            hottest = max(hottest, row[at])
        for at in range(len(items)):
            if span == 1 or span == 3:
                out[2 * ALL_TIME + 1 + span // 2, at] = row[at]
            row[at] = max(row[at] - hottest, np.float32(FLOOR))
    for span in range(ALL_TIME):
        for at in range(len(items)):
            out[ALL_TIME + 1 + span, at] = out[span, at] - out[min(span + 2, ALL_TIME), at]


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
    for at, item in enumerate(items):
        rating, seen = stats[item, MEAN_RATING], first_seen[item] != NEVER
        out[0, at] = min(stats[item, EVENT_COUNT], 20)  # beyond that, the routes know the item well enough
        out[1, at] = rating
        out[2, at] = (recent_ratings[item, 0] - rating * recent_ratings[item, 1]) / (recent_ratings[item, 1] + 3)
        out[3, at] = (now - first_seen[item]) / HOUR if seen else np.nan
        out[4, at] = (newest - last_seen[item]) / HOUR if seen else np.nan
        out[5, at] = (first_seen[item] - last_visit) / HOUR if seen and last_visit != NEVER else np.nan
        out[6, at] = (now / DAY - stats[item, MEAN_DAY]) / (stats[item, DAY_SPREAD] + 1)
