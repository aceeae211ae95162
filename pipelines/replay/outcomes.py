"""Replays held-out requests through the whole funnel, and notes what became of each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, Mask
from shortlist.catalogue import EVENT_COUNT
from shortlist.funnel import Funnel, Ranked
from shortlist.metrics import K, ndcg
from shortlist.model import Model
from shortlist.pipelines.compute.workers import Workers
from shortlist.pipelines.replay.shards import Replayed, Shard
from shortlist.recall.repeats import most_bought
from shortlist.recall.route import nominations_of
from shortlist.rules.variety import Variety, intra_list_diversity

# The lists. There is one more for each further variety.
POPULARITY, MOST_BOUGHT, RECALL, RANKER, UNVARIED, VARIED = range(6)


@dataclass(frozen=True)
class Outcomes:
    """A row a request."""

    label_counts: Array
    history: Array  # how many positives the user had, up to the few dozen that routes read
    events: Array
    item_events: Array  # the fitted events of the first positive
    lists: Codes  # padded with -1
    hits: Mask
    repeats: Mask  # which of a list's items the user has had before
    repeat_counts: Array  # how many of the positives they have
    diversity: Floats
    allowed: Array  # how many of the positives any list could have held
    nominated: Array  # how many each route found,
    nominated_alone: Array  # and how many no other did
    nominated_by_any: Array
    scores: Floats  # the ranker's, of each candidate; padded with NaN
    labels: Mask

    def take(self, rows: Array) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[rows] for field in fields(self)))

    def gains(self, which: int) -> Array:
        return ndcg(self.hits[:, which], self.label_counts)


def outcomes_of(
    model: Model, varieties: Sequence[Variety], shards: Sequence[Shard], workers: Workers, description: str
) -> Outcomes:
    parts = workers.map(partial(_replay, model, varieties), shards, description)
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))


def _replay(model: Model, varieties: Sequence[Variety], shard: Shard) -> list[Array]:
    funnel = Funnel(model)
    rows = []
    for batch in shard.batches():
        ranked = funnel.rank([replayed.query for replayed in batch])
        rows += [_outcome(funnel, varieties, *request) for request in zip(batch, ranked, strict=True)]
    return [np.array(column) for column in zip(*rows, strict=True)]


def _outcome(funnel: Funnel, varieties: Sequence[Variety], replayed: Replayed, ranked: Ranked) -> tuple[object, ...]:
    """The fields of `Outcomes`, in their order."""
    query, labels, depth = replayed.query, np.unique(replayed.labels), funnel.recall.depth
    if query.request.seen == "exclude":
        labels = np.setdiff1d(labels, query.user.history.items)
    assert funnel.trees
    catalogue, items, genres = query.catalogue, ranked.candidates.items, query.catalogue.genres
    scores = ranked.scores if funnel.order == "ranker" else funnel.trees(ranked.matrix)
    # Recall does not ask a route without a weight, but the report shows what it would have found.
    asked = zip(funnel.recall.routes, ranked.candidates.nominations, strict=True)
    nominations = [found if len(found) else nominations_of(route, query, depth) for route, found in asked]

    # Where repeats are off, nothing that the user has had is allowed, and this is plain popularity.
    had = most_bought(query, len(query.allowed)) if funnel.model.config.events.repeats else NO_ITEMS
    popular = nominations[funnel.popularity][:K]
    habitual = (
        np.concatenate([had[:K], popular[~(popular[:, None] == had[:K]).any(axis=1)]])[:K] if len(had) else popular
    )
    tops = [popular, habitual, items[:K], items[np.argsort(-scores, kind="stable")[:K]]]
    tops += [items[variety.arrange(catalogue, items, ranked.scores, K)] for variety in (Variety(), *varieties)]
    lists = np.array([_padded(top, K, -1) for top in tops])
    found = np.array([(nominated[:, None] == labels).any(axis=0) for nominated in nominations])
    return (
        *(len(labels), len(query.recent.items), query.user.event_count),
        query.catalogue.stats[replayed.labels[0], EVENT_COUNT],
        *(lists, (lists[..., None] == labels).any(axis=-1)),
        *((lists[..., None] == had).any(axis=-1), (labels[:, None] == had).sum()),
        np.array([intra_list_diversity(top, genres) for top in tops], np.float32),
        query.allowed[labels].sum(),
        *(found.sum(axis=1), (found & (found.sum(axis=0) == 1)).sum(axis=1), found.any(axis=0).sum()),
        _padded(scores[:depth].astype(np.float32), depth, np.nan),
        _padded((items[:depth, None] == labels).any(axis=1), depth, False),
    )


def _padded(values: Array, size: int, filler: float) -> Array:
    return (
        values if len(values) == size else np.concatenate([values, np.full(size - len(values), filler, values.dtype)])
    )
