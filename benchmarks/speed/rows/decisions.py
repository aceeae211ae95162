"""What a team runs to decide: `evaluate`, an experiment's report, and `status`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import pandas as pd

import shortlist
from benchmarks.speed.bench import Bench, warm_recommender
from benchmarks.speed.table import Row, duration
from benchmarks.speed.timing import seconds_of
from shortlist.columns import ITEM, REQUEST_ID, USER
from shortlist.workspace import Workspace

LISTS, CLICKED_SHARE = 1_000_000, 0.1


def evaluate(bench: Bench) -> Iterator[Row]:
    users = shortlist.held_out_requests(bench.workspace)[USER]
    lists = pd.merge(users, pd.Series(bench.events[ITEM].value_counts().index[:10], name=ITEM), how="cross")
    yield Row(
        f"`evaluate` of {len(users):,} lists", duration(seconds_of(partial(shortlist.evaluate, bench.workspace), lists))
    )


def experiment(bench: Bench) -> Iterator[Row]:
    """Real lists are served to some users, and copied under other ids until there are enough."""
    home = Workspace(bench.copy())
    shortlist.start_experiment(home.root, "served", "served")
    recommender, copies = warm_recommender(home.root), bench.scaled(LISTS) // len(bench.users)
    answers = {user: recommender.recommend(user) for user in bench.users}
    recommender.manager.served_lists.collect()
    with closing(sqlite3.connect(home.served_lists_file)) as served, served:
        served.execute("CREATE TEMP TABLE copy AS SELECT * FROM served")
        for _ in range(copies):
            served.execute("UPDATE copy SET request_id = lower(hex(randomblob(12))), user_id = abs(random()) % 100000")
            served.execute("INSERT INTO served SELECT * FROM copy")
        clicked = f"SELECT {USER}, items ->> 0 AS {ITEM}, {REQUEST_ID} FROM served LIMIT ?"
        count = len(answers) * (copies + 1)
        recommender.record(pd.read_sql(clicked, served, params=[int(CLICKED_SHARE * count)]))
    yield Row(
        f"An experiment's report on {count:,} lists", duration(seconds_of(shortlist.experiment_report, home.root))
    )
    yield Row("`status` on those, with the release's loading", duration(seconds_of(shortlist.status, home.root)))
