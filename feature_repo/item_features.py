"""An item's features: `item_stats` from a set of events, and `item_trend` as a fold over events as they arrive."""

import numpy as np
import pyarrow as pa

from shortlist.arrays import DAY, Array, Floats, Mask, Times
from shortlist.catalogue import HALF_LIVES, NEVER, STATS, Trend
from shortlist.feature_repo.user_features import as_lists
from shortlist.kernels import kernel
from shortlist.query import History


def item_stats(events: History, item_count: int) -> dict[str, pa.Array]:
    """A row for every code. Counts and days are of positives; the mean rating is of all rated events."""

    def total(values: Array) -> Array:
        return np.bincount(events.items, values, item_count)

    positive, rated, days = events.weights > 0, ~np.isnan(events.ratings), events.times / DAY
    counts = total(positive)
    with np.errstate(invalid="ignore"):
        mean_rating = total(np.nan_to_num(events.ratings)) / total(rated)
        mean_day = total(days * positive) / counts
        day_spread = np.sqrt(total(np.where(positive, days - mean_day[events.items], 0) ** 2) / counts)
    columns = (counts, mean_rating, np.log1p(counts), mean_day, day_spread)
    return {
        name: pa.array(column.astype(np.float32), from_pandas=True) for name, column in zip(STATS, columns, strict=True)
    }


def advance_trend(state: Trend, events: History, keep: Mask) -> Trend:
    """Adds the events to `state`, in place and in order, and returns the item's row after each event in `keep`.

    `events.items` are rows of `state`. A count is stored with its time and faded on reading, so nothing has to be
    rewritten as time passes. A late event is faded to the row's time instead.
    """
    kept = Trend.blank(int(keep.sum()))
    _advance(tuple(state), *events, keep, tuple(kept))
    return kept


def trend_columns(trend: Trend) -> dict[str, pa.Array]:
    return {name: as_lists(rows) if rows.ndim > 1 else pa.array(rows) for name, rows in trend._asdict().items()}


@kernel
def _advance(
    state: tuple[Array, ...],
    items: Array,
    times: Times,
    weights: Floats,
    ratings: Floats,
    keep: Mask,
    kept: tuple[Array, ...],
) -> None:
    counts, rating_sums, rating_counts, first_seen, last_seen = state
    row = 0
    for event, item in enumerate(items):
        time, is_rated = times[event], not np.isnan(ratings[event])
        if last_seen[item] == NEVER:
            first_seen[item] = last_seen[item] = time
        gap = time - last_seen[item]
        for span in range(len(HALF_LIVES)):
            fade = np.exp2(-abs(gap) / HALF_LIVES[span])
            old, new = (fade, 1.0) if gap > 0 else (1.0, fade)
            counts[item, span] = counts[item, span] * old + weights[event] * new
            rating_sums[item, span] = rating_sums[item, span] * old + (ratings[event] * new if is_rated else 0)
            rating_counts[item, span] = rating_counts[item, span] * old + is_rated * new
        first_seen[item], last_seen[item] = min(first_seen[item], time), max(last_seen[item], time)
        if keep[event]:
            for span in range(len(HALF_LIVES)):
                kept[0][row, span] = counts[item, span]
                kept[1][row, span] = rating_sums[item, span]
                kept[2][row, span] = rating_counts[item, span]
            kept[3][row], kept[4][row] = first_seen[item], last_seen[item]
            row += 1
