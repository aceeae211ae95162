"""No shown list saw its own outcome.

Feast is asked again what it told training. What it may have told is counted from the log in SQL.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.columns import EVENTS, ITEM, RECORDED, REQUEST_ID, TIME, USER
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.impressions import ALL_TIME
from shortlist.io.database import connect
from shortlist.io.event_types import shown, weights
from shortlist.pipelines.prepare.request_record import SHOWN_LISTS
from shortlist.pipelines.verify.check import Check, faults_by_feature

OUTCOMES = "no list saw its outcome"

# A list may see nothing from the time `barred` on: that of the first impression that has its request id.
ALLOWED_SQL = """
    WITH limits AS (
        SELECT list, asked.user_id, asked.item_id, coalesce(min(others.time), min(shown_time)) AS barred
        FROM asked
        LEFT JOIN log own
            ON own.is_shown AND own.time = shown_time AND own.user_id = asked.user_id AND own.item_id = asked.item_id
        LEFT JOIN log others ON others.is_shown AND others.user_id = own.user_id AND others.request_id = own.request_id
        GROUP BY ALL
    )
    SELECT barred,
        (SELECT count(*) FROM log WHERE log.user_id = limits.user_id AND is_positive AND time < barred) AS of_user,
        (SELECT count(*) FROM log WHERE log.item_id = limits.item_id AND is_positive AND time < barred) AS of_item
    FROM limits ORDER BY list
"""


def check_outcomes(retrieval: Retrieval, sample: int, has_erasures: bool, rng: np.random.Generator) -> Check:
    release = retrieval.store.release
    if not (release.log / SHOWN_LISTS).is_file():
        return Check(OUTCOMES, "", [f"log/{SHOWN_LISTS} is missing from the release. Retrain with `shortlist train`"])
    lists, config = pq.read_table(release.log / SHOWN_LISTS), release.config.events
    some = lists.take(np.sort(rng.permutation(len(lists))[:sample]))
    log = pa.concat_tables(pq.read_table(release.log / name) for name in (EVENTS, RECORDED))
    columns = {
        "time": log[TIME].cast(pa.int64()),
        "is_shown": shown(log, config),
        "is_positive": weights(log, config) > 0,
    }
    with connect(release.log) as database:
        database.register("log", pa.table({name: log[name] for name in (USER, ITEM, REQUEST_ID)} | columns))
        database.register("asked", some.append_column("list", pa.arange(0, len(some))))
        allowed = database.execute(ALLOWED_SQL).fetchnumpy()

    user_ids, moments = some[USER].to_pylist(), some["moment"].to_numpy()
    users, counts = retrieval.users(user_ids, moments), retrieval.counts(some[ITEM].to_pylist(), moments)
    feedback, barred = (
        [user.feedback for user in users if user.feedback],
        release.basis.clock.reading(allowed["barred"]),
    )
    found = {
        "The fit of routes and item_stats": some["fitted_until"].to_numpy() > allowed["barred"],
        "user_history.times": np.array([user.last_time for user in users]) >= barred,
        "user_impressions.times": np.array([one.times.max(initial=0) for one in feedback]) >= barred,
        "user_impressions.is_paired": [one.is_paired[one.examinations > 0].sum() for one in feedback]
        > allowed["of_user"],
        "item_impressions.last_time": counts.last_time >= barred,
        # An erased positive has left the log, but still counts towards its item.
        "item_impressions.taken": (counts.taken[:, ALL_TIME] > allowed["of_item"]) & (not has_erasures),
    }
    by_user = {feature: np.array(user_ids, object)[is_at_fault].tolist() for feature, is_at_fault in found.items()}
    faults = faults_by_feature(by_user, "saw the list's own outcome, or a later event, in a list of user")
    left_out = "; left out the items' counts, which may include events that were since erased" if has_erasures else ""
    return Check(OUTCOMES, f"{len(some):,} of {len(lists):,} shown lists{left_out}", faults)
