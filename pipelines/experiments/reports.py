"""An experiment's report: kept as JSON and as a page."""

from pathlib import Path
from typing import Self

from pydantic import PrivateAttr

from shortlist.config import Config, load_config
from shortlist.errors import InputError
from shortlist.experiment import Experiment
from shortlist.files import replacing
from shortlist.pipelines.experiments import wording
from shortlist.pipelines.experiments.analysis import USUAL_LIFT, Analysis
from shortlist.pipelines.experiments.count import count
from shortlist.pipelines.report.page import templates
from shortlist.report import inline
from shortlist.workspace import Workspace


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
    analysis = count(home, settings, experiment, lift or USUAL_LIFT)
    return ExperimentReport(**dict(analysis), is_running=experiment.last_position is None).saved(home)


def _page_of(workspace: Workspace, experiment: str, phase: int) -> Path:
    return workspace.experiment_reports / f"{experiment}-{phase}.html"


def require_running(workspace: Workspace) -> Experiment:
    if (experiment := workspace.experiment()) is None:
        raise InputError("No experiment is running. Begin one with `shortlist experiment start A B`.")
    return experiment


def writers_settings(workspace: Workspace) -> Config:
    if (settings := load_config(workspace.root)).store.role == "reader":
        raise InputError('This workspace only reads (`store.role = "reader"`). Run that on the writer.')
    return settings
