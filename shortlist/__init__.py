"""Shortlist: log -> features in Feast -> recall routes -> candidates -> LightGBM ranker -> rules -> top 10."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shortlist.errors import ShortlistError

if TYPE_CHECKING:
    from shortlist.pipelines.backup import backup, restore
    from shortlist.pipelines.batch import batch
    from shortlist.pipelines.evaluate.given_lists import evaluate
    from shortlist.pipelines.evaluate.held_out import held_out_requests, known_events
    from shortlist.pipelines.experiments.control import ramp_experiment, start_experiment, stop_experiment
    from shortlist.pipelines.experiments.reports import experiment_report
    from shortlist.pipelines.init.initialise import init
    from shortlist.pipelines.report.page import read_report
    from shortlist.pipelines.train import train
    from shortlist.pipelines.training_rows import training_matrix
    from shortlist.pipelines.upgrade import upgrade
    from shortlist.pipelines.verify.checks import verify
    from shortlist.serving.recommender import Recommender
    from shortlist.serving.status import status

__all__ = [
    "Recommender",
    "ShortlistError",
    "backup",
    "batch",
    "evaluate",
    "experiment_report",
    "held_out_requests",
    "init",
    "known_events",
    "ramp_experiment",
    "read_report",
    "restore",
    "start_experiment",
    "status",
    "stop_experiment",
    "train",
    "training_matrix",
    "upgrade",
    "verify",
]

# Feast takes seconds to import, so each name loads on first use.
_HOMES = {
    "Recommender": "shortlist.serving.recommender",
    "backup": "shortlist.pipelines.backup",
    "batch": "shortlist.pipelines.batch",
    "evaluate": "shortlist.pipelines.evaluate.given_lists",
    "held_out_requests": "shortlist.pipelines.evaluate.held_out",
    "known_events": "shortlist.pipelines.evaluate.held_out",
    "read_report": "shortlist.pipelines.report.page",
    "start_experiment": "shortlist.pipelines.experiments.control",
    "ramp_experiment": "shortlist.pipelines.experiments.control",
    "stop_experiment": "shortlist.pipelines.experiments.control",
    "experiment_report": "shortlist.pipelines.experiments.reports",
    "status": "shortlist.serving.status",
    "init": "shortlist.pipelines.init.initialise",
    "restore": "shortlist.pipelines.backup",
    "train": "shortlist.pipelines.train",
    "training_matrix": "shortlist.pipelines.training_rows",
    "upgrade": "shortlist.pipelines.upgrade",
    "verify": "shortlist.pipelines.verify.checks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shortlist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
