"""Which release is served: promotion and its checks, rollback, and pruning."""

import contextlib

import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.config import Config, load_config
from shortlist.errors import OutdatedError, ReleaseError
from shortlist.feature_repo.custom.declarations import changes_since
from shortlist.feature_repo.erasure import discard
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.views import definitions
from shortlist.feature_repo.writer import Writer
from shortlist.funnel import Funnel
from shortlist.model import Model
from shortlist.release import Release
from shortlist.serving.objections import as_sentence, objections
from shortlist.serving.served_lists import ServedLists, kept_from
from shortlist.workspace import WRITE_LOCK, Workspace


def check(release: Release) -> None:
    """Raises `ReleaseError` unless the release can be served."""
    checked_funnel(release)


def is_sound(release: Release) -> bool:
    try:
        check(release)
    except ReleaseError:
        return False
    return True


def check_fingerprint(release: Release) -> None:
    """That of the release's own files, and that its custom views are still declared as they were."""
    release.check_fingerprint(definitions(release.schema))
    if (views := release.schema.views) and (
        changes := changes_since(views, Workspace.of(release).root, release.config)
    ):
        raise ReleaseError(
            f"Release {release.id} does not match its fingerprint: {changes[0]}. Declare that as it was, or retrain "
            "with `shortlist train`."
        )


def checked_funnel(release: Release) -> Funnel:
    check_fingerprint(release)
    release.check_files()
    for view in [*definitions(release.schema)["views"], *(view.name for view in release.schema.views)]:
        # Erasures rewrite these, so they have no checksum.
        for path in list((release.features / view).glob("*.parquet")) or [release.features / view]:
            try:
                pq.read_metadata(path)
            except (OSError, pa.ArrowInvalid):
                raise release.damaged(f"{path.relative_to(release.folder)} is missing or unreadable") from None
    try:
        return Funnel(Model.load(release))
    except OutdatedError as fault:
        raise release.outdated(str(fault)) from None


def objections_to(workspace: Workspace, release: Release) -> list[str]:
    """Why a sound release should not replace the served one. Anything is better than one that cannot be opened."""
    served = workspace.served()
    return objections(release, served) if served and served != release and is_sound(served) else []


def promote(workspace: Workspace, release: Release, force: bool = False, writer: Writer | None = None) -> None:
    """`force` overrides the objections, but never damage. `writer` spares loading the items, if the caller has them."""
    check(release)
    if not force and (found := objections_to(workspace, release)):
        raise ReleaseError(
            f"Release {release.id} was not promoted: {as_sentence(found)} "
            f"To serve it anyway, run `shortlist promote {release.id} --force`."
        )
    _switch(workspace, release, [name for name in workspace.promotions() if name != release.id], writer)


def rollback(workspace: Workspace) -> Release:
    """Goes back to the release that was served before this one."""
    kept = {release.id for release in workspace.releases()}
    earlier = [name for name in workspace.promotions()[:-1] if name in kept]
    if not earlier:
        raise ReleaseError("No earlier release is left to go back to. `shortlist releases` lists what there is.")
    release = workspace.release(earlier[-1])
    check(release)
    _switch(workspace, release, earlier[:-1])
    return release


def _switch(workspace: Workspace, release: Release, before: list[str], writer: Writer | None = None) -> None:
    settings = load_config(workspace.root).store
    if settings.role == "reader":
        workspace.set_promotions([*before, release.id])
        workspace.mark_prepared(release)
        return
    writer = writer or Writer(release, settings, Journal(workspace))
    writer.fill_if_empty()
    writer.reader.follow()
    with workspace.lock(WRITE_LOCK):
        writer.apply_journal()
        workspace.set_promotions([*before, release.id])
        workspace.mark_prepared(release)


def prune(workspace: Workspace, keep: int) -> list[Release]:
    """Deletes all but the newest `keep`. The served release, the one before it, the prepared one and any arm stay."""
    settings = load_config(workspace.root)
    sealed = [release for release in workspace.releases() if release.is_sealed]
    with workspace.lock(WRITE_LOCK):  # a promotion holds it too, so what is spared cannot change meanwhile
        spared, prepared = [*workspace.promotions()[-2:], *workspace.in_experiment()], workspace.prepared()
        doomed = [release for release in sealed[: -keep or None] if release.id not in spared and release != prepared]
        for release in doomed:
            discard(release, settings.store)
    _drop_old_impressions(workspace, settings, [release for release in sealed if release not in doomed])
    return doomed


def _drop_old_impressions(workspace: Workspace, settings: Config, releases: list[Release]) -> None:
    """A release's store is rebuilt from the entries after its own, so only those before every release's can go."""
    journal, days = Journal(workspace) if settings.store.role == "writer" else None, settings.serving.keep_days
    ServedLists(workspace, settings.store, journal.identity if journal else "").drop_old(days)
    with contextlib.suppress(ReleaseError):  # of a damaged release, nothing can be told
        if journal and (bases := [release.basis for release in releases]):
            before = kept_from(workspace, max(basis.clock.settled for basis in bases), days)
            journal.drop_impressions(before, min(basis.journal_position for basis in bases), settings.events)
