"""Redis as the online store, on a server that the benchmark starts, beside SQLite."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from time import perf_counter

from benchmarks.speed.bench import Bench, warm_recommender
from benchmarks.speed.children import LOOPBACK, server
from benchmarks.speed.rows.writes import events_until_answered
from benchmarks.speed.table import Row, duration, longer
from benchmarks.speed.timing import Calls, side_by_side

CALLS = 500


def beside_sqlite(bench: Bench) -> Iterator[Row]:
    if not (shutil.which("redis-server") and find_spec("redis")):
        yield Row("Redis", "skipped: it needs redis-server and the `redis` extra")
        return
    on_sqlite, users = warm_recommender(bench.copy()), bench.users[: bench.scaled(CALLS)]
    with server(["redis-server", "--bind", LOOPBACK, "--save", ""], bench.folder()) as port:
        workspace, start = bench.copy(f"redis://{LOOPBACK}:{port}"), perf_counter()
        on_redis = warm_recommender(workspace)
        yield Row("Redis: opening the release, which fills it", duration(perf_counter() - start))
        if on_redis.manager.current.health.state != "up":
            raise RuntimeError("Redis is down, so only fallback lists would be timed.")
        both = (on_redis, on_sqlite)
        redis, sqlite = side_by_side(*(Calls(one.recommend, users) for one in both))
        yield longer("Redis: `recommend`, median", redis.median, "SQLite", sqlite.median)
        redis, sqlite = side_by_side(*(events_until_answered(bench, one) for one in both))
        yield longer("Redis: one event until it shows, median", redis.median, "SQLite", sqlite.median)
