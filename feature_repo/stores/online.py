"""A Feast online store that keeps each release apart, in SQLite or Redis.

A view's row is one value, so a user's four views come back in one query. An older row never replaces a newer one, so
running `feast materialize` again undoes no fresh event.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from feast import Entity, FeatureService, FeatureView, RepoConfig, ValueType
from feast.errors import FeatureViewNotFoundException
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.online_store import OnlineStore
from feast.infra.registry.base_registry import BaseRegistry
from feast.online_response import OnlineResponse
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus, GetOnlineFeaturesResponse
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Map, RepeatedValue, Value
from feast.repo_config import FeastConfigBaseModel

from shortlist.arrays import Array
from shortlist.config import load_config
from shortlist.config.operations import StoreConfig
from shortlist.errors import StoreError
from shortlist.feature_repo.entities import lies_in_the_release, stored_name
from shortlist.feature_repo.stores.backend import Backend, Record, digest
from shortlist.feature_repo.stores.offline import features_folder, is_prepared
from shortlist.feature_repo.stores.sqlite_backend import SqliteBackend
from shortlist.feature_repo.stores.values import Columns, column_maker, to_bytes
from shortlist.io.times import EPOCH, MICROSECOND, epoch_microseconds
from shortlist.release import Release
from shortlist.workspace import Workspace

if TYPE_CHECKING:
    from shortlist.feature_repo.stores.redis_backend import RedisBackend

CUSTOM_VIEWS = b"views"
MATERIALIZED = ""  # in a custom view's row, the entry that tells it from a pushed one


class ReleaseOnlineStoreConfig(FeastConfigBaseModel):
    type: Literal["shortlist.feature_repo.stores.online.ReleaseOnlineStore"] = (
        "shortlist.feature_repo.stores.online.ReleaseOnlineStore"
    )
    settings: StoreConfig | None = None  # by default, `[store]` of the workspace's shortlist.toml


@dataclass(frozen=True)
class Layout:
    """How a view's rows are stored: values in the order of the sorted names, under a prefix that covers the names."""

    view: str
    features: list[str]  # as the source and the funnel name them
    names: list[str]  # as Feast does
    kinds: list[ValueType]
    prefix: bytes

    @classmethod
    def of(cls, view: FeatureView) -> "Layout":
        stored = {field.name: stored_name(view.batch_source, field.name) for field in view.features}
        fields = sorted(view.features, key=lambda field: stored[field.name])
        features, kinds = [stored[field.name] for field in fields], [field.dtype.to_value_type() for field in fields]
        prefix = f"{view.name}:{zlib.crc32(' '.join(features).encode()):08x}:".encode()
        return cls(view.name, features, [field.name for field in fields], kinds, prefix)

    @cached_property
    def column_makers(self) -> dict[str, Callable[[Sequence[Any]], Array]]:
        return dict(zip(self.features, map(column_maker, self.kinds), strict=True))

    def typed(self, cells: Mapping[str, Sequence[Any]]) -> Columns:
        return {name: column_of(cells[name]) for name, column_of in self.column_makers.items()}

    def encode(self, ids: Sequence[str], columns: Mapping[str, Sequence[Any]], stamps: Iterable[int]) -> list[Record]:
        """Records for `Backend.write`. Unlike `write_to_online_store`, that can change several views in one step."""
        values = zip(*(columns[feature] for feature in self.features), strict=True)
        return [
            Record(self.prefix + digest(entity), stamp, to_bytes(self.kinds, cells))
            for entity, cells, stamp in zip(ids, values, stamps, strict=True)
        ]


class RowResponse(OnlineResponse):
    """Feast's response, with its protobuf built only if somebody asks for it. `rows` is the short way in."""

    def __init__(self, key: str, ids: Sequence[str], layouts: list[Layout], stamps: list[int], rows: list[Any]) -> None:
        self._key, self._ids, self._stamps, self._feature_types = key, ids, stamps, {}
        self.layouts = layouts
        self.rows = rows  # the values of each view and id, view by view; None where there is no row

    @cached_property
    def proto(self) -> GetOnlineFeaturesResponse:  # type: ignore[override]
        response, count = GetOnlineFeaturesResponse(), len(self._ids)

        def add(name: str, cells: Sequence[tuple[int, Value | None]]) -> None:
            response.metadata.feature_names.val.append(name)
            result = response.results.add()
            for stamp, value in cells:
                result.values.append(Value() if value is None else value)
                result.statuses.append(FieldStatus.NOT_FOUND if value is None else FieldStatus.PRESENT)
                result.event_timestamps.add().FromMicroseconds(stamp)

        add(self._key, [(0, Value(string_val=entity)) for entity in self._ids])
        for at, layout in enumerate(self.layouts):
            rows = list(zip(self._stamps, self.rows, strict=True))[at * count : (at + 1) * count]
            for place, feature in enumerate(layout.names):
                add(f"{layout.view}__{feature}", [(stamp, None if row is None else row[place]) for stamp, row in rows])
        return response


class ReleaseOnlineStore(OnlineStore):
    def __init__(self) -> None:
        self._backend: tuple[Path, Backend] | None = None
        self._custom_backend: Backend | None = None
        self.is_materializing = False
        self._plans: dict[tuple[str, ...], list[Layout] | None] = {}

    def backend(self, config: RepoConfig) -> Backend:
        """That of the release whose registry the settings name. A relative path leads through a link, which moves."""
        if self._backend is None or not os.path.isabs(config.registry.path):  # noqa: PTH117
            folder = features_folder(config)
            if not is_prepared(config):
                raise StoreError("No release is prepared in this workspace. Run `shortlist prepare` there first.")
            if self._backend is None or self._backend[0] != folder:
                self._backend = folder, open_backend(Release(folder.parent), config.online_store.settings)
        return self._backend[1]

    def custom_backend(self, config: RepoConfig) -> Backend:
        if self._custom_backend is None:
            workspace = Workspace(Path(config.repo_path or ".").resolve().parent)
            self._custom_backend = open_custom_backend(workspace, config.online_store.settings)
        return self._custom_backend

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        if lies_in_the_release(table.batch_source):
            layout, backend = Layout.of(table), self.backend(config)
            prefix = layout.prefix
            messages = [RepeatedValue(val=[row[1].get(name, Value()) for name in layout.names]) for row in data]
        else:  # by name, so that adding a field loses no value
            prefix, backend = custom_prefix(table.name), self.custom_backend(config)
            mark = {MATERIALIZED: Value()} if self.is_materializing else {}
            messages = [Map(val=row[1] | mark) for row in data]
            if (known := custom_views_in(backend)).get(table.name) != table.join_keys:
                backend.write([Record(CUSTOM_VIEWS, 0, json.dumps(known | {table.name: table.join_keys}).encode())])
        backend.write(
            [
                Record(prefix + _digest_of(key), epoch_microseconds(time), message.SerializeToString())
                for (key, _, time, _), message in zip(data, messages, strict=True)
            ]
        )
        if progress:
            progress(len(data))

    def online_read(
        self,
        config: RepoConfig,
        table: FeatureView,
        entity_keys: list[EntityKey],
        requested_features: list[str] | None = None,
    ) -> list[tuple[datetime | None, dict[str, Value] | None]]:
        keys = list(map(_digest_of, entity_keys))
        if lies_in_the_release(table.batch_source):
            layout = Layout.of(table)
            found = self.backend(config).read([layout.prefix + key for key in keys])
            values = [row and zip(layout.names, RepeatedValue.FromString(row[1]).val, strict=True) for row in found]
        else:
            found = self.custom_backend(config).read([custom_prefix(table.name) + key for key in keys])
            values = [row and Map.FromString(row[1]).val.items() for row in found]
        return [
            (EPOCH + row[0] * MICROSECOND, dict(cells)) if row and cells else (None, None)
            for row, cells in zip(found, values, strict=True)
        ]

    def get_online_features(
        self,
        config: RepoConfig,
        features: list[str] | FeatureService,
        entity_rows: Any,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        include_feature_view_version_metadata: bool = False,
    ) -> OnlineResponse:
        """Whole views of one entity are planned once and read in one query. Any other call takes Feast's own path."""
        simple = isinstance(features, list) and isinstance(entity_rows, Mapping) and len(entity_rows) == 1
        if simple and full_feature_names and not include_feature_view_version_metadata:
            ((key, ids),) = entity_rows.items()
            plan = (key, *features)  # type: ignore[misc]
            if plan not in self._plans or not os.path.isabs(config.registry.path):  # noqa: PTH117
                self._plans[plan] = _whole_views(key, plan[1:], registry, project)
            if (layouts := self._plans[plan]) and isinstance(ids, list) and all(type(one) is str for one in ids):
                digests = [digest(one) for one in ids]
                found = self.backend(config).read([layout.prefix + key for layout in layouts for key in digests])
                rows = [RepeatedValue.FromString(row[1]).val if row else None for row in found]
                return RowResponse(key, ids, layouts, [row[0] if row else 0 for row in found], rows)
        flags = full_feature_names, include_feature_view_version_metadata
        return super().get_online_features(config, features, entity_rows, registry, project, *flags)

    def update(self, config: RepoConfig, *changes: Any, **named_changes: Any) -> None:
        """There are no tables to make, and `feast apply` drops nothing."""
        self._plans.clear()

    def teardown(self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Entity]) -> None:
        self.backend(config).clear()


def open_backend(release: Release, settings: StoreConfig | None = None) -> Backend:
    """SQLite inside the release, unless the settings name a Redis server. By default they are the workspace's."""
    workspace = Workspace.of(release)
    settings = settings or load_config(workspace.root).store
    if settings.redis_url:
        return open_redis(workspace, settings, release.id)
    return SqliteBackend(release.features / "online.db")


def open_custom_backend(workspace: Workspace, settings: StoreConfig | None = None) -> Backend:
    """Where the rows of the views that the user declares in the workspace are: in one place for all releases."""
    settings = settings or load_config(workspace.root).store
    if settings.redis_url:
        return open_redis(workspace, settings, "custom")
    workspace.data.mkdir(exist_ok=True)
    return SqliteBackend(workspace.custom_rows_file)


def custom_views_in(backend: Backend) -> dict[str, list[str]]:
    """The keys of each view that has had rows there. An erasure must find those that nobody names any more, too."""
    (found,) = backend.read([CUSTOM_VIEWS])
    return dict(json.loads(found[1])) if found else {}


def materialized_stamps(backend: Backend, view: str, ids: Sequence[str]) -> dict[str, int]:
    """Of those ids whose online row came from the view's source, and was not pushed."""
    found = backend.read([custom_prefix(view) + digest(entity) for entity in ids])
    return {
        entity: row[0]
        for entity, row in zip(ids, found, strict=True)
        if row and MATERIALIZED in Map.FromString(row[1]).val
    }


def custom_prefix(view: str) -> bytes:
    return f"{view}:".encode()


def open_redis(workspace: Workspace, settings: StoreConfig, name: str, is_urgent: bool = False) -> "RedisBackend":
    try:
        from shortlist.feature_repo.stores.redis_backend import RedisBackend
    except ImportError:
        raise StoreError(
            "`store.redis_url` needs the Redis client. Install Shortlist with its [redis] extra."
        ) from None
    return RedisBackend(workspace, settings, name, is_urgent)


def _digest_of(key: EntityKey) -> bytes:
    if len(key.entity_values) == 1 and (kind := key.entity_values[0].WhichOneof("val")):
        return digest(str(getattr(key.entity_values[0], kind)))
    return digest(serialize_entity_key(key, entity_key_serialization_version=3))


def _whole_views(key: str, refs: Sequence[str], registry: BaseRegistry, project: str) -> list[Layout] | None:
    names = dict.fromkeys(ref.partition(":")[0] for ref in refs)
    try:
        views = [registry.get_feature_view(name, project, allow_cache=True) for name in names]
    except FeatureViewNotFoundException:
        return None
    if not all(lies_in_the_release(view.batch_source) for view in views):
        return None
    layouts = [Layout.of(view) for view in views]
    whole = set(refs) == {f"{layout.view}:{feature}" for layout in layouts for feature in layout.names}
    keyed = all([column.name for column in view.entity_columns] == [key] for view in views)
    return layouts if whole and keyed else None
