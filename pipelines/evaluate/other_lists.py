"""The test metrics of two more lists: one of items that are new to the user, and `similar`."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from shortlist.arrays import Array
from shortlist.catalogue import EVENT_COUNT
from shortlist.metrics import K
from shortlist.model import Model
from shortlist.pipelines.evaluate.metrics import metrics_of
from shortlist.pipelines.replay.outcomes import outcomes_of
from shortlist.pipelines.replay.shards import Shard
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.requests import Requests
from shortlist.query import History, one_step
from shortlist.recall.registry import route_class
from shortlist.report import Metrics, RequestKind, SimilarMetrics
from shortlist.request import Request
from shortlist.similar import BY_USERS, HALF_TRUSTED, SimilarFunnel

SAMPLED_SHARE = 1 / 6  # of `replay.held_out_requests`


def new_to_you(run: Run, model: Model) -> dict[RequestKind, Metrics]:
    """Return visits with `seen="exclude"`. Where repeats are off, every list is like that."""
    config, requests = model.config, run.split.test.requests
    if not config.events.repeats or not len(requests := _sample(run, requests.take(requests.is_return_visit))):
        return {}
    model = replace(model, routes=run.fits.assemble(config.recall, run.split.test.fitted))
    shards = [replace(shard, request=Request(seen="exclude")) for shard in run.shards(config, requests)]
    test = outcomes_of(model, [model.variety(config.rules)], shards, run.workers, "Ranking new items")
    if not len((test := test.take((test.label_counts > 0) & (test.history > 0))).hits):
        return {}
    routes = [route_class(name).name for name in config.recall.routes]
    return {"new_to_you": metrics_of(test, routes, len(run.split.timeline.log.item_ids) - 1, repeats=False)}


def similar_metrics(run: Run, model: Model) -> dict[Literal["rare", "popular"], SimilarMetrics]:
    requests = run.split.test.requests
    requests = _sample(run, requests.take(~requests.is_return_visit))
    model = replace(
        model, routes=run.fits.assemble(run.with_similar_routes(model.config.recall), run.split.test.fitted)
    )
    parts = run.workers.map(partial(_hits, model), run.shards(model.config, requests), "Finding similar items")
    rows = np.array([row for part in parts for row in part]).reshape(-1, 3)
    groups: dict[Literal["rare", "popular"], Array] = {
        "rare": rows[rows[:, 0] < HALF_TRUSTED],
        "popular": rows[rows[:, 0] >= HALF_TRUSTED],
    }
    return {
        name: SimilarMetrics(requests=len(some), hit_rate=some[:, 1].mean(), by_users_alone=some[:, 2].mean())
        for name, some in groups.items()
        if len(some)
    }


def _hits(model: Model, shard: Shard) -> list[tuple[float, bool, bool]]:
    funnel, rows = SimilarFunnel(model), []
    by_users = funnel.assemble.names.index(BY_USERS) if BY_USERS in funnel.assemble.names else None
    for _, query, labels, _ in shard.replay():
        if len(item := query.recent.items[:1]):
            query.recent = one_step(item, query.now)
            query.user, query.allowed[item] = query.user._replace(history=History(item, *query.recent[2:])), False
            (ranked,) = funnel.rank([query])
            orders = ranked.scores, np.zeros(len(ranked.scores)) if by_users is None else ranked.matrix[by_users]
            served, alone = (
                np.isin(ranked.candidates.items[np.argsort(-order, kind="stable")[:K]], labels).any()
                for order in orders
            )
            rows.append((query.catalogue.stats[item[0], EVENT_COUNT], bool(served), bool(alone)))
    return rows


def _sample(run: Run, requests: Requests) -> Requests:
    return requests.take(
        slice(None, None, int(len(requests) / (SAMPLED_SHARE * run.config.replay.held_out_requests)) + 1)
    )
