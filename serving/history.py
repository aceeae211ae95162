"""What can truly be told of a user's events, which are stored with clock times and weights, and without their types."""

import re
from datetime import UTC, datetime

import numpy as np

from shortlist.arrays import DAY, SECOND, Codes
from shortlist.catalogue import MEAN_RATING
from shortlist.clock import Clock
from shortlist.config.inputs import EventsConfig
from shortlist.io.event_types import is_impression
from shortlist.query import Query
from shortlist.serving.answers import PastEvent

PURCHASE = re.compile(r"buy|bought|purchas|order|transaction", re.IGNORECASE)


class ReadableHistory:
    def __init__(self, query: Query, config: EventsConfig, clock: Clock | None) -> None:
        self._query, self._config = query, config
        # A release without a model for carts puts the cart's items after the real events.
        self._events = events = query.user.history.take(np.arange(query.user.event_count))
        self._times = clock.real_times(events.times) if clock else events.times
        self._is_visitor = query.request.user_id is None  # whose events come without times or types

    def latest(self, count: int) -> list[PastEvent]:
        """Newest first."""
        return [self._event(at) for at in range(len(self._times))[::-1][:count]]

    def disliked(self) -> Codes:
        """The items whose last event is no positive, or whose last rating lies in the lower half of the scale."""
        newest_first = np.lexsort((self._events.weights, -self._events.times))  # of two at one time, a return leads
        items, _, weights, ratings = self._events.take(newest_first)
        last, is_rated = np.unique(items, return_index=True)[1], ~np.isnan(ratings)
        rated, last_rated = np.unique(items[is_rated], return_index=True)
        # No setting names the scale, so the highest rating in sight stands for its top.
        top = np.fmax.reduce(np.append(self._query.catalogue.stats[:, MEAN_RATING], ratings))
        found: Codes = np.union1d(items[last][weights[last] <= 0], rated[ratings[is_rated][last_rated] <= top / 2])
        return found

    def habit(self, item: int) -> str | None:
        """As in "Bought 4 times, last 9 days ago". None if the user has no positive on the item."""
        places = np.flatnonzero((self._events.items == item) & (self._events.weights > 0))
        if not len(places):
            return None
        if self._is_visitor:
            return "Chosen earlier in this visit"
        purchases = [at for at in places.tolist() if self._is_purchase(at)]
        times = np.unique(self._times[purchases or places])  # the lines of one order count once
        days = max(self._query.real_time - int(times[-1]), 0) // DAY
        ago = {0: "less than a day ago", 1: "1 day ago"}.get(days, f"{days:,} days ago")
        how_often = "once," if len(times) == 1 else f"{len(times):,} times, last"
        return f"{'Bought' if purchases else 'Chosen'} {how_often} {ago}"

    def _is_purchase(self, at: int) -> bool:
        if not self._config.type:
            return bool(self._config.quantity)
        types = self._types(at)
        return bool(types) and all(map(PURCHASE.search, types))

    def _types(self, at: int) -> list[str]:
        """Those that the event's weight leaves possible. A low rating hides the weight of its type."""
        config, weight = self._config, self._events.weights[at]
        if self._is_visitor or (config.min_rating is not None and self._events.ratings[at] < config.min_rating):
            return []
        types = [name for name, worth in config.weights.items() if np.float32(worth) == weight]
        types += ["return"] if config.quantity and not weight else []
        return [name for name in dict.fromkeys(types) if not is_impression(name, config)]

    def _event(self, at: int) -> PastEvent:
        catalogue, item, rating = self._query.catalogue, self._events.items[at], self._events.ratings[at]
        time = datetime.fromtimestamp(int(self._times[at]) // SECOND, UTC)
        return PastEvent(
            item_id=catalogue.ids[item],
            title=catalogue.titles[item],
            timestamp=None if self._is_visitor else time.isoformat(),
            positive=bool(self._events.weights[at] > 0),
            event_type=" or ".join(self._types(at)) or None,
            rating=None if np.isnan(rating) else float(str(rating)),
        )
