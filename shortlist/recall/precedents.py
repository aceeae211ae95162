"""What others did next when they stood where this user stands: on the same item, having come the same way.

Tables and networks average over everyone who had an item. This keeps the sequences, and lets the closest few speak.

A variant of the session neighbours in Garg and others, "Sequence and Time Aware Neighborhood" (STAN), 2019.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from shortlist.arrays import DAY, SECOND, Array, Codes, Floats, NamedRows, Times, offsets_of
from shortlist.config.model import Options
from shortlist.kernels import kernel
from shortlist.query import Query, Recent
from shortlist.recall.neighbours import decayed
from shortlist.recall.route import Arrays, Route, Sequences, best, slots

ANCHORS = 3  # the user's latest items, whose precedents are read
BEHIND, AHEAD = 15, 19  # events around a precedent
COMPARED_AHEAD = 7  # the user may have had the same items in another order
FOLLOWING_STEPS = 5
SEEN_EVENTS = 3000
HISTORY_DECAY, FOLLOWING_DECAY, ANCHOR_DECAY = np.array([0.88]), 0.6, 0.5
NEARNESS = (0.85 ** np.arange(BEHIND)).astype(np.float32)
OTHER_RATING = 0.15  # the worth of a precedent that was rated otherwise
HALF_WORTH_GAP = 10 * DAY  # a precedent this far from now counts half

SIGNALS = NamedRows()
NEXT = SIGNALS.add(
    "next", "How often others chose the candidate after the user's last item, those with a like history counting more."
)
CLOSEST = SIGNALS.add("next_closest", "How often those with the most similar history chose the candidate next.")
AT_ONCE = SIGNALS.add("next_at_once", "How often others chose the candidate within seconds of the user's last item.")
SAME_RATING = SIGNALS.add(
    "next_same_rating", "How often those who rated the user's last item alike chose the candidate next."
)
SAME_PERIOD = SIGNALS.add(
    "next_same_period", "How often others have lately chosen the candidate after the user's last item."
)
SOON = SIGNALS.add("soon", "The candidate's share of what others took within a few steps of the user's latest items.")
VOTE_KINDS = len(SIGNALS.names)  # the signals so far are also the columns of a poll
SUPPORT = SIGNALS.add("support", "How closely other users' histories match this user's latest items.")


class Trails(NamedTuple):
    """The log's positives, users end to end, and where each item lies in them."""

    items: Codes
    steps: Codes
    times: Times
    ratings: Floats
    behind: Array  # how many of the neighbouring events may be read, as the same user's
    ahead: Array
    offsets: Array  # item i owns `places` from offsets[i] up to offsets[i + 1]
    places: Array


class Precedents(Route):
    name = "precedents"
    description = "What others took next after a similar run of items"
    why = "Chosen next by others after a similar run of items"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings
    defaults: ClassVar[Options] = {"per_item": 2000}  # the latest are kept

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        self._trails = Trails(**arrays)

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return bool(log.steps.any())

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        events, most = np.arange(len(log.items)), int(options["per_item"])
        places = np.lexsort((-log.times, log.items))
        return Trails(
            *(log.items, log.steps, log.times, log.ratings),
            behind=(events - log.offsets[log.users]).clip(max=BEHIND).astype(np.uint8),
            ahead=(log.offsets[log.users + 1] - 1 - events).clip(max=AHEAD).astype(np.uint8),
            offsets=offsets_of(log.item_events.clip(max=most)),
            places=places[events - offsets_of(log.item_events)[log.items[places]] < most],
        )._asdict()

    def nominate(self, query: Query, count: int) -> Codes:
        items, shares, _ = self._poll(query)
        allowed = query.allowed[items]
        return best(items[allowed], shares[allowed, SOON], count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        voted, shares, out[SUPPORT] = self._poll(query)
        _look_up(voted, shares, items, out, slots(len(query.allowed)))

    def _poll(self, query: Query) -> tuple[Codes, Floats, float]:
        if self.name not in query.memo:
            recent, seen = query.recent, query.user.history.items[-SEEN_EVENTS:]
            strengths = decayed(recent.lags, np.ones_like(recent.weights), HISTORY_DECAY)[0]
            query.memo[self.name] = _poll(self._trails, recent, strengths, seen, query.now, slots(len(query.allowed)))
        poll: tuple[Codes, Floats, float] = query.memo[self.name]
        return poll


@kernel
def _poll(
    trails: Trails, recent: Recent, strengths: Floats, seen: Codes, now: int, marks: Codes
) -> tuple[Codes, Floats, float]:
    """The items that got votes, their share of each kind of vote, and how much the closest precedents weigh.

    An item's mark is its row of the votes, negated, or else its place in `familiar`, which says how lately it was seen.
    """
    items, steps, times, ratings, behind, ahead, offsets, places = trails
    latest, lags, latest_ratings, fitted = recent.items, recent.lags, recent.ratings, len(offsets) - 1
    familiar, marks[seen] = np.zeros(len(latest) + 2, np.float32), 1
    for at in range(len(latest) - 1, -1, -1):
        marks[latest[at]] = at + 2
    starts, ends = offsets[np.minimum(latest[:ANCHORS], fitted)], offsets[np.minimum(latest[:ANCHORS] + 1, fitted)]
    voted = np.empty(min(len(marks), (ends - starts).sum() * AHEAD), np.int32)
    votes, count = np.empty((len(voted), VOTE_KINDS), np.float32), 0
    for anchor in range(len(starts)):
        familiar[2:], worth = strengths, ANCHOR_DECAY ** lags[anchor]
        familiar[marks[latest[anchor]]] = 0  # every precedent has this one
        for place in places[starts[anchor] : ends[anchor]]:
            before = after = np.float32(0)
            for gap in range(behind[place]):
                before += NEARNESS[gap] * familiar[max(marks[items[place - 1 - gap]], 0)]
            for gap in range(min(ahead[place], COMPARED_AHEAD)):
                after += NEARNESS[gap] * familiar[max(marks[items[place + 1 + gap]], 0)]
            vote = (before + after + 0.1) ** 2
            soon = worth * np.exp(2.5 * np.minimum(before + after, 8))
            step, following = steps[place], 0
            for event in range(place + 1, place + 1 + ahead[place]):
                item = items[event]
                if marks[item] > 0 or steps[event] == steps[place]:
                    continue  # what the user has had already is passed over, as they would pass it over
                if steps[event] != step:
                    step, following, soon = steps[event], following + 1, soon * FOLLOWING_DECAY
                if following > FOLLOWING_STEPS:
                    break
                if not marks[item]:
                    voted[count], votes[count], marks[item] = item, 0, -count - 1
                    count += 1
                row = -marks[item] - 1
                votes[row, SOON] += soon
                if following == 1 and lags[anchor] == 0:
                    votes[row, NEXT] += vote
                    votes[row, CLOSEST] += (before + 0.1) ** 3
                    votes[row, AT_ONCE] += vote / (1 + (times[event] - times[place]) / SECOND)
                    votes[row, SAME_RATING] += vote * (1 if ratings[place] == latest_ratings[anchor] else OTHER_RATING)
                    votes[row, SAME_PERIOD] += vote / (1 + abs(times[place] - now) / HALF_WORTH_GAP)
    marks[seen], marks[latest], marks[voted[:count]] = 0, 0, 0
    totals = votes[:count].sum(axis=0)
    return voted[:count], votes[:count] / (totals + np.float32(1)), np.log1p(totals[CLOSEST])


@kernel
def _look_up(voted: Codes, shares: Floats, items: Codes, out: Floats, slot_of: Codes) -> None:
    for slot, item in enumerate(items):
        slot_of[item] = slot + 1
    for row, item in enumerate(voted):
        if slot_of[item]:
            out[:VOTE_KINDS, slot_of[item] - 1] = shares[row]
    slot_of[items] = 0
