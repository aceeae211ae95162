"""Starts, ramps and stops an experiment. Running servers follow within a second, once they have loaded its arms."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast, get_args

from shortlist.clock import now
from shortlist.config import Config, suggestion
from shortlist.errors import InputError
from shortlist.experiment import MAX_ARMS, Arm, Experiment, Measure
from shortlist.feature_repo.journal import Journal
from shortlist.io.names import quoted
from shortlist.pipelines.experiments.reports import (
    ExperimentReport,
    experiment_report,
    require_running,
    writers_settings,
)
from shortlist.placements import check_placements, in_placement, require_placement
from shortlist.progress import say
from shortlist.request import Request
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.workspace import WRITE_LOCK, Workspace, new_id

ARM = re.compile(r"(?:(?P<name>[\w.-]{1,64})=)?(?P<spelling>(?P<release>[\w-]+)(?::(?P<placement>[^=]+))?)")
SERVED, EXTERNAL = "served", "external"


def start_experiment(
    workspace: str | Path,
    *arms: str,
    shares: Sequence[float] | None = None,
    placements: Sequence[str] = (),
    measure: str = "weighted_events_per_user",
) -> Experiment:
    """Deals the users out among some arms, of which the first is the control.

    Args:
        workspace: The folder with shortlist.toml.
        arms: Each is `[NAME=]RELEASE[:PLACEMENT]`. The release is an id, "served", or "external" for your own lists.
        shares: Each arm's percentage of all users; equal by default. Any that are left over take no part.
        placements: Only requests for these take part; by default, all of `recommend` and `score`.
        measure: What decides the winner: `clicks` or `weighted_events`, then `_per_user` or `_per_list`.
    """
    home = Workspace(workspace)
    settings, placements = writers_settings(home), [placements] if isinstance(placements, str) else list(placements)
    home.require_served()
    _refuse_a_second(home)
    if not 2 <= len(arms) <= MAX_ARMS:
        raise InputError(f"An experiment has 2 to {MAX_ARMS} arms, not {len(arms)}. Name the control first.")
    if measure not in get_args(Measure):
        raise InputError(f"There is no measure {quoted(measure)}. {suggestion(measure, get_args(Measure))}")
    for name in placements:
        require_placement(name, settings.placements)
    journal = Journal(home)
    experiment = Experiment(
        id=new_id(),
        arms=_with_distinct_names([_arm(text, home, settings) for text in arms]),
        placements=placements,
        measure=cast(Measure, measure),
        started=now(),
        journal_position=journal.position(),
    ).with_shares(shares or [100 / len(arms)] * len(arms))
    for name in experiment.releases:
        _try_out(LoadedRelease(home.release(name), settings, journal), experiment)
    with home.lock(WRITE_LOCK):  # `prune` holds it too
        _refuse_a_second(home)
        for name in experiment.releases:
            home.release(name)
        home.set_experiment(experiment)
    return experiment


def ramp_experiment(workspace: str | Path, shares: Sequence[float]) -> Experiment:
    """Gives the arms new shares. Only the control may shrink, so no user moves back.

    Args:
        workspace: The folder with shortlist.toml.
        shares: Each arm's percentage of all users. If their proportions change, the report starts counting anew.
    """
    home = Workspace(workspace)
    writers_settings(home)
    if (running := require_running(home)).with_shares(shares).phase != running.phase:
        experiment_report(home.root)  # the last of its phase
    with home.lock(WRITE_LOCK):
        home.set_experiment(experiment := require_running(home).with_shares(shares))
    return experiment


def stop_experiment(workspace: str | Path = ".") -> ExperimentReport:
    """Gives everyone the served release again. Returns the last report, which is kept.

    Args:
        workspace: The folder with shortlist.toml.
    """
    home = Workspace(workspace)
    writers_settings(home)
    with home.lock(WRITE_LOCK):  # first, since an arm that does harm must not wait for the report
        home.set_experiment(require_running(home).model_copy(update={"last_position": Journal(home).position()}))
    say("The experiment has stopped. `shortlist experiment report` gives its report again.")
    return experiment_report(home.root)


def _refuse_a_second(workspace: Workspace) -> None:
    if running := workspace.experiment():
        raise InputError(f"Experiment {running.id} is running. End it first, with `shortlist experiment stop`.")


def _arm(text: str, workspace: Workspace, settings: Config) -> Arm:
    if not (parts := ARM.fullmatch(text)):
        raise InputError(
            f"{quoted(text)} is no arm. Write a release's id, `{SERVED}` or `{EXTERNAL}`. `NAME=` may come before it, "
            "and `:PLACEMENT` after it."
        )
    name, placement = parts["name"] or parts["spelling"], parts["placement"]
    if parts["release"] == EXTERNAL:
        if placement:
            raise InputError(
                f"{quoted(text)}: no rule can act on your own recommender's lists. Leave the placement out."
            )
        return Arm(name=name, release=None)
    release = workspace.named_or_served(None if parts["release"] == SERVED else parts["release"])
    if not placement:
        return Arm(name=name, release=release.id)
    require_placement(placement, check_placements(settings.placements))
    return Arm(name=name, release=release.id, placement=placement, rules=settings.placements[placement])


def _with_distinct_names(arms: list[Arm]) -> list[Arm]:
    """Two equal arms are a fair test of the set-up."""
    if not any(arm.release for arm in arms):
        raise InputError(f"Every arm is `{EXTERNAL}`. Make at least one a release.")
    names: list[str] = []
    for place, arm in enumerate(arms, start=1):
        names.append(f"{arm.name}-{place}" if arm.name in names else arm.name)
    return [arm.model_copy(update={"name": name}) for arm, name in zip(arms, names, strict=True)]


def _try_out(loaded: LoadedRelease, experiment: Experiment) -> None:
    """Loading has filled its online store. A rule that does not fit it would fail every request of that arm."""
    rules = {name: loaded.rules.placements[name] for name in experiment.placements}
    rules |= {
        arm.placement: Request.of(**arm.rules)
        for arm in experiment.arms
        if arm.placement and arm.release == loaded.release.id
    }
    for name, request in rules.items():
        try:
            loaded.answer(loaded.complete(request))
        except InputError as error:
            raise InputError(f"For release {loaded.release.id}, {in_placement(name, error)}") from None
