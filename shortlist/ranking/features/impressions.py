"""How often things were taken when they were shown: the candidate, its attributes, and both by this user.

A rate from few impressions is drawn towards a broader one. The user's taste is a small logistic regression on their own
impressions, fitted at the request by dual coordinate ascent (Shalev-Shwartz and Zhang, 2013). It explains only what the
items' own rates do not."""

from collections.abc import Sequence

import numpy as np

from shortlist.arrays import HOUR, Array, Codes, Floats, Mask, NamedRows, Times
from shortlist.attributes import Schema
from shortlist.impressions import ALL_TIME, HALF_LIVES, SHOWN, SPANS, TAKEN
from shortlist.kernels import kernel
from shortlist.query import Query
from shortlist.ranking.group import DeclaredGroup
from shortlist.recall.fusion import Candidates
from shortlist.recall.route import Route, slots

PRIOR_TAKEN = 3  # a broader rate weighs as much as the impressions that would bring so many positives
PRIOR_OF_USER = 1.5
# How far users are expected to differ, as variances in log-odds: at all, in following the crowd, and on one attribute.
LEVEL_VARIANCE, CROWD_VARIANCE, ATTRIBUTE_VARIANCE = 1.0, 0.15, 0.4
NEXT_BUCKET = 0.7  # how much of a taste for one bucket of a number carries over to the next
PASSES = 4

FADING = {span: "over all time" if span == "all_time" else f"with a half-life of one {span}" for span in SPANS}
FEATURES = NamedRows("impressions.")


def _by_span(name: str, meaning: str) -> tuple[int, ...]:
    return tuple(FEATURES.add(name.format(span), f"{meaning}, {how}.") for span, how in FADING.items())


ITEM_RATE = FEATURES.add("item_rate", "The candidate's click rate over all time.")
ITEM_ODDS = _by_span("item_{}_log_odds", "How far the candidate's click rate lies above its broader one")
ITEM_SHOWN = _by_span("item_shown_{}", "The candidate's impressions")
USER_LIFT = _by_span("user_lift_{}", "How much more the user takes than others do of the same items")
USER_SHOWN = _by_span("user_shown_{}", "The user's impressions")
IN_VAIN = _by_span("in_vain_{}", "How often the user was shown the candidate and did not take it")
TAKEN_BEFORE = FEATURES.add("taken_before", "How often the user took the candidate when it was shown.")
HOURS_SINCE = FEATURES.add("hours_since_shown", "Hours since the user was last shown the candidate.")
USER_LEVEL = FEATURES.add("user_log_odds", "How much more readily the user takes any item than others do.")
USER_CROWD = FEATURES.add(
    "user_crowd_log_odds", "The candidate's click rate, times how far the user follows such rates."
)

# For each attribute, in this order.
OF_ATTRIBUTE = {
    "rate": "How far the click rate of other items with the candidate's `{}` lies above the usual one.",
    "item_log_odds": "The same for `{}`, as far as the candidate's own impressions are too few to tell.",
    "user_log_odds": "The user's taste for the candidate's `{}`.",
    "user_taken": "How often the user took an item with the candidate's `{}` when it was shown.",
}
TERM_RATE, TERM_PRIOR, TERM_TASTE, TERM_TAKEN = range(len(OF_ATTRIBUTE))
FIRST_OF_ATTRIBUTES, ROWS_PER_ATTRIBUTE = len(FEATURES.names), len(OF_ATTRIBUTE)


class ImpressionFeatures(DeclaredGroup):
    name = "impressions"

    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        super().__init__(schema, routes)
        self.features, terms = NamedRows(), schema.items.term_codes if schema.impressions else {}
        columns = {column: at for at, column in enumerate(dict.fromkeys(column for column, _ in terms))}
        self._column_of = np.array([columns[column] for column, _ in terms], np.int32)
        # A number's buckets are consecutive terms. For each column: the first, and the end; nothing if it is no number.
        self._buckets = np.zeros((len(columns), 2), np.int64)
        for column in columns.keys() & schema.items.numbers:
            self._buckets[columns[column]] = terms[column, 0], terms[column, len(schema.items.numbers[column])] + 1
        if schema.impressions:
            self.features.add_block(FEATURES.meanings.items())
            self.features.add_block(
                (f"impressions.{column}.{name}", meaning.format(column))
                for column in columns
                for name, meaning in OF_ATTRIBUTE.items()
            )
            self._of_items = len(self.features.names)
            self.features.add_block(
                (f"context.{term}", f"1 if the request has `{term}`, and else 0.")
                for field in schema.context
                for term in field.term_names
            )

    def additive(self) -> list[str]:
        return [name for name in self.features.names if name.endswith("_log_odds") or name.startswith("context.")]

    def fill(self, query: Query, candidates: Candidates, out: Floats) -> None:
        stored, feedback, terms = query.catalogue.impressions, query.user.feedback, query.catalogue.terms
        assert stored and feedback
        out[self._of_items + query.context_terms] = 1
        out = out[: self._of_items]
        sums, (shown, taken, _), items = stored.term_sums, stored.counts, candidates.items
        usual = (sums[-1, TAKEN] + 1) / (sums[-1, SHOWN] + 10)
        _item_rates(*stored.counts, stored.newest, usual, items, out)
        _term_rates(terms, self._column_of, sums, shown, taken, usual, items, out)
        # Another process may have recorded an item that the catalogue does not have yet.
        seen, times, examinations, is_taken = feedback.take((feedback.examinations > 0) & (feedback.items < len(terms)))
        rates = _lasting_rates(shown, taken, usual, seen)
        _user_counts(seen, times, examinations, is_taken, rates, query.now, items, out, slots(len(terms)))
        _taste(terms, self._column_of, self._buckets, seen, examinations, is_taken, rates, usual, items, out)


@kernel
def _rate(taken: float, shown: float, broader: float, usual: float) -> float:
    return (taken + PRIOR_TAKEN * broader / usual) / (shown + PRIOR_TAKEN / usual)


@kernel
def _log_odds(rate: float) -> float:
    """Where positions differ, a rate can pass 1."""
    return float(np.log(rate / max(1 - rate, 0.05)))


@kernel
def _lasting_rates(shown: Array, taken: Array, usual: float, items: Codes) -> Array:
    return np.array([_rate(taken[item, ALL_TIME], shown[item, ALL_TIME], usual, usual) for item in items], np.float64)


@kernel
def _item_rates(shown: Array, taken: Array, times: Times, newest: int, usual: float, items: Codes, out: Floats) -> None:
    for at, lasting in enumerate(_lasting_rates(shown, taken, usual, items)):
        item, log_odds = items[at], _log_odds(lasting)
        out[ITEM_RATE, at], out[ITEM_SHOWN[ALL_TIME], at] = lasting, shown[item, ALL_TIME]
        out[ITEM_ODDS[ALL_TIME], at] = log_odds - _log_odds(usual)
        for span in range(ALL_TIME):
            fade = np.exp2((times[item] - newest) / HALF_LIVES[span])
            rate = _rate(taken[item, span] * fade, shown[item, span] * fade, lasting, usual)
            out[ITEM_SHOWN[span], at], out[ITEM_ODDS[span], at] = shown[item, span] * fade, _log_odds(rate) - log_odds


@kernel
def _term_rates(
    terms: Codes, column_of: Codes, sums: Array, shown: Array, taken: Array, usual: float, items: Codes, out: Floats
) -> None:
    columns = (len(out) - FIRST_OF_ATTRIBUTES) // ROWS_PER_ATTRIBUTE
    for at, item in enumerate(items):
        own_shown, own_taken, rates, sizes = (
            shown[item, ALL_TIME],
            taken[item, ALL_TIME],
            np.zeros(columns),
            np.zeros(columns),
        )
        for term in terms[item]:
            if 0 <= term < len(column_of):
                rates[column_of[term]] += _rate(
                    sums[term, TAKEN] - own_taken, sums[term, SHOWN] - own_shown, usual, usual
                )
                sizes[column_of[term]] += 1
        for column, size in enumerate(sizes):
            row = FIRST_OF_ATTRIBUTES + column * ROWS_PER_ATTRIBUTE
            above = _log_odds(rates[column] / size) - _log_odds(usual) if size else 0.0
            out[row + TERM_RATE, at] = above
            out[row + TERM_PRIOR, at] = above * PRIOR_TAKEN / (own_shown * usual + PRIOR_TAKEN)


@kernel
def _user_counts(
    seen: Codes,
    times: Times,
    examinations: Floats,
    is_taken: Mask,
    rates: Array,
    now: int,
    items: Codes,
    out: Floats,
    slot_of: Codes,
) -> None:
    for at, item in enumerate(items):
        slot_of[item] = at + 1
    out[HOURS_SINCE] = np.nan
    shown, taken, expected, fades = np.zeros((4, len(HALF_LIVES)))
    for entry, item in enumerate(seen):
        age = max(now - times[entry], 0)
        if not entry or times[entry] != times[entry - 1]:  # the items of one list share their time
            for span in range(len(HALF_LIVES)):
                fades[span] = np.exp2(-age / HALF_LIVES[span])
        at = slot_of[item] - 1
        for span, fade in enumerate(fades):
            shown[span] += fade * examinations[entry]
            taken[span] += fade * is_taken[entry]
            expected[span] += fade * examinations[entry] * rates[entry]
            if at >= 0 and not is_taken[entry]:
                out[IN_VAIN[span], at] += fade * examinations[entry]
        if at >= 0:
            out[TAKEN_BEFORE, at] += is_taken[entry]
            out[HOURS_SINCE, at] = np.fmin(out[HOURS_SINCE, at], age / HOUR)
    for span in range(len(HALF_LIVES)):
        out[USER_SHOWN[span]] = shown[span]
        out[USER_LIFT[span]] = (taken[span] + PRIOR_OF_USER) / (expected[span] + PRIOR_OF_USER)
    for item in items:
        slot_of[item] = 0


@kernel
def _term_shares(terms: Codes, column_of: Codes, column_count: int, items: Codes) -> Floats:
    """Each of these items' terms, as an entry of a unit vector for its column; or 0 if no model knows it."""
    shares, sizes = np.zeros((len(items), terms.shape[1]), np.float32), np.zeros(column_count, np.float32)
    for at, item in enumerate(items):
        sizes[:] = 0
        for term in terms[item]:
            if 0 <= term < len(column_of):
                sizes[column_of[term]] += 1
        for place, term in enumerate(terms[item]):
            if 0 <= term < len(column_of):
                shares[at, place] = 1 / np.sqrt(sizes[column_of[term]])
    return shares


@kernel
def _taste(
    terms: Codes,
    column_of: Codes,
    buckets: Array,
    seen: Codes,
    examinations: Floats,
    is_taken: Mask,
    rates: Array,
    usual: float,
    items: Codes,
    out: Floats,
) -> None:
    tastes, times_taken = np.zeros((2, len(column_of)), np.float32)
    carried = NEXT_BUCKET ** np.arange(max(np.append(buckets[:, 1] - buckets[:, 0], 1)))
    shares, duals = _term_shares(terms, column_of, len(buckets), seen), np.zeros(len(seen))
    level = crowd = 0.0
    for turn in range(PASSES):
        for entry, item in enumerate(seen):
            above = _log_odds(rates[entry]) - _log_odds(usual)
            log_odds = _log_odds(rates[entry] * examinations[entry]) + level + crowd * above
            variance = LEVEL_VARIANCE + CROWD_VARIANCE * above**2
            for place, share in enumerate(shares[entry]):
                if share:
                    log_odds += share * tastes[terms[item, place]]
                    variance += ATTRIBUTE_VARIANCE * share * share
                    times_taken[terms[item, place]] += is_taken[entry] and not turn
            chance = 1 / (1 + np.exp(-log_odds))
            # The largest curvature that the loss can have, so that no step overshoots.
            step = (is_taken[entry] - chance - duals[entry]) / (1 + variance / 4)
            duals[entry] += step
            level, crowd = level + step * LEVEL_VARIANCE, crowd + step * CROWD_VARIANCE * above
            for place, share in enumerate(shares[entry]):
                if share:
                    term = terms[item, place]
                    first, end = buckets[column_of[term]]
                    for other in range(first, end) if end else range(term, term + 1):
                        tastes[other] += step * ATTRIBUTE_VARIANCE * share * carried[abs(other - term)]
    out[USER_LEVEL] = level
    for at, its_shares in enumerate(_term_shares(terms, column_of, len(buckets), items)):
        out[USER_CROWD, at] = crowd * out[ITEM_ODDS[ALL_TIME], at]
        for place, share in enumerate(its_shares):
            if share:
                term = terms[items[at], place]
                row = FIRST_OF_ATTRIBUTES + column_of[term] * ROWS_PER_ATTRIBUTE
                out[row + TERM_TASTE, at] += share * tastes[term]
                out[row + TERM_TAKEN, at] += times_taken[term]
