"""What everybody is touching now. It reads the live `item_trend`, so it has nothing to fit.

A variant of the recent popularity in Ji and others, "A Re-visit of the Popularity Baseline", 2020.
"""

from typing import ClassVar

import numpy as np

from shortlist.arrays import Codes, Floats
from shortlist.catalogue import ALL_TIME, HALF_LIFE_DAYS
from shortlist.config.model import Options
from shortlist.query import Query
from shortlist.recall.route import Arrays, Route, Sequences

SPANS = ("this hour", "in the last few hours", "today", "this week", "this month", "this year", "overall")  # of `heat`


class Popularity(Route):
    """Nominates every allowed item in the end, events or not, and so keeps lists full."""

    name = "popularity"
    description = "What is popular now"
    signals = ()  # the `trend` features cover every half-life
    defaults: ClassVar[Options] = {"half_life_days": 7}  # 0 counts the fitted events, without fading
    choices: ClassVar[dict[str, tuple[float, ...]]] = {"half_life_days": HALF_LIFE_DAYS}
    essential = True

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        days = options["half_life_days"]
        self._column = int(np.abs(np.log(np.array(HALF_LIFE_DAYS) / days)).argmin()) if days > 0 else ALL_TIME
        self.why = f"Popular {SPANS[self._column]}"

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return {}

    def nominate(self, query: Query, count: int) -> Codes:
        return query.catalogue.hottest(self._column, query.allowed, count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        return
