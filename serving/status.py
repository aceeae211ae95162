"""Whether the served release has gone stale, and whether events still come in."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from shortlist.arrays import DAY, HOUR, SECOND
from shortlist.catalogue import EVENT_COUNT
from shortlist.clock import now
from shortlist.columns import ITEM, TIME
from shortlist.errors import StoreError
from shortlist.io.event_types import weights
from shortlist.io.events import SCHEMA_WITH_CONTEXT
from shortlist.io.names import listing
from shortlist.io.times import duration
from shortlist.release import Manifest
from shortlist.serving import drift
from shortlist.serving.attribution import attributed, recorded_events
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.manager import ReleaseManager

MOST_ENTRIES, MOST_BATCHES_OF_LISTS = 50_000, 2  # the newest, so that the cost does not grow with the traffic
LEAST_EVENTS = 100  # for their share on unseen items to be a reason
COUNTS = """
    SELECT count(DISTINCT request_id), count(clicks.time), count(*), list(DISTINCT item_id)
    FROM shown LEFT JOIN clicks USING (request_id, item_id) WHERE shown.time >= ?
"""


class Traffic(BaseModel):
    """What takes a moment to measure. A figure is None where there is nothing to measure it on."""

    lists: int = 0  # of the last day: logged ones, and those whose impressions were recorded
    click_rate: float | None = None  # clicks for each item that those lists showed
    coverage: float | None = None  # the share of the items on offer in them; without any, in the sampled users' top 10
    sampled_users: int = 0
    fresh_events: int = 0  # positives since the release
    unseen_item_share: float | None = None  # of those, on items that had no positive when the models were fitted
    drifted_features: dict[str, float] | None = None  # each with its population stability index, by their gain
    drifted_gain: float | None = None  # their share of the ranker's gain


class Status(Traffic):
    release: str  # the served one, unless an experiment gives most users another
    experiment: str | None
    release_age_seconds: float
    newest_event_age_seconds: float
    reasons_to_retrain: list[str]
    events_have_stopped: str | None  # why it seems so

    @property
    def problems(self) -> list[str]:
        stopped = [f"Events have stopped: {self.events_have_stopped}."] if self.events_have_stopped else []
        during = " Stop the experiment to replace its arms." if self.experiment else ""
        return stopped + [f"It is time to retrain: {reason}.{during}" for reason in self.reasons_to_retrain]


def status(workspace: str | Path = ".") -> Status:
    """The figures of `shortlist status`. Its `problems` are empty if all is well.

    Args:
        workspace: The folder with shortlist.toml.
    """
    manager = ReleaseManager(workspace)
    return status_of(manager, measure_traffic(manager))


def most_served(manager: ReleaseManager) -> LoadedRelease:
    """During an experiment, the release that a nightly training replaces may reach next to nobody."""
    current, arms = manager.current, manager.arms
    if arms is None or arms.experiment.placements:
        return current
    shares = {current.release.id: 100 - sum(arms.experiment.shares)}
    for arm, share in zip(arms.experiment.arms, arms.experiment.shares, strict=True):
        if arm.release:
            shares[arm.release] = shares.get(arm.release, 0) + share
    return arms.loaded.get(max(shares, key=shares.__getitem__), current)


def status_of(manager: ReleaseManager, traffic: Traffic) -> Status:
    loaded, limits, reasons = most_served(manager), manager.settings.status, []
    clock = loaded.reader.checkpoint.clock if loaded.reader.checkpoint else loaded.release.basis.clock
    age = now() / SECOND - loaded.release.read(Manifest).created.timestamp()
    silence = max(now() - clock.newest, 0) / SECOND
    # Where events only come with a nightly export, the newest is a day older by the next one.
    usual = clock.patience + DAY * (not loaded.reader.position)
    allowed = (limits.max_silence_hours * HOUR if limits.max_silence_hours else usual) / SECOND
    stopped = f"the newest is {duration(silence)} old, and `status.max_silence_hours` allows {duration(allowed)}"
    if age > limits.max_age_days * DAY / SECOND:
        reasons.append(f"the release is {duration(age)} old, and `status.max_age_days` is {limits.max_age_days:g}")
    if traffic.fresh_events >= LEAST_EVENTS and (traffic.unseen_item_share or 0) > limits.max_unseen_share:
        reasons.append(
            f"{traffic.unseen_item_share:.0%} of the new events are on items that the models have never seen, and "
            f"`status.max_unseen_share` is {limits.max_unseen_share:g}"
        )
    if (traffic.drifted_gain or 0) > limits.max_drifted_gain:
        reasons.append(
            f"features with {traffic.drifted_gain:.0%} of the ranker's gain have drifted "
            f"({listing(traffic.drifted_features or (), most=3)}), and `status.max_drifted_gain` is "
            f"{limits.max_drifted_gain:g}"
        )
    return Status(
        **dict(traffic),
        release=loaded.release.id,
        experiment=arms.experiment.id if (arms := manager.arms) else None,
        release_age_seconds=age,
        newest_event_age_seconds=silence,
        reasons_to_retrain=reasons,
        events_have_stopped=stopped if silence > allowed else None,
    )


def measure_traffic(manager: ReleaseManager) -> Traffic:
    """A replica has neither the journal nor the lists, so it can tell none of this."""
    loaded, journal, traffic = most_served(manager), manager.journal, Traffic()
    if journal is None:
        return traffic
    start, base = max(journal.position() - MOST_ENTRIES, 0), loaded.release.basis.journal_position
    events = _as_one(recorded_events(journal, start))
    fresh = events if start >= base else _as_one(recorded_events(journal, base))
    fresh = fresh.filter(weights(fresh, loaded.config.events) > 0)
    # A list counts only if any click on it would be among these events.
    since = max(now() - DAY, events[TIME].cast(pa.int64())[0].as_py() if start and len(events) else 0)
    lists = islice(manager.served_lists.read("timestamp >= ? AND source != 'similar'", [since]), MOST_BATCHES_OF_LISTS)
    with attributed(manager.workspace, lists, [events], loaded.config.events, with_callers_lists=True) as database:
        ((traffic.lists, clicks, impressions, shown),) = database.execute(COUNTS, [since]).fetchall()
    traffic.click_rate, traffic.fresh_events = clicks / impressions if impressions else None, len(fresh)

    sample, gain = None, loaded.release.report.ranker.gain
    with contextlib.suppress(StoreError):
        sample = drift.sample_now(loaded, fresh)
        traffic.sampled_users, traffic.drifted_features = sample.users, drift.drifted(loaded, sample, gain)
    if traffic.drifted_features is not None:
        traffic.drifted_gain = sum(gain[name] for name in traffic.drifted_features)
    with loaded.reader.lock:
        catalogue = loaded.catalogue
        if len(offered := catalogue.codes_of(shown or ()) if shown or not sample else sample.top_items):
            traffic.coverage = catalogue.available[np.unique(offered)].sum() / max(catalogue.available.sum(), 1)
        if len(fresh):
            counts = catalogue.stats[catalogue.codes_of(fresh[ITEM].to_pylist()), EVENT_COUNT]
            traffic.unseen_item_share = float(np.mean(counts == 0))
    return traffic


def _as_one(tables: Iterator[pa.Table]) -> pa.Table:
    return pa.concat_tables([SCHEMA_WITH_CONTEXT.empty_table(), *tables])
