"""Which release is served: promotion and its checks, rollback, and pruning."""

import contextlib
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shortlist.config import Config, load_config
from shortlist.errors import ReleaseError, StoreError
from shortlist.feature_repo.names import ITEM_VIEWS, USER_VIEWS
from shortlist.feature_repo.stores.rows import open_rows
from shortlist.feature_repo.views import definitions
from shortlist.funnel import Funnel
from shortlist.metrics import Interval, bootstrap
from shortlist.release import Decisions, Release, Trial
from shortlist.serving.journal import Journal
from shortlist.serving.live import LiveFeatures
from shortlist.workspace import WRITE_LOCK, Workspace

LEAST_EVENTS = 0.75  # of the served release's
NEARLY_THE_SAME_LOG = 0.02  # too few new events for a trial, and so few that the two test parts mostly overlap
TOLERATED_LOSS = 0.03  # of the served release's NDCG; without it, one night in forty would fail by chance


def check(release: Release) -> None:
    """Raises `ReleaseError` unless the release can be served."""
    checked_funnel(release)


def checked_funnel(release: Release) -> Funnel:
    release.check_fingerprint(definitions(release.schema))
    release.check_files()
    for view in (*USER_VIEWS, *ITEM_VIEWS):  # erasures rewrite these, so they have no checksum
        for path in list((release.features / view).glob("*.parquet")) or [release.features / view]:
            try:
                pq.read_metadata(path)
            except (OSError, pa.ArrowInvalid):
                raise release.damaged(f"{path.relative_to(release.folder)} is missing or unreadable") from None
    return Funnel(release.config, release.schema, release.routes, release, release.read(Decisions).order)


def objections(release: Release, served: Release | None) -> list[str]:
    """Why a sound release should not replace the served one."""
    if served is None or served == release:
        return []
    try:
        check(served)
    except ReleaseError:
        return []  # anything is better than a release that cannot be opened
    found, own, other = [], release.basis.events, served.basis.events
    if own < LEAST_EVENTS * other:
        found.append(f"it was built from {own:,} events, and {served.id} from {other:,}: is the export cut off?")
    if comparison := _comparison(release, served):
        difference, ndcg = comparison
        if difference.high < 0 and difference.mean < -TOLERATED_LOSS * ndcg:
            found.append(
                f"its NDCG@10 is {ndcg + difference.mean:.4f} against {ndcg:.4f} for {served.id}, on events that "
                f"neither was fitted on (difference {difference.low:+.4f} to {difference.high:+.4f})"
            )
    return found


def mean_the_same(config: Config, other: Config) -> bool:
    """Two releases' figures can be compared only if they agree on what a positive is."""
    first, second = (
        (own.events.min_rating, own.events.weights, own.events.repeats, own.split.ties) for own in (config, other)
    )
    return first == second


def _comparison(release: Release, served: Release) -> tuple[Interval, float] | None:
    """The gain in NDCG@10 over the served release, and the latter's own figure, by the best evidence there is."""
    own, other = np.load(release.gains_file), np.load(served.gains_file)
    if release.report["test_set"] == served.report["test_set"]:
        return bootstrap(own - other), float(other.mean())
    trial = release.read(Trial)
    if trial.difference and trial.against == served.id:
        return trial.difference, trial.served_ndcg
    same_task = mean_the_same(release.config, served.config) and release.config.split == served.config.split
    if same_task and abs(release.basis.events / served.basis.events - 1) < NEARLY_THE_SAME_LOG:
        mean, margin = own.mean() - other.mean(), 1.96 * np.sqrt(own.var() / len(own) + other.var() / len(other))
        return Interval(mean, mean - margin, mean + margin), float(other.mean())
    return None


def promote(workspace: Workspace, release: Release, force: bool = False, live: LiveFeatures | None = None) -> None:
    """`force` overrides the objections, but never damage. `live` spares loading the items, if the caller has them."""
    check(release)
    if not force and (found := objections(release, workspace.served())):
        raise ReleaseError(
            f"Release {release.id} was not promoted: {'; and '.join(found)}. "
            f"To serve it anyway, run `shortlist promote {release.id} --force`."
        )
    _switch(workspace, release, [name for name in workspace.promotions() if name != release.id], live)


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


def _switch(workspace: Workspace, release: Release, before: list[str], live: LiveFeatures | None = None) -> None:
    if load_config(workspace.root).store.role == "reader":
        workspace.set_promotions([*before, release.id])
        return
    live = live or LiveFeatures(release)
    live.fill_if_empty()
    live.follow()
    with workspace.lock(WRITE_LOCK):
        live.catch_up(Journal(workspace))
        workspace.set_promotions([*before, release.id])


def prune(workspace: Workspace, keep: int) -> list[Release]:
    """Deletes all but the newest `keep`. The served release, the one before it and the prepared one always stay."""
    sealed = [release for release in workspace.releases() if release.is_sealed]
    with workspace.lock(WRITE_LOCK):  # a promotion holds it too, so what is spared cannot change meanwhile
        spared, prepared = workspace.promotions()[-2:], workspace.prepared()
        doomed = [release for release in sealed[: -keep or None] if release.id not in spared and release != prepared]
        for release in doomed:
            discard(release)
    return doomed


def discard(release: Release) -> None:
    if load_config(Workspace.of(release).root).store.redis_url:
        with contextlib.suppress(StoreError):
            open_rows(release).clear()
    shutil.rmtree(release.folder)
