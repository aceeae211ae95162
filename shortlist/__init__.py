"""Shortlist: log -> features in Feast -> recall routes -> candidates -> LightGBM ranker -> rules -> top 10."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shortlist.errors import ShortlistError

if TYPE_CHECKING:
    from shortlist.pipelines.backup import backup, restore
    from shortlist.pipelines.batch import batch
    from shortlist.pipelines.init.initialise import init
    from shortlist.pipelines.train import train
    from shortlist.pipelines.training_rows import training_matrix
    from shortlist.pipelines.upgrade import upgrade
    from shortlist.pipelines.verify.checks import verify
    from shortlist.serving.recommender import Recommender

__all__ = [
    "Recommender",
    "ShortlistError",
    "backup",
    "batch",
    "init",
    "restore",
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
