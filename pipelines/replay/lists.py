"""Replays lists for the reranker: those that were shown, or else each request's positives among random items."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shortlist.arrays import Array, Codes, Floats
from shortlist.catalogue import EVENT_COUNT, NEVER
from shortlist.funnel import Funnel
from shortlist.model import Model
from shortlist.pipelines.examples.next_item import leave_some_out
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.folds import UNFITTED, Fold
from shortlist.pipelines.split.requests import ColdLists
from shortlist.query import Query
from shortlist.ranking.samplers import PopularitySampler
from shortlist.recall.popularity import Popularity

RANDOM_ITEMS, MOST_POSITIVES = 16, 4
POPULARITY_POWER = 0.4  # what a caller brings is a little more popular than the catalogue


class ListRows(NamedTuple):
    """A row for each item of each list."""

    lists: Array  # a number for each, rising
    users: Codes
    worth: Floats  # 0 for an item that was not taken
    positions: Codes
    values: Array  # a column for each thing that was measured

    def take(self, rows: Array | slice) -> "ListRows":
        return ListRows._make(column[rows] for column in self)


Measure = Callable[[Funnel, Query, Codes, np.random.Generator], Array]  # a row for each item


def replay_lists(run: Run, model: Model, folds: Sequence[Fold], measure: Measure, description: str) -> ListRows:
    """Each fold with the routes as they were fitted before it."""
    tasks, names = [], Funnel(model).reranker.assemble.names
    for fold in folds:
        fitted = replace(model, routes=run.fits.assemble(model.config.recall, max(fold.fitted, 0)))
        if fold.fitted == UNFITTED:  # its lists still teach all that needs no route
            recall = model.config.recall.model_copy(update={"routes": (Popularity.name,)})
            fitted = Model(model.config.with_recall(recall), model.schema, fitted.routes)
        widened = names if fold.fitted == UNFITTED else None
        tasks += [
            partial(_replay, shard, fitted, measure, fold.seed, widened)
            for shard in run.shards(model.config, fold.requests)
        ]
    parts = run.workers.map(operator.call, tasks, description)
    sizes, *columns = map(np.concatenate, zip(*parts, strict=True))
    users = np.concatenate([fold.requests.users for fold in folds])
    return ListRows(np.repeat(np.arange(len(sizes)), sizes), np.repeat(users, sizes), *columns)


def features(funnel: Funnel, query: Query, items: Codes, rng: np.random.Generator, is_training: bool = False) -> Array:
    """The reranker's."""
    if is_training:
        leave_some_out(query, funnel.model.schema, rng)
    if funnel.model.schema.impressions:
        return funnel.reranker.matrix(query, items).T
    _, matrix, places = funnel.describe(query, items)
    return np.asarray(matrix.T[places])


def _replay(shard: Shard, model: Model, measure: Measure, seed: int, names: list[str] | None) -> list[Array]:
    funnel, rows = Funnel(model), []
    for query, items, worth, positions, rng in _lists(shard, seed):
        rows.append((np.array([len(items)]), worth, positions, measure(funnel, query, items, rng)))
    *columns, values = map(np.concatenate, zip(*rows, strict=True))
    if names:
        narrow, values = values, np.full((len(values), len(names)), np.nan, np.float32)
        values[:, list(map(names.index, funnel.reranker.assemble.names))] = narrow
    return [*columns, values]


def _lists(shard: Shard, seed: int) -> Iterator[tuple[Query, Codes, Floats, Codes, np.random.Generator]]:
    draw = None
    for number, query, labels, rows in shard.replay():
        rng = np.random.default_rng([seed, number])
        if shard.outcomes:
            yield query, labels, shard.outcomes[0][rows], shard.outcomes[1][rows], rng
            continue
        # Only items that the fit knows, so that neither side of a list depends on where its shard began.
        counts = query.catalogue.stats[:, EVENT_COUNT]
        draw = draw or PopularitySampler(counts + 1, (counts > 0) | query.catalogue.listed, POPULARITY_POWER)
        cold, taken = query.catalogue.cold(), np.unique(labels[query.allowed[labels]])
        cold = cold[query.allowed[cold]]
        is_untouched = query.catalogue.last_seen[cold] == NEVER
        untouched = cold[is_untouched]
        if is_cold := isinstance(shard.requests, ColdLists) and 0 < np.isin(untouched, taken).sum() < len(untouched):
            taken, others = (
                np.intersect1d(taken, untouched),
                rng.permutation(np.setdiff1d(untouched, taken))[:RANDOM_ITEMS],
            )
        else:
            # Items that came after the fit are drawn too, or being one would pass for being taken.
            later = cold[~is_untouched & ~query.catalogue.listed[cold]]
            later = rng.permutation(later)[: rng.binomial(RANDOM_ITEMS, len(later) / query.allowed.sum().clip(1))]
            others = np.setdiff1d(np.append(draw(query.user.history.items, RANDOM_ITEMS, rng), later), taken)
        taken = rng.permutation(taken)[:MOST_POSITIVES]
        worth = np.repeat(np.array([1, 0], np.float32), [len(taken), len(others)])
        # Such lists get a position to themselves, whose term takes up that they hold nothing but cold items.
        yield query, np.concatenate([taken, others]), worth, np.full(len(worth), is_cold, np.int32), rng
