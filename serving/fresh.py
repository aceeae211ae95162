"""Journal entries into online rows, through the same feature functions that made the training rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shortlist.arrays import Array, Codes, offsets_of
from shortlist.catalogue import Catalogue
from shortlist.clock import Clock
from shortlist.columns import ITEM, USER
from shortlist.config import Config
from shortlist.feature_repo.item_features import advance_trend, trend_columns
from shortlist.feature_repo.names import ITEM_PROFILE, ITEM_TREND, USER_PROFILE
from shortlist.feature_repo.retrieval import Retrieval, rows_of
from shortlist.feature_repo.store import Columns
from shortlist.feature_repo.stores.rows import Row
from shortlist.feature_repo.stores.values import from_arrow
from shortlist.feature_repo.user_features import event_arrays, user_features
from shortlist.query import History, event_order
from shortlist.serving.feed import Changes
from shortlist.serving.journal import Change


@dataclass
class Update:
    """One write to the online store, as it is put together."""

    retrieval: Retrieval
    catalogue: Catalogue
    config: Config
    stamp: int
    rows: list[Row] = field(default_factory=list)
    new_items: dict[str, int] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)

    def add_events(self, table: pa.Table, clock: Clock) -> None:
        item_ids, items = _numbered(table[ITEM].to_pylist())
        user_ids, users = _numbered(table[USER].to_pylist())
        events = event_arrays(table, items, self.config.events)
        events = events._replace(times=clock.reading(events.times))

        trend = self.retrieval.trend(item_ids)
        advance_trend(trend, events, keep=np.zeros(len(items), bool))
        self._write(ITEM_TREND, item_ids, plain(trend_columns(trend)))
        codes = self._codes_for(item_ids)
        self.changes = Changes(trend=codes.tolist())

        known = self.retrieval.histories(user_ids)
        owners = np.concatenate([np.repeat(np.arange(len(known)), [len(own.items) for own in known]), users])
        merged = History(*map(np.concatenate, zip(*known, events._replace(items=codes[items]), strict=True)))
        merged = merged.take(event_order(owners, merged, self.config.split.ties_together))
        genres = np.pad(self.catalogue.genres, (0, len(self.new_items))) if self.new_items else self.catalogue.genres
        genre_count = len(self.catalogue.attributes.genres)
        for view, columns in user_features(offsets_of(np.bincount(owners)), merged, genres, genre_count).items():
            self._write(view, user_ids, plain(columns))

    def change_items(self, changes: Sequence[Change]) -> None:
        self.changes = Changes(profiles=self._codes_for(self._change(ITEM_PROFILE, changes)).tolist())

    def change_users(self, changes: Sequence[Change]) -> None:
        self._change(USER_PROFILE, changes)

    def erase(self, users: Iterable[bytes]) -> None:
        self.rows += [row for user in users for row in self.retrieval.store.deletions(user)]

    def _change(self, view: str, changes: Sequence[Change]) -> list[str]:
        ids = list(dict.fromkeys(entity for entity, _ in changes))
        profiles = dict(zip(ids, rows_of(self.retrieval.fetch([view], ids)[view]), strict=True))
        schema = self.retrieval.store.arrow_schema(view)
        for entity, attributes in changes:
            profiles[entity] = changed_profile(profiles[entity], attributes, schema)
        self._write(view, ids, {name: [row[name] for row in profiles.values()] for name in schema.names})
        return ids

    def _codes_for(self, ids: Sequence[str]) -> Codes:
        known, new = self.catalogue.codes, self.new_items
        size = self.catalogue.size
        return np.array([known.get(item) or new.setdefault(item, size + len(new)) for item in ids], np.int32)

    def _write(self, view: str, ids: Sequence[str], columns: Columns) -> None:
        self.rows += self.retrieval.store.layouts[view].encode(ids, columns, [self.stamp] * len(ids))


def changed_profile(row: Mapping[str, Any], attributes: Mapping[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """Applies what this release's schema has a place for: the journal outlives any one choice of columns."""
    fitting = {
        name: value
        for name, value in attributes.items()
        if name in schema.names and (value is None or isinstance(value, _python_type(schema.field(name).type)))
    }
    # Hiding or restoring an id that was never listed does not put it on offer.
    return {**row, **fitting, "listed": bool(row.get("listed")) or set(attributes) != {"hidden"}}


def plain(columns: Mapping[str, pa.Array]) -> Columns:
    return {name: from_arrow(column) for name, column in columns.items()}


def _python_type(kind: pa.DataType) -> type:
    return list if pa.types.is_list(kind) else {pa.string(): str, pa.bool_(): bool}.get(kind, float)


def _numbered(ids: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct ids in order of arrival, and each one's place among them."""
    places: dict[str, int] = {}
    numbers = np.array([places.setdefault(entity, len(places)) for entity in ids], np.int32)
    return list(places), numbers
