"""Fresh events: one until it shows in an answer, and a large file of them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from benchmarks.speed.bench import Bench, warm_recommender
from benchmarks.speed.children import SHORTLIST, run
from benchmarks.speed.table import Row, duration, longer, number
from benchmarks.speed.timing import Calls, side_by_side
from shortlist.columns import ITEM, TIME, USER
from shortlist.serving.answers import Answer
from shortlist.serving.recommender import Recommender

SINGLE_EVENTS, FILE_EVENTS = 205, 1_000_000


def events_until_answered(bench: Bench, recommender: Recommender) -> Calls:
    """Each user takes the item at the top of their list, and asks again."""
    users = bench.users[: bench.scaled(SINGLE_EVENTS)]
    answers = [recommender.recommend(user) for user in users]
    events = [
        event | {USER: user, ITEM: answer[0].item_id}
        for event, user, answer in zip(bench.fresh_rows(len(users)), users, answers, strict=True)
    ]

    def record_and_ask(case: tuple[dict[str, Any], Answer]) -> None:
        event, before = case
        recommender.record([event])
        after = recommender.recommend(event[USER])
        if after == before or after.source == "fallback":
            raise RuntimeError(f"{event} did not move the answer.")

    return Calls(record_and_ask, list(zip(events, answers, strict=True)))


def event_to_answer(bench: Bench) -> Iterator[Row]:
    calls = events_until_answered(bench, warm_recommender(bench.copy()))
    fresh, usual = side_by_side(calls, Calls(bench.recommender.recommend, bench.users[: len(calls.arguments)]))
    work = "One event until it shows in an answer"
    yield longer(f"{work}, median", fresh.median, "plain `recommend`", usual.median, "under 20 ms")
    yield longer(f"{work}, p99", fresh.p99, "plain `recommend`", usual.p99)


def record_file(bench: Bench) -> Iterator[Row]:
    workspace, count = bench.copy(), bench.scaled(FILE_EVENTS)
    file, moments = workspace / "fresh.csv", pd.date_range(end=pd.Timestamp.now("UTC"), periods=count, freq="s")
    bench.fresh_events(count).assign(**{TIME: moments.as_unit("s").astype("int64")}).to_csv(file, index=False)
    usage = run([SHORTLIST, "record", file], workspace)
    cost = f"{duration(usage.seconds)}, {number(usage.peak_bytes / 1e6)} MB"
    yield Row(f"`shortlist record` of {count:,} events", cost, ratio=f"{number(count / usage.seconds)} a second")
