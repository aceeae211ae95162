"""A record of the requests that training replays, from which `verify` can ask Feast the same questions again.

All tables have a `user_id` column and lie beside the log, so an erasure purges them with it.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.columns import ITEM, USER
from shortlist.feature_repo.stores.values import as_lists
from shortlist.pipelines.split.folds import UNFITTED, Fold, Split
from shortlist.pipelines.split.log import Log
from shortlist.pipelines.split.requests import ShownLists
from shortlist.pipelines.split.timeline import Timeline

REQUESTS, CUTS, SHOWN_LISTS = "requests.parquet", "cuts.parquet", "shown_lists.parquet"


def record_requests(split: Split, folder: Path) -> None:
    timeline, log = split.timeline, split.timeline.log
    parts = [*(("train", fold) for fold in split.examples), ("valid", split.valid), ("test", split.test)]
    parts += [("test", fold) for fold in split.cold_start]
    parts += [] if split.stopping is split.valid else [("stopping", split.stopping)]
    parts += [("catch_up", split.refit)] if split.refit else []
    parts += (
        [("carts", fold) for fold in (*split.carts.examples, split.carts.valid, split.carts.test)]
        if split.carts
        else []
    )
    requests = pa.concat_tables(_requests(log, part, fold) for part, fold in parts)
    pq.write_table(requests, folder / REQUESTS, compression="zstd")

    if split.shown:
        lists = pa.concat_tables(_shown_lists(timeline, fold) for fold in split.shown)
        pq.write_table(lists, folder / SHOWN_LISTS, compression="zstd")

    # How many of each user's events lie in the periods up to each one. The rest are test.
    counts = np.column_stack([timeline.ends(period) - log.offsets[:-1] for period in range(timeline.test)])
    pq.write_table(pa.table({USER: log.user_ids, "counts": as_lists(counts)}), folder / CUTS, compression="zstd")


def _shown_lists(timeline: Timeline, fold: Fold) -> pa.Table:
    """One item stands for a list: the one that was worth most."""
    log, requests = timeline.log, fold.requests
    assert log.impressions and isinstance(requests, ShownLists)
    shown, sizes = requests.impressions, requests.label_ends - requests.label_starts
    best = np.lexsort((log.impressions.worth[shown], np.repeat(np.arange(len(sizes)), sizes)))[np.cumsum(sizes) - 1]
    rows = log.impressions.rows.take(log.impressions.shown[shown[best]])
    return pa.table(
        {
            USER: log.user_ids.take(rows.users),
            ITEM: log.item_ids.take(rows.items),
            "shown_time": rows.times,
            "moment": requests.moments,
            "fitted_until": pa.repeat(0 if fold.fitted == UNFITTED else timeline.stamp(fold.fitted), len(sizes)),
        }
    )


def _requests(log: Log, part: str, fold: Fold) -> pa.Table:
    """A request's first label stands for them all: the others come later."""
    requests = fold.requests
    labels = np.flatnonzero(log.is_label)[log.labels_before[requests.label_starts]]
    return pa.table(
        {
            USER: log.user_ids.take(requests.users),
            ITEM: log.item_ids.take(log.events.items[labels]),
            "label_time": log.events.times[labels],
            "part": pa.repeat(part, len(requests)),
            "fitted": pa.repeat(fold.fitted, len(requests)),
            "moment": requests.moments,
            "summary_moment": requests.summary_moments,
            "item_moment": requests.item_moments,
            "custom_moment": requests.real_times - log.lead,
        }
    )
