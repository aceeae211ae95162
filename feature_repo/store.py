"""One release's Feast store: opening it, registering the views, filling it, and writing fresh rows."""

from functools import cached_property
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from feast import FeatureStore, RepoConfig
from feast.errors import FeastError
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.types import from_feast_to_pyarrow_type
from pydantic import ValidationError

from shortlist.columns import ITEM, USER
from shortlist.config.operations import StoreConfig
from shortlist.errors import InputError, StoreError
from shortlist.feature_repo.custom.copy import copy_of
from shortlist.feature_repo.custom.project import Project
from shortlist.feature_repo.repository import STORE_FILE, read_store_file
from shortlist.feature_repo.stores.backend import Backend, Record, digest
from shortlist.feature_repo.stores.online import Layout, ReleaseOnlineStore
from shortlist.feature_repo.stores.provider import materialize_quietly
from shortlist.feature_repo.stores.registry import in_memory, mend_registry_file
from shortlist.feature_repo.views import SERVICE, declare
from shortlist.io.times import EPOCH, MICROSECOND
from shortlist.release import Release
from shortlist.request import describe_fault
from shortlist.workspace import Workspace

SPOKEN_FOR = b"spoken_for:"  # the prefix of a user's row of the events that no sent event can be a copy of any more


class Store:
    def __init__(self, release: Release, settings: StoreConfig | None = None) -> None:
        """`settings` say where the online rows are. By default they are read from the workspace."""
        self.release, self._settings = release, settings
        self.schema = release.schema
        root, registry = Workspace.of(release).root, release.features / "registry.db"
        repository = read_store_file(root)
        repository["registry"] = in_memory(registry)
        repository["offline_store"]["has_rows_for_all_moments"] = True
        repository["online_store"]["settings"] = settings
        try:
            self.feast = FeatureStore(str(release.features), RepoConfig(**repository, repo_path=release.features))
        except (ValidationError, FeastError) as error:
            fault = describe_fault(error.errors()[0]) if isinstance(error, ValidationError) else error
            raise InputError(f"Feast refuses {root / 'feature_repo' / STORE_FILE}: {fault} Correct that.") from None
        self.feast.apply(list(declare(self.schema).values()))
        mend_registry_file(registry, self.feast.registry.proto(), self._views_declared_here())
        names = [projection.name for projection in self.feast.get_feature_service(SERVICE).feature_view_projections]
        self.views = {name: self.feast.get_feature_view(name) for name in names}
        self.layouts = {name: Layout.of(view) for name, view in self.views.items()}
        self.keys = {name: view.entity_columns[0].name for name, view in self.views.items()}
        self.user_views, self.item_views = ([name for name in names if self.keys[name] == key] for key in (USER, ITEM))
        if copies := [copy_of(view) for view in self.schema.views]:
            self.feast.apply([*copies])
            self.layouts |= {view.name: Layout.of(view) for view in copies}
            self.keys |= {view.name: view.entity_columns[0].name for view in copies}

    @cached_property
    def project(self) -> Project:
        """Where the custom views come from."""
        return Project(self.release, self.release.config.features, self._settings)

    def _views_declared_here(self) -> Registry:
        registry, file = Registry(), self.release.custom_views_file
        if self.schema.are_views_in_workspace and file.exists():  # a backtest's scratch release has none
            registry.ParseFromString(file.read_bytes())
        return registry

    @property
    def backend(self) -> Backend:
        provider: Any = self.feast.provider
        return cast(ReleaseOnlineStore, provider.online_store).backend(self.feast.config)

    def arrow_schema(self, view: str) -> pa.Schema:
        return pa.schema({field.name: from_feast_to_pyarrow_type(field.dtype) for field in self.views[view].features})

    def materialize(self) -> None:
        """Over the whole range: `materialize-incremental` looks back one year, and would skip an old log unasked."""
        end = EPOCH + self.release.basis.last_stamp * MICROSECOND
        for view in self.views:
            materialize_quietly(self.feast, self.views[view], end)
            keys = ds.dataset(self.release.features / view).to_table([self.keys[view]]).column(0)
            expected, found = pc.count_distinct(keys).as_py(), self.backend.count(self.layouts[view].prefix)
            if found < expected:
                raise StoreError(f"The online store holds {found:,} of the {expected:,} keys of {view}. Try again.")

    def deletions(self, user: bytes) -> list[Record]:
        """Records that delete the user with this digest, and keep any row of the Parquet from coming back."""
        prefixes = [*(self.layouts[view].prefix for view in self.user_views), SPOKEN_FOR]
        return [Record(prefix + user, self.release.basis.last_stamp + 1, None) for prefix in prefixes]

    def spoken_for(self, user: str) -> bytes:
        (found,) = self.backend.read([SPOKEN_FOR + digest(user)])
        return found[1] if found else b""
