"""Rebuilds the releases whose features this code no longer computes, each from its own log and settings."""

from pathlib import Path

from shortlist.config import OPERATIONAL, load_config
from shortlist.errors import OutdatedError, ReleaseError
from shortlist.feature_repo.erasure import discard
from shortlist.pipelines.prepare.prepare import prepare_again, training_lock
from shortlist.pipelines.train import build
from shortlist.progress import Stages, say
from shortlist.release import Release
from shortlist.serving.promotion import check
from shortlist.workspace import WRITE_LOCK, Workspace


def upgrade(workspace: str | Path = ".") -> dict[str, str]:
    """Returns the id of each release that was rebuilt, with that of the one that has taken its place.

    Args:
        workspace: The folder with shortlist.toml.
    """
    home, replaced = Workspace(workspace), {}
    settings = load_config(home.root)
    with training_lock(home, settings):
        for old in filter(_is_outdated, home.releases()):
            say(f"Rebuilding release {old.id}")
            config = old.config.model_copy(update={name: getattr(settings, name) for name in OPERATIONAL})
            writer = build(prepare_again(home, old, config), None, Stages())
            replaced[old.id] = writer.release.id
            with home.lock(WRITE_LOCK):
                writer.apply_journal()
                home.set_promotions([replaced.get(name, name) for name in home.promotions()])
                if experiment := home.experiment():
                    for arm in experiment.arms:
                        arm.release = arm.release and replaced.get(arm.release, arm.release)
                    home.set_experiment(experiment)
                discard(old, settings.store)
    return replaced


def _is_outdated(release: Release) -> bool:
    try:
        check(release)
    except ReleaseError as error:
        return isinstance(error, OutdatedError)
    return False
