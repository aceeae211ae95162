"""The reranker's part of the report, from its test lists."""

import numpy as np

from shortlist.arrays import Array
from shortlist.config.model import Scoring
from shortlist.impressions import POSITION_GROUPS, position_groups
from shortlist.metrics import DISCOUNTS, K, auc, grouped_auc, ideal_gain, log_loss, ranks_in_groups
from shortlist.pipelines.evaluate.metrics import finite, gain_shares
from shortlist.pipelines.evaluate.reranking import SCORINGS
from shortlist.pipelines.fit.reranker import FittedReranker
from shortlist.pipelines.replay.lists import ListRows
from shortlist.report import CalibrationBin, Orderer, OrderMetrics, PositionEffect, RerankerMetrics

BINS = 10
LEAST_AT_A_POSITION = 30  # impressions, for it to be reported


def of_random_items(fitted: FittedReranker, test: ListRows, scoring: Scoring) -> RerankerMetrics:
    """`test` has what `scores_by_scoring` gave."""
    columns: dict[Orderer, Scoring] = {"popularity": "popularity", "score": scoring}
    orders = {name: _metrics(test, test.values[:, SCORINGS.index(column)]) for name, column in columns.items()}
    return _described(fitted, test, orders, are_shown=False)


def of_impressions(
    fitted: FittedReranker, earlier: ListRows, test: ListRows, chances: Array, item_rates: Array
) -> RerankerMetrics:
    """`chances` and `item_rates` have a value for each row of `test`. The `earlier` rows give the positions' rates."""
    groups, size = position_groups(earlier.positions), len(POSITION_GROUPS)
    counts, usual = np.bincount(groups, minlength=size), (earlier.worth > 0).mean()
    rates = (np.bincount(groups, earlier.worth > 0, size) + usual) / (counts + 1)
    orders: dict[Orderer, OrderMetrics] = {}
    if test.positions.any():
        orders["order_shown"] = _metrics(test, -test.positions, rates[position_groups(test.positions)])
    orders |= {"item_rate": _metrics(test, item_rates, item_rates), "score": _metrics(test, chances, chances)}
    metrics = _described(fitted, test, orders, are_shown=True)
    metrics.calibration = [
        CalibrationBin(predicted=chances[rows].mean(), observed=(test.worth[rows] > 0).mean())
        for rows in np.array_split(np.argsort(chances, kind="stable"), min(BINS, len(chances)))
    ]
    metrics.positions = [
        PositionEffect(position=POSITION_GROUPS[at], click_rate=rates[at], odds_ratio=np.exp(fitted.position_terms[at]))
        for at in range(1, size)
        if counts[at] >= LEAST_AT_A_POSITION
    ]
    return metrics


def _described(
    fitted: FittedReranker, test: ListRows, orders: dict[Orderer, OrderMetrics], are_shown: bool
) -> RerankerMetrics:
    lists, gain = len(np.unique(test.lists)), gain_shares(fitted.booster, fitted.names)
    return RerankerMetrics(are_shown=are_shown, lists=lists, items=len(test.lists), orders=orders, gain=gain)


def _metrics(rows: ListRows, scores: Array, chances: Array | None = None) -> OrderMetrics:
    is_taken = rows.worth > 0
    return OrderMetrics(
        auc=finite(auc(is_taken, scores)),
        gauc=finite(grouped_auc(is_taken, scores, rows.users)),
        ndcg=_ndcg(rows, scores),
        log_loss=None if chances is None else log_loss(is_taken, chances),
    )


def _ndcg(rows: ListRows, scores: Array) -> float | None:
    """Over the lists that have an item that was taken, and one that was not. Ties fall at random."""
    lots = np.random.default_rng(0).random(len(scores))
    places = ranks_in_groups(ranks_in_groups(-scores, rows.lists) + lots / 4, rows.lists).astype(int) - 1
    is_taken = rows.worth > 0
    gains = np.bincount(rows.lists, is_taken * (places < K) * DISCOUNTS[places.clip(max=K - 1)])
    taken = np.bincount(rows.lists, is_taken).astype(int)
    is_mixed = (taken > 0) & (taken < np.bincount(rows.lists))
    return float((gains / ideal_gain(taken))[is_mixed].mean()) if is_mixed.any() else None
