"""Replays past requests as serving would have met them: features from Feast as of each moment, then the real funnel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats, Times
from shortlist.catalogue import Catalogue
from shortlist.config import Config
from shortlist.feature_repo.retrieval import Retrieval, add_custom_rows
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.views.impressions import item_impressions
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import ITEM_PROFILE
from shortlist.fields import CustomView, Field
from shortlist.funnel import AT_ONCE, make_query
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import Carts, Requests, ShownLists
from shortlist.query import Query, User
from shortlist.release import Release
from shortlist.request import Request

USUAL_SHARD, LARGEST_SHARD = 20_000, 50_000  # requests
EVENTS_PER_REQUEST = 500
USUAL_REQUEST = Request()
CART_SIZES = (1, 1, 2, 3, 4, 5, 6, 10, 20)

Changes = dict[int, Callable[[], None]]  # by a request's place: what brings the catalogue up to it, in one view


class Replayed(NamedTuple):
    number: int  # within the fold
    query: Query
    labels: Codes  # with repeats, an item can come twice
    rows: slice  # of its labels, among the shard's


@dataclass(frozen=True)
class Shard:
    """Consecutive requests of a fold, with all that a worker needs beside the release's folder."""

    release: Release
    config: Config
    first: int
    requests: Requests
    user_ids: list[str]
    contexts: list[dict[str, Any]]
    lead: int  # see `Log.lead`
    label_offsets: Array
    label_items: Codes
    outcomes: tuple[Floats, Codes] | None  # of shown lists: the worth and the position of each item
    request: Request = USUAL_REQUEST  # what each asks for, beside its user, time, context and cart

    def replay(self) -> Iterator[Replayed]:
        """One request after the other. Each query holds only until the next is asked for."""
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[Replayed]]:
        """Requests between which no item changes. Like a server, it loads all items once and then follows changes."""
        retrieval, requests = _retrieval_of(self.release), self.requests
        catalogue = retrieval.empty_catalogue()
        retrieval.load_items(catalogue, moment=int(requests.item_moments[0]))
        changes = [
            *self._changes(retrieval, catalogue),
            *(self._follow(retrieval, catalogue, view) for view in retrieval.schema.item_views),
        ]
        fields = retrieval.schema.context
        batch: list[Replayed] = []
        for at, user in enumerate(self._users(retrieval)):
            due = [changes_of_view[at] for changes_of_view in changes if at in changes_of_view]
            if batch and (due or len(batch) == AT_ONCE):
                yield batch
                batch = []
            for apply in due:
                apply()
            # Not checked, as a caller's is: all of it comes from the log.
            context = {field.name: self._context(at, field) for field in fields if self.outcomes or not field.per_item}
            asked = {"user_id": self.user_ids[at], "timestamp": requests.times.item(at), "context": context}
            rows = slice(*self.label_offsets[at : at + 2].tolist())
            labels = self.label_items[rows]
            if isinstance(requests, Carts):
                cart, labels = _cart_and_rest(labels, np.random.default_rng(self.first + at))
                asked["cart"] = [catalogue.ids[item] for item in cart.tolist()]
                user = user if requests.moments[at] == requests.item_moments[at] else user.without_profile()
            query = make_query(self.config, self.request.model_copy(update=asked), user, catalogue, None, None, fields)
            query.real_time = requests.real_times.item(at)
            batch.append(Replayed(self.first + at, query, labels, rows))
        yield batch

    def _context(self, at: int, field: Field) -> Any:
        """Only a shown list has values for the items that were not taken. Elsewhere they would tell the label."""
        entry = self.contexts[at].get(field.name)
        return min(entry.values()) if isinstance(entry, dict) and not field.per_item else entry

    def _changes(self, retrieval: Retrieval, catalogue: Catalogue) -> Iterator[Changes]:
        """Those of each built-in view that moves between two fits."""
        moments = self.requests.item_moments

        def follow(view: str, read: Callable[[list[str], Times], Any], put: Callable[[Codes, Any], None]) -> Changes:
            changed, stamps = retrieval.changes(view, int(moments[0]), int(moments[-1]))
            codes, found = catalogue.codes_of(changed), read(changed, stamps)
            take = found.__getitem__ if isinstance(found, list) else found.take
            return {at: partial(put, codes[rows], take(rows)) for at, rows in _arriving(stamps, moments)}

        yield follow(ITEM_PROFILE, partial(retrieval.profiles, ITEM_PROFILE), catalogue.set_profiles)
        yield follow(item_trend.name, retrieval.trend, catalogue.set_trend)
        if catalogue.impressions:
            yield follow(item_impressions.name, retrieval.counts, catalogue.set_impressions)

    def _follow(self, retrieval: Retrieval, catalogue: Catalogue, view: CustomView) -> Changes:
        """Loads a custom view as of the first request, and says which rows have come to hold by each later one."""
        times, stored = np.maximum.accumulate(self._custom_moments), catalogue.views[view.name]
        stored.put(
            np.arange(1, catalogue.size, dtype=np.int32), *retrieval.custom(view, catalogue.ids[1:], int(times[0]))
        )
        changed, stamps = retrieval.changes(view.name, int(times[0]), int(times[-1]))
        codes, (columns, _) = catalogue.codes_of(changed), retrieval.custom(view, changed, stamps)
        return {
            at: partial(stored.put, codes[rows], {name: column[rows] for name, column in columns.items()}, stamps[rows])
            for at, rows in _arriving(stamps, times)
        }

    @property
    def _custom_moments(self) -> Times:
        return self.requests.real_times - self.lead

    def _users(self, retrieval: Retrieval) -> list[User]:
        users = retrieval.users(self.user_ids, self.requests.moments)
        if not np.array_equal(self.requests.moments, self.requests.summary_moments):
            summaries = retrieval.users(self.user_ids, self.requests.summary_moments)
            users = [summary._replace(history=user.history) for user, summary in zip(users, summaries, strict=True)]
        for view in retrieval.schema.user_views:
            add_custom_rows(
                users, view, retrieval.custom(view, self.user_ids, self._custom_moments), self.requests.real_times
            )
        return users


def _cart_and_rest(basket: Codes, rng: np.random.Generator) -> tuple[Codes, Codes]:
    items = rng.permutation(np.unique(basket))
    size = min(CART_SIZES[rng.integers(len(CART_SIZES))], len(items) - 1)
    return items[:size], items[size:]


@lru_cache(maxsize=1)
def _retrieval_of(release: Release) -> Retrieval:
    """Opening Feast takes longer than a small shard does."""
    return Retrieval(Store(release))


def _arriving(stamps: Times, moments: Times) -> list[tuple[int, slice]]:
    """The place of each moment by which rows have come to hold since the one before, and those rows."""
    ends = np.searchsorted(stamps, moments, side="right").tolist()
    return [(at, slice(start, end)) for at, (start, end) in enumerate(pairwise([0, *ends])) if start < end]


def shards_of(release: Release, config: Config, log: Log, requests: Requests, workers: int) -> list[Shard]:
    """A multiple of `workers` shards, so that none idles at the end."""
    # Each shard starts by reading all items' features, which takes longer the larger the log is.
    size = min(max(len(log) // EVENTS_PER_REQUEST, USUAL_SHARD), LARGEST_SHARD)
    count = min(-(-len(requests) // (size * workers)) * workers, len(requests))
    shards = []
    for start, end in pairwise(np.linspace(0, len(requests), count + 1).astype(int).tolist()):
        some = requests.take(slice(start, end))
        asked, outcomes = (log.user_ids.take(some.users).to_pylist(), some.contexts(log), log.lead), None
        if isinstance(some, ShownLists) and (impressions := log.impressions):
            outcomes = (
                impressions.worth[some.impressions],
                impressions.rows.positions[impressions.shown[some.impressions]],
            )
        shards.append(Shard(release, config, start, some, *asked, *some.labels(log), outcomes))
    return shards
