"""What a recall route is: fitted once on past events, then asked once for each request."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Times
from shortlist.config.model import Options
from shortlist.errors import ShortlistError
from shortlist.kernels import kernel
from shortlist.query import Query

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Sequences:
    """What a route may learn from: each user's positives, oldest first, end to end; and the attributes.

    Args:
        offsets: User u has the events from `offsets[u]` up to `offsets[u + 1]`, and at least one.
        items: The item code of each event.
        steps: Counts up from 0 within a user. Events of one step, such as a basket, cannot see each other.
        times: Of each event, in microseconds since 1970, UTC.
        weights: Of each event, all above 0.
        ratings: Of each event, or NaN where it has none.
        item_terms: A row of term codes for each item, padded with -1. A term is one value of one attribute.
        item_term_count: How many terms items can have.
        user_terms: Like `item_terms`, with a row for each user of `offsets`.
        user_term_count: How many terms users can have.
        repeats: Whether a user may be given an item that they have had.
        seed: For all chance in a fit, so that it can be repeated.
        is_timed: Whether requests will come with their own time. Under leave-one-out, `query.now` is the time of the
            user's last event.
        context_terms: Like `item_terms`, with a row for the context of each event. It has no rows if none is declared.
        context_term_count: How many terms a context can have.
        has_item_flags: Whether a custom view of the items has a flag.
        item_words: Like `item_terms`, for the words of the items' texts. It has no rows if they have none.
        word_weights: The inverse document frequency of each word.
        has_item_vectors: Whether the items have embeddings, which a request finds in its catalogue.
        baskets: A number for each event's basket. One basket's events lie together. Empty if the log has no baskets.
    """

    offsets: Array
    items: Codes
    steps: Codes
    times: Times
    weights: Floats
    ratings: Floats
    item_terms: Codes
    item_term_count: int
    user_terms: Codes
    user_term_count: int
    repeats: bool
    seed: int
    is_timed: bool = True
    context_terms: Codes = field(default_factory=lambda: np.empty((0, 1), np.int32))
    context_term_count: int = 0
    has_item_flags: bool = False
    item_words: Codes = field(default_factory=lambda: np.empty((0, 1), np.int32))
    word_weights: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    has_item_vectors: bool = False
    baskets: Codes = field(default_factory=NO_ITEMS.copy)

    @property
    def item_count(self) -> int:
        return len(self.item_terms)

    @cached_property
    def users(self) -> Codes:
        """The user of each event."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def item_events(self) -> Array:
        """The number of events of each item."""
        return np.bincount(self.items, minlength=self.item_count)


class Route(ABC):
    """A way of finding candidates. All that it learns lives in plain arrays, which workers share by memory mapping.

    The catalogue grows after a fit, so any method may meet item codes that the arrays do not cover. No method may
    change a query, except for its `memo`. `shortlist.testing.RouteContract` checks a subclass against all this.

    Args:
        options: The `defaults`, with the settings under `recall.options.<name>` laid over them.
        arrays: What `fit` returned, read back from disk. They are read-only.

    Attributes:
        name: What the settings and the ranker's features call the route.
        description: What it finds, in a few plain words for the page and the report. It may be left out.
        why: What an explanation says of an item that it found. `{items}` stands for the titles of `reasons`. By
            default, the description.
        signals: The names of the rows that `describe` fills.
        meanings: One plain sentence on what a signal holds, by its name. It may be left out for any.
        defaults: The route's options, and their values where none is set.
        choices: For some of the options, the values to try on the valid part.
        essential: Whether the route is kept even where it adds nothing on the valid part.
        carries_forward: Whether `fit` wants the fit before it.
    """

    name: ClassVar[str]
    description: ClassVar[str] = ""
    why: str = ""
    signals: ClassVar[tuple[str, ...]]
    meanings: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Options] = {}
    choices: ClassVar[dict[str, tuple[float, ...]]] = {}
    essential: ClassVar[bool] = False
    carries_forward: ClassVar[bool] = False

    def __init__(self, options: Options, arrays: Arrays) -> None:
        self.options = options
        self.arrays = arrays

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        """Whether the route can be fitted at all. If not, training leaves it out.

        Args:
            log: The training events and the attributes.
        """
        return True

    @classmethod
    @abstractmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        """Learns plain arrays, by name. The same arguments must give the same arrays.

        Args:
            log: All that may be learnt from. Other routes share it, so it may not be changed.
            options: As for the constructor.
            earlier: A fit on a subset of `log` to start from, where there is one and `carries_forward` is set.
        """

    def prepare(self, queries: Sequence[Query]) -> None:  # noqa: B027
        """Does for several requests at once what is cheaper that way, and leaves the results in their `memo`.

        It may or may not be called before `nominate` and `describe`, and must change none of their answers.

        Args:
            queries: Requests that share one catalogue.
        """

    @abstractmethod
    def nominate(self, query: Query, count: int) -> Codes:
        """Distinct item codes as int32, best first.

        Args:
            query: The request. Only items in `query.allowed` may be nominated, and the user may have no history.
            count: The most to return.
        """

    @abstractmethod
    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        """Gives the ranker this route's evidence on some items.

        Args:
            query: The request, for which `nominate` may or may not have been called.
            items: Distinct codes, from any route or from the caller. No item's signals may depend on the others.
            out: Zeros to write to: a row for each of `signals`, and a column an item. NaN is a missing value.
        """

    def newcomers(self, query: Query, count: int) -> Codes:
        """Like `nominate`, but only items without events, which get places among the candidates whatever the votes.

        Args:
            query: The request.
            count: The most to return.
        """
        return NO_ITEMS

    def reasons(self, query: Query, item: int) -> Codes:
        """The items of the user's history that speak for an item, strongest first.

        Args:
            query: The request.
            item: The code of the item to explain.
        """
        return NO_ITEMS


def nominations_of(route: Route, query: Query, count: int) -> Codes:
    """What a route nominates. The kernels index memory with it, so a plug-in's is checked, and held to the rules."""
    items = route.nominate(query, count)
    if type(route).__module__.startswith("shortlist."):
        return items
    items = checked_codes(route, items, query)
    allowed: Codes = items[query.allowed[items]]
    return allowed[np.sort(np.unique(allowed, return_index=True)[1])][:count]


def checked_codes(route: Route, items: object, query: Query) -> Codes:
    """`items` as int32, or else an error that names the `route` which gave them."""
    codes = np.asarray(items)
    if codes.ndim != 1 or (len(codes) and codes.dtype.kind not in "iu"):
        raise ShortlistError(
            f"The route {route.name} gave {codes.dtype} of shape {codes.shape}. Return item codes as int32."
        )
    if len(outside := codes[(codes < 0) | (codes >= len(query.allowed))]):
        raise ShortlistError(
            f"The route {route.name} gave the item code {outside[0]}, but the last is {len(query.allowed) - 1}. "
            "Correct the route, then run `shortlist train`."
        )
    return codes.astype(np.int32)


def best(items: Codes, scores: Floats, count: int) -> Codes:
    """The `count` items with the highest scores, best first. Equal scores go by code, which is a hash order.

    Args:
        items: Item codes, or other numbers from 0, as int32.
        scores: One for each item. They must be contiguous float32 without NaN, since their bits are compared.
        count: The most to return.
    """
    keys = _sort_keys(items, scores)
    if len(keys) > count:
        keys.partition(count)
        keys = keys[:count]
    keys.sort()
    return keys.astype(np.int32)


@kernel
def _sort_keys(items: Codes, scores: Floats) -> Array:
    """Score and code in one integer, because NumPy sorts plain integers with vector instructions."""
    bits = scores.view(np.int32)
    keys = np.empty(len(items), np.int64)
    for at in range(len(items)):
        ascending = np.int64(bits[at]) ^ ((np.int64(bits[at]) >> 31) & 0x7FFFFFFF)
        keys[at] = (~ascending << 32) | np.int64(items[at])
    return keys


_per_thread = threading.local()


def slots(size: int) -> Codes:
    """A work array of at least `size` zeros, so that a request pays for the items it touches and not for all of them.

    Whoever writes to it zeroes it again before returning.
    """
    array: Codes | None = getattr(_per_thread, "slots", None)
    if array is None or len(array) < size:
        array = _per_thread.slots = np.zeros(2 * size, np.int32)
    return array
