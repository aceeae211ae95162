"""The stage of training that adds the reranker to a model whose ranker is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shortlist.arrays import Array
from shortlist.columns import ITEM
from shortlist.funnel import Funnel
from shortlist.impressions import POSITION_GROUPS, ImpressionSchema
from shortlist.model import Model, Ranker
from shortlist.pipelines.evaluate.list_metrics import of_impressions, of_random_items
from shortlist.pipelines.evaluate.reranking import (
    best_blend,
    best_scoring,
    places_by_blend,
    ranker_leads,
    scores_by_scoring,
)
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.fit.reranker import FittedReranker, calibrate, fit_reranker
from shortlist.pipelines.replay.lists import ListRows, features, replay_lists
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.folds import UNFITTED, Fold
from shortlist.pipelines.split.impressions import TEST, TRAIN, VALID, Impressions
from shortlist.pipelines.split.requests import ColdLists
from shortlist.ranking.features.impressions import FEATURES, ITEM_RATE
from shortlist.ranking.trees import sigmoid
from shortlist.report import RerankerMetrics

FEW_ITEMS = 2  # times the candidates. Recall then covers so much of the catalogue that the ranker will do
RANDOM_SHARE, COLD_SHARE = 1 / 8, 1 / 8  # of `replay.requests`
JUDGED_SHARE = 1 / 4  # of `replay.held_out_requests`
STOPPING_USERS = 8  # one user in so many says when to stop


def add_reranker(run: Run, model: Model) -> tuple[Model, RerankerMetrics | None]:
    log = run.split.timeline.log
    if log.impressions and model.schema.impressions:
        return _from_impressions(run, model, log.impressions, model.schema.impressions)
    if source_of(model.config).has_reranker and len(log.item_ids) > FEW_ITEMS * model.config.recall.candidates:
        return _from_random_items(run, model)
    return model, None


def _from_impressions(
    run: Run, model: Model, impressions: Impressions, schema: ImpressionSchema
) -> tuple[Model, RerankerMetrics]:
    config, folds, assembler = model.config, run.split.shown, Funnel(model).reranker.assemble
    by_part = [_of_part(folds, impressions.parts, part) for part in (TRAIN, VALID, TEST)]
    train = replay_lists(run, model, by_part[TRAIN], partial(features, is_training=True), "Replaying shown lists")
    held_out = replay_lists(run, model, by_part[VALID] + by_part[TEST], features, "Replaying shown lists")
    is_valid = held_out.lists < sum(len(fold.requests) for fold in by_part[VALID])
    valid, test = held_out.take(is_valid), held_out.take(~is_valid)

    fit = partial(fit_reranker, config, assembler, np.array(schema.examinations))
    fitted = fit(train, valid, 3 * config.ranker.rounds)
    slope, intercept = calibrate(fitted.log_odds(valid), valid.worth > 0)
    model = _with(model, fitted, calibration=(slope, intercept))
    judged_folds = _thinned(
        [fold for fold in by_part[VALID] if fold.fitted != UNFITTED], config.replay.held_out_requests // 2
    )
    model = _with(model, fitted, scoring="reranker")
    if judged_folds:
        judged = replay_lists(run, model, judged_folds, places_by_blend, "Ranking shown lists")
        examinations = schema.examinations_at(judged.positions)
        scoring = "funnel" if ranker_leads(judged, examinations) else "reranker"
        model = _with(model, fitted, scoring=scoring, blend=best_blend(judged, examinations))

    item_rates = test.values[:, assembler.names.index(FEATURES.names[ITEM_RATE])].clip(max=0.999)
    metrics = of_impressions(fitted, train, test, sigmoid(slope * fitted.log_odds(test) + intercept), item_rates)
    if (
        config.refit
    ):  # trees flatter what they were fitted on, so valid's slope stays, and the newest lists set the level
        everything = ListRows(*map(np.concatenate, zip(train, held_out, strict=True)))
        fitted = fit(everything, None, round(fitted.booster.num_trees() * len(everything.lists) / len(train.lists)))
        model = _with(model, fitted, calibration=calibrate(fitted.log_odds(held_out), held_out.worth > 0, slope))
    return model, metrics


def _from_random_items(run: Run, model: Model) -> tuple[Model, RerankerMetrics | None]:
    config, split = model.config, run.split
    folds = _thinned(split.examples, int(RANDOM_SHARE * config.replay.requests) + 1)
    first_moments = split.timeline.first_moments(ITEM)
    cold = (
        fold._replace(requests=ColdLists.among(fold.requests, split.timeline.log, first_moments))
        for fold in split.examples
    )
    if model.schema.items.words or model.schema.items.term_codes or model.schema.items.vectors:
        folds += _thinned([fold for fold in cold if len(fold.requests)], int(COLD_SHARE * config.replay.requests) + 1)
    rows = replay_lists(run, model, folds, partial(features, is_training=True), "Replaying with random items")
    stops = rows.users % STOPPING_USERS == 0
    if stops.all() or not stops.any():
        return model, None
    assembler, evenly = Funnel(model).reranker.assemble, np.ones(len(POSITION_GROUPS))
    fitted = fit_reranker(config, assembler, evenly, rows.take(~stops), rows.take(stops), config.ranker.rounds // 2 + 1)
    model, count = _with(model, fitted), int(JUDGED_SHARE * config.replay.held_out_requests) + 1
    valid, test = (
        replay_lists(run, model, _thinned([fold], count), scores_by_scoring, "Scoring random items")
        for fold in (split.valid, split.test)
    )
    scoring = best_scoring(valid)
    return _with(model, fitted, scoring=scoring), of_random_items(fitted, test, scoring)


def _with(model: Model, fitted: FittedReranker, **decisions: Any) -> Model:
    return replace(
        model,
        reranker=Ranker.of(fitted.booster),
        decisions=model.decisions.model_copy(update=decisions | {"weights": fitted.weights}),
    )


def _of_part(folds: Sequence[Fold], parts: Array, part: int) -> list[Fold]:
    some = (fold._replace(requests=fold.requests.take(parts[fold.requests.label_starts] == part)) for fold in folds)
    return [fold for fold in some if len(fold.requests)]


def _thinned(folds: Sequence[Fold], count: int) -> list[Fold]:
    """With about so many requests in all."""
    stride = sum(len(fold.requests) for fold in folds) // max(count, 1) + 1
    return [fold._replace(requests=fold.requests.take(slice(None, None, stride))) for fold in folds]
