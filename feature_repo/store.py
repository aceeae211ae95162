"""One release's Feast store: opening it, registering the views, filling it, and writing fresh rows."""

from datetime import timedelta
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import yaml
from feast import FeatureStore, RepoConfig
from feast.types import from_feast_to_pyarrow_type
from tqdm import tqdm

from shortlist.columns import ITEM, USER
from shortlist.config.operations import StoreConfig
from shortlist.errors import StoreError
from shortlist.feature_repo.names import ITEM_VIEWS, SERVICE, USER_VIEWS
from shortlist.feature_repo.stores.online import Layout, ReleaseOnlineStore
from shortlist.feature_repo.stores.registry import MemoryRegistryStore, mend_registry_file
from shortlist.feature_repo.stores.rows import Row, Rows
from shortlist.feature_repo.template import STORE_FILE, TEMPLATE
from shortlist.feature_repo.views import declare
from shortlist.io.times import EPOCH, MICROSECOND
from shortlist.release import Release

Columns = dict[str, list[Any]]
SPOKEN_FOR = b"spoken_for:"  # the prefix of a user's row of the events that no sent event can be a copy of any more
EARLIEST = EPOCH - timedelta(days=290 * 365)  # as far back as pandas, which Feast uses, can count


def key_of(view: str) -> str:
    return ITEM if view in ITEM_VIEWS else USER


class Store:
    def __init__(self, release: Release, settings: StoreConfig | None = None) -> None:
        """`settings` say where the online rows are. By default they are read from the workspace."""
        self.release = release
        self.schema = release.schema
        repository, registry = yaml.safe_load((TEMPLATE / STORE_FILE).read_text()), release.features / "registry.db"
        in_memory = f"{MemoryRegistryStore.__module__}.{MemoryRegistryStore.__name__}"
        repository["registry"] = {"path": str(registry), "registry_store_type": in_memory, "cache_ttl_seconds": 0}
        repository["online_store"]["settings"] = settings
        self.feast = FeatureStore(str(release.features), RepoConfig(**repository, repo_path=release.features))
        self.feast.apply(list(declare(self.schema).values()))
        mend_registry_file(registry, self.feast.registry.proto())
        service = self.feast.get_feature_service(SERVICE)
        self.views = {own.name: self.feast.get_feature_view(own.name) for own in service.feature_view_projections}
        self.layouts = {name: Layout.of(view) for name, view in self.views.items()}

    @property
    def rows(self) -> Rows:
        provider: Any = self.feast.provider
        return cast(ReleaseOnlineStore, provider.online_store).rows(self.feast.config)

    def arrow_schema(self, view: str) -> pa.Schema:
        return pa.schema({field.name: from_feast_to_pyarrow_type(field.dtype) for field in self.views[view].features})

    def materialize(self) -> None:
        """Over the whole range: `materialize-incremental` looks back one year, and would skip an old log unasked."""
        end = EPOCH + self.release.basis.last_stamp * MICROSECOND
        feast, silent = self.feast, lambda rows: tqdm(total=rows, disable=True)
        for view, layout in self.layouts.items():
            # What `feast.materialize` does, without its printing.
            feast.provider.materialize_single_feature_view(
                feast.config, self.views[view], EARLIEST, end, feast.registry, feast.project, silent
            )
            keys = ds.dataset(self.release.features / view).to_table([key_of(view)]).column(0)
            expected, found = pc.count_distinct(keys).as_py(), self.rows.count(layout.prefix)
            if found < expected:
                raise StoreError(f"The online store holds {found:,} of the {expected:,} keys of {view}. Try again.")

    def deletions(self, user: bytes) -> list[Row]:
        """Rows that delete the user with this digest, and keep any row of the Parquet from coming back."""
        prefixes, stamp = (
            [*(self.layouts[view].prefix for view in USER_VIEWS), SPOKEN_FOR],
            self.release.basis.last_stamp,
        )
        return [Row(prefix + user, stamp + 1, None) for prefix in prefixes]
