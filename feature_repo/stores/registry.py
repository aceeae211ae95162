"""Feast's registry. Shortlist keeps its own in memory, so nothing that happens to the file can stop it."""

import contextlib
from pathlib import Path
from typing import Any

from feast.feature_view import FeatureViewState
from feast.infra.registry.file import FileRegistryStore
from feast.infra.registry.registry_store import RegistryStore
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.repo_config import RegistryConfig
from google.protobuf.message import DecodeError

from shortlist.files import replacing


class MemoryRegistryStore(RegistryStore):
    def __init__(self, registry_config: RegistryConfig, repo_path: Path) -> None:
        self._registry: Registry | None = None

    def get_registry_proto(self) -> Registry:
        if self._registry is None:
            raise FileNotFoundError  # which has Feast start a new one
        return self._registry

    def update_registry_proto(self, registry_proto: Registry) -> None:
        self._registry = registry_proto

    def teardown(self) -> None:
        self._registry = None


def in_memory(path: Path) -> dict[str, Any]:
    """The settings of such a registry. `path` only tells the stores where their files are."""
    store = f"{MemoryRegistryStore.__module__}.{MemoryRegistryStore.__name__}"
    return {"path": str(path), "registry_store_type": store, "cache_ttl_seconds": 0}


class AtomicRegistryStore(FileRegistryStore):
    """The file, for plain Feast. No reader finds it half written, and an interrupted `materialize` blocks no read."""

    def update_registry_proto(self, registry_proto: Registry) -> None:
        self._filepath.resolve().parent.mkdir(parents=True, exist_ok=True)
        _write(self._filepath, registry_proto)


def mend_registry_file(path: Path, declared: Registry, custom: Registry) -> None:
    """Makes a release's file fit for plain Feast, and keeps what a user has registered there if it can.

    A new file has what is `declared`, and the `custom` views with their entities.
    """
    try:
        found = Registry.FromString(path.read_bytes())
    except (FileNotFoundError, DecodeError):
        found = Registry()
    if not found.feature_services or any(map(_is_materializing, found.feature_views)):
        with contextlib.suppress(OSError):  # a replica's releases may be read-only
            _write(path, found if found.feature_services else _joined(declared, custom))


def _joined(declared: Registry, custom: Registry) -> Registry:
    joined, known = Registry(), {one.spec.name for one in declared.entities}
    joined.CopyFrom(declared)
    joined.feature_views.extend(custom.feature_views)
    joined.entities.extend(entity for entity in custom.entities if entity.spec.name not in known)
    for view in joined.feature_views:
        view.spec.project = declared.entities[0].spec.project
    for entity in joined.entities:
        entity.spec.project = declared.entities[0].spec.project
    return joined


def _is_materializing(view: Any) -> bool:
    return bool(view.meta.state == FeatureViewState.MATERIALIZING)


def _write(path: Path, registry: Registry) -> None:
    """The online store can be read at any point of a `materialize`, so no view is ever stored as in that state."""
    registry = Registry.FromString(registry.SerializeToString())
    for view in filter(_is_materializing, registry.feature_views):
        view.meta.state = FeatureViewState.AVAILABLE_ONLINE.to_proto()
    with replacing(path) as draft:
        draft.write_bytes(registry.SerializeToString())
