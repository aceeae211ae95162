"""Removes users from the custom views that are declared in the workspace."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from feast import FileSource

from shortlist.columns import USER
from shortlist.config.operations import StoreConfig
from shortlist.feature_repo.custom.project import Project, folder_of, is_in_workspace
from shortlist.feature_repo.entities import stored_name
from shortlist.feature_repo.stores.backend import Record
from shortlist.feature_repo.stores.online import custom_prefix, custom_views_in, open_custom_backend
from shortlist.fields import CustomView
from shortlist.release import Release
from shortlist.workspace import Workspace


def erase_online_rows(workspace: Workspace, settings: StoreConfig, erasures: Mapping[bytes, int]) -> None:
    """No row that dates from before the erasure can be materialized again."""
    if not (settings.redis_url or workspace.custom_rows_file.exists()):
        return
    backend = open_custom_backend(workspace, settings)
    user_keys = {USER}.union(*(release.config.user_keys for release in workspace.releases() if release.is_sealed))
    if views := [view for view, keys in custom_views_in(backend).items() if len(keys) == 1 and keys[0] in user_keys]:
        backend.write(
            [Record(custom_prefix(view) + user, time, None) for view in views for user, time in erasures.items()]
        )
        backend.scrub()


def source_files(release: Release, settings: StoreConfig) -> Iterator[tuple[Path, str]]:
    """The Parquet files of the release's user views that lie in the workspace, each with its column of ids."""
    root = Workspace.of(release).root
    for _, path, column in _sources(release, settings):
        if path.is_relative_to(root):
            yield from ((file, column) for file in (sorted(path.rglob("*.parquet")) or [path]) if file.is_file())


def out_of_reach(release: Release, settings: StoreConfig) -> list[str]:
    """The places where the release's user views keep rows that only their owner can delete."""
    root, views, features = Workspace.of(release).root, release.schema.user_views, release.config.features
    if views and not is_in_workspace(root, features):
        return [f"the view {view.name} of the Feast project in {folder_of(root, features)}" for view in views]
    sources = _sources(release, settings)
    return [f"{path}, the source of the view {view.name}" for view, path, _ in sources if not path.is_relative_to(root)]


def _sources(release: Release, settings: StoreConfig) -> Iterator[tuple[CustomView, Path, str]]:
    views = release.schema.user_views
    if views and is_in_workspace(Workspace.of(release).root, release.config.features):
        project = Project(release, release.config.features, settings)
        for view in views:
            source: FileSource = project.views[view.name].batch_source
            yield view, Path(source.path).resolve(), stored_name(source, view.join_key)
