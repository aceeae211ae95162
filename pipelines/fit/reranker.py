"""Fits the reranker on lists, and calibrates it.

A click's log-odds are a weighted sum of a few features, plus the trees', plus a term for the position. Serving leaves
that term out, so that having stood at the top is no merit: Zhao and others, "Recommending What Video to Watch Next",
2019. The sum comes first because trees need many rows to learn that things add up.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import lightgbm as lgb
import numpy as np

from shortlist.arrays import Array, Mask
from shortlist.config import Config
from shortlist.impressions import POSITION_GROUPS, position_groups
from shortlist.model import lightgbm_names
from shortlist.pipelines.fit.ranker import parameters_of, reloaded, shift_leaves, with_ranker
from shortlist.pipelines.replay.lists import ListRows
from shortlist.progress import track
from shortlist.ranking.matrix import Assembler
from shortlist.ranking.trees import logit, sigmoid

NEWTON_STEPS = 8
LEAST_GAIN = 12  # of a split. The best of many splits gains about this much by chance alone
# They hold the weights near 0, a rare position near its first estimate, and a calibration's slope near 1.
WEIGHT_PENALTY, POSITION_PENALTY, SLOPE_PENALTY = 5, 1, 10


@dataclass(frozen=True)
class FittedReranker:
    booster: lgb.Booster
    names: list[str]  # of the trees' features
    weights: dict[str, float]  # of the features that are added to the trees
    all_names: list[str]  # of the rows' columns
    position_terms: Array  # for each of `POSITION_GROUPS`

    def log_odds(self, rows: ListRows) -> Array:
        for_trees, added = (rows.values[:, [*map(self.all_names.index, names)]] for names in (self.names, self.weights))
        return np.asarray(
            self.booster.predict(for_trees, raw_score=True) + np.nan_to_num(added) @ [*self.weights.values()]
        )


def fit_reranker(
    config: Config, features: Assembler, examinations: Array, train: ListRows, valid: ListRows | None, rounds: int
) -> FittedReranker:
    """Up to so many trees, or as many of them as are best on `valid`."""
    varies = np.fmin.reduce(train.values) < np.fmax.reduce(train.values)  # the others would only dilute the samples
    columns = np.flatnonzero(varies) if varies.any() else np.arange(1)
    names = [features.names[at] for at in columns]
    added = [at for at in columns if features.names[at] in features.additive]

    first_terms = np.log(examinations) + logit(np.average(train.worth > 0, keepdims=True))
    loss = _Loss(train, usual_worth := train.worth[train.worth > 0].mean())
    weights, terms = _fit_sum(loss, np.nan_to_num(train.values[:, added]), first_terms)
    sums, terms_by_round = np.nan_to_num(train.values[:, added]) @ weights, list[Array]()

    def objective(scores: Array, _: lgb.Dataset) -> tuple[Array, Array]:
        next(progress)
        gradients, hessians = loss.derivatives(scores + sums, terms)
        by_position = [np.bincount(loss.groups, part, len(POSITION_GROUPS)) for part in (gradients, hessians)]
        terms[:] -= (by_position[0] + POSITION_PENALTY * (terms - first_terms)) / (by_position[1] + POSITION_PENALTY)
        terms_by_round.append(terms.copy())
        return loss.derivatives(scores + sums, terms)

    parameters = parameters_of(_gentler(config, len(train.lists)), len(train.lists))
    parameters |= {"metric": "None", "min_gain_to_split": LEAST_GAIN}
    described: dict[str, Any] = {
        "feature_name": lightgbm_names(names),
        "categorical_feature": [at for at, name in enumerate(names) if name in features.categorical],
        "params": parameters,
    }
    lessons, watching = lgb.Dataset(train.values[:, columns], train.worth, **described), dict[str, Any]()
    if valid:
        valid_loss, valid_sums = _Loss(valid, usual_worth), np.nan_to_num(valid.values[:, added]) @ weights
        watching = {
            "valid_sets": [lgb.Dataset(valid.values[:, columns], valid.worth, reference=lessons, **described)],
            "feval": lambda scores, _: ("log_loss", valid_loss.value(scores + valid_sums, terms), False),
            "callbacks": [lgb.early_stopping(2 * config.ranker.early_stop, verbose=False)],
        }
    with contextlib.closing(track(range(rounds), "Growing the reranker")) as progress:
        booster = lgb.train(parameters | {"objective": objective}, lessons, rounds, **watching)
    kept_terms = terms_by_round[booster.best_iteration - 1]  # without early stopping, that is the last
    shift_leaves(booster, level := float(kept_terms[loss.groups].mean()))
    by_name = {features.names[at]: float(weight) for at, weight in zip(added, weights, strict=True)}
    return FittedReranker(reloaded(booster), names, by_name, features.names, kept_terms - level)


def _gentler(config: Config, rows: int) -> Config:
    """Than the ranker's settings: a click is noisier than a choice among 200."""
    settings = config.ranker
    smaller = {"leaves": settings.leaves // 2 + 1, "rows_per_leaf": min(settings.rows_per_leaf, rows // 100 + 5)}
    return with_ranker(config, smaller | {"learning_rate": settings.learning_rate / 2})


class _Loss:
    """The log loss, in which a positive counts by its worth. The odds thus grow with the expected worth."""

    def __init__(self, rows: ListRows, usual_worth: float) -> None:
        self.groups, self.is_taken = position_groups(rows.positions), rows.worth > 0
        self.weights = np.where(self.is_taken, rows.worth / usual_worth, 1)

    def derivatives(self, scores: Array, terms: Array) -> tuple[Array, Array]:
        chances = sigmoid(scores + terms[self.groups])
        return self.weights * (chances - self.is_taken), self.weights * chances * (1 - chances)

    def value(self, scores: Array, terms: Array) -> float:
        log_odds = scores + terms[self.groups]
        return float(np.average(np.logaddexp(0, np.where(self.is_taken, -log_odds, log_odds)), weights=self.weights))


def _fit_sum(loss: _Loss, values: Array, first_terms: Array) -> tuple[Array, Array]:
    """A weight for each column of `values`, and a term for each group of positions."""
    present, count, terms = np.unique(loss.groups), values.shape[1], first_terms.copy()
    inputs = np.column_stack([values, loss.groups[:, None] == present])
    penalties = np.repeat([WEIGHT_PENALTY, POSITION_PENALTY], [count, len(present)])
    found = _regress(inputs, loss.is_taken, loss.weights, np.append(np.zeros(count), terms[present]), penalties)
    terms[present] = found[count:]
    return found[:count], terms


def calibrate(log_odds: Array, is_taken: Mask, slope: float | None = None) -> tuple[float, float]:
    """The slope and intercept that turn log-odds into a click's: Platt, "Probabilistic Outputs", 1999.

    Args:
        log_odds: The reranker's, of some impressions.
        is_taken: What became of those.
        slope: One to keep, so that only the level is set.
    """
    centre, evenly = log_odds.mean(), np.ones(len(log_odds))
    start = np.array([slope or 1, logit(np.average(is_taken, keepdims=True)).item()])
    penalties = np.array([1e12 if slope else SLOPE_PENALTY, 1e-6])
    found_slope, level = _regress(np.column_stack([log_odds - centre, evenly]), is_taken, evenly, start, penalties)
    if found_slope <= 0:  # a probability may not contradict the order
        return calibrate(log_odds, is_taken, slope=0.01)
    return float(found_slope), float(level - found_slope * centre)


def _regress(inputs: Array, labels: Mask, weights: Array, start: Array, penalties: Array) -> Array:
    """Logistic regression by Newton's method, with each coefficient drawn towards its `start`."""
    found, inputs = start.astype(np.float64), inputs.astype(np.float64)
    for _ in range(NEWTON_STEPS):
        chances = sigmoid(inputs @ found)
        gradient = inputs.T @ (weights * (chances - labels)) + penalties * (found - start)
        hessian = (inputs.T * (weights * chances * (1 - chances))) @ inputs + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        found -= step / max(1, np.abs(step).max())  # far from the answer, a whole step can overshoot
    return found
