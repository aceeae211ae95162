"""A Feast offline store on DuckDB's ASOF JOIN. It returns one row for each row asked, in the order asked.

Only keys, times and row numbers go through the join. The values are then taken from the Parquet row groups that hold
them, so memory follows the answer and not the source.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from feast import FeatureView, FileSource, OnDemandFeatureView, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.offline_store import OfflineStore, RetrievalJob, RetrievalMetadata
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df
from feast.infra.registry.base_registry import BaseRegistry
from feast.repo_config import FeastConfigBaseModel

from shortlist.arrays import Array, offsets_of
from shortlist.feature_repo.entities import lies_in_the_release, stored_name
from shortlist.io.database import connect, for_small_jobs
from shortlist.release import Release

if TYPE_CHECKING:
    from shortlist.feature_repo.computed import ComputedSource

SMALL_JOIN = 100_000  # rows
# One wide integer, because DuckDB keeps a tuple outside the aggregate's rows, where it cannot spill.
LATEST_ROW = f"arg_max(row, time::HUGEINT * {2**40} + precedence::HUGEINT)"


class AsofOfflineStoreConfig(FeastConfigBaseModel):
    type: Literal["shortlist.feature_repo.stores.offline.AsofOfflineStore"] = (
        "shortlist.feature_repo.stores.offline.AsofOfflineStore"
    )
    # Training writes rows for the very moments that it asks about. For anyone else, they are computed on reading.
    has_rows_for_all_moments: bool = False


class Source:
    """A Parquet file, or a folder of them, whose rows are numbered from first to last."""

    def __init__(self, config: RepoConfig, source: DataSource | None) -> None:
        if not isinstance(source, FileSource) or "://" in source.path:
            raise ValueError(
                "This offline store reads a local FileSource. Declare any other in a Feast project of its own."
            )
        is_ours = lies_in_the_release(source)
        path = (features_folder(config) if is_ours else Path(config.repo_path or ".")) / source.path
        self._paths: list[Path] = sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
        if not self._paths or not path.exists():
            cure = "Run `shortlist prepare`." if is_ours else "Correct the path of its FileSource."
            raise FileNotFoundError(f"{path} holds no Parquet. {cure}")
        self._files = [pq.ParquetFile(path) for path in self._paths]
        self._time = stored_name(source, source.timestamp_field)
        self._created = stored_name(source, source.created_timestamp_column)

    def index(self, keys: Sequence[str]) -> pa.Table:
        """Columns key0.., time, and `row`. Of rows with one key and time, the larger `precedence` wins."""
        names = [*keys, self._time, *filter(None, [self._created])]
        table = pa.concat_tables(file.read(columns=names) for file in self._files)
        rows = np.arange(len(table))
        precedence = pc.rank(table[self._created], tiebreaker="first") if self._created else rows
        columns = {"time": microseconds(table[self._time]), "row": rows, "precedence": precedence}
        return pa.table({f"key{at}": table[key] for at, key in enumerate(keys)} | columns)

    def take(self, columns: Sequence[str], rows: Array) -> pa.Table:
        """Row -1 is all nulls."""
        groups = [(file, group) for file in self._files for group in range(file.num_row_groups)]
        starts = offsets_of(np.array([file.metadata.row_group(group).num_rows for file, group in groups], np.int64))
        wanted = np.unique(rows[rows >= 0])
        bounds = np.searchsorted(wanted, starts)
        parts = [self._files[0].schema_arrow.empty_table().select(columns)]
        for at, (file, group) in enumerate(groups):
            if bounds[at] < bounds[at + 1]:
                part = file.read_row_group(group, columns=columns).select(columns)
                parts.append(part.take(wanted[bounds[at] : bounds[at + 1]] - starts[at]))
        return pa.concat_tables(parts).take(pa.array(np.searchsorted(wanted, rows), mask=rows < 0))


class ArrowJob(RetrievalJob):
    def __init__(
        self,
        run: Callable[[], pa.Table],
        full_feature_names: bool = False,
        on_demand: Sequence[OnDemandFeatureView] = (),
        metadata: RetrievalMetadata | None = None,
    ) -> None:
        self._run, self._full_names, self._on_demand, self._metadata = run, full_feature_names, on_demand, metadata

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._run()

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        return self._run().to_pandas()

    @property
    def full_feature_names(self) -> bool:
        return self._full_names

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        return list(self._on_demand)

    @property
    def metadata(self) -> RetrievalMetadata | None:
        return self._metadata


class AsofOfflineStore(OfflineStore):
    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | str | None,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        **unused: Any,
    ) -> RetrievalJob:
        if not isinstance(entity_df, pd.DataFrame):
            raise ValueError("This offline store needs entity_df, as a DataFrame of keys and an event_timestamp.")
        time_column = infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))

        def run() -> pa.Table:
            result = pa.Table.from_pandas(entity_df, preserve_index=False).replace_schema_metadata()
            times = microseconds(pa.array(pd.to_datetime(entity_df[time_column], utc=True)))
            for view in feature_views:
                name, aliases = view.projection.name_to_use(), view.projection.join_key_map
                keys = [column.name for column in view.entity_columns]
                features = [ref.partition(":")[2] for ref in feature_refs if ref.partition(":")[0] == name]
                asked = {f"key{at}": result[aliases.get(key, key)] for at, key in enumerate(keys)}
                source = _computed(config, view, asked, times) or Source(config, view.batch_source)
                ttl = round(view.ttl.total_seconds() * 1e6) if view.ttl else None
                index = source.index([stored_name(view.batch_source, key) for key in keys])
                with for_small_jobs() if len(index) + len(result) < SMALL_JOIN else _connect(config) as database:
                    rows = _rows_as_of(database, pa.table(asked | {"time": times}), index, ttl)
                found = source.take([stored_name(view.batch_source, feature) for feature in features], rows)
                for feature, values in zip(features, found.columns, strict=True):
                    result = result.append_column(f"{name}__{feature}" if full_feature_names else feature, values)
            return result

        on_demand = OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry)
        metadata = RetrievalMetadata(feature_refs, [column for column in entity_df if column != time_column])
        return ArrowJob(run, full_feature_names, on_demand, metadata)

    @staticmethod
    def pull_latest_from_table_or_query(
        config: RepoConfig,
        data_source: DataSource,
        join_key_columns: list[str],
        feature_name_columns: list[str],
        timestamp_field: str,
        created_timestamp_column: str | None,
        start_date: datetime,
        end_date: datetime,
    ) -> RetrievalJob:
        columns = [*join_key_columns, *feature_name_columns, timestamp_field, created_timestamp_column]
        return _pull(config, data_source, join_key_columns, columns, start_date, end_date, latest=True)

    @staticmethod
    def pull_all_from_table_or_query(
        config: RepoConfig,
        data_source: DataSource,
        join_key_columns: list[str],
        feature_name_columns: list[str],
        timestamp_field: str,
        created_timestamp_column: str | None = None,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
    ) -> RetrievalJob:
        columns = [*join_key_columns, *feature_name_columns, timestamp_field, created_timestamp_column]
        return _pull(config, data_source, join_key_columns, columns, start_date, end_date, latest=False)

    def validate_data_source(self, config: RepoConfig, data_source: DataSource) -> None:
        if not lies_in_the_release(data_source):  # those come with the first release
            Source(config, data_source)


def _computed(
    config: RepoConfig, view: FeatureView, asked: dict[str, pa.Array], times: pa.Array
) -> "ComputedSource | None":
    if config.offline_store.has_rows_for_all_moments or not lies_in_the_release(view.batch_source):
        return None
    from shortlist.feature_repo.computed import computed_source  # late: it needs the views, which need this

    return computed_source(Release(features_folder(config).parent), view.name, asked["key0"], times)


def features_folder(config: RepoConfig) -> Path:
    """Where both stores' files are: beside the registry. No absolute path is registered, so a workspace can move."""
    return Path(config.repo_path or ".", config.registry.path).resolve().parent


def is_prepared(config: RepoConfig) -> bool:
    """Before the first release, `feast apply` leaves a registry in a plain folder where the link to it will be."""
    return any(folder.name == "releases" for folder in features_folder(config).parents)


def microseconds(times: pa.Array) -> pa.Array:
    """Plain integers, so that no time zone comes into the join. A time without a zone is UTC."""
    return times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False).cast(pa.int64())


def _connect(config: RepoConfig) -> duckdb.DuckDBPyConnection:
    features = features_folder(config)
    folders = Release(features.parent).work, features, Path(config.repo_path or ".")
    return connect(next(filter(Path.exists, folders)))


def _rows_as_of(database: duckdb.DuckDBPyConnection, asked: pa.Table, index: pa.Table, ttl: int | None) -> Array:
    keys = [name for name in asked.column_names if name != "time"]
    database.execute("SET asof_loop_join_threshold = 0")  # or Arrow inputs, taken for tiny, get a nested loop
    database.register("asked", asked.append_column("place", pa.array(np.arange(len(asked)))))
    database.register("stored", index)
    # Of the rows before the first time asked only each key's last can match, so the join is as small as the span.
    first, last = pc.min_max(asked["time"]).as_py().values()
    found = database.execute(
        f"""
        SELECT place, row FROM asked ASOF JOIN (
            SELECT {", ".join(keys)}, max(time) AS time, {LATEST_ROW} AS row
            FROM stored WHERE stored.time <= ? GROUP BY {", ".join(keys)}, greatest(stored.time, ?)
        ) AS latest USING ({", ".join([*keys, "time"])})
        WHERE asked.time - latest.time <= ?
        """,
        [last, first, 2**63 - 1 if ttl is None else ttl],
    ).fetchnumpy()
    rows = np.full(len(asked), -1)
    rows[found["place"]] = found["row"]
    return rows


def _pull(
    config: RepoConfig,
    data_source: DataSource,
    keys: list[str],
    columns: Sequence[str | None],
    start: datetime | None,
    end: datetime | None,
    latest: bool,
) -> RetrievalJob:
    def run() -> pa.Table:
        source = Source(config, data_source)
        first, last = microseconds(pa.array([start or datetime.min, end or datetime.max])).to_pylist()  # noqa: DTZ901
        group = ", ".join(f"key{at}" for at in range(len(keys))) if latest else "row"
        with _connect(config) as database:
            database.register("stored", source.index(keys))
            rows = database.execute(
                f"""SELECT {LATEST_ROW} AS found FROM stored
                    WHERE time BETWEEN ? AND ? GROUP BY {group} ORDER BY found""",
                [first, last],
            ).fetchnumpy()["found"]
        return source.take(list(dict.fromkeys(filter(None, columns))), np.asarray(rows))

    return ArrowJob(run)
