"""What was shown, and what of it was taken: for each user and each item. Only a log with impressions has these views.

An impression and a positive of one user on one item pair off if the positive falls in the impression's window,
whichever of the two arrives first.
"""

import numpy as np
import pyarrow as pa
from feast import FeatureView, Field
from feast.types import Array as ListOf
from feast.types import Float32, Float64, Int32, Int64

from shortlist.arrays import Array, Codes, Floats, Mask, Times, offsets_of, ranges
from shortlist.columns import POSITION
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.entities import ITEM_ID, USER_ID, item, parquet_source, user
from shortlist.impressions import HALF_LIVES, Counts, Feedback, ImpressionSchema
from shortlist.io.event_types import shown, weights
from shortlist.kernels import kernel

LATEST = 500
UNPAIRED = 2**62

user_impressions = FeatureView(
    name="user_impressions",
    description=f"A user's last {LATEST} impressions and positives, in the order of their arrival.",
    entities=[user],
    source=parquet_source("user_impressions", {"items": "item_codes", "times": "clock_times"}),
    schema=[
        USER_ID,
        Field(name="item_codes", dtype=ListOf(Int32), description="As in `user_history`; not ids."),
        Field(name="clock_times", dtype=ListOf(Int64), description="As in `user_history`; not real times."),
        Field(
            name="examinations",
            dtype=ListOf(Float32),
            description="How much the position is looked at; 0 for a positive.",
        ),
        Field(
            name="is_paired", dtype=ListOf(Int32), description="1 for an impression that was taken, and its positive."
        ),
    ],
)

item_impressions = FeatureView(
    name="item_impressions",
    description="An item's impressions, faded with half-lives of an hour, a day and a week, and over all time.",
    entities=[item],
    source=parquet_source("item_impressions", {"last_time": "last_clock_time"}),
    schema=[
        ITEM_ID,
        Field(name="shown", dtype=ListOf(Float64), description="Each counts by how much its position is looked at."),
        Field(name="taken", dtype=ListOf(Float64), description="Those that a positive answered."),
        Field(name="last_clock_time", dtype=Int64, description="The time to which both are faded; not a real time."),
    ],
)


def feedback_of(
    items: Codes, times: Times, positions: Array, is_shown: Mask, is_positive: Mask, schema: ImpressionSchema
) -> Feedback:
    """Each row is shown, or positive, or both: a row with labels comes paired with itself."""
    return Feedback(items, times, schema.examinations_at(positions) * is_shown, is_shown & is_positive)


def feedback_in(
    events: pa.Table, items: Codes, times: Times, config: EventsConfig, schema: ImpressionSchema
) -> tuple[Mask, Feedback]:
    """Which clean events are feedback, and those."""
    is_shown, is_positive = shown(events, config), weights(events, config) > 0
    feedback = feedback_of(items, times, np.array(events[POSITION].fill_null(0)), is_shown, is_positive, schema)
    return is_shown | is_positive, feedback.take(is_shown | is_positive)


def arrival_order(users: Array, arrivals: Times, feedback: Feedback) -> Array:
    """By user. Of what arrives together, impressions come first, and the rest owes nothing to the order of a file."""
    examinations = feedback.examinations
    return np.lexsort((feedback.is_paired, examinations, feedback.items, examinations == 0, arrivals, users))


class Pairing:
    """Some users' feedback, one user after the other. It gives the rows of both views after any of the entries."""

    def __init__(self, users: Array, feedback: Feedback, window: int, is_fresh: Mask | None = None) -> None:
        """`users` rise. Entries that are not fresh have had their turn to find a partner."""
        self._feedback, self._firsts = feedback, np.searchsorted(users, users)
        is_fresh = np.ones(len(users), bool) if is_fresh is None else is_fresh
        self._paired_by = _pair(self._firsts, *feedback, is_fresh, window)

    def user_rows(self, lasts: Array) -> dict[str, pa.Array]:
        """The row of the user of each of these entries, once it has arrived."""
        starts = np.maximum(self._firsts[lasts], lasts + 1 - LATEST)
        entries, sizes = ranges(starts, lasts + 1), lasts + 1 - starts
        is_paired = (self._paired_by[entries] <= np.repeat(lasts, sizes)).astype(np.int32)
        columns = self._feedback.take(entries)._asdict() | {"is_paired": is_paired}
        bounds = pa.array(offsets_of(sizes).astype(np.int32))
        return {name: pa.ListArray.from_arrays(bounds, column) for name, column in columns.items()}

    def item_rows(self, state: Counts, places: Array, entries: Array, keep: Mask) -> Counts:
        """Adds `entries`, in this order, to their `places` in `state`. Returns the item's row after each in `keep`."""
        kept, (_, times, examinations, _) = Counts.blank(int(keep.sum())), self._feedback.take(entries)
        _advance(*state, places, times, examinations, self._paired_by[entries] == entries, keep, *kept)
        return kept


@kernel
def _pair(
    firsts: Array, items: Codes, times: Times, examinations: Floats, is_paired: Mask, is_fresh: Mask, window: int
) -> Array:
    """For each entry, the one whose arrival paired it. A fresh one takes the latest free partner that is still kept."""
    paired_by = np.where(is_paired, np.arange(len(items)), UNPAIRED)
    latest, before = np.full(items.max() + 1 if len(items) else 0, -1), np.empty(len(items), np.int64)
    for entry, code in enumerate(items):
        other = before[entry] = latest[code]  # a linked list of the entries on one item
        latest[code] = entry
        is_shown, oldest = examinations[entry] > 0, max(firsts[entry], entry - LATEST)
        while is_fresh[entry] and paired_by[entry] == UNPAIRED and other >= oldest:
            delay = times[other] - times[entry] if is_shown else times[entry] - times[other]
            if paired_by[other] == UNPAIRED and (examinations[other] > 0) != is_shown and 0 <= delay <= window:
                paired_by[entry] = paired_by[other] = entry
            other = before[other]
    return paired_by


@kernel
def _advance(
    shown: Array,
    taken: Array,
    last_times: Times,
    places: Array,
    times: Times,
    examinations: Floats,
    is_taken: Mask,
    keep: Mask,
    kept_shown: Array,
    kept_taken: Array,
    kept_times: Times,
) -> None:
    row = 0
    for entry, place in enumerate(places):
        if examinations[entry] or is_taken[entry]:
            gap = times[entry] - last_times[place]
            for span in range(len(HALF_LIVES)):
                fade = np.exp2(-abs(gap) / HALF_LIVES[span])
                old, new = (fade, 1.0) if gap > 0 else (1.0, fade)
                shown[place, span] = shown[place, span] * old + np.float64(examinations[entry]) * new
                taken[place, span] = taken[place, span] * old + is_taken[entry] * new
            last_times[place] = max(last_times[place], times[entry])
        if keep[entry]:
            kept_shown[row], kept_taken[row], kept_times[row] = shown[place], taken[place], last_times[place]
            row += 1
