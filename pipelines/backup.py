"""A copy of a workspace that is right whatever happens meanwhile, and the way back from it."""

import contextlib
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from shortlist.config import CONFIG_FILE, load_config
from shortlist.database import copy_database, files_of
from shortlist.errors import InputError, ReleaseError, StoreError
from shortlist.feature_repo.erasure import discard, erase_everywhere
from shortlist.feature_repo.journal import Journal, erasures_in
from shortlist.feature_repo.stores.online import open_backend
from shortlist.feature_repo.writer import Writer
from shortlist.files import replacing, take_lock
from shortlist.pipelines.ingest.ingest import input_files
from shortlist.plugins import files_in
from shortlist.release import Release
from shortlist.workspace import JOURNAL_LOCK, TRAIN_LOCK, WRITE_LOCK, Workspace

MARK = "shortlist-backup.txt"  # holds the journal's identity, so that no backup overwrites anything but its own


class Restored(NamedTuple):
    release: str | None  # the one that is now served
    replaced_journal: Path | None  # where the journal that was there has been put
    erasures: int  # made since the backup, and made again


def backup(workspace: str | Path, folder: str | Path) -> None:
    """Copies the workspace into `folder`, or brings the backup there up to date. Serving and training may go on.

    The journal is copied after the releases, so none is ahead of it, and an interrupted backup leaves a sound one.

    Args:
        workspace: The folder with shortlist.toml.
        folder: A new or empty folder, or an earlier backup.
    """
    home, target = Workspace(workspace), Workspace(folder)
    if load_config(home.root).store.role == "reader":
        raise InputError('This workspace only reads (`store.role = "reader"`). Back up the writer: it has the journal.')
    journal = Journal(home)
    _claim(target, home, journal.identity)
    with target.lock("backup"):
        while True:  # again, if the served release was pruned before it could be copied
            promotions, experiment = home.promotions(), home.latest_experiment()
            copied = [release.id for release in home.releases() if _copy_release(release, target)]
            if {*promotions[-1:], *home.in_experiment()} <= set(copied):
                break
            if (promotions, experiment) == (home.promotions(), home.latest_experiment()):
                home.require_served().check_files()
                raise ReleaseError("A release that is in service is missing. `shortlist releases` lists what there is.")
        _copy_databases(home, target)
        target.set_promotions(promotions)
        target.set_experiment(experiment)
        for file in _users_files(home):
            _copy_file(file, target.root / file.relative_to(home.root))
        for release in target.releases():
            if release.id not in copied:
                shutil.rmtree(release.folder)


def restore(workspace: str | Path, folder: str | Path) -> Restored:
    """Takes the workspace back to a backup, but for erasures, which stay in force. Your own files are only added.

    Args:
        workspace: The folder to restore into. No process may be using it.
        folder: What `backup` wrote.
    """
    home, source = Workspace(workspace), Workspace(folder)
    if not is_backup(source.root) or source.root == home.root:
        raise InputError(f"{source.root} is no backup of a workspace. Name the folder that `shortlist backup` wrote.")
    if served := source.served():
        served.check_files()
    home.root.mkdir(parents=True, exist_ok=True)
    with home.lock_if_free(TRAIN_LOCK) as nobody_trains:
        with home.lock_file(JOURNAL_LOCK) as in_use:
            if not nobody_trains or not take_lock(in_use, patience=2):
                raise StoreError(f"{home.root} is in use. Stop its server and any training, then restore again.")
            replaced = _put_back(source, home)
            in_use.truncate(0)  # whatever was wrong with the journal has gone with it
        return Restored(served.id if served else None, replaced, _bring_up(home))


def is_backup(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file() and Workspace(folder).journal_file.is_file()


def _claim(target: Workspace, home: Workspace, identity: str) -> None:
    mark = target.root / MARK
    if target.root.is_relative_to(home.root):
        raise InputError(f"{target.root} lies inside the workspace, and would be lost with it. Choose another folder.")
    if not mark.exists() and not any(path.name != "lost+found" for path in target.root.glob("*")):
        target.root.mkdir(parents=True, exist_ok=True)
        mark.write_text(identity)
    if not mark.exists() or mark.read_text() != identity:
        raise InputError(f"{target.root} is neither empty nor a backup of this workspace. Choose another folder.")


def _put_back(source: Workspace, home: Workspace) -> Path | None:
    """Returns where the journal that was there has been put."""
    for file in _users_files(source):
        if not (path := home.root / file.relative_to(source.root)).exists():
            _copy_file(file, path)
    settings = load_config(home.root).store
    copied = [release.id for release in source.releases() if _copy_release(release, home, repairs=True)]
    ready = home.data / "restored-journal.db"
    copy_database(source.journal_file, ready)
    replaced = home.data / f"replaced-journal-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.db"
    for old, new in zip(files_of(home.journal_file), files_of(replaced), strict=True):
        with contextlib.suppress(FileNotFoundError):
            old.rename(new)
    ready.rename(home.journal_file)
    if source.served_lists_file.exists():
        copy_database(source.served_lists_file, home.served_lists_file)
    if source.custom_rows_file.exists():
        copy_database(source.custom_rows_file, home.custom_rows_file)
    home.pointer_file.unlink(missing_ok=True)
    home.set_promotions(source.promotions())
    home.set_experiment(source.latest_experiment())
    for release in home.releases():
        for path in release.features.glob("online.db*"):
            path.unlink()
        if release.id not in copied:  # it has learnt from writes that the journal no longer has
            discard(release, settings)
        elif settings.redis_url:
            with contextlib.suppress(StoreError):  # or else the server will find that the rows follow another journal
                open_backend(release, settings).clear()
    return replaced if replaced.exists() else None


def _bring_up(home: Workspace) -> int:
    """Makes the later erasures again, and fills the online store. Returns their number."""
    journal, settings = Journal(home), load_config(home.root).store
    known = erasures_in(home.journal_file)
    earlier = (erasure for path in home.replaced_journals() for erasure in erasures_in(path).items())
    erasures = {user: time for user, time in earlier if time > known.get(user, 0)}
    with home.lock(WRITE_LOCK):
        if erasures:
            erase_everywhere(home, journal, settings, erasures)
        if served := home.served():
            home.mark_prepared(served)
            Writer(served, settings, journal).apply_journal()
    return len(erasures)


def _copy_release(release: Release, target: Workspace, repairs: bool = False) -> bool:
    """Whether it was sealed from start to end. Its sealed files never change, so they are copied once."""
    copy = Release(target.data / release.folder.relative_to(Workspace.of(release).data))
    if not release.is_sealed:
        return False
    parts = [release.features, release.log] if copy.is_sealed and not repairs else [release.folder]
    files = [path for part in parts for path in part.rglob("*") if not path.name.startswith((".", "online.db"))]
    with contextlib.suppress(FileNotFoundError):  # it is being pruned
        for file in sorted(filter(Path.is_file, files), key=lambda file: file == release.manifest_file):
            _copy_file(file, copy.folder / file.relative_to(release.folder), always=repairs)
    return release.is_sealed and copy.is_sealed


def _copy_databases(home: Workspace, target: Workspace) -> None:
    copy_database(home.journal_file, target.journal_file)
    if home.served_lists_file.exists():
        copy_database(home.served_lists_file, target.served_lists_file)
    if home.custom_rows_file.exists():  # what was pushed is nowhere else
        copy_database(home.custom_rows_file, target.custom_rows_file)


def _users_files(workspace: Workspace) -> list[Path]:
    """The settings, the Feast repository, plug-ins, experiments' reports, and any input inside the workspace."""
    config, inputs = load_config(workspace.root), list[Path]()
    with contextlib.suppress(InputError):  # tonight's export may not be there yet
        inputs = [file for file in input_files(config, workspace.root) if file.resolve().is_relative_to(workspace.root)]
    feast = (workspace.root / "feature_repo").rglob("*")
    definitions = [file for file in feast if file.is_file() and "__pycache__" not in file.parts]
    reports = workspace.experiment_reports.glob("[0-9]*")
    return [*definitions, *reports, *files_in(config, workspace.root), *inputs, workspace.root / CONFIG_FILE]


def _copy_file(source: Path, target: Path, always: bool = False) -> None:
    """Unless the target has the same size and time already."""
    with source.open("rb") as original:
        facts = os.fstat(original.fileno())
        found = target.stat() if target.exists() and not always else None
        if found and (found.st_size, found.st_mtime_ns) == (facts.st_size, facts.st_mtime_ns):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            draft.chmod(facts.st_mode | 0o200)  # the settings may hold a password
            with draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)
            os.utime(draft, ns=(facts.st_atime_ns, facts.st_mtime_ns))
