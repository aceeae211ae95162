"""Replays past requests as serving would have met them: features from Feast as of each moment, then the real funnel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Times
from shortlist.catalogue import Catalogue
from shortlist.config import Config
from shortlist.feature_repo.retrieval import Retrieval, add_custom_rows
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.stores.values import Columns
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import ITEM_PROFILE
from shortlist.fields import CustomView, ItemRows
from shortlist.funnel import AT_ONCE, make_query
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import Requests
from shortlist.query import Query, User
from shortlist.release import Release
from shortlist.request import Request

USUAL_SHARD, LARGEST_SHARD = 20_000, 50_000  # requests
EVENTS_PER_REQUEST = 500
USUAL_REQUEST = Request()

Arrival = tuple[Codes, Columns, Times]  # some items, their new rows of a custom view, and the stamps of those


class Replayed(NamedTuple):
    number: int  # within the fold
    query: Query
    labels: Codes  # with repeats, an item can come twice


@dataclass(frozen=True)
class Shard:
    """Consecutive requests of a fold, with all that a worker needs beside the release's folder."""

    release: Release
    config: Config
    first: int
    requests: Requests
    user_ids: list[str]
    contexts: list[dict[str, str]]
    lead: int  # see `Log.lead`
    label_offsets: Array
    label_items: Codes

    def replay(self) -> Iterator[Replayed]:
        """One request after the other. Each query holds only until the next is asked for."""
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[Replayed]]:
        """Requests between which no item changes. Like a server, it loads all items once and then follows changes."""
        retrieval, requests = Retrieval(Store(self.release)), self.requests
        first, last = int(requests.item_moments[0]), int(requests.item_moments[-1])
        catalogue = retrieval.empty_catalogue()
        retrieval.load_items(catalogue, moment=first)
        changed, stamps = retrieval.changes(item_trend.name, first, last)
        trend_codes, trend = catalogue.codes_of(changed), retrieval.trend(changed, stamps)
        due_trend = _arriving(stamps, requests.item_moments)
        changed, stamps = retrieval.changes(ITEM_PROFILE, first, last)
        profile_codes = catalogue.codes_of(changed)
        profiles = retrieval.profiles(ITEM_PROFILE, changed, stamps)
        due_profiles = _arriving(stamps, requests.item_moments)
        custom = [self._follow(retrieval, catalogue, view) for view in retrieval.schema.item_views]
        fields = retrieval.schema.context
        replayed = [field.name for field in fields if not field.per_item]  # the others would tell the label
        batch: list[Replayed] = []
        for at, user in enumerate(self._users(retrieval)):
            arrivals = [(stored, *due[at]) for stored, due in custom if at in due]
            if batch and (due_profiles[at] or due_trend[at] or arrivals or len(batch) == AT_ONCE):
                yield batch
                batch = []
            if rows := due_profiles[at]:
                catalogue.set_profiles(profile_codes[rows], profiles[rows])
            if rows := due_trend[at]:
                catalogue.set_trend(trend_codes[rows], trend.take(rows))
            for stored, codes, columns, since in arrivals:
                stored.put(codes, columns, since)
            # Not checked, as a caller's is: all of it comes from the log.
            context = {name: self.contexts[at].get(name) for name in replayed}
            asked = {"user_id": self.user_ids[at], "timestamp": requests.times.item(at), "context": context}
            query = make_query(self.config, USUAL_REQUEST.model_copy(update=asked), user, catalogue, None, None, fields)
            query.real_time = requests.real_times.item(at)
            labels = self.label_items[self.label_offsets[at] : self.label_offsets[at + 1]]
            batch.append(Replayed(self.first + at, query, labels))
        yield batch

    def _follow(
        self, retrieval: Retrieval, catalogue: Catalogue, view: CustomView
    ) -> tuple[ItemRows, dict[int, Arrival]]:
        """Loads a custom view as of the first request, and says which rows have come to hold by each later one."""
        times, stored = np.maximum.accumulate(self._custom_moments), catalogue.views[view.name]
        stored.put(
            np.arange(1, catalogue.size, dtype=np.int32), *retrieval.custom(view, catalogue.ids[1:], int(times[0]))
        )
        changed, stamps = retrieval.changes(view.name, int(times[0]), int(times[-1]))
        codes, (columns, _) = catalogue.codes_of(changed), retrieval.custom(view, changed, stamps)
        return stored, {
            at: (codes[rows], {name: column[rows] for name, column in columns.items()}, stamps[rows])
            for at, rows in enumerate(_arriving(stamps, times))
            if rows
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


def _arriving(stamps: Times, moments: Times) -> list[slice | None]:
    """For each moment, the rows that have come to hold since the one before, if any."""
    ends = np.searchsorted(stamps, moments, side="right").tolist()
    return [slice(start, end) if start < end else None for start, end in pairwise([0, *ends])]


def shards_of(release: Release, config: Config, log: Log, requests: Requests, workers: int) -> list[Shard]:
    """A multiple of `workers` shards, so that none idles at the end."""
    # Each shard starts by reading all items' features, which takes longer the larger the log is.
    size = min(max(len(log) // EVENTS_PER_REQUEST, USUAL_SHARD), LARGEST_SHARD)
    count = min(-(-len(requests) // (size * workers)) * workers, len(requests))
    shards = []
    for start, end in pairwise(np.linspace(0, len(requests), count + 1).astype(int).tolist()):
        some = requests.take(slice(start, end))
        asked = log.user_ids.take(some.users).to_pylist(), log.context_at(some.label_starts), log.lead
        shards.append(Shard(release, config, start, some, *asked, *some.labels(log)))
    return shards
