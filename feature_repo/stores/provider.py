"""A Feast provider that materializes straight from Arrow.

Feast's own engine takes a view through pandas and sorts it by time. That is needless here, since the offline store has
picked each key's latest row, and it scatters writes that would reach the database nearly in the order of their keys.
"""

from datetime import datetime
from typing import Any

import pyarrow as pa
from feast import FeatureStore, FeatureView, RepoConfig, ValueType
from feast.infra.passthrough_provider import PassthroughProvider
from tqdm import tqdm

from shortlist.feature_repo.entities import lies_in_the_release
from shortlist.feature_repo.stores.offline import is_prepared, microseconds
from shortlist.feature_repo.stores.online import Layout
from shortlist.feature_repo.stores.values import FIELDS, from_arrow
from shortlist.io.times import EARLIEST

ROWS_AT_ONCE = 20_000


class BulkProvider(PassthroughProvider):
    def materialize_single_feature_view(
        self,
        config: RepoConfig,
        feature_view: Any,
        start_date: datetime,
        end_date: datetime,
        *others: Any,
        **options: Any,
    ) -> None:
        if lies_in_the_release(feature_view.batch_source) and not is_prepared(config):
            return  # its rows come with the first release
        if not _is_plain(feature_view) or options.get("disable_event_timestamp"):
            self.online_store.is_materializing = True
            try:
                super().materialize_single_feature_view(config, feature_view, start_date, end_date, *others, **options)
            finally:
                self.online_store.is_materializing = False
            return
        layout, source, key = Layout.of(feature_view), feature_view.batch_source, feature_view.entity_columns[0].name
        times = source.timestamp_field, source.created_timestamp_column
        job = self.offline_store.pull_latest_from_table_or_query(
            config, source, [key], layout.features, *times, start_date, end_date
        )
        for batch in job.to_arrow().to_batches(ROWS_AT_ONCE):
            columns = {name: from_arrow(batch[name]) for name in layout.features}
            stamps = microseconds(batch[source.timestamp_field]).to_pylist()
            self.online_store.backend(config).write(
                layout.encode(batch[key].cast(pa.string()).to_pylist(), columns, stamps)
            )


def materialize_quietly(feast: FeatureStore, view: FeatureView, end: datetime) -> None:
    """What `feast.materialize` does for all rows up to `end`, without its printing."""
    feast.provider.materialize_single_feature_view(
        feast.config, view, EARLIEST, end, feast.registry, feast.project, lambda rows: tqdm(total=rows, disable=True)
    )


def _is_plain(view: Any) -> bool:
    """Like Shortlist's own views. Others that a user adds to the repository take Feast's path."""
    return (
        type(view) is FeatureView
        and lies_in_the_release(view.batch_source)
        and [column.dtype.to_value_type() for column in view.entity_columns] == [ValueType.STRING]
        and all(kind in FIELDS for kind in Layout.of(view).kinds)
    )
