"""Point-in-time retrieval of user and item statistics. Only the offline store differs between the sides.

The stock store's cost grows with the rows stored for each key, so there are two sources: the release's own Parquet,
with rows for few moments, and running counts with a row for every moment in the log.
"""

import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.speed import retrieve
from benchmarks.speed.baseline.build import declare, stock_store
from benchmarks.speed.bench import SEED, Bench
from benchmarks.speed.children import Cap, run_capped
from benchmarks.speed.table import Row, duration, number, times
from shortlist.columns import ITEM, STAMP, TIME, USER
from shortlist.feature_repo.stores.offline import AsofOfflineStoreConfig

ROWS = 100_000
CAP = Cap(seconds=45, bytes=min(6e9, Cap().bytes))
STATS_VIEWS = {USER: "user_stats", ITEM: "item_stats"}
KEYS = [USER, ITEM, STAMP]

Sources = dict[str, pd.DataFrame]  # by the column that is their key


class Retrieved(NamedTuple):
    seconds: float  # of the retrieval alone
    peak_bytes: int  # of the whole process
    found: pd.DataFrame | None  # None if it hit the cap


def retrieval(bench: Bench) -> Iterator[Row]:
    if not find_spec("ibis"):
        yield Row("Historical retrieval", "skipped: Feast's DuckDB store needs the `dev` extra")
        return
    events = bench.events.rename(columns={TIME: STAMP})[KEYS].drop_duplicates()
    asked = events.sample(frac=1, random_state=SEED)[: bench.scaled(ROWS)]
    stats = {key: pd.read_parquet(bench.release.features / view) for key, view in STATS_VIEWS.items()}
    yield from _compare(bench, asked, stats, "the release's statistics")
    yield from _compare(bench, asked, {key: _running_counts(events, key) for key in stats}, "counts at every event")


def _running_counts(events: pd.DataFrame, key: str) -> pd.DataFrame:
    return events.groupby([key, STAMP]).size().groupby(key).cumsum().rename("event_count").reset_index()


def _compare(bench: Bench, asked: pd.DataFrame, sources: Sources, description: str) -> Iterator[Row]:
    ours, theirs = (
        _retrieve(bench.folder(), kind, asked, sources) for kind in (AsofOfflineStoreConfig().type, "duckdb")
    )
    if ours.found is None:
        raise RuntimeError("Our own store hit the cap.")
    work, rival = f"Historical retrieval, {len(asked):,} rows of {description}", "stock DuckDB store"
    if theirs.found is None:
        rival, over, under = f"{rival}, stopped at the cap", "over ", "under "
    else:
        over = under = ""
        _check_same(ours.found, theirs.found)
    speed = over + times(theirs.seconds / ours.seconds, "as fast")
    yield Row(work, duration(ours.seconds), f"{rival}: {duration(theirs.seconds)}", speed, "20 times")
    our_peak, their_peak = (f"{number(side.peak_bytes / 1e6)} MB" for side in (ours, theirs))
    share = f"{under}{ours.peak_bytes / theirs.peak_bytes:.0%} of it"
    yield Row(f"{work}, peak memory of the process", our_peak, f"{rival}: {their_peak}", share, "25%")


def _retrieve(folder: Path, offline_store: str, asked: pd.DataFrame, sources: Sources) -> Retrieved:
    store = stock_store(folder, offline_store)
    for key, rows in sources.items():
        declare(store, f"by_{key}", key, rows)
    asked.to_parquet(folder / retrieve.ASKED_FILE, index=False)
    launched = time.time()
    usage = run_capped([sys.executable, "-P", retrieve.__file__, folder], CAP, folder)  # DuckDB spills there
    if usage.capped:
        starting_up = float((folder / retrieve.STARTED_FILE).read_text()) - launched
        return Retrieved(usage.seconds - starting_up, usage.peak_bytes, None)
    seconds = float((folder / retrieve.SECONDS_FILE).read_text())
    return Retrieved(seconds, usage.peak_bytes, pd.read_parquet(folder / retrieve.FOUND_FILE))


def _check_same(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    tables = (table.sort_values(KEYS, ignore_index=True)[ours.columns] for table in (ours, theirs))
    pd.testing.assert_frame_equal(*tables, check_dtype=False, check_exact=True)
