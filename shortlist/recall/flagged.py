"""The hottest items that a custom view flags now, as on offer or as new in. Their events may not show that yet.

It has no published source: it is `popularity` among the flagged items.
"""

import numpy as np

from shortlist.arrays import Codes, Floats, Mask
from shortlist.catalogue import HALF_LIFE_DAYS
from shortlist.config.model import Options
from shortlist.fields import ItemRows
from shortlist.query import Query
from shortlist.recall.route import Arrays, Route, Sequences

MONTH = HALF_LIFE_DAYS.index(30)


class Flagged(Route):
    name = "flagged"
    description = "Popular items that one of your own views flags"
    why = "Popular, and flagged by one of your own views"
    signals = ()  # the flags are features already

    @classmethod
    def applies_to(cls, log: Sequences) -> bool:
        return log.has_item_flags

    @classmethod
    def fit(cls, log: Sequences, options: Options, earlier: Arrays | None = None) -> Arrays:
        return {}

    def nominate(self, query: Query, count: int) -> Codes:
        items, is_flagged = np.arange(len(query.allowed)), np.zeros(len(query.allowed), bool)
        for stored in query.catalogue.views.values():
            if self.name not in stored.derived:
                stored.derived[self.name] = _with_a_rare_flag(stored)
            is_flagged |= stored.derived[self.name][stored.places(items, query.real_time)]
        return query.catalogue.hottest(MONTH, query.allowed & is_flagged, count)

    def describe(self, query: Query, items: Codes, out: Floats) -> None:
        return


def _with_a_rare_flag(stored: ItemRows) -> Mask:
    """A flag that most items have, such as "in stock", singles none out."""
    found = np.zeros(len(stored.encoded), bool)
    for field in stored.view.fields:
        flags = stored.columns[field.name]
        if field.kind == "flag" and (flags == 1).sum() < (flags == 0).sum():
            found |= flags == 1
    return found
