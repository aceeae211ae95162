"""What people with the same profile have, which gives a user without events a list; and likewise for a context.

A cohort is everyone whose profile has one term. This is a variant of the demographic filtering in Pazzani, "A Framework
for Collaborative, Content-Based and Demographic Filtering", 1999.
"""

from typing import Any

import numpy as np

from shortlist.arrays import NO_ITEMS, Array, Codes, Floats, NamedRows
from shortlist.config.model import Options
from shortlist.query import Query
from shortlist.recall.neighbours import Table, table_of
from shortlist.recall.route import Arrays, Route, Sequences

ITEMS_PER_TERM = 400
FEW_EVENTS = 5  # with more, the user's own history says it better
PRIOR_EVENTS = 20

SIGNALS = NamedRows()
SHARE = SIGNALS.add("share", "How popular the candidate is with users who share the user's attributes.")
LIFT = SIGNALS.add(
    "lift", "How much more popular the candidate is with users who share the user's attributes than with everyone."
)


class Cohort(Route):
    name = "cohort"
    description = "What users with a similar profile take"
    why = "Popular with users who have a similar profile"
    signals, meanings = tuple(SIGNALS.names), SIGNALS.meanings
    essential = True

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        self._shares = Table(arrays["offsets"], arrays["items"], arrays["weights"])
        self._lifts = Table(arrays["offsets"], arrays["items"], arrays["lifts"])

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.user_term_count > 0

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        counts, owners = cls._counts(log)
        rows = zip(*(np.split(part, counts.indptr[1:-1]) for part in (counts.indices, counts.data)), strict=True)
        table = table_of(rows, ITEMS_PER_TERM)
        cohort_events = np.repeat(counts.sum(axis=1), np.diff(table["offsets"]))
        expected = cohort_events * owners[table["items"]] / owners.sum()
        return table | {
            "weights": (table["weights"] / (cohort_events + PRIOR_EVENTS)).astype(np.float32),
            "lifts": np.log((table["weights"] + PRIOR_EVENTS) / (expected + PRIOR_EVENTS)).astype(np.float32),
        }

    @staticmethod
    def _counts(log: Sequences) -> tuple[Any, Array]:
        """A sparse matrix with each term's users of each item, and each item's users in all."""
        from scipy.sparse import csr_array

        users, places = np.nonzero(log.user_terms >= 0)
        shape = (log.user_term_count, len(log.user_terms))
        members = csr_array((np.ones(len(users), np.float32), (log.user_terms[users, places], users)), shape)
        events = csr_array((np.ones(len(log.items), np.float32), log.items, log.offsets), (shape[1], log.item_count))
        events = events.copy()  # merging repeats must not reorder the log's own arrays
        events.sum_duplicates()
        events.data[:] = 1  # a user counts once for an item
        return members @ events, events.sum(axis=0, dtype=np.int64)

    def _terms(self, query: Query) -> Codes:
        return query.user.terms

    def nominate(self, query: Query, count: int) -> Codes:
        return NO_ITEMS if len(query.recent.items) >= FEW_EVENTS else self._commonest(query, count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        terms = self._terms(query)
        evenly = np.ones((1, len(terms)), np.float32)
        self._shares.add_sums(terms, evenly, items, out[SHARE, None], len(query.allowed))
        self._lifts.add_sums(terms, evenly, items, out[LIFT, None], len(query.allowed))

    def _commonest(self, query: Query, count: int) -> Codes:
        terms = self._terms(query)
        return self._shares.top(terms, np.ones(len(terms), np.float32), query.allowed, count)


class ByContext(Cohort):
    """Here a cohort is all the events with one value of the context, such as those on a phone."""

    name = "context"
    description = "What is taken in a context like this request's"
    why = "Popular in a context like this request's"
    meanings = {  # noqa: RUF012
        "share": "How popular the candidate is in a context like the request's.",
        "lift": "How much more popular the candidate is in a context like the request's than in any.",
    }
    essential = False

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.context_term_count > 0

    @staticmethod
    def _counts(log: Sequences) -> tuple[Any, Array]:
        from scipy.sparse import csr_array

        events, places = np.nonzero(log.context_terms >= 0)
        cells = np.ones(len(events), np.float32), (log.context_terms[events, places], log.items[events])
        return csr_array(cells, (log.context_term_count, log.item_count)), log.item_events

    def _terms(self, query: Query) -> Codes:
        return query.context_terms

    def nominate(self, query: Query, count: int) -> Codes:
        return self._commonest(query, count)
