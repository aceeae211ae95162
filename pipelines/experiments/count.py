"""Counts each user's lists, clicks and events in an experiment, from the served lists and the journal."""

import duckdb
import numpy as np

from shortlist.arrays import DAY
from shortlist.clock import CLOCK_SKEW
from shortlist.config import Config
from shortlist.experiment import Experiment
from shortlist.feature_repo.journal import Journal
from shortlist.io.names import quoted
from shortlist.pipelines.experiments.analysis import Analysis, Users, analyse
from shortlist.serving.attribution import attributed, recorded_events
from shortlist.serving.served_lists import ServedLists
from shortlist.workspace import Workspace

# An event counts for the user of the list that it names, or else for its own user once they have had a list.
TOTALS = """
    WITH users AS (
        SELECT user_id, min(arm) AS arm, count(*) AS lists, min(time) AS first
        FROM lists WHERE time <= $until GROUP BY ALL
    ), clicked AS (
        SELECT user_id, count(*) AS clicks
        FROM clicks JOIN lists USING (request_id) WHERE clicks.time <= $until GROUP BY ALL
    ), weighed AS (
        SELECT users.user_id, sum(weight) AS weighted_events
        FROM events LEFT JOIN lists USING (request_id)
        JOIN users ON users.user_id = coalesce(lists.user_id, events.user_id)
        WHERE greatest(events.time, lists.time) BETWEEN first AND $until GROUP BY ALL
    )
    SELECT list_position($arms, arm) - 1 AS arms, lists, coalesce(clicks, 0) AS clicks,
           coalesce(weighted_events, 0) AS weighted_events
    FROM users LEFT JOIN clicked USING (user_id) LEFT JOIN weighed USING (user_id) ORDER BY user_id
"""
# A stray request about the past does not lengthen the experiment. A replay, in which most are, has its own times.
SPAN = """
    SELECT coalesce(if(avg((time >= $1)::INT) > 0.5, min(time) FILTER (time >= $1), min(time)), 0),
           coalesce(max(time), 0)
    FROM lists
"""
UNREPORTED = """
    SELECT arm FROM lists WHERE list_contains(?, arm)
    GROUP BY arm HAVING avg((request_id IN (SELECT request_id FROM reported))::INT) < 0.9
"""
UNNAMED_CLICKS = "SELECT count(*) FROM clicks ANTI JOIN events USING (request_id, item_id)"


def count(workspace: Workspace, settings: Config, experiment: Experiment, lift: float) -> Analysis:
    journal, releases = Journal(workspace), [one for one in workspace.releases() if one.id in experiment.releases]
    config = (releases[0].config if releases else settings).events
    served = ServedLists(workspace, settings.store, journal.identity)
    lists = served.read("experiment = ? AND phase = ?", [experiment.id, experiment.phase])
    events = recorded_events(journal, experiment.journal_position, experiment.last_position)
    with attributed(workspace, lists, events, config) as database:
        ((first, last),) = database.execute(SPAN, [experiment.started - CLOCK_SKEW]).fetchall()
        totals = _totals(database, experiment, until=2**62), _totals(database, experiment, until=(first + last) // 2)
        lost_clicks = _lost_clicks(database, experiment)
    objections, cautions = (lost_clicks, []) if experiment.measure.startswith("clicks") else ([], lost_clicks)
    lagging = [experiment.id, experiment.phase, experiment.phase_started + CLOCK_SKEW]
    if next(served.read("experiment = ? AND phase < ? AND timestamp > ?", lagging), None):
        cautions.append(
            "Some lists still follow the old shares, and do not count. Call `refresh()`, and update the replicas."
        )
    cautions += [
        f"The placement {quoted(name)} is gone from shortlist.toml, so its requests take no part."
        for name in experiment.placements
        if name not in settings.placements
    ]
    return analyse(experiment, *totals, (last - first) / DAY, lift, objections, cautions)


def _totals(database: duckdb.DuckDBPyConnection, experiment: Experiment, until: int) -> Users:
    columns = database.execute(TOTALS, {"until": until, "arms": [arm.name for arm in experiment.arms]}).fetchnumpy()
    return Users(**{name: np.asarray(column) for name, column in columns.items()})


def _lost_clicks(database: duckdb.DuckDBPyConnection, experiment: Experiment) -> list[str]:
    """A click that names no list is found through the items that were shown, and only the caller knows its own."""
    external = [arm.name for arm in experiment.arms if not arm.release]
    if not (external and database.sql(UNNAMED_CLICKS).fetchall()[0][0]):
        return []
    return [
        f"The arm {arm} loses the clicks that name no list, since what it showed was not recorded. Record its "
        "impressions, or every click, with the reply's `request_id`."
        for (arm,) in database.execute(UNREPORTED, [external]).fetchall()
    ]
