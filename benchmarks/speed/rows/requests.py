"""Ordinary requests in this process, beside the baseline and LightGBM."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.speed.baseline.build import baseline_folder
from benchmarks.speed.baseline.stack import Stack
from benchmarks.speed.bench import SEED, Bench
from benchmarks.speed.table import Row, duration, faster, longer
from benchmarks.speed.timing import Calls, seconds_of, side_by_side
from shortlist.columns import ITEM
from shortlist.funnel import Laps
from shortlist.request import Request

BASELINE_CALLS, SCORE_CALLS, TREE_CALLS = 205, 105, 205
GIVEN_ITEMS = 200
SCORE_TOLERANCE = 1e-12  # the sigmoids differ in their last bits


def recommend(bench: Bench) -> Iterator[Row]:
    ours, theirs = side_by_side(
        Calls(bench.recommender.recommend, bench.users),
        Calls(Stack(baseline_folder(bench)).recommend, bench.users[: bench.scaled(BASELINE_CALLS)]),
    )
    yield faster("`recommend`, median", ours.median, "baseline", theirs.median, "45 times")
    yield faster("`recommend`, p99", ours.p99, "baseline", theirs.p99)
    yield longer("`recommend`, p99", ours.p99, "its median", ours.median, "at most 3 times")


def score(bench: Bench) -> Iterator[Row]:
    """The items are drawn at random, since a caller's own would not be those that our recall finds anyway."""
    items, rng = bench.events[ITEM].unique(), np.random.default_rng(SEED)
    size = min(GIVEN_ITEMS, len(items))
    given = {user: rng.choice(items, size, replace=False).tolist() for user in bench.users}
    ours, theirs = side_by_side(
        Calls(partial(_score, bench.recommender.score, given), bench.users),
        Calls(partial(_score, Stack(baseline_folder(bench)).score, given), bench.users[: bench.scaled(SCORE_CALLS)]),
    )
    yield faster(f"`score` of {size} given items, median", ours.median, "baseline", theirs.median, "40 times")


def trees(bench: Bench) -> Iterator[Row]:
    """The release's own model on real matrices, each laid out as its scorer likes it."""
    scorer = bench.recommender.manager.current.funnel.trees
    assert scorer is not None
    predict = partial(lightgbm.Booster(model_file=bench.release.model_file).predict, num_threads=1)
    by_feature = [bench.ranked(user).matrix.copy() for user in bench.users[: bench.scaled(TREE_CALLS)]]
    by_row = [np.ascontiguousarray(matrix[scorer.rows].T) for matrix in by_feature]
    gap = max(np.abs(scorer(matrix) - predict(rows)).max() for matrix, rows in zip(by_feature, by_row, strict=True))
    if not gap <= SCORE_TOLERANCE:
        raise RuntimeError(f"The scores differ from LightGBM's by up to {gap}.")
    ours, theirs = side_by_side(Calls(scorer, by_feature), Calls(predict, by_row))
    work = f"{np.median([len(rows) for rows in by_row]):.0f} rows through the trees, scores within {gap:.0e}"
    yield faster(work, ours.median, "`Booster.predict`, one thread", theirs.median, "10 times")


def stages(bench: Bench) -> Iterator[Row]:
    """Means, since they add up."""
    requests = []
    for user in bench.users:
        laps = Laps()
        whole = seconds_of(partial(_recommend, bench, laps), user)
        requests.append(asdict(laps) | {"the rest": whole - sum(asdict(laps).values())})
    means = pd.DataFrame(requests[1:]).mean()
    for stage, seconds in means.items():
        yield Row(f"One `recommend`, mean: {stage}", duration(seconds), ratio=f"{seconds / means.sum():.0%} of it")


def _recommend(bench: Bench, laps: Laps, user: str) -> object:
    return bench.recommender.answer(Request.of(user_id=user), laps)


def _score(scorer: Callable[[str, Sequence[str]], object], given: Mapping[str, Sequence[str]], user: str) -> object:
    return scorer(user, given[user])
