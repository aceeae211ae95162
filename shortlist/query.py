"""A request as the funnel sees it: with its user's features, the items' features, and a moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shortlist.arrays import HOUR, NO_ITEMS, Array, Codes, Floats, Mask, Times
from shortlist.catalogue import Catalogue
from shortlist.fields import Field, context_terms
from shortlist.impressions import Feedback
from shortlist.kernels import kernel
from shortlist.request import Request
from shortlist.rules.controls import Controls

RECENT_EVENTS = 50
PAST_EVENTS = 200
VISIT_GAP = HOUR


class History(NamedTuple):
    """A user's events, oldest first."""

    items: Codes
    times: Times
    weights: Floats  # zero for an event that only counts as seen
    ratings: Floats  # NaN where there is none

    def take(self, positions: Array) -> "History":
        return History(self.items[positions], self.times[positions], self.weights[positions], self.ratings[positions])


class User(NamedTuple):
    """The user views, as arrays."""

    history: History
    event_count: int
    mean_rating: float
    last_time: int
    genre_shares: Floats
    values: Floats  # the profile's numbers, then its category codes
    terms: Codes  # the profile's terms
    features: Mapping[str, Any] = {}  # those of custom views and of any further one, by `view:field`
    feedback: Feedback | None = None  # where the release has impressions

    def without_profile(self) -> "User":
        return self._replace(values=np.full_like(self.values, np.nan), terms=self.terms[:0])


class Recent(NamedTuple):
    """A user's latest positives, newest first. Events of one step share a lag, and the newest step has lag 0."""

    items: Codes
    lags: Codes
    times: Times
    weights: Floats
    ratings: Floats


def one_step(items: Codes, time: int) -> Recent:
    size = len(items)
    return Recent(
        items,
        np.zeros(size, np.int32),
        np.full(size, time),
        np.ones(size, np.float32),
        np.full(size, np.nan, np.float32),
    )


NO_EVENTS = one_step(NO_ITEMS, 0)


@dataclass(slots=True)
class Query:
    user: User
    recent: Recent
    catalogue: Catalogue
    now: int
    allowed: Mask  # over the catalogue: what this request may be given
    memo: dict[str, Any] = field(default_factory=dict)  # what a route keeps between nominating and describing
    ties_together: bool = True
    request: Request = field(default_factory=Request)  # what was asked
    real_time: int = 0  # of the request. `now` is the same moment on the clock by which features age
    context: Mapping[str, Any] = field(default_factory=dict)  # see `set_context`
    context_terms: Codes = field(default_factory=NO_ITEMS.copy)
    cart: Recent = NO_EVENTS  # its known items, as one step
    controls: Controls | None = None  # a merchandiser's, where the request has any

    def set_context(self, fields: Sequence[Field], given: Mapping[str, Any]) -> None:
        """Every declared field in one form, however a log or a caller spelled it.

        That is what `Field.column` gives, with text in lower case. A field that describes an item is a dict by id.
        """

        def typed(field: Field, cells: list[Any]) -> list[Any]:
            return [value.casefold() if isinstance(value, str) else value for value in field.column(cells)]

        self.context = {
            field.name: dict(zip(cells := given.get(field.name) or {}, typed(field, [*cells.values()]), strict=True))
            if field.per_item
            else typed(field, [given.get(field.name)])[0]
            for field in fields
        }
        self.context_terms = np.array(context_terms(fields, self.context), np.int32)

    def item_feature(self, ref: str, items: Codes) -> Array:
        """The items' values of a custom view's field, such as "prices:price", as `Field.column` types them."""
        view, _, name = ref.partition(":")
        stored = self.catalogue.views[view]
        values: Array = stored.columns[name][stored.places(items, self.real_time)]
        return values

    @property
    def starts_visit(self) -> bool:
        """Whether the user is new, or has been away. Their last few events then say much less."""
        return self.now - self.user.last_time > VISIT_GAP or not self.user.event_count

    @property
    def past(self) -> Recent:
        """Like `recent`, but further back, for routes that go by lasting taste."""
        if len(self.recent.items) < RECENT_EVENTS:
            return self.recent
        if "past" not in self.memo:
            self.memo["past"] = recent_positives(self.user.history, self.ties_together, PAST_EVENTS)
        past: Recent = self.memo["past"]
        return past


def recent_positives(history: History, ties_together: bool, limit: int = RECENT_EVENTS) -> Recent:
    positions, lags = _latest(history.times, history.weights, ties_together, limit)
    items, times, weights, ratings = history
    return Recent(items[positions], lags, times[positions], weights[positions], ratings[positions])


@kernel
def _latest(times: Times, weights: Floats, ties_together: bool, limit: int) -> tuple[Array, Codes]:
    positions, lags = np.empty(limit, np.int64), np.empty(limit, np.int32)
    count = lag = 0
    for position in range(len(times) - 1, -1, -1):
        if weights[position] > 0:
            if count and not (ties_together and times[position] == times[positions[count - 1]]):
                lag += 1
            positions[count], lags[count] = position, lag
            count += 1
            if count == limit:
                break
    return positions[:count], lags[:count]


def event_order(users: Array, history: History, ties_together: bool) -> Array:
    """Sorts events by user and time. Ties keep their order, or else get one that owes nothing to the file's."""
    tie_breaks = (history.ratings, history.weights, history.items) if ties_together else ()
    return np.lexsort((*tie_breaks, history.times, users))
