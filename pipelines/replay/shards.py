"""Replays past requests as serving would have met them: features from Feast as of each moment, then the real funnel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Times
from shortlist.config import Config
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import ITEM_PROFILE
from shortlist.funnel import AT_ONCE, make_query
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import Requests
from shortlist.query import Query, User
from shortlist.release import Release
from shortlist.request import Request

USUAL_SHARD, LARGEST_SHARD = 20_000, 50_000  # requests
EVENTS_PER_REQUEST = 500
USUAL_REQUEST = Request()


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
        batch: list[Replayed] = []
        for at, user in enumerate(self._users(retrieval)):
            if batch and (due_profiles[at] or due_trend[at] or len(batch) == AT_ONCE):
                yield batch
                batch = []
            if rows := due_profiles[at]:
                catalogue.set_profiles(profile_codes[rows], profiles[rows])
            if rows := due_trend[at]:
                catalogue.set_trend(trend_codes[rows], trend.take(rows))
            # Not checked, as a caller's is: the id and the time come from the log.
            request = USUAL_REQUEST.model_copy(
                update={"user_id": self.user_ids[at], "timestamp": requests.times.item(at)}
            )
            labels = self.label_items[self.label_offsets[at] : self.label_offsets[at + 1]]
            batch.append(Replayed(self.first + at, make_query(self.config, request, user, catalogue), labels))
        yield batch

    def _users(self, retrieval: Retrieval) -> list[User]:
        users = retrieval.users(self.user_ids, self.requests.moments)
        if np.array_equal(self.requests.moments, self.requests.summary_moments):
            return users
        summaries = retrieval.users(self.user_ids, self.requests.summary_moments)
        return [summary._replace(history=user.history) for user, summary in zip(users, summaries, strict=True)]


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
        shards.append(Shard(release, config, start, some, log.user_ids.take(some.users).to_pylist(), *some.labels(log)))
    return shards
