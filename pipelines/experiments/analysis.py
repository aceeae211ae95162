"""From each user's totals to what an experiment has shown."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from pydantic import BaseModel

from shortlist.arrays import Array
from shortlist.experiment import Experiment, Measure
from shortlist.report import NamedInterval
from shortlist.sequential import MISMATCH_CHANCE, Comparison, Totals, chance_of_sizes

USUAL_LIFT = 10  # percent
SURE = 0.8  # the power at which the report calls a lift unlikely to be missed
HEAVY_SHARE, HEAVY_AMONG = 0.2, 500  # of the events, for one user among at least so many


class Users(NamedTuple):
    """An entry for each user who has got a list."""

    arms: Array  # places among the experiment's
    lists: Array
    clicks: Array
    weighted_events: Array

    def compare(self, measure: Measure, arm_count: int) -> Comparison:
        outcome, _, unit = measure.partition("_per_")
        outcomes, units = getattr(self, outcome), self.lists if unit == "list" else np.ones(len(self.lists))
        return Comparison([Totals(outcomes[self.arms == at], units[self.arms == at]) for at in range(arm_count)])


class Figure(BaseModel):
    """Of one arm on one measure. The intervals are None until there are enough users and events."""

    mean: float
    interval: NamedInterval | None
    over_control: NamedInterval | None  # this arm's mean less the control's


class ArmReport(BaseModel):
    name: str
    release: str | None  # None for the caller's own recommender
    placement: str | None
    share: float  # in percent
    users: int
    lists: int
    clicks: int
    weighted_events: float
    measures: dict[Measure, Figure]


class Analysis(BaseModel):
    experiment: str
    days: float  # from the first list that counts to the last
    phase: int  # from 1. It rises with each ramp that changes the proportions, and earlier lists are left out
    measure: Measure
    arms: list[ArmReport]
    sizes_match: bool
    chance_of_sizes: float
    winner: str | None
    lift: float  # in percent: the one that the next two are for
    days_left: float | None  # until such a lift would have shown with even odds; None if it is too early to tell
    days_left_to_be_sure: float | None  # likewise, four times in five
    objections: list[str]  # why no winner can be named
    cautions: list[str]


def analyse(
    experiment: Experiment,
    users: Users,
    at_half_time: Users,
    days: float,
    lift: float = USUAL_LIFT,
    objections: Sequence[str] = (),
    cautions: Sequence[str] = (),
) -> Analysis:
    count, objections = len(experiment.arms), list(objections)
    comparisons = {measure: users.compare(measure, count) for measure in get_args(Measure)}
    arms = [_arm_report(experiment, place, users, comparisons) for place in range(count)]
    chance, deciding = chance_of_sizes([arm.users for arm in arms], experiment.shares), comparisons[experiment.measure]
    if chance < MISMATCH_CHANCE:
        objections.append(
            "The arms' sizes do not match their shares, so some arm's lists or users are getting lost. Look for "
            "requests that fail in one arm, or a cache in front of it, and then start again."
        )
    left: list[float | None] = [None, None]
    if deciding.has_enough:
        earlier = at_half_time.compare(experiment.measure, count)
        left = [max(deciding.time_needed(earlier, lift / 100, power) - 1, 0) * days for power in (0.5, SURE)]
    return Analysis(
        experiment=experiment.id,
        days=days,
        phase=experiment.phase,
        measure=experiment.measure,
        arms=arms,
        sizes_match=chance >= MISMATCH_CHANCE,
        chance_of_sizes=chance,
        winner=None if objections or deciding.winner is None else arms[deciding.winner].name,
        lift=lift,
        days_left=left[0],
        days_left_to_be_sure=left[1],
        objections=objections,
        cautions=[*cautions, *_cautions(users)],
    )


def _arm_report(experiment: Experiment, place: int, users: Users, comparisons: dict[Measure, Comparison]) -> ArmReport:
    is_inside = users.arms == place
    return ArmReport(
        **experiment.arms[place].model_dump(exclude={"rules"}),
        share=experiment.shares[place],
        users=is_inside.sum(),
        **{name: getattr(users, name)[is_inside].sum() for name in ("lists", "clicks", "weighted_events")},
        measures={
            measure: Figure(
                mean=one.means[place], interval=one.of_arm(place), over_control=one.difference(place) if place else None
            )
            for measure, one in comparisons.items()
        },
    )


def _cautions(users: Users) -> list[str]:
    total = users.weighted_events.sum()
    if not len(users.arms):
        return ["No list counts yet. Only those for a user or for a visitor with an id do."]
    if not total:
        return [
            "These users have no recorded positive from after their first list. Send events to `/events` or `record`, "
            "and give local times their zone."
        ]
    if len(users.arms) >= HEAVY_AMONG and (share := users.weighted_events.max() / total) > HEAVY_SHARE:
        return [f"One user has {share:.0%} of the weighted events, which widens every interval. Is it a robot?"]
    return []
