"""The stores of the Feast project that holds the user's custom views, under the declarations that a release keeps.

Its own registry is never opened here. So nothing is written to it, and neither an `apply` that is under way nor an
interrupted `materialize` can stop a read.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from feast import Entity, FeatureStore, FeatureView, FileSource, RepoConfig
from feast.feature_view import FeatureViewState
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.protos.feast.types.Value_pb2 import Value
from feast.type_map import NULL_TIMESTAMP_INT_VALUE
from feast.types import UnixTimestamp, from_feast_to_pyarrow_type

from shortlist.arrays import SECOND, Times
from shortlist.catalogue import NEVER
from shortlist.columns import STAMP
from shortlist.config.inputs import FeaturesConfig
from shortlist.config.operations import StoreConfig
from shortlist.errors import InputError, ShortlistError, StoreError
from shortlist.feature_repo.custom.copy import TYPES
from shortlist.feature_repo.entities import stored_name
from shortlist.feature_repo.repository import STORE_FILE, read_store_file
from shortlist.feature_repo.stores.backend import Backend, Record, digest
from shortlist.feature_repo.stores.offline import microseconds
from shortlist.feature_repo.stores.online import ReleaseOnlineStore, custom_prefix, materialized_stamps
from shortlist.feature_repo.stores.provider import materialize_quietly
from shortlist.feature_repo.stores.registry import in_memory
from shortlist.feature_repo.stores.values import Columns
from shortlist.fields import CustomView, Field
from shortlist.io.cells import plain
from shortlist.io.ids import id_column
from shortlist.io.times import EARLIEST
from shortlist.release import Release
from shortlist.workspace import Workspace

ID = "shortlist_id"  # in a table of a view's rows, the key as text
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_CREDENTIALS = re.compile(r"(?<=://)[^\s/]*@|(?<=password=)[^\s,&]+", re.IGNORECASE)


class Rows(NamedTuple):
    """Of one custom view, with a row for each id that was asked about."""

    columns: Columns  # as `Field.column` types them
    stamps: Times


def folder_of(workspace: Path, config: FeaturesConfig) -> Path:
    return (workspace / Path(config.repo or "feature_repo").expanduser()).resolve()


def is_in_workspace(workspace: Path, config: FeaturesConfig) -> bool:
    return folder_of(workspace, config) == (workspace / "feature_repo").resolve()


def open_stores(workspace: Path, config: FeaturesConfig, settings: StoreConfig | None) -> FeatureStore:
    """The project's offline and online store, with an empty registry in memory."""
    folder = folder_of(workspace, config)
    try:
        if is_in_workspace(workspace, config):
            repository = read_store_file(workspace)
            repository["online_store"]["settings"] = settings
        else:
            repository = yaml.safe_load(os.path.expandvars((folder / STORE_FILE).read_text("utf-8")))
            _limit_waiting(repository.get("online_store"))
        repository |= {"registry": in_memory(folder / "unused" / "registry.db"), "repo_path": folder}
        return FeatureStore(str(folder), RepoConfig(**repository))
    except ShortlistError:
        raise
    except Exception as error:  # its text may quote the file, and that may hold a password
        raise InputError(f"Cannot use {folder / STORE_FILE} ({type(error).__name__}). Check `features.repo`.") from None


def _limit_waiting(online_store: Any) -> None:
    """Feast would wait for ever for a Redis that has stopped answering."""
    if isinstance(online_store, dict) and online_store.get("type") == "redis":
        address = online_store.get("connection_string", "localhost:6379")
        limits = [f"{name}=1" for name in ("socket_timeout", "socket_connect_timeout") if name not in address]
        online_store["connection_string"] = ",".join([address, *limits])


class Project:
    def __init__(self, release: Release, config: FeaturesConfig, settings: StoreConfig | None = None) -> None:
        root = Workspace.of(release).root
        self.folder, self.is_in_workspace = folder_of(root, config), is_in_workspace(root, config)
        self.feast = feast = open_stores(root, config, settings)
        pinned = Registry.FromString(release.custom_views_file.read_bytes())
        for entity in pinned.entities:
            feast.registry.apply_entity(Entity.from_proto(entity), feast.project)
        self.views: dict[str, Any] = {one.spec.name: FeatureView.from_proto(one) for one in pinned.feature_views}
        for view in self.views.values():
            view.state = FeatureViewState.AVAILABLE_ONLINE
            if isinstance(source := view.batch_source, FileSource) and "://" not in source.path:
                source.file_options.uri = str(self.folder / source.path)  # or DuckDB looks in the current folder
            feast.registry.apply_feature_view(view, feast.project)

    def all_rows(self, view: CustomView) -> pa.Table:
        """Every row up to now, oldest first: `ID`, `STAMP` as integers, and the fields."""
        feast, source = self.feast, self.views[view.name].batch_source
        names = [view.join_key, source.timestamp_field, source.created_timestamp_column, *(f.name for f in view.fields)]
        key, time, created, *fields = (stored_name(source, name) for name in names)
        with self._reading(view, "offline"):
            provider: Any = feast.provider
            table = provider.offline_store.pull_all_from_table_or_query(
                feast.config, source, [key], fields, time, created or None, EARLIEST, datetime.now(UTC)
            ).to_arrow()
        self._check_columns(view, table, key, time)
        with self._reading(view, "offline"):
            times = {name: _microseconds(table[name]) for name in (time, created) if name}
            order = pc.sort_indices(pa.table(times), [(name, "ascending") for name in times])
            columns = {field.name: _typed(table[name], field) for field, name in zip(view.fields, fields, strict=True)}
            return pa.table({ID: id_column(table[key]), STAMP: times[time], **columns}).take(order)

    def historical(self, view: CustomView, ids: Sequence[str], times: Times) -> Columns:
        """What the project's own `get_historical_features` says, which may drop rows and keeps no order."""
        keys = _keys(view, ids)
        asked = pd.DataFrame({view.join_key: keys.values(), STAMP: pd.to_datetime(times[[*keys]], unit="us", utc=True)})
        if asked.empty:
            return view.blank(len(ids))
        with self._reading(view, "offline"):
            table = self.feast.get_historical_features(
                asked.drop_duplicates(), list(map(view.ref, view.fields))
            ).to_arrow()
            pairs = zip(
                id_column(table[view.join_key]).to_pylist(), _microseconds(table[STAMP]).to_pylist(), strict=True
            )
            row_of = {pair: row for row, pair in enumerate(pairs)}
            rows = pa.array([row_of.get(pair) for pair in zip(ids, times.tolist(), strict=True)], pa.int64())
            return {one.name: one.column(_typed(table[one.name], one).take(rows).to_pylist()) for one in view.fields}

    def online(self, view: CustomView, ids: Sequence[str]) -> Rows:
        """With values that have outlived the TTL too: Feast judges that by the real time, and we by the request's."""
        keys, stamps = _keys(view, ids), np.zeros(len(ids), np.int64)
        if not keys:
            return Rows(view.blank(len(ids)), stamps)
        with self._reading(view, "online"):
            found = self.feast.get_online_features(list(map(view.ref, view.fields)), {view.join_key: [*keys.values()]})
            results, columns = dict(zip(found.proto.metadata.feature_names.val, found.proto.results, strict=True)), {}
            for field in view.fields:
                cells = dict(zip(keys, map(_cell_of, results[field.name].values), strict=True))
                columns[field.name] = field.column(list(map(cells.get, range(len(ids)))))
            times = results[view.fields[0].name].event_timestamps
            stamps[[*keys]] = [time.seconds * 1_000_000 + time.nanos // 1000 for time in times]
        return Rows(columns, stamps)

    def materialize(self, view: CustomView) -> None:
        """Only for the workspace's own project, whose online store lets no older row replace a pushed one."""
        with self._reading(view, "online"):
            materialize_quietly(self.feast, self.views[view.name], datetime.now(UTC))

    def from_the_source(self, view: CustomView, ids: Sequence[str]) -> dict[str, int]:
        """The stamps of the online rows that are known not to have been pushed. Only the workspace's store can tell."""
        return materialized_stamps(self._backend(), view.name, ids) if self.is_in_workspace else {}

    def drop_withdrawn_rows(self, view: CustomView, ids: Sequence[str], latest: Mapping[str, int]) -> None:
        """Deletes online rows that their source has since dropped or restamped. `latest` has its last stamp by id."""
        stamps = self.from_the_source(view, ids)
        if gone := [entity for entity, stamp in stamps.items() if stamp > latest.get(entity, NEVER)]:
            self._backend().write([Record(custom_prefix(view.name) + digest(entity), NEVER, None) for entity in gone])

    def _backend(self) -> Backend:
        provider: Any = self.feast.provider
        return cast(ReleaseOnlineStore, provider.online_store).custom_backend(self.feast.config)

    def _check_columns(self, view: CustomView, table: pa.Table, key: str, time: str) -> None:
        if pa.types.is_integer(table[time].type) or pa.types.is_floating(table[time].type):
            raise InputError(f"The view `{view.name}` has plain numbers in `{time}`. Store them as timestamps.")
        if self.is_in_workspace and (table[key].null_count or pa.types.is_floating(table[key].type)):
            raise InputError(
                f"The view `{view.name}` has empty cells or decimals in `{key}`, which Feast cannot materialize. "
                "Drop the rows without a key, and store the others' as text or whole numbers."
            )

    @contextmanager
    def _reading(self, view: CustomView, store: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of store has errors of its own
            cause = _CREDENTIALS.sub("", f"{type(error).__name__}: {error}")[:300]
            raise StoreError(
                f"Cannot use the {store} store of the view `{view.name}` ({cause}). Check that store, and the view's "
                f"source, with `feast` in {self.folder}."
            ) from None


def _keys(view: CustomView, ids: Sequence[str]) -> dict[int, Any]:
    """By place, for the ids that the view could hold."""
    if view.has_integer_keys:
        return {at: int(text) for at, text in enumerate(ids) if _INTEGER.fullmatch(text)}
    return dict(enumerate(ids))


def _typed(column: pa.ChunkedArray, field: Field) -> pa.Array:
    is_time = field.dtype == str(UnixTimestamp)
    values = pc.divide(_microseconds(column), SECOND) if is_time else column
    return plain(values).cast(from_feast_to_pyarrow_type(TYPES[field.kind]), safe=False)


def _microseconds(times: pa.ChunkedArray) -> pa.Array:
    """The DuckDB store gives as text the times that have both a zone and nanoseconds."""
    is_text = pa.types.is_string(times.type) or pa.types.is_large_string(times.type)
    return microseconds(times.cast(pa.timestamp("ns", "UTC")) if is_text else times)


def _cell_of(value: Value) -> Any:
    kind = value.WhichOneof("val")
    if kind in (None, "null_val") or value.unix_timestamp_val == NULL_TIMESTAMP_INT_VALUE:
        return None
    cell = getattr(value, str(kind))
    return list(cell.val) if hasattr(cell, "val") else cell
