"""No replayed request saw its label.

Feast is asked again what it told training. What it *may* have told is worked out from the log in SQL, with none of the
code that split the log or wrote the features.
"""

from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.arrays import Array, offsets_of
from shortlist.catalogue import HALF_LIVES
from shortlist.columns import EVENTS, ITEM, ITEM_CHANGES, RECORDED, TIME, USER, WEIGHT
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.stores.values import from_arrow
from shortlist.feature_repo.views import history_features
from shortlist.feature_repo.views.genre_preference import genre_preference
from shortlist.feature_repo.views.item_stats import item_stats
from shortlist.feature_repo.views.profiles import ITEM_PROFILE
from shortlist.feature_repo.views.user_history import Histories, user_history
from shortlist.io.database import connect
from shortlist.io.event_types import weights, without_impressions
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.prepare.request_record import CUTS, REQUESTS
from shortlist.pipelines.verify.check import Check, differences, faults_by_feature
from shortlist.query import History

LEAKAGE = "no request saw its label"

# `step` is the order in which events come to be seen, and `period` says which fits know them.
EVENTS_SQL = """
    CREATE TABLE events AS
    WITH ordered AS (
        SELECT *, rank() OVER (ORDER BY time, CASE WHEN NOT $ties_together THEN line END) AS step,
            row_number() OVER (PARTITION BY user_id ORDER BY time, line) AS nth
        FROM log
    )
    SELECT user_id, item_id, time, weight, step, len(list_filter(counts, lambda known: known < nth)) AS period
    FROM ordered JOIN cuts USING (user_id)
"""
# A request may see nothing from the step `barred` on. The textbook's train rows may see all of train.
LIMITS_SQL = """
    CREATE TABLE limits AS
    WITH paired AS (
        SELECT request, fitted, step, period, events.item_id = asked.item_id AND time = label_time AS is_label
        FROM asked LEFT JOIN events USING (user_id)
    ), marks AS (
        SELECT request, max(step) FILTER (is_label) AS label_step, max(period) FILTER (is_label) AS label_period,
            coalesce(min(step) FILTER (period > fitted), max(step) + 1) AS first_unfitted_step
        FROM paired GROUP BY request
    )
    SELECT asked.*, counts_itself OR coalesce(label_period > fitted, false) AS is_held_out,
        CASE WHEN counts_itself THEN first_unfitted_step ELSE label_step END AS barred
    FROM asked JOIN marks USING (request)
"""
HISTORY_SQL = """
    WITH seen AS (SELECT request, item_id, time, count(*) AS copies FROM answered GROUP BY ALL),
    allowed AS (
        SELECT request, events.item_id, time, count(*) AS copies
        FROM limits JOIN events USING (user_id) WHERE step < barred GROUP BY ALL
    )
    SELECT DISTINCT request FROM seen LEFT JOIN allowed USING (request, item_id, time)
    WHERE seen.copies > coalesce(allowed.copies, 0) ORDER BY request
"""
# The sums that the label's item may show. The faded one is that of the longest half-life, which forgets least.
ITEM_SQL = """
    SELECT count(*) FILTER (weight > 0 AND period <= fitted) AS counted,
        coalesce(sum(weight * pow(2, least(time - last_seen, 0) / $half_life))
            FILTER (CASE WHEN is_live THEN step < barred ELSE period <= fitted END), 0) AS faded
    FROM limits JOIN answered USING (request) LEFT JOIN events USING (item_id) GROUP BY request ORDER BY request
"""


def check_leakage(retrieval: Retrieval, sample: int, rng: np.random.Generator) -> Check:
    release = retrieval.store.release
    if missing := [name for name in (REQUESTS, CUTS, EVENTS, RECORDED) if not (release.log / name).is_file()]:
        return Check(LEAKAGE, "", [f"log/{missing[0]} is missing from the release. Retrain with `shortlist train`"])
    requests = pq.read_table(release.log / REQUESTS)
    some = requests.take(np.sort(rng.permutation(len(requests))[:sample]))
    with connect(release.log) as database:
        audit = _Audit(retrieval, some, database)
        found = {"The fit of routes and item_stats": audit.fitted_on_label(), **dict(audit.users())}
        items, left_out = audit.items()
    scope = f"{len(some):,} of {len(requests):,} replayed requests"
    if audit.reads_end_of_train:
        scope += (
            "; the classic recipe's train rows count their own event by design, so they need only not see valid or test"
        )
    if left_out:
        scope += f"; left out the counts of {left_out:,} items, which include events that were since erased"
    users = np.array(some[USER].to_pylist(), object)
    by_user = {feature: users[rows].tolist() for feature, rows in (found | items).items()}
    return Check(LEAKAGE, scope, faults_by_feature(by_user, "saw the label, or a later event, in a request of user"))


class _Audit:
    """Each method returns the places of the requests that are at fault."""

    def __init__(self, retrieval: Retrieval, requests: pa.Table, database: duckdb.DuckDBPyConnection) -> None:
        self._retrieval, self._requests, self._database = retrieval, requests, database
        self._release = retrieval.store.release
        config, basis, folder = self._release.config, self._release.basis, self._release.log
        self.reads_end_of_train = source_of(config).reads_end_of_train
        part = np.array(requests["part"].to_pylist(), object)
        # These rows read a history only to keep it out of their negatives. Their features are all of the end of train.
        self._is_snapshot = self.reads_end_of_train & np.isin(part, ["train", "stopping"])
        self._is_live = config.split.uses_request_time & ~self._is_snapshot

        log = pa.concat_tables(pq.read_table(folder / name) for name in (EVENTS, RECORDED))
        log = log if basis.counts_every_event else without_impressions(log, config.events)
        self._erased_events = basis.events - len(log)
        times = basis.clock.reading(log[TIME].cast(pa.int64()).to_numpy())
        columns = {"time": times, WEIGHT: weights(log, config.events), "line": np.arange(len(log))}
        database.register("log", pa.table({USER: log[USER], ITEM: log[ITEM], **columns}))
        database.register("cuts", pq.read_table(folder / CUTS))
        database.execute(EVENTS_SQL, {"ties_together": config.split.ties_together})

        flags = {"is_live": self._is_live, "counts_itself": self.reads_end_of_train & (part == "train")}
        database.register("asked", pa.table(requests.to_pydict() | flags | {"request": np.arange(len(requests))}))
        database.execute(LIMITS_SQL)

    def fitted_on_label(self) -> Array:
        return self._places("SELECT request FROM limits WHERE NOT is_held_out ORDER BY request")

    def users(self) -> Iterator[tuple[str, Array]]:
        """Histories must hold only earlier events, and the other views must follow from such a history."""
        ids, summary_moments = self._requests[USER].to_pylist(), self._requests["summary_moment"].to_numpy()
        moments = np.where(self._is_snapshot, summary_moments, self._requests["moment"].to_numpy())
        catalogue = self._retrieval.empty_catalogue()
        self._retrieval.load_items(catalogue, moment=self._release.basis.last_stamp, view=ITEM_PROFILE)
        item_ids, leaking = pa.array(catalogue.ids), []
        for asked_at in (moments, summary_moments):
            histories = [user.history for user in self._retrieval.users(ids, asked_at)]
            sizes = np.array([len(history.items) for history in histories])
            events = History(*map(np.concatenate, zip(*histories, strict=True)))
            rows = {"request": np.repeat(np.arange(len(ids)), sizes), ITEM: item_ids.take(events.items)}
            self._database.register("answered", pa.table(rows | {"time": events.times}))
            leaking.append(self._places(HISTORY_SQL))
        yield f"{user_history.name}.items", np.union1d(*leaking)

        genres = catalogue.genres[events.items], len(catalogue.attributes.genres)
        # A user's shares go by the genres that the items had then, which the catalogue knows only where none changed.
        changed = self._release.log / ITEM_CHANGES
        changed_items = catalogue.codes_of(pq.read_table(changed)[ITEM].to_pylist() if changed.exists() else [])
        has_changed_item = rows["request"][np.isin(events.items, changed_items)]
        expected = history_features(Histories(offsets_of(sizes[sizes > 0]), events, *genres))
        rows_at = pa.array(np.cumsum(sizes > 0) - 1, mask=sizes == 0)
        summaries = [view for view in expected if view != user_history.name]
        for view, answered in self._retrieval.fetch(summaries, ids, summary_moments).items():
            cells = {name: from_arrow(column.take(rows_at)) for name, column in expected[view].items()}
            excused = has_changed_item if view == genre_preference.name else []
            for name, wrong in differences(range(len(ids)), answered, self._retrieval.store.layouts[view].typed(cells)):
                yield f"{view}.{name}", np.setdiff1d(wrong, excused).astype(int)

    def items(self) -> tuple[dict[str, Array], int]:
        """The label's item must count only what came before. Also returns how many items could not be judged."""
        ids, moments = self._requests[ITEM].to_pylist(), self._requests["item_moment"].to_numpy()
        trend = self._retrieval.trend(ids, moments)
        counts = self._retrieval.fetch([item_stats.name], ids, moments)[item_stats.name]["event_count"]
        self._database.register("answered", pa.table({"request": np.arange(len(ids)), "last_seen": trend.last_seen}))
        allowed = self._database.execute(ITEM_SQL, {"half_life": HALF_LIVES[-1]}).fetchnumpy()
        excess = {
            "item_stats.event_count": np.flatnonzero(counts > allowed["counted"].astype(np.float32)),
            "item_trend.counts": np.flatnonzero(trend.counts[:, -1] > allowed["faded"] * (1 + 1e-9)),
        }
        latest = self._requests["label_time"].to_numpy() - self._release.config.split.ties_together
        found = {"item_trend.last_seen": np.flatnonzero(self._is_live & (trend.last_seen > latest))}
        # An erased event has left the log but still counts towards its item, so each may excuse one item.
        items = {ids[at] for places in excess.values() for at in places}
        return (found, len(items)) if len(items) <= self._erased_events else (found | excess, 0)

    def _places(self, sql: str) -> Array:
        return np.asarray(self._database.execute(sql).fetchnumpy()["request"])
