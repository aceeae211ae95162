"""Removes users from everything that Shortlist keeps: the journal, the served lists, releases, and what runs left."""

import contextlib
import re
import shutil
from collections.abc import Callable, Mapping, Set
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.columns import USER
from shortlist.config.operations import StoreConfig
from shortlist.database import Database
from shortlist.errors import ReleaseError, ShortlistError, StoreError
from shortlist.feature_repo.change_log import ChangeLog
from shortlist.feature_repo.custom.erasure import erase_online_rows, out_of_reach, source_files
from shortlist.feature_repo.journal import Journal, delete_users
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.stores.backend import digest
from shortlist.feature_repo.stores.online import open_backend, open_redis
from shortlist.files import remove_abandoned_drafts, replacing
from shortlist.io.cells import plain
from shortlist.io.ids import id_column
from shortlist.release import Release
from shortlist.workspace import TRAIN_LOCK, Workspace


def erase_everywhere(
    workspace: Workspace, journal: Journal, settings: StoreConfig, erasures: Mapping[bytes, int]
) -> list[str]:
    """Of the users with these digests, each as of a time. Returns the places out of its reach. Hold the write lock.

    A release that is being trained replays the erasure when it is done, or is discarded if it never is.
    """
    journal.add_erasures(erasures)
    users, sealed = erasures.keys(), [release for release in workspace.releases() if release.is_sealed]
    databases = dict.fromkeys(workspace.replaced_journals(), "entries") | {workspace.served_lists_file: "served"}
    steps: dict[str, Callable[[], None]] = {
        "unfinished files": partial(_remove_leftovers, workspace, journal, settings),
        **{release.id: partial(_erase_from, release, settings, users) for release in sealed},
        **{str(path): partial(_purge_database, path, table, users) for path, table in databases.items()},
        "the online rows of custom views": partial(erase_online_rows, workspace, settings, erasures),
        "the tables in data/": partial(_purge_saved_tables, workspace, users),
        "the journal's files": journal.scrub,
    }
    failures = []
    for place, step in steps.items():
        try:
            step()
        except (ShortlistError, pa.ArrowInvalid) as error:
            failures.append(f"{place} ({error})")
    if failures:
        raise ReleaseError(f"The user was erased, but not from {', '.join(failures)}. Correct that, and erase again.")
    return list(dict.fromkeys(place for release in sealed for place in out_of_reach(release, settings)))


def discard(release: Release, settings: StoreConfig) -> None:
    """If Redis is down, the next erasure deletes the release's rows there."""
    if settings.redis_url:
        with contextlib.suppress(StoreError):
            open_backend(release, settings).clear()
    workspace = Workspace.of(release)
    was_prepared = workspace.prepared() == release
    release.manifest_file.unlink(missing_ok=True)  # so that half of it is never taken for a release
    shutil.rmtree(release.folder)
    if was_prepared and (served := workspace.served()):
        workspace.mark_prepared(served)


def discard_abandoned(workspace: Workspace, journal: Journal, settings: StoreConfig) -> None:
    """Unfinished releases from before an erasure, once nobody trains. No later run could reuse them."""

    def abandoned() -> list[Release]:
        unfinished = [one for one in workspace.releases() if not one.is_sealed and one.id not in workspace.promotions()]
        return [release for release in unfinished if _journal_position(release) < journal.last_erasure()]

    if abandoned():
        with workspace.lock_if_free(TRAIN_LOCK) as nobody_trains:
            for release in abandoned() if nobody_trains else ():
                discard(release, settings)


def _journal_position(release: Release) -> int:
    try:
        return release.basis.journal_position
    except ReleaseError:
        return 0


def _remove_leftovers(workspace: Workspace, journal: Journal, settings: StoreConfig) -> None:
    workspace.drop_stray_copy()
    discard_abandoned(workspace, journal, settings)
    remove_abandoned_drafts(workspace.data)
    if not settings.redis_url:
        return
    for name in open_redis(workspace, settings, "").releases_in_namespace():
        if name not in (release.id for release in workspace.releases()):
            rows = open_redis(workspace, settings, name)
            checkpoint = ChangeLog(rows).checkpoint_if_any()
            if (
                checkpoint.journal == journal.identity
                if checkpoint and checkpoint.journal
                else rows.owner() == workspace.root
            ):
                rows.clear()


def _erase_from(release: Release, settings: StoreConfig, users: Set[bytes]) -> None:
    purge_files(release, users)
    for path, column in source_files(release, settings):
        purge_file(path, users, column)
    store = Store(release, settings)
    store.backend.write([row for user in users for row in store.deletions(user)])
    store.backend.scrub()
    if settings.redis_url:  # what a move to Redis left behind
        for path in release.features.glob("online.db*"):
            path.unlink()


def _purge_database(path: Path, table: str, users: Set[bytes]) -> None:
    if path.exists():
        database = Database(path, "", durable=True, cure="Delete it.")
        with database.transaction() as connection:
            delete_users(connection, table, users)
        database.rewrite()


def _purge_saved_tables(workspace: Workspace, users: Set[bytes]) -> None:
    """The DataFrames that `init` saved, and the rows that `record` set aside."""
    config = next((release.config for release in reversed(workspace.releases()) if release.is_sealed), None)
    if config:
        for path in workspace.data.glob("events-????????.parquet"):
            purge_file(path, users, config.events.user)
        for path in workspace.data.glob("users-????????.parquet"):
            purge_file(path, users, (config.users and config.users.id) or USER)
    for path in workspace.data.glob("set-aside-*.csv"):
        purge_set_aside(path, users)


def purge_files(release: Release, users: Set[bytes]) -> None:
    for folder in (release.log, release.features):
        for path in folder.rglob("*.parquet"):
            purge_file(path, users)
        for path in folder.glob("*.csv"):
            purge_set_aside(path, users)


def purge_set_aside(path: Path, users: Set[bytes]) -> None:
    """A reason quotes the cell at fault, which in a row with shifted columns may be a user's id."""
    text = path.read_bytes()
    purged = re.sub(rb"(?<=: ')[^'\n]+(?=')", lambda cell: b"(erased)" if digest(cell[0]) in users else cell[0], text)
    if purged != text:
        with replacing(path) as draft:
            draft.write_bytes(purged)


def purge_file(path: Path, users: Set[bytes], column: str = USER) -> None:
    """Rewrites a Parquet file without the users with these digests, if it has any of them."""
    if not users:
        return
    with pq.ParquetFile(path) as file:
        if column not in file.schema_arrow.names:
            return
        present = pc.unique(plain(file.read([column])[column]))
        ids = id_column(present).to_pylist()
        erased = present.filter(pa.array([user is not None and digest(user) in users for user in ids], pa.bool_()))
        if not len(erased):
            return
        with replacing(path) as draft, pq.ParquetWriter(draft, file.schema_arrow, compression="zstd") as writer:
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group)
                writer.write_table(rows.filter(pc.invert(pc.is_in(rows[column], erased))))
