"""Finds the views that `[features]` names, and refuses those that cannot be used."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from feast import Entity, FeatureStore, FeatureView, ValueType
from feast.base_feature_view import BaseFeatureView
from feast.protos.feast.core.Registry_pb2 import Registry
from feast.repo_operations import get_repo_files

from shortlist.attributes import Schema
from shortlist.columns import ITEM, USER
from shortlist.config import Config, suggestion
from shortlist.errors import InputError, ShortlistError
from shortlist.feature_repo import views as built_in
from shortlist.feature_repo.custom.project import folder_of, is_in_workspace, open_stores
from shortlist.feature_repo.entities import item, user
from shortlist.feature_repo.repository import STORE_FILE
from shortlist.fields import CustomView, Field, Kind
from shortlist.io.names import listing
from shortlist.plugins import place_of

INTEGERS = (ValueType.INT32, ValueType.INT64)
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("INT32", "INT64", "FLOAT", "DOUBLE", "UNIX_TIMESTAMP"), "number"),
    "BOOL": "flag",
    "STRING": "category",
    # A list of whole numbers holds ids, far more often than amounts.
    **dict.fromkeys(("STRING_LIST", "INT32_LIST", "INT64_LIST", "STRING_SET", "INT32_SET", "INT64_SET"), "words"),
    **dict.fromkeys(("FLOAT_LIST", "DOUBLE_LIST", "BOOL_LIST"), "numbers"),
}


class Declared(NamedTuple):
    views: dict[str, BaseFeatureView]
    entities: dict[str, Entity]


class Pinned(NamedTuple):
    views: list[CustomView]  # still without their vocabulary
    registry: Registry  # their declarations, for the release to keep


def pinned_views(workspace: Path, config: Config) -> Pinned:
    """What the settings name."""
    if not config.features.views:
        return Pinned([], Registry())
    declared, picked = declared_in(workspace, config), dict[str, list[str]]()
    for ref in config.features.views:
        name, _, field = ref.partition(":")
        picked.setdefault(name, []).append(field)
    found = [_described(_usable(name, declared), fields, config) for name, fields in picked.items()]
    views: list[Any] = [declared.views[name] for name in picked]
    entities = [declared.entities[name] for name in dict.fromkeys(view.entities[0] for view in views)]
    registry = Registry(feature_views=[one.to_proto() for one in views], entities=[one.to_proto() for one in entities])
    return Pinned(found, registry)


def changes_since(views: list[CustomView], workspace: Path, config: Config) -> list[str]:
    """The fields of these views that are gone or of another type now. None, while the declarations are unreadable."""
    if not (folder_of(workspace, config.features) / STORE_FILE).exists():  # a replica needs only the releases
        return []
    try:
        declared = declared_in(workspace, config)
    except ShortlistError:
        return []
    changes = []
    for view in views:
        now = declared.views.get(view.name)
        types = {field.name: str(field.dtype) for field in now.features} if now else {}
        for field in view.fields:
            if types.get(field.name) != field.dtype:
                change = f"is now {types[field.name]}, and was {field.dtype}" if field.name in types else "is gone"
                changes.append(f"the field {view.ref(field)} {change}")
    return changes


def declared_in(workspace: Path, config: Config) -> Declared:
    folder = folder_of(workspace, config.features)
    return _from_files(workspace, config) if is_in_workspace(workspace, config.features) else _from_registry(folder)


def _from_registry(folder: Path) -> Declared:
    cure = "Check `features.repo`, and run `feast apply` there."
    try:
        store = FeatureStore(str(folder))
        path = store.config.registry.path
        # Feast would make the file, and this project is only to be read.
        is_missing = (
            store.config.registry.registry_type == "file" and "://" not in path and not (folder / path).exists()
        )
        views = [] if is_missing else store.list_all_feature_views()
        entities = store.list_entities() if views else []
    except Exception as error:  # each kind of registry has errors of its own, which may quote its address
        raise InputError(f"Cannot read the Feast project in {folder} ({type(error).__name__}). {cure}") from None
    if not views:
        raise InputError(f"The Feast project in {folder} has registered no view. {cure}")
    return Declared({view.name: view for view in views}, {entity.name: entity for entity in entities})


def _from_files(workspace: Path, config: Config) -> Declared:
    """As `feast apply` would register them, so that the user need not run that."""
    folder, found = folder_of(workspace, config.features), list[Any]([user, item])
    with _importing_from(folder):
        for file in get_repo_files(folder):
            try:
                found += runpy.run_path(str(file)).values()
            except (Exception, SystemExit) as error:  # the user's file can raise anything
                raise InputError(f"Correct {place_of(error, file)}: {type(error).__name__}: {error}.") from None
    views = {one.name: one for one in found if isinstance(one, BaseFeatureView)}
    entities = {one.name: one for one in found if isinstance(one, Entity)}
    for ours in (user, item):
        if clashing := [
            one for one in found if isinstance(one, Entity) and one.name == ours.name and one.join_key != ours.join_key
        ]:
            raise InputError(
                f"{folder} declares an entity `{ours.name}` with the key `{clashing[0].join_key}`, but the built-in "
                f"one of that name has `{ours.join_key}`. Rename yours."
            )
    named = {ref.partition(":")[0] for ref in config.features.views} - set(built_in.declare(Schema()))
    store = open_stores(workspace, config.features, config.store)
    for view in (view for name, view in views.items() if name in named and isinstance(view, FeatureView)):
        try:  # this infers what the declaration leaves out
            store.apply([*entities.values(), view])
        except Exception as error:
            raise InputError(f"Feast refuses the view `{view.name}` in {folder}: {error}") from None
    return Declared(views, entities)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The folder's files may import each other, and are read afresh the next time."""
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "/").is_relative_to(folder):
                del sys.modules[name]


def _usable(name: str, declared: Declared) -> FeatureView:
    ours, named = built_in.declare(Schema()), f"`features.views` names `{name}`"
    view = declared.views.get(name)
    if name in ours:
        raise InputError(f"{named}, which is the name of a built-in view. Those are always read; rename yours.")
    if view is None:
        others = [other for other in declared.views if other not in ours]
        hint = suggestion(name, others) if others else "Declare it in a .py file of feature_repo/."
        raise InputError(f"{named}, which is not declared. {hint}")
    if not isinstance(view, FeatureView) or view.batch_source is None or getattr(view, "feature_transformation", None):
        raise InputError(f"{named}, which has no stored rows to learn from. Name a plain FeatureView with a source.")
    if not view.online:
        raise InputError(f"{named}, which serving could not read. Declare it with `online=True`.")
    return view


def _described(view: FeatureView, picked: list[str], config: Config) -> CustomView:
    """An empty name in `picked` stands for all the fields."""
    keys = [column.name for column in view.entity_columns]
    if len(keys) != 1 or keys[0] not in config.user_keys | config.item_keys:
        raise InputError(
            f"The view `{view.name}` is keyed by {listing(keys)}, but a request has only a user and items. "
            f"Key it by {USER} alone, or by {ITEM}."
        )
    types = {field.name: field for field in view.features}
    fields = []
    for name in dict.fromkeys(types if "" in picked else picked):
        if name not in types:
            raise InputError(f"The view `{view.name}` has no field `{name}`. {suggestion(name, types)}")
        if (kind := KINDS.get(types[name].dtype.to_value_type().name)) is None:
            raise InputError(
                f"The field `{view.name}:{name}` is of type {types[name].dtype}, but the ranker reads numbers, flags, "
                f'categories and lists. Name the other fields one by one, as in views = ["{view.name}:FIELD"].'
            )
        fields.append(Field(name=name, kind=kind, dtype=str(types[name].dtype), meaning=types[name].description))
    return CustomView(
        name=view.name,
        entity="user" if keys[0] in config.user_keys else "item",
        join_key=keys[0],
        has_integer_keys=view.entity_columns[0].dtype.to_value_type() in INTEGERS,
        ttl=view.ttl // timedelta(microseconds=1) if view.ttl and config.split.uses_request_time else None,
        fields=fields,
    )
