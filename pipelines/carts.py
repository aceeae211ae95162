"""The stage of training that adds a model for carts, where the log has baskets.

It is the same funnel, with two more routes and one more group of features, and trees of its own.
"""

from dataclasses import replace

from shortlist.arrays import Mask
from shortlist.config import Config
from shortlist.model import Model, Ranker
from shortlist.pipelines.evaluate.metrics import metrics_of
from shortlist.pipelines.examples.write import write_examples
from shortlist.pipelines.fit.ranker import fit_ranker, refit_ranker
from shortlist.pipelines.replay.outcomes import outcomes_of
from shortlist.pipelines.run import Run
from shortlist.ranking.features.cart import CartFeatures
from shortlist.recall.baskets import BasketEase, Together
from shortlist.recall.registry import route_class
from shortlist.report import Metrics, RequestKind

# In the fusion. The routes that go by the user share a weight of 1, as they would for a return visit.
WEIGHTS = {Together.name: 0.7, BasketEase.name: 0.3}


def add_cart_model(run: Run, model: Model) -> tuple[Model, dict[RequestKind, Metrics]]:
    if not (folds := run.split.carts):
        return model, {}
    config = _for_carts(model.config)
    train_rows = write_examples(run, config, folds.examples, "carts-train")
    valid_rows = write_examples(run, config, [folds.valid], "carts-valid")
    if not len(train_rows) or not len(valid_rows):
        return model, {}
    booster = fit_ranker(config, train_rows, valid_rows).booster
    booster = refit_ranker(config, booster, valid_rows) if config.refit else booster
    for_carts = replace(run.model(config, folds.test.fitted), ranker=Ranker.of(booster))

    requests, variety = folds.test.requests, for_carts.variety(config.rules)
    test = outcomes_of(for_carts, [variety], run.shards(config, requests), run.workers, "Ranking carts")
    kinds: dict[RequestKind, Mask] = {"cart": test.events > 0, "anonymous_cart": test.events == 0}
    routes, item_count = (
        [route_class(name).name for name in config.recall.routes],
        len(run.split.timeline.log.item_ids) - 1,
    )
    metrics = {
        kind: metrics_of(test.take(rows), routes, item_count, config.events.repeats)
        for kind, rows in kinds.items()
        if rows.any()
    }
    return replace(model, for_carts=for_carts), metrics


def _for_carts(config: Config) -> Config:
    recall = config.recall
    weights = {
        name: recall.weights_for(starts_visit=True).get(name, 1)
        for name in (route_class(one).name for one in recall.routes)
    }
    weights = {name: weight / (sum(weights.values()) or 1) for name, weight in weights.items()} | WEIGHTS
    routes = tuple(dict.fromkeys([*recall.routes, *WEIGHTS]))
    update = {
        "recall": recall.model_copy(update={"routes": routes, "weights": weights, "return_weights": {}}),
        "ranker": config.ranker.model_copy(update={"features": (*config.ranker.features, CartFeatures.name)}),
        "replay": config.replay.model_copy(update={"negatives": config.replay.negatives // 2 + 1}),
    }
    return config.model_copy(update=update)
