"""The one retrieval. With moments it asks Feast's offline store, without them the online store; all else is shared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from shortlist.arrays import NO_ITEMS, Array, Codes, Times
from shortlist.attributes import Schema
from shortlist.catalogue import HALF_LIVES, NEVER, STATS, Catalogue, Trend
from shortlist.columns import ITEM, STAMP
from shortlist.feature_repo.names import (
    GENRE_PREFERENCE,
    ITEM_PROFILE,
    ITEM_STATS,
    ITEM_TREND,
    ITEM_VIEWS,
    USER_HISTORY,
    USER_PROFILE,
    USER_STATS,
    USER_VIEWS,
)
from shortlist.feature_repo.store import Columns, Store, key_of
from shortlist.feature_repo.stores.online import RowResponse
from shortlist.feature_repo.stores.values import from_arrow, from_proto
from shortlist.query import History, User

ONLINE_BATCH = 5000
NO_HISTORY = History(NO_ITEMS, np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))


class Retrieval:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.schema = store.schema
        self._refs = {
            view: [f"{view}:{feature}" for feature in layout.features] for view, layout in store.layouts.items()
        }

    def fetch(self, views: Sequence[str], ids: list[str], moments: Times | int | None = None) -> dict[str, Columns]:
        """Each view's columns, with a value for each id. A missing value is None."""
        key, refs = key_of(views[0]), [ref for view in views for ref in self._refs[view]]
        found: dict[str, Columns] = {view: {name: [] for name in self.store.layouts[view].features} for view in views}
        if moments is not None and ids:
            stamps = pd.to_datetime(np.broadcast_to(moments, len(ids)), unit="us", utc=True)
            job = self.store.feast.get_historical_features(pd.DataFrame({key: ids, STAMP: stamps}), refs, True)
            table = job.to_arrow()
            return {view: {name: from_arrow(table[f"{view}__{name}"]) for name in found[view]} for view in views}
        for start in range(0, len(ids), ONLINE_BATCH):
            some = ids[start : start + ONLINE_BATCH]
            response = self.store.feast.get_online_features(refs, {key: some}, full_feature_names=True)
            assert isinstance(response, RowResponse)
            for at, view in enumerate(views):
                rows = response.rows[at * len(some) : (at + 1) * len(some)]
                for place, column in enumerate(found[view].values()):
                    column += [None if row is None else from_proto(row[place]) for row in rows]
        return found

    def users(self, ids: list[str], moments: Times | None = None) -> list[User]:
        found = self.fetch(USER_VIEWS, ids, moments)
        return [to_user(self.schema, found, at) for at in range(len(ids))]

    def histories(self, ids: list[str]) -> list[History]:
        found = self.fetch([USER_HISTORY], ids)[USER_HISTORY]
        return [_to_history(found, at) for at in range(len(ids))]

    def trend(self, ids: list[str], moments: Times | None = None) -> Trend:
        return _to_trend(self.fetch([ITEM_TREND], ids, moments)[ITEM_TREND])

    def empty_catalogue(self) -> Catalogue:
        return Catalogue(self.schema.items, pq.read_table(self.store.release.index_file)[ITEM].to_pylist())

    def load_items(
        self,
        catalogue: Catalogue,
        codes: Codes | None = None,
        moment: int | None = None,
        views: Sequence[str] = ITEM_VIEWS,
    ) -> None:
        """Reads some items, or all, into the catalogue."""
        codes = np.arange(1, catalogue.size, dtype=np.int32) if codes is None else codes
        stride = ONLINE_BATCH if moment is None else 100 * ONLINE_BATCH  # each offline call scans all keys
        for start in range(0, len(codes), stride):
            some = codes[start : start + stride]
            found = self.fetch(views, [catalogue.ids[code] for code in some.tolist()], moment)
            if ITEM_PROFILE in found:
                catalogue.set_profiles(some, list(rows_of(found[ITEM_PROFILE])))
            if ITEM_STATS in found:
                catalogue.set_stats(some, np.array([found[ITEM_STATS][name] for name in STATS], np.float32).T)
            if ITEM_TREND in found:
                catalogue.set_trend(some, _to_trend(found[ITEM_TREND]))

    def changes(self, view: str, after: int, until: int) -> tuple[list[str], Times]:
        """Which items changed in between, and when: the offline twin of the change feed that servers follow."""
        stamp, bounds = ds.field(STAMP), pa.array([after, until], pa.timestamp("us", "UTC"))
        rows = ds.dataset(self.store.release.features / view).to_table(
            [ITEM, STAMP], filter=(stamp > bounds[0]) & (stamp <= bounds[1])
        )
        rows = rows.sort_by(STAMP)
        return rows[ITEM].to_pylist(), rows[STAMP].cast(pa.int64()).to_numpy()


def rows_of(columns: Columns) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def to_user(schema: Schema, views: Mapping[str, Columns], at: int) -> User:
    profile = {name: column[at] for name, column in views[USER_PROFILE].items()}
    stats, shares = views[USER_STATS], views[GENRE_PREFERENCE]["shares"][at]
    count, rating = stats["event_count"][at], stats["mean_rating"][at]
    return User(
        history=_to_history(views[USER_HISTORY], at),
        event_count=count or 0,
        mean_rating=math.nan if rating is None else rating,
        last_time=stats["last_time"][at] if count else NEVER,
        genre_shares=np.zeros(len(schema.items.genres), np.float32) if shares is None else shares,
        values=np.array(schema.users.values_of(profile), np.float32),
        terms=np.array(schema.users.known_terms_of(profile), np.int32),
    )


def _to_history(columns: Columns, at: int) -> History:
    return NO_HISTORY if columns["items"][at] is None else History(*(columns[name][at] for name in History._fields))


def _to_trend(columns: Columns) -> Trend:
    def filled(name: str, blank: Any) -> Array:
        return np.array([blank if value is None else value for value in columns[name]], np.asarray(blank).dtype)

    sums = (filled(name, np.zeros(len(HALF_LIVES))).reshape(-1, len(HALF_LIVES)) for name in Trend._fields[:3])
    return Trend(*sums, filled("first_seen", NEVER), filled("last_seen", NEVER))  # type: ignore[call-arg]
