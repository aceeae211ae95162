"""The one retrieval. With moments it asks Feast's offline store, without them the online store; all else is shared."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from feast.protos.feast.types.Value_pb2 import Value

from shortlist.arrays import Array, Codes, Mask, Times
from shortlist.catalogue import HALF_LIVES, NEVER, STATS, Catalogue, Trend
from shortlist.clock import now
from shortlist.columns import ITEM, STAMP
from shortlist.feature_repo.change_log import EmptyStoreError
from shortlist.feature_repo.custom.copy import SINCE
from shortlist.feature_repo.custom.project import Rows
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.stores.online import RowResponse
from shortlist.feature_repo.stores.values import Columns, from_arrow, from_proto, rows_of
from shortlist.feature_repo.views import history_features
from shortlist.feature_repo.views.genre_preference import genre_preference
from shortlist.feature_repo.views.impressions import item_impressions, user_impressions
from shortlist.feature_repo.views.item_stats import item_stats
from shortlist.feature_repo.views.item_trend import item_trend
from shortlist.feature_repo.views.profiles import ITEM_PROFILE, USER_PROFILE, Profile
from shortlist.feature_repo.views.user_history import Histories, user_history
from shortlist.feature_repo.views.user_stats import user_stats
from shortlist.fields import CustomView
from shortlist.impressions import SPANS, Counts, Feedback
from shortlist.query import History, User

ONLINE_BATCH, PROBED_IDS = 5000, 50
IN_USER_FIELDS = (USER_PROFILE, user_stats.name, genre_preference.name, user_history.name, user_impressions.name)


class Retrieval:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.schema = store.schema
        self._refs = {view: [f"{view}:{name}" for name in layout.names] for view, layout in store.layouts.items()}
        self._further = [
            (view, name)
            for view in store.user_views
            if view not in IN_USER_FIELDS
            for name in store.layouts[view].features
        ]
        self._probes: dict[str, list[str]] = {}
        self._nobody = {
            view: store.layouts[view].typed(dict.fromkeys(store.layouts[view].features, (None,)))
            for view in store.user_views
        }

    def fetch(self, views: Sequence[str], ids: list[str], moments: Times | int | None = None) -> dict[str, Columns]:
        """Each view's typed columns, with a row for each id.

        Args:
            views: Views of one entity.
            ids: Of users or of items.
            moments: As of when, for each id or for all. By default, what the online store holds now.
        """
        key, refs = self.store.keys[views[0]], [ref for view in views for ref in self._refs[view]]
        layouts = [self.store.layouts[view] for view in views]
        if moments is not None and ids:
            stamps = pd.to_datetime(np.broadcast_to(moments, len(ids)), unit="us", utc=True)
            table = self.store.feast.get_historical_features(
                pd.DataFrame({key: ids, STAMP: stamps}), refs, True
            ).to_arrow()
            return {
                layout.view: layout.typed(
                    {
                        feature: from_arrow(table[f"{layout.view}__{name}"])
                        for feature, name in zip(layout.features, layout.names, strict=True)
                    }
                )
                for layout in layouts
            }
        found: list[list[Sequence[Value] | None]] = [[] for _ in views]
        for start in range(0, len(ids), ONLINE_BATCH):
            some = ids[start : start + ONLINE_BATCH]
            response = self.store.feast.get_online_features(refs, {key: some}, full_feature_names=True)
            assert isinstance(response, RowResponse)
            for at, rows in enumerate(found):
                rows += response.rows[at * len(some) : (at + 1) * len(some)]
        return {
            layout.view: {
                name: column_of([row and from_proto(row[place]) for row in rows])
                for place, (name, column_of) in enumerate(layout.column_makers.items())
            }
            for layout, rows in zip(layouts, found, strict=True)
        }

    def users(self, ids: list[str], moments: Times | int | None = None) -> list[User]:
        return self._to_users(self.fetch(self.store.user_views, ids, moments))

    def custom(self, view: CustomView, ids: list[str], times: Times | int | None = None) -> Rows:
        """As `fetch`, for a view of the user's. Its past is in the release's copy, and its present in their store."""
        if times is None:
            return self.store.project.online(view, ids)
        found = self.fetch([view.name], ids, times)[view.name]
        return Rows({field.name: field.column(found[field.name]) for field in view.fields}, found[SINCE])

    def check_filled(self, view: CustomView) -> None:
        """Raises `StoreError` if the view's online store is down or empty. That must not pass for missing values."""
        if view.name not in self._probes:
            ids = ds.dataset(self.store.release.features / view.name).to_table([self.store.keys[view.name]]).column(0)
            self._probes[view.name] = ids[-PROBED_IDS:].to_pylist()  # those with the newest rows
        if not self.custom(view, self._probes[view.name]).stamps.any():
            folder = self.store.project.folder
            raise EmptyStoreError(f"The view `{view.name}` has no online values. Run `feast materialize` in {folder}.")

    def latest_copied(self, view: CustomView, ids: list[str]) -> Rows:
        """Each id's last row in the release's copy, however old."""
        newest = dict(zip(*self.changes(view.name, NEVER // 2**8, now()), strict=True))
        return self.custom(view, ids, np.array([newest.get(entity, 0) for entity in ids], np.int64))

    def visitor(self, history: History, catalogue: Catalogue) -> User:
        """Someone whom no store knows. The views' own functions say what it would hold for these events."""
        views = dict(self._nobody)
        if count := len(history.items):
            genres = catalogue.genres[history.items], len(catalogue.attributes.genres)
            for view, columns in history_features(Histories(np.array([0, count]), history, *genres)).items():
                views[view] = self.store.layouts[view].typed({name: from_arrow(one) for name, one in columns.items()})
        return self._to_users(views)[0]

    def histories(self, ids: list[str]) -> list[History]:
        return _to_histories(self.fetch([user_history.name], ids)[user_history.name])

    def profiles(self, view: str, ids: list[str], moments: Times | None = None) -> list[Profile]:
        return rows_of(self.fetch([view], ids, moments)[view])

    def trend(self, ids: list[str], moments: Times | None = None) -> Trend:
        return _to_trend(self.fetch([item_trend.name], ids, moments)[item_trend.name])

    def feedback(self, ids: list[str]) -> list[Feedback]:
        return _to_feedback(self.fetch([user_impressions.name], ids)[user_impressions.name])

    def counts(self, ids: list[str], moments: Times | None = None) -> Counts:
        return _to_counts(self.fetch([item_impressions.name], ids, moments)[item_impressions.name])

    def empty_catalogue(self) -> Catalogue:
        ids, schema = pq.read_table(self.store.release.index_file)[ITEM].to_pylist(), self.schema
        return Catalogue(schema.items, ids, schema.item_views, with_impressions=bool(schema.impressions))

    def load_items(
        self, catalogue: Catalogue, codes: Codes | None = None, moment: int | None = None, view: str | None = None
    ) -> None:
        """Reads some items, or all, into the catalogue: one of their views, or all that the service lists."""
        codes = np.arange(1, catalogue.size, dtype=np.int32) if codes is None else codes
        stride = ONLINE_BATCH if moment is None else 100 * ONLINE_BATCH  # each offline call scans all keys
        for start in range(0, len(codes), stride):
            some = codes[start : start + stride]
            ids = [catalogue.ids[code] for code in some.tolist()]
            found = self.fetch([view] if view else self.store.item_views, ids, moment)
            if ITEM_PROFILE in found:
                catalogue.set_profiles(some, rows_of(found[ITEM_PROFILE]))
            if item_stats.name in found:
                catalogue.set_stats(some, np.column_stack([found[item_stats.name][name] for name in STATS]))
            if item_trend.name in found:
                catalogue.set_trend(some, _to_trend(found[item_trend.name]))
            if item_impressions.name in found:
                catalogue.set_impressions(some, _to_counts(found[item_impressions.name]))

    def changes(self, view: str, after: int, until: int) -> tuple[list[str], Times]:
        """Which items' rows changed in between, and when: the offline twin of the change log that servers follow."""
        stamp, bounds = ds.field(STAMP), pa.array([after, until], pa.timestamp("us", "UTC"))
        rows = ds.dataset(self.store.release.features / view).to_table(
            [ITEM, STAMP], filter=(stamp > bounds[0]) & (stamp <= bounds[1])
        )
        rows = rows.sort_by(STAMP)
        return rows[ITEM].to_pylist(), rows[STAMP].cast(pa.int64()).to_numpy()

    def _to_users(self, views: Mapping[str, Columns]) -> list[User]:
        attributes, genre_count = self.schema.users, len(self.schema.items.genres)
        stats, shares = views[user_stats.name], views[genre_preference.name]["shares"]
        rows = zip(_to_histories(views[user_history.name]), rows_of(views[USER_PROFILE]), strict=True)
        feedback = _to_feedback(views[user_impressions.name]) if self.schema.impressions else None
        return [
            User(
                history=history,
                event_count=stats["event_count"].item(at),
                mean_rating=stats["mean_rating"].item(at),
                last_time=stats["last_time"].item(at) if stats["event_count"].item(at) else NEVER,
                genre_shares=shares[at] if len(shares[at]) else np.zeros(genre_count, np.float32),
                values=np.array(attributes.values_of(profile), np.float32),
                terms=np.array(attributes.known_terms_of(profile), np.int32),
                features={f"{view}:{name}": views[view][name][at] for view, name in self._further}
                | self.schema.blank_user_features,
                feedback=feedback[at] if feedback else None,
            )
            for at, (history, profile) in enumerate(rows)
        ]


def add_custom_rows(users: list[User], view: CustomView, rows: Rows, times: Times | int) -> None:
    """Gives each user their row of a custom view, unless it has outlived its TTL by the time of their request."""
    for at in np.flatnonzero(view.expiries(rows.stamps) >= times).tolist():
        cells = {view.ref(field): rows.columns[field.name][at] for field in view.fields}
        users[at] = users[at]._replace(features={**users[at].features, **cells})


def _to_histories(columns: Columns) -> list[History]:
    return list(map(History, *(columns[name] for name in History._fields)))


def _to_feedback(columns: Columns) -> list[Feedback]:
    rows = zip(*(columns[name] for name in Feedback._fields), strict=True)
    return [Feedback(items, times, examinations, is_paired > 0) for items, times, examinations, is_paired in rows]


def _to_trend(columns: Columns) -> Trend:
    is_seen = _has_entries(columns["counts"])
    sums = (_to_matrix(columns[name], len(HALF_LIVES)) for name in ("counts", "rating_sums", "rating_counts"))
    return Trend(*sums, *(np.where(is_seen, columns[name], NEVER) for name in ("first_seen", "last_seen")))


def _to_counts(columns: Columns) -> Counts:
    shown, taken = (_to_matrix(columns[name], len(SPANS)) for name in ("shown", "taken"))
    return Counts(shown, taken, columns["last_time"])


def _has_entries(lists: Array) -> Mask:
    return np.fromiter(map(len, lists), bool, len(lists))


def _to_matrix(lists: Array, width: int) -> Array:
    """With zeros for an empty list."""
    matrix = np.zeros((len(lists), width))
    matrix[_has_entries(lists)] = np.concatenate([np.empty(0), *lists]).reshape(-1, width)
    return matrix
