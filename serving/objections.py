"""Why a new release should not replace the served one: its log is ruined, or its lists are worse.

Two trainings on a sound log differ by chance, and a ruined log can score well on its own test. So the log is judged by
comparing it with the served release's, and the lists only for what that cannot show.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shortlist.arrays import SECOND, Mask, Times
from shortlist.columns import EVENTS, RECORDED, TIME, USER
from shortlist.config import Config
from shortlist.feature_repo.copies import lacking_from
from shortlist.io.database import connect, parquet_relation
from shortlist.io.event_types import without_impressions
from shortlist.io.events import EVENT_SCHEMA
from shortlist.metrics import Interval
from shortlist.release import Backtest, Release

SAMPLED_EVENTS = 500_000  # of a larger log, the same share of the users is compared
LEAST_EVENTS = 0.75  # of the served release's distinct ones
MOST_LOST = 0.1  # of the served release's events, in the period that the new export covers
NEWEST_SHARE, LEAST_COMPARED = 0.005, 20  # the served release's newest events, of which most must still be there
MOST_DOUBLED = 0.3  # the share of events with a second row, beyond the served release's
NEARLY_THE_SAME_LOG = 0.02  # too few new events for a backtest, and so few that the two test parts mostly overlap
TOLERATED_LOSS = 0.03  # of the served release's NDCG, where the settings have changed
CHANCE_LOSS = 0.25  # and where they have not
LEAST_PREDICTABLE = 0.25  # the NDCG on the new events, over the lower bound of that on the served release's test


def objections(release: Release, served: Release) -> list[str]:
    found = list(_to_the_log(release, served)) if release.id > served.id else []
    is_same_recipe = release.basis.settings == served.basis.settings
    if is_same_recipe and release.id > served.id and served.schema.impressions and not release.schema.impressions:
        found.append(f"it has too few impressions to learn from, and {served.id} had enough: has the export lost them?")
    if comparison := _comparison(release, served):
        difference, ndcg = comparison
        tolerated = CHANCE_LOSS if served.basis.settings in ("", release.basis.settings) else TOLERATED_LOSS
        if difference.finding == "worse" and difference.mean < -tolerated * ndcg:
            found.append(
                f"its NDCG@10 is {ndcg + difference.mean:.4f} against {ndcg:.4f} for {served.id}, on events that "
                f"neither was fitted on (difference {difference.low:+.4f} to {difference.high:+.4f})"
            )
    backtest = release.read(Backtest)
    if backtest.against == served.id and backtest.difference:
        best, usual = backtest.served_ndcg + max(backtest.difference.mean, 0), served.report.ndcg.low
        if best < LEAST_PREDICTABLE * usual:
            found.append(f"neither release predicts its new events (NDCG@10 {best:.4f}): are their ids mixed up?")
    return found


def mean_the_same(config: Config, other: Config) -> bool:
    """Two releases' figures can be compared only if they agree on what a positive is."""
    first, second = (
        (one.events.min_rating, one.events.weights, one.events.labels, one.events.repeats, one.split.ties)
        for one in (config, other)
    )
    return first == second


class Sample(NamedTuple):
    """The distinct events of some of a log's users, oldest first."""

    events: pa.Table
    times: Times
    is_doubled: Mask
    is_exported: Mask


def _to_the_log(release: Release, served: Release) -> Iterator[str]:
    stride, end = served.basis.events // SAMPLED_EVENTS + 1, served.basis.clock.settled
    new, old = _sample(release, stride), _sample(served, stride)
    if len(new.times) < LEAST_EVENTS * len(old.times):
        counts = f"{stride * len(new.times):,} distinct events, and {served.id} from {stride * len(old.times):,}"
        yield f"it was built from {counts}: is the export cut off?"
        return
    for which, doubled in (("events", new.is_doubled), ("new events", new.is_doubled[new.times > end])):
        if len(doubled) >= LEAST_COMPARED and doubled.mean() > old.is_doubled.mean() + MOST_DOUBLED:
            yield f"{doubled.mean():.0%} of its {which} stand in the log twice or more: is the export doubled?"
            break
    start = np.quantile(new.times[new.is_exported], 0.001) if new.is_exported.any() else 0  # it may be a rolling window
    expected = old.events.filter(old.is_exported & (old.times >= start) & (old.times <= end))
    if len(expected) < LEAST_COMPARED or _is_a_correction(release, served):
        return
    lost = lacking_from(new.events, expected, release.config.events, release.basis.resolution)
    newest = max(int(NEWEST_SHARE * len(lost)), LEAST_COMPARED)
    ends = [
        f"{datetime.fromtimestamp(one.basis.clock.settled / SECOND, UTC):%Y-%m-%d %H:%M}" for one in (release, served)
    ]
    if lost[-newest:].mean() > 0.5 and release.basis.clock.settled < served.basis.clock.settled:
        yield f"its log ends at {ends[0]}, and {served.id}'s at {ends[1]}: does the export lack the newest events?"
    elif lost.mean() > MOST_LOST or lost[-newest:].mean() > 0.5:
        yield (
            f"it lacks {lost.mean():.0%} of the events that {served.id} has of the same period: has the export a gap, "
            "or have its ids or times changed?"
        )


def _sample(release: Release, stride: int) -> Sample:
    """Of one user in `stride`."""
    with connect(release.log) as database:
        exported, recorded = (
            parquet_relation(database, release.log / name).select(f"*, {name == EVENTS} AS is_exported")
            for name in (EVENTS, RECORDED)
        )
        some, columns = exported.union(recorded).filter(f"hash({USER}) % {stride} = 0"), ", ".join(EVENT_SCHEMA.names)
        distinct = some.aggregate(f"{columns}, count(*) > 1 AS is_doubled, max(is_exported) AS is_exported", columns)
        table = without_impressions(distinct.order(TIME).to_arrow_table(), release.config.events)
    events, times = table.select(EVENT_SCHEMA.names).cast(EVENT_SCHEMA), table[TIME].cast(pa.int64()).to_numpy()
    return Sample(events, times, np.array(table["is_doubled"], bool), np.array(table["is_exported"], bool))


def _is_a_correction(release: Release, served: Release) -> bool:
    """Where two logs disagree, the one that is far easier to predict is the sound one."""
    new, old = release.report.ndcg, served.report.ndcg
    return _same_task(release, served) and new.low > old.high and new.mean > 2 * old.mean


def _same_task(release: Release, served: Release) -> bool:
    return mean_the_same(release.config, served.config) and release.config.split == served.config.split


def _comparison(release: Release, served: Release) -> tuple[Interval, float] | None:
    """The gain in NDCG@10 over the served release, and the latter's own figure, by the best evidence there is."""
    new, old = np.load(release.gains_file), np.load(served.gains_file)
    if paired := release.gain_over(served):
        return paired, float(old.mean())
    backtest = release.read(Backtest)
    if backtest.difference and backtest.against == served.id:
        return backtest.difference, backtest.served_ndcg
    if _same_task(release, served) and abs(release.basis.events / served.basis.events - 1) < NEARLY_THE_SAME_LOG:
        mean, margin = new.mean() - old.mean(), 1.96 * np.sqrt(new.var() / len(new) + old.var() / len(old))
        return Interval(mean, mean - margin, mean + margin), float(old.mean())
    return None


def as_sentence(found: list[str]) -> str:
    text = "; and ".join(found)
    return text if text.endswith("?") else text + "."
