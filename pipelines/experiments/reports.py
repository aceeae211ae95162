"""An experiment's report: counted from the logs while it runs, and kept as JSON and as a page."""

from pathlib import Path
from typing import Self

import duckdb
import numpy as np
from pydantic import PrivateAttr

from shortlist.arrays import DAY
from shortlist.clock import CLOCK_SKEW
from shortlist.config import Config, load_config
from shortlist.errors import InputError
from shortlist.experiment import Experiment
from shortlist.feature_repo.journal import Journal
from shortlist.files import replacing
from shortlist.io.names import quoted
from shortlist.pipelines.experiments import wording
from shortlist.pipelines.experiments.analysis import USUAL_LIFT, Analysis, Users, analyse
from shortlist.pipelines.report.page import templates
from shortlist.report import inline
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


class ExperimentReport(Analysis):
    is_running: bool
    _page: Path = PrivateAttr()

    @property
    def page(self) -> Path:
        return self._page

    def saved(self, workspace: Workspace) -> Self:
        workspace.experiment_reports.mkdir(exist_ok=True)
        self._page = _page_of(workspace, self.experiment, self.phase)
        texts = {
            ".html": templates().get_template("experiment.html").render(report=self, wording=wording),
            ".json": self.model_dump_json(indent=2) + "\n",
        }
        for suffix, text in texts.items():
            with replacing(self._page.with_suffix(suffix)) as draft:
                draft.write_text(text, "utf-8")
        return self

    def _repr_html_(self) -> str:
        return inline(self._page)


def experiment_report(workspace: str | Path = ".", lift: float | None = None) -> ExperimentReport:
    """Of the running experiment, or else of the last one. It may be read as often as you like.

    Args:
        workspace: The folder with shortlist.toml.
        lift: In percent; 10 by default. The report says how much longer it would take to find one of this size.
    """
    home = Workspace(workspace)
    settings = writers_settings(home)
    experiment = home.latest_experiment() or require_running(home)
    kept = _page_of(home, experiment.id, experiment.phase).with_suffix(".json")
    if not home.experiment() and kept.exists():
        report = ExperimentReport.model_validate_json(kept.read_bytes())
        if lift is not None:
            raise InputError("The experiment has stopped, so a lift cannot change its report. Leave that out.")
        if not report.is_running:  # its lists may be gone by now
            return report.saved(home)
    if lift is not None and not 0.1 <= lift <= 1000:
        raise InputError(f"A lift is a percentage from 0.1 to 1,000, not {lift:g}. Write 5 for 5%.")
    analysis = _count(home, settings, experiment, lift or USUAL_LIFT)
    return ExperimentReport(**dict(analysis), is_running=experiment.last_position is None).saved(home)


def _page_of(workspace: Workspace, experiment: str, phase: int) -> Path:
    return workspace.experiment_reports / f"{experiment}-{phase}.html"


def _count(workspace: Workspace, settings: Config, experiment: Experiment, lift: float) -> Analysis:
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


def require_running(workspace: Workspace) -> Experiment:
    if (experiment := workspace.experiment()) is None:
        raise InputError("No experiment is running. Begin one with `shortlist experiment start A B`.")
    return experiment


def writers_settings(workspace: Workspace) -> Config:
    if (settings := load_config(workspace.root)).store.role == "reader":
        raise InputError('This workspace only reads (`store.role = "reader"`). Run that on the writer.')
    return settings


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
