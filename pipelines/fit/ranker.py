"""Fits the LightGBM ranker on the examples, refits it on later ones, and finds out which routes it has no use for."""

import contextlib
from typing import Any, NamedTuple

import joblib
import lightgbm as lgb
import numpy as np

from shortlist.arrays import Array
from shortlist.config import Config
from shortlist.config.model import RecallConfig
from shortlist.errors import InputError
from shortlist.metrics import bootstrap
from shortlist.pipelines.fit.datasets import Examples
from shortlist.progress import track
from shortlist.recall.registry import idle_routes, route_class

IN_MEMORY_ROWS = 500_000  # any more are binned from disk, which takes a second or two longer
WORTH_THREADS = 50_000  # rows
REFIT = {"rounds": 40, "early_stop": 10}
JUDGE_EVERY = 5  # in a refit, one request in so many is kept aside to say when to stop
PILOT = {"rounds": 60, "learning_rate": 0.2}
PILOT_ROWS, JUDGED_ROWS = 400_000, 120_000
LEAST_SAVED = 0.003  # the rise in valid loss when a route's features are shuffled; gain on train would reward noise


class Fitted(NamedTuple):
    booster: lgb.Booster
    names: list[str]
    curves: dict[str, list[float]]  # the stopping metric after each round, on train and valid
    rows: int


def check_learnable(train: Examples) -> None:
    if not len(train) or len(np.unique(train.targets().labels)) < 2:
        raise InputError(
            "The log is too small to train on: no replayed request had both an item that the user took and one "
            "that they did not. It needs more events, or more items than a user has seen."
        )


def fit_ranker(config: Config, train: Examples, valid: Examples) -> Fitted:
    booster, curves = grow(config, train, valid)
    if config.ranker.objective == "softmax":
        # A softmax leaves the level of the scores open. This sets it near one chance in the number of candidates.
        shift_leaves(booster, -np.log(config.recall.candidates))
    return Fitted(reloaded(booster), train.names, curves, len(train))


def refit_ranker(config: Config, booster: lgb.Booster, later: Examples) -> lgb.Booster:
    """With a few more trees for what has changed since it was fitted, if requests kept aside show that they help."""
    lessons = later.of_requests(lambda numbers: numbers % JUDGE_EVERY != 0)
    judged = later.of_requests(lambda numbers: numbers % JUDGE_EVERY == 0)
    if not len(lessons) or not len(judged):
        return booster
    longer = grow(with_ranker(config, REFIT), lessons, judged, start=booster)[0]
    matrix, targets = judged.matrix(), judged.targets()
    before, after = (targets.loss(np.asarray(one.predict(matrix, raw_score=True)))[0] for one in (booster, longer))
    return longer if after < before else booster


def useful_routes(config: Config, train: Examples, valid: Examples, users: Array) -> RecallConfig:
    """Without those that have no say in the candidates, and that a small pilot ranker finds no use for.

    `users` has the user of each valid request.
    """
    idle, valid = idle_routes(config.recall), valid.thinned(JUDGED_ROWS)
    if not idle or not len(valid):
        return config.recall
    pilot = grow(with_ranker(config, PILOT), train.thinned(PILOT_ROWS))[0]
    matrix, targets = valid.matrix(), valid.targets()
    shuffled = matrix[np.random.default_rng(config.seed).permutation(len(matrix))]
    owners = np.array([name.partition(".")[0] for name in valid.names])

    def losses(rows: Array) -> Array:
        return targets.losses(np.asarray(pilot.predict(rows, raw_score=True)))

    intact, askers = losses(matrix), users[valid.request_numbers()]

    def is_of_use(name: str) -> bool:
        saved = bootstrap(losses(np.where(owners == route_class(name).name, shuffled, matrix)) - intact, askers)
        return (
            saved.mean >= LEAST_SAVED and saved.finding == "better"
        )  # on few requests, chance alone passes the first test

    return config.recall.without([name for name in idle if not is_of_use(name)])


def with_ranker(config: Config, settings: dict[str, Any]) -> Config:
    return config.model_copy(update={"ranker": config.ranker.model_copy(update=settings)})


def grow(
    config: Config, train: Examples, valid: Examples | None = None, start: lgb.Booster | None = None
) -> tuple[lgb.Booster, dict[str, list[float]]]:
    """Trees up to the round that is best on `valid`, and the learning curves."""
    settings, parameters = config.ranker, parameters_of(config, len(train))
    is_softmax, curves = settings.objective == "softmax", {"train": list[float]()}
    parts = {"train": train, "valid": valid} if valid else {"train": train}
    targets, datasets = {name: part.targets() for name, part in parts.items()}, dict[str, lgb.Dataset]()
    for name, part in parts.items():
        datasets[name] = part.dataset(
            # To go on from earlier trees, LightGBM has to score the rows with them.
            in_memory=start is not None or len(part) <= IN_MEMORY_ROWS,
            label=targets[name].labels.astype(np.float32),
            weight=None if is_softmax else targets[name].weights,
            reference=datasets.get("train"),
            params=parameters,
        )
    watched = [name for name in parts if name == "valid" or not is_softmax]  # the softmax reports on train by itself

    def softmax(scores: Array, _: lgb.Dataset) -> tuple[Array, Array]:
        loss, gradients, hessians = targets["train"].loss(scores)
        curves["train"].append(loss)
        return gradients, hessians

    def valid_loss(scores: Array, _: lgb.Dataset) -> tuple[str, float, bool]:
        return settings.metric, targets["valid"].loss(scores)[0], False

    def note(progress: lgb.callback.CallbackEnv) -> None:
        next(rounds)
        for part, _, value, *_ in progress.evaluation_result_list or ():
            curves.setdefault(part, []).append(float(value))

    with contextlib.closing(track(range(settings.rounds), "Growing trees")) as rounds:
        booster = lgb.train(
            parameters | {"objective": softmax if is_softmax else "binary"},
            datasets["train"],
            settings.rounds,
            valid_sets=[datasets[name] for name in watched],
            valid_names=watched,
            feval=valid_loss if is_softmax else None,
            init_model=start,
            callbacks=[note, lgb.early_stopping(settings.early_stop, verbose=False)] if valid else [note],
        )
    return reloaded(booster), curves


def shift_leaves(booster: lgb.Booster, log_odds: float) -> None:
    """Adds to every score."""
    for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + log_odds)


def reloaded(booster: lgb.Booster) -> lgb.Booster:
    """Cut to its best round, and marked as a binary model, so that anyone's LightGBM gives the served scores."""
    text = booster.model_to_string()
    if "\nobjective=" not in text:
        text = text.replace("\nfeature_names=", "\nobjective=binary sigmoid:1\nfeature_names=", 1)
    return lgb.Booster(model_str=text)


def parameters_of(config: Config, rows: int) -> dict[str, Any]:
    settings = config.ranker
    return {
        "metric": "auc" if settings.objective == "binary" else "None",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.rows_per_leaf,
        "feature_fraction": settings.feature_fraction,
        "bagging_fraction": settings.bagging_fraction,
        "bagging_freq": settings.bagging_every,
        "max_bin": settings.bins,
        "lambda_l2": settings.l2,
        "seed": config.seed,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "bin_construct_sample_cnt": 100_000,  # any fewer, and LightGBM prints a warning
        "num_threads": joblib.cpu_count() if rows > WORTH_THREADS else 1,
        "verbose": -1,
    }
