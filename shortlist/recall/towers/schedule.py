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
AMPLE_EVENTS_PER_ITEM = 50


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
    term_decay: float = 0.1
    layer_rate: float = 0.005
    id_rate: float = 0.012
    term_rate: float = 0.005

    def pace(self, step: int) -> float:
        """The share of the full learning rates: a short warm-up, then a straight line down to zero."""
        return self.peak * min((step + 1) / WARM_UP_STEPS, 1 - step / self.steps)

    def emphasis(self, log: Sequences) -> Array:
        """How often to draw each event. A user's latest are most like the requests to come."""
        behind = np.repeat(log.offsets[1:], np.diff(log.offsets)) - np.arange(len(log.items))
        emphasis: Array = (1 + behind / 32) ** -self.recency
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
    return Schedule(
        steps=FEWEST_STEPS + int(rounds * draws / (ROWS * MOMENTS)),
        peak=0.3 if events_learnt else 1,
        recency=2 if events_learnt else 0.5 * caution,
        dropout=0.7 * caution,
        ahead=0.3 * caution**2,
        user_dropout=0.2 * caution,
        layer_decay=4 * caution**2,
        id_decay=4 * caution**2,
    )
