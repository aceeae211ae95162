"""The report of a model, from the outcomes of its test requests."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from lightgbm import Booster

from shortlist.arrays import Array, Mask
from shortlist.attributes import Schema
from shortlist.config import OPERATIONAL, Config
from shortlist.funnel import Funnel
from shortlist.metrics import auc, bootstrap, grouped_auc, recall
from shortlist.model import Model
from shortlist.pipelines.evaluate.held_out import write_test_requests
from shortlist.pipelines.fit.ranker import Fitted
from shortlist.pipelines.replay.outcomes import (
    MOST_BOUGHT,
    POPULARITY,
    RANKER,
    RECALL,
    UNVARIED,
    VARIED,
    Outcomes,
    outcomes_of,
)
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import Requests, new_items, new_users
from shortlist.pipelines.split.timeline import Timeline
from shortlist.recall.by_vectors import ByVectors
from shortlist.recall.cohort import ByContext
from shortlist.recall.flagged import Flagged
from shortlist.recall.registry import route_class
from shortlist.recall.text import Text
from shortlist.report import (
    FunnelShares,
    ListMetrics,
    ListName,
    LogSummary,
    Metrics,
    RankerSummary,
    RepeatMetrics,
    Report,
    RequestKind,
    RouteMetrics,
    Slice,
    Span,
    VarietyMetrics,
)

LISTS: dict[ListName, int] = {
    "popularity": POPULARITY,
    "most_bought": MOST_BOUGHT,
    "recall": RECALL,
    "ranker": RANKER,
    "served": VARIED,
}
USER_EVENTS = (0, 1, 5, 20, 100, 500)
ITEM_EVENTS = (0, 10, 100, 1000)


def headline_rows(outcomes: Outcomes, is_click: Mask) -> Mask:
    """The next clicks of users with a past: what the papers measure. In a log without such users, everyone's."""
    rows: Mask = is_click & (outcomes.history > 0)
    return rows if rows.any() else is_click


def evaluate(run: Run, model: Model, fitted: Fitted) -> tuple[Report, Array]:
    """The one time that test is read. Also returns the NDCG@10 of each request behind the headline."""
    config, decisions = model.config, model.decisions
    model = replace(model, routes=run.fits.assemble(config.recall, run.split.test.fitted))
    # One replay for all three, since each replay begins by reading every item's features.
    parts = [fold.requests for fold in (run.split.test, *run.split.cold_start)]
    requests = Requests.joined(parts)
    is_usual, is_new_user, is_new_item = np.repeat(np.eye(len(parts), dtype=bool), list(map(len, parts)), axis=1)
    order = requests.replay_order()
    shards = run.shards(config, requests.take(order))
    test = outcomes_of(model, [model.variety(config.rules)], shards, run.workers, "Ranking test")
    test = test.take(np.argsort(order))

    routes, item_count = (
        [route_class(name).name for name in config.recall.routes],
        len(run.split.timeline.log.item_ids) - 1,
    )
    kinds: dict[RequestKind, Mask] = {
        "next_click": headline_rows(test, is_usual & ~requests.is_return_visit),
        "return_visit": requests.is_return_visit & (test.history > 0),
        "new_user": is_new_user,
        "new_item": is_new_item,
    }
    write_test_requests(run, requests, test, kinds)
    repeats = config.events.repeats
    clicks, funnel = test.take(kinds["next_click"]), Funnel(model)
    report = Report(
        test={
            kind: metrics_of(test.take(rows), routes, item_count, repeats) for kind, rows in kinds.items() if rows.any()
        },
        by_user_events=_sliced(clicks, clicks.events, USER_EVENTS),
        by_item_events=_sliced(clicks, clicks.item_events, ITEM_EVENTS),
        ranker=_ranker(fitted, config),
        decisions=decisions,
        dropped_routes=[
            name for name in run.config.recall.routes if name not in (*config.recall.routes, *_unasked_for(run.schema))
        ],
        route_descriptions={route.name: route.description for route in funnel.recall.routes if route.description},
        feature_meanings=funnel.reranker.assemble.meanings | funnel.assemble.meanings,
        data=_log_summary(run.split.timeline),
        settings=config.model_dump(mode="json", exclude=OPERATIONAL),
        test_set=_test_set(run.split.timeline.log, config, requests.take(kinds["next_click"])),
    )
    return report, test.gains(VARIED)[kinds["next_click"]]


def _unasked_for(schema: Schema) -> list[str]:
    """The routes that only come into question with some further input."""
    inputs = {
        ByContext: schema.context,
        Flagged: schema.views,
        Text: schema.items.words,
        ByVectors: schema.items.vectors,
    }
    return [route.name for route, given in inputs.items() if not given]


def metrics_of(outcomes: Outcomes, routes: Sequence[str], item_count: int, repeats: bool) -> Metrics:
    served, unvaried, scored = outcomes.gains(VARIED), outcomes.gains(UNVARIED), ~np.isnan(outcomes.scores)
    labels, scores = outcomes.labels[scored], outcomes.scores[scored]

    lists = {name: which for name, which in LISTS.items() if repeats or which != MOST_BOUGHT}

    def share(counts: Array) -> float:
        return float((counts / outcomes.label_counts).mean())

    return Metrics(
        requests=len(served),
        auc=finite(auc(labels, scores)),
        gauc=finite(grouped_auc(labels, scores, np.nonzero(scored)[0])),  # each user has one request
        lists={name: _list_metrics(outcomes, which, item_count, repeats) for name, which in lists.items()},
        served_over={
            name: bootstrap(served - outcomes.gains(which)) for name, which in lists.items() if which < RANKER
        },
        variety=VarietyMetrics(
            ndcg_cost=1 - served.mean() / unvaried.mean() if unvaried.any() else 0,
            diversity_before=float(outcomes.diversity[:, UNVARIED].mean()),
            diversity_after=float(outcomes.diversity[:, VARIED].mean()),
        ),
        funnel=FunnelShares(
            available=share(outcomes.allowed),
            nominated=share(outcomes.nominated_by_any),
            candidates=share(outcomes.labels.sum(axis=1)),
            top_10=share(outcomes.hits[:, VARIED].sum(axis=1)),
        ),
        routes={
            route: RouteMetrics(recall=share(outcomes.nominated[:, at]), alone=share(outcomes.nominated_alone[:, at]))
            for at, route in enumerate(routes)
        },
    )


def _list_metrics(outcomes: Outcomes, which: int, item_count: int, repeats: bool) -> ListMetrics:
    hits, lists = outcomes.hits[:, which], outcomes.lists[:, which]
    return ListMetrics(
        ndcg=bootstrap(outcomes.gains(which)),
        hit_rate=float(hits.any(axis=1).mean()),
        recall=float(recall(hits, outcomes.label_counts).mean()),
        coverage=len(np.unique(lists[lists >= 0])) / item_count,
        diversity=float(outcomes.diversity[:, which].mean()),
        repeats=_repeat_metrics(outcomes, which) if repeats else None,
    )


def _repeat_metrics(outcomes: Outcomes, which: int) -> RepeatMetrics:
    def mean_recall(hits: Mask, counts: Array) -> float:
        return float(recall(hits[counts > 0], counts[counts > 0]).mean()) if counts.any() else 0

    hits, is_repeat = outcomes.hits[:, which], outcomes.repeats[:, which]
    return RepeatMetrics(
        share_of_list=float(is_repeat.mean()),
        repeat_recall=mean_recall(hits & is_repeat, outcomes.repeat_counts),
        new_recall=mean_recall(hits & ~is_repeat, outcomes.label_counts - outcomes.repeat_counts),
    )


def _sliced(outcomes: Outcomes, values: Array, edges: Sequence[int]) -> list[Slice]:
    slices = []
    for low, high in zip(edges, [*edges[1:], None], strict=True):
        inside = (values >= low) & (values < (high or np.inf))
        if inside.any():
            ndcg = {
                name: float(outcomes.gains(which)[inside].mean())
                for name, which in LISTS.items()
                if which != MOST_BOUGHT
            }
            slices.append(
                Slice.model_validate({"from": low, "below": high, "requests": int(inside.sum()), "ndcg": ndcg})
            )
    return slices


def _ranker(fitted: Fitted, config: Config) -> RankerSummary:
    return RankerSummary(
        rows=fitted.rows,
        trees=fitted.booster.num_trees(),
        metric=config.ranker.metric,
        curves=fitted.curves,
        gain=gain_shares(fitted.booster, fitted.names),
    )


def gain_shares(booster: Booster, names: Sequence[str]) -> dict[str, float]:
    gains = booster.feature_importance("gain")
    return {names[at]: float(gains[at] / (gains.sum() or 1)) for at in np.argsort(-gains, kind="stable")}


def _log_summary(timeline: Timeline) -> LogSummary:
    def span(moments: Array) -> Span:
        first, last = np.datetime_as_string(np.array([moments.min(), moments.max()], "datetime64[us]"), "s", "UTC")
        return Span(events=len(moments), first=str(first), last=str(last))

    log, periods = timeline.log, timeline.periods.clip(min=timeline.train)
    parts = {"train": timeline.train, "valid": timeline.valid, "test": timeline.test}
    return LogSummary(
        **span(log.moments).model_dump(),
        positives=int((log.events.weights > 0).sum()),
        users=len(log.user_ids),
        items=len(log.item_ids) - 1,
        new_users=len(new_users(log, periods == timeline.test)),
        new_items=len(new_items(log, periods == timeline.test)),
        parts={name: span(log.moments[periods == period]) for name, period in parts.items()},
    )


def _test_set(log: Log, config: Config, requests: Requests) -> str:
    offsets, items = requests.labels(log)
    ids = log.item_ids.take(items).to_pylist()
    answers = [sorted(ids[start:end]) for start, end in pairwise(offsets.tolist())]
    described = config.split.kind, log.user_ids.take(requests.users).to_pylist(), answers
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def finite(value: float) -> float | None:
    return None if np.isnan(value) else value
