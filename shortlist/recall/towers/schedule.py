"""How long and how cautiously to train. All of it follows from the log's size, so a fit can be repeated exactly."""

from dataclasses import dataclass

import numpy as np

from shortlist.arrays import Array, Floats
from shortlist.recall.route import Sequences
from shortlist.recall.towers.batches import MOMENTS, ROWS

PASSES = 6  # over events that the towers have not met
REVISION_PASSES = 0.35  # over those they have
FEWEST_STEPS, MOST_STEPS = 60, 12_000  # at an effort of 1
WARM_UP_STEPS = 30
RECENT = 32  # events, over which the preference for the latest ones fades
AMPLE_EVENTS_PER_ITEM = 50
SHORT_RUN_EVENTS = 70_000
MUCH_THAT_IS_NEW = 0.15  # as a share of the log


@dataclass(frozen=True)
class Schedule:
    steps: int
    peak: float  # the highest pace
    recency: float  # how strongly users' latest events are preferred
    dropout: float  # of the history's item vectors
    user_dropout: float
    layer_decay: float  # decays are shares of the learning rate
    id_decay: float
    ahead: float  # how much the event after the next counts as an answer
    layer_rate: float
    id_rate: float
    term_rate: float
    term_decay: float = 0.1

    def pace(self, step: int) -> float:
        """The share of the full learning rates: a short warm-up, then a straight line down to zero."""
        return self.peak * min((step + 1) / WARM_UP_STEPS, 1 - step / self.steps)

    def emphasis(self, log: Sequences) -> Array:
        """How often to draw each event. A user's latest are most like the requests to come."""
        behind = np.repeat(log.offsets[1:], np.diff(log.offsets)) - np.arange(len(log.items))
        emphasis: Array = (1 + behind / RECENT) ** -self.recency
        return emphasis

    @property
    def foresight(self) -> Floats:
        """How much the next event counts as an answer, and each of the few after it."""
        return np.append(1, self.ahead * 0.6 ** np.arange(8)).astype(np.float32)


def plan(log: Sequences, effort: float, events_learnt: int) -> Schedule:
    """`effort` multiplies the steps. `events_learnt` is the size of the log that the towers start from, or 0."""
    events = len(log.items)
    draws = PASSES * max(events - events_learnt, 0) + REVISION_PASSES * min(events_learnt, events)
    affordable = min(MOST_STEPS * ROWS * MOMENTS / (PASSES * events), 1)  # the share of those that a big log gets
    # Items with few events each are soon learnt by heart. They call for caution, and further passes only harm them.
    plenty = events / int(np.count_nonzero(log.item_events)) / AMPLE_EVENTS_PER_ITEM
    rounds = min(effort * affordable, max(plenty, 1))
    caution = 1 / (1 + plenty / max(rounds, 1) ** 0.25)
    noise = min(1.25 * max(caution - 0.15, 0), caution)  # dropout and blurred answers only slow an ample log down
    # A few new events call for a touch; many, as a later window of time brings, for real lessons.
    novelty = min(max(events - events_learnt, 0) / events / MUCH_THAT_IS_NEW, 1)
    length = max(rounds * events / SHORT_RUN_EVENTS, 1)  # rates that suit a short run wreck a long one
    return Schedule(
        steps=FEWEST_STEPS + int(rounds * draws / (ROWS * MOMENTS)),
        peak=0.07 + 0.23 * novelty if events_learnt else 1,
        recency=1 + novelty if events_learnt else 0.5 * caution,
        dropout=0.7 * noise,
        user_dropout=0.2 * noise,
        ahead=0.3 * noise**2,
        layer_decay=4 * caution**2,
        id_decay=4 * caution**2,
        layer_rate=0.005 * length**-0.42,
        id_rate=0.012 * length**-0.2,
        term_rate=0.005 * length**-0.35,
    )
