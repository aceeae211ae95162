"""The arms of a running experiment, loaded, and which of them answers a request."""

from collections.abc import Mapping
from typing import NamedTuple

from shortlist.experiment import NO_ARM, Arm, Experiment
from shortlist.placements import with_defaults
from shortlist.request import Request
from shortlist.serving.loaded_release import LoadedRelease


class Assignment(NamedTuple):
    loaded: LoadedRelease
    request: Request  # complete
    experiment: Experiment | None = None  # these two if the request takes part in one
    arm: Arm | None = None


class Arms:
    def __init__(self, experiment: Experiment, loaded: Mapping[str, LoadedRelease]) -> None:
        """`loaded` has the releases by id."""
        self.experiment, self.loaded = experiment, {name: loaded[name] for name in experiment.releases}
        self._rules = [Request.of(**arm.rules) if arm.rules else None for arm in experiment.arms]

    def assign(self, request: Request, served: LoadedRelease) -> Assignment:
        """Whoever takes no part gets the `served` release."""
        experiment, person = self.experiment, request.person
        is_covered = not experiment.placements or request.placement in experiment.placements
        place = experiment.place_of(person) if person is not None and is_covered else NO_ARM
        if place == NO_ARM:
            return Assignment(served, self._completed(request, served, served))
        arm, rules = experiment.arms[place], self._rules[place]
        loaded = self.loaded[arm.release] if arm.release else served
        request = self._completed(with_defaults(request, rules) if rules else request, loaded, served)
        return Assignment(loaded, request, experiment, arm)

    def _completed(self, request: Request, loaded: LoadedRelease, served: LoadedRelease) -> Request:
        """The caller cannot know who will answer, so a field of the context is welcome if any release reads it."""
        if request.context.keys() - loaded.context_names:
            of_any = served.context_names.union(*(one.context_names for one in self.loaded.values()))
            of_others = of_any - loaded.context_names
            context = {name: value for name, value in request.context.items() if name not in of_others}
            request = request.model_copy(update={"context": context})
        return loaded.complete(request)
